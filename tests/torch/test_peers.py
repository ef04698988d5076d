"""Real ranks, forked and joined by gloo on loopback, whose loops agree or do not."""

import logging
import multiprocessing
import os
import re
import socket
import time
import traceback
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import tfrecord
from tests.support import numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord.feed import peers

torch = pytest.importorskip("torch")
group = torch.distributed

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
RECORDS, TIMEOUT = 240, 100


def on_ranks(size, folder, programs):
    """For each program, what it returned on each rank, or the text of its error."""

    def run(rank, results):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        own = {"master_listen_fd": listener.detach()} if rank == 0 else {}
        listener.close()
        store = group.TCPStore("127.0.0.1", port, size, is_master=rank == 0, **own)
        group.init_process_group(
            "gloo", rank=rank, world_size=size, store=store, timeout=timedelta(seconds=TIMEOUT)
        )
        outcomes = {}
        for seed, program in enumerate(programs):
            try:
                outcomes[program.__name__] = program(rank, loader_maker(folder, seed))
            except Exception:
                outcomes[program.__name__] = traceback.format_exc()
            group.barrier()
        # The rank that hosts the store ends, while the others are in the middle of a loop.
        batches = iter(loader_maker(folder, len(programs))())
        steps(batches, 2), group.barrier()
        if rank:
            host_has_ended.wait(TIMEOUT)
            outcomes["without the store"] = len(list(batches))
        results.put((rank, outcomes))

    numbered.write(folder / "data", RECORDS // 2, RECORDS // 2)
    context = multiprocessing.get_context("fork")
    results, host_has_ended = context.Queue(), context.Event()
    listener = socket.create_server(("127.0.0.1", 0))  # or PyTorch's store would listen on every interface
    port = listener.getsockname()[1]
    ranks = [context.Process(target=run, args=(rank, results), daemon=True) for rank in range(size)]
    for process in ranks:
        process.start()
    listener.close()
    by_rank = dict([results.get(timeout=2 * TIMEOUT)])
    ranks[0].join()
    host_has_ended.set()
    by_rank.update(results.get(timeout=TIMEOUT) for _ in ranks[1:])
    assert {by_rank[rank]["without the store"] for rank in range(1, size)} == {RECORDS // 2 // size - 2}
    for process in ranks:
        process.join()
    return {name: [by_rank[rank][name] for rank in range(size)] for name in by_rank[0]}


def loader_maker(folder, program):
    """Each program has its own seeds, so that no loop of one is also a loop of another."""

    def make(view=lambda ds: ds, batch_size=2, seed=0, **options):
        ds = view(tfrecord.Dataset(folder / "data", FEATURES))
        options = {"shuffle": "sampler" not in options, "seed": 100 * program + seed, "threads": 1, **options}
        return tfrecord.torch.Loader(ds, batch_size, **options)

    return make


def train(batches, count=None):
    return flat(steps(batches, count))


def board():
    return peers._boards[group.group.WORLD]


# Right programs, each of which returns an epoch's records.


def in_step(_, make):
    return flat(group.barrier() or numbered.real(batch) for batch in make())


def one_rank_is_late(rank, make):
    loader = make(batch_size=60)
    time.sleep(0.2 * rank)
    return [train(loader) for _ in range(3)][-1]


def one_rank_looks(rank, make):
    loader = make()
    if rank == 0:
        next(iter(loader))
    return train(loader)


def one_rank_peeks_at_another_loader(rank, make):
    if rank == 0:
        steps(make(seed=1), 3)
    return train(make())


def one_rank_peeks_at_an_evaluation(rank, make):
    loader = make(shuffle=False)
    if rank == 0:
        steps(loader, 3)
    return train(loader)


def one_rank_runs_ahead_in_short_epochs(rank, make):
    loader = make()
    time.sleep(0.1 * rank)
    for _ in range(4):
        steps(loader, 20)
    return train(loader)


def one_rank_keeps_peeking_while_all_take_short_epochs(rank, make):
    loader, other = make(), make(seed=1)
    for _ in range(5):
        steps(other, 0 if rank else 3), steps(loader, 3), group.barrier()
    return train(loader)


def an_evaluation_within_an_epoch(_, make):
    seen = []
    for step, batch in enumerate(make()):
        seen += numbered.real(batch)
        if step % 16 == 0:
            train(make(seed=1))
    return seen


def one_rank_evaluates_everything(rank, make):
    return train(make(num_shards=1)) if rank == 0 else []


def one_rank_goes_through_named_shards(rank, make):
    size = group.get_world_size()
    return flat(train(make(shard_id=k, num_shards=size)) for k in range(size)) if rank == 0 else []


RIGHT = [
    in_step,
    one_rank_is_late,
    one_rank_looks,
    one_rank_peeks_at_another_loader,
    one_rank_peeks_at_an_evaluation,
    one_rank_runs_ahead_in_short_epochs,
    one_rank_keeps_peeking_while_all_take_short_epochs,
    an_evaluation_within_an_epoch,
    one_rank_evaluates_everything,
    one_rank_goes_through_named_shards,
]


# Wrong programs


def own_seeds(rank, make):
    return train(make(seed=rank))


def own_seeds_in_a_short_epoch(rank, make):
    return train(make(batch_size=120, seed=rank))


def own_files(rank, make):
    return len(list(make(lambda ds: ds[rank::2])))


def own_batch_sizes(rank, make):
    return train(make(batch_size=2 + rank))


def own_samplers(rank, make):
    return train(make(sampler=lambda _: np.random.default_rng(rank).permutation(RECORDS)))


def a_state_on_one_rank(rank, make):
    loader = make()
    if rank == 0:
        loader.load_state_dict({**loader.state_dict(), "consumed": 8})
    return train(loader)


def one_rank_uses_up_an_epoch(rank, make):
    loader = make()
    if rank == 0:
        steps(loader, 2)
    return in_lockstep(loader)


def own_seeds_in_an_endless_loop(rank, make):
    return in_lockstep(make(seed=rank, repeat=True))


def own_seeds_on_named_shards(rank, make):
    return in_lockstep(make(seed=rank, shard_id=rank, num_shards=2))


def own_seeds_in_loops_of_three_steps(rank, make):
    loader, evaluation = make(seed=rank), make(seed=2)
    return [in_lockstep(each, 3) for _ in range(4) for each in (loader, evaluation)]


def in_lockstep(loader, count=40):
    """A rank that has raised still joins the collectives, so that no test hangs."""
    batches, error = iter(loader), None
    for _ in range(count):
        try:
            next(batches, None)
        except ValueError as raised:
            error = raised
        group.barrier()
    return error and str(error)


def an_evaluation_on_rank_0(rank, make):
    steps(make(), 2)  # which all ranks take, as Lightning's check before training does
    assert board().timeout == TIMEOUT
    if rank == 0:
        with (
            mock.patch.object(board(), "timeout", 0.5),
            mock.patch.object(logging.getLogger("tfrecord"), "warning") as log,
        ):
            with pytest.raises(ValueError, match="num_shards=1") as caught:
                train(make())
            return [call.args[1] for call in log.call_args_list], str(caught.value)
    return None


def uses_of_the_store(_, make):
    board().unmatched = {}  # the short loops of earlier programs, which would be looked up
    with mock.patch.object(board(), "_store", wraps=board()._store) as store:
        batches = iter(make(batch_size=1))
        steps(batches, 2), group.barrier(), steps(batches)
    return len(store.method_calls)


def a_restart_on_the_same_store(rank, make):
    """The first job dies far into a loop. The second is further than that before its other rank begins."""
    dying = iter(make(seed=1))
    steps(dying, 20), group.barrier(), steps(dying, 20), group.barrier()
    with mock.patch.object(peers.Comparison, "leave"):
        dying.close()
    peers._boards.clear()
    batches = iter(make())
    seen = train(batches, 40) if rank == 0 else []
    group.barrier()
    return seen + train(batches)


def a_forked_child_leaves_the_store_alone(_, make):
    def child():
        with mock.patch.object(board(), "_store") as store:
            results.put((train(make()), store.method_calls))

    results = multiprocessing.get_context("fork").SimpleQueue()
    if os.fork() == 0:
        try:
            child()
        finally:
            os._exit(0)
    seen, calls = results.get()
    os.wait()
    assert not calls
    return seen


BOTH_RAISE = {
    own_seeds: r"rank 0 has seed=\d+0, and rank 1 has seed=\d+1. Give every rank the same seed",
    own_seeds_in_a_short_epoch: "the same seed",
    own_files: "rank 0 has data='.*rank 1 has data='.*all the files",
    own_batch_sizes: "rank 0 has batch_size=2, and rank 1 has batch_size=3",
    own_samplers: r"sampled=.*default_rng\(epoch\)",
    a_state_on_one_rank: "rank 0 has consumed=8, and rank 1 has consumed=0",
    own_seeds_in_an_endless_loop: "the same seed",
    own_seeds_on_named_shards: "the same seed",
}


def test_two_ranks(tmp_path, subtests):
    """One test, or each of pytest's workers would run the programs."""
    survivors = [a_restart_on_the_same_store, a_forked_child_leaves_the_store_alone]
    others = [one_rank_uses_up_an_epoch, an_evaluation_on_rank_0, uses_of_the_store]
    outcomes = on_ranks(
        2, tmp_path, [*RIGHT, *BOTH_RAISE, *others, *survivors, own_seeds_in_loops_of_three_steps]
    )
    for name in (each.__name__ for each in RIGHT + survivors):
        with subtests.test(name):
            assert all(isinstance(each, list) for each in outcomes[name]), outcomes[name]
            assert sorted(flat(outcomes[name])) == list(range(RECORDS))
    for program, words in BOTH_RAISE.items():
        with subtests.test(program.__name__):
            assert re.search(words, outcomes[program.__name__][0])
            assert "rank 1 has" in outcomes[program.__name__][1]

    assert "rank 0 has epoch=1, and rank 1 has epoch=0" in outcomes["one_rank_uses_up_an_epoch"][0]
    for errors in outcomes["own_seeds_in_loops_of_three_steps"]:
        # After three training loops. A rank that begins the evaluation first may learn of it there already.
        assert errors[:5] == [None] * 5
        told = errors[5] or errors[6]
        assert re.search(r"has seed=\d+, and rank . has seed=\d+\. Give every rank the same seed", told)
    (logged,), error = outcomes["an_evaluation_on_rank_0"][0]
    assert "rank 1 has not begun" in error
    assert logged.startswith("waiting") and error in logged  # noqa: PT018
    assert max(outcomes["uses_of_the_store"]) < 25  # in 120 steps


def test_three_ranks(tmp_path):
    outcomes = on_ranks(3, tmp_path, RIGHT)
    assert [name for name, each in outcomes.items() if sorted(flat(each)) != list(range(RECORDS))] == []
