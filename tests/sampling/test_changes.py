"""Resuming on other shards, under other weights and with other sources, against counts of each record."""

import json
import pickle
import random
import shutil
from collections import Counter
from itertools import islice

import pytest

import tfrecord
from tests.support import numbered
from tests.support.numbered import FEATURES, flat
from tfrecord import Dataset, Loader, mix
from tfrecord.order import order

SOURCES = [range(61), range(61, 68), range(68, 108), range(108, 148), range(148, 149)]
SHUFFLES = [False, True, "blocks"]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return numbered.write(tmp_path_factory.mktemp("changes"), *map(len, SOURCES))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(order, "RUN_BYTES", 100)
    monkeypatch.setattr(order, "WINDOW_BYTES", 400)


def mixed(paths, weights, length=None):
    return mix([Dataset(paths[each], FEATURES) for each in weights], weights.values(), length)


def run(ds, state, shards, batch_size, count=None, **options):
    """A job's records, step by step, and its state after them."""
    options = {"seed": 3, "threads": 1, "prefetch": 0, "num_shards": shards, **options}
    loaders = [Loader(ds, batch_size, shard_id=k, **options) for k in range(shards)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    taken = [[batch["n"][batch["real"]].tolist() for batch in islice(each, count)] for each in loaders]
    states = [json.loads(json.dumps(loader.state_dict())) for loader in loaders]
    assert states == [states[0]] * shards
    return flat(flat(zip(*taken, strict=True))), states[0]


@pytest.mark.parametrize("kind", ["plain", "gzip", "reordered", "mix"])
def test_block_order_gives_each_epoch_its_records_however_often_the_shards_change(paths, tmp_path, kind):
    ds = {
        "plain": lambda: Dataset(paths, FEATURES),
        "gzip": lambda: Dataset(numbered.write(tmp_path, 90, 3, 50, compression="gzip"), FEATURES),
        "reordered": lambda: Dataset(paths, FEATURES)[::-1],
        "mix": lambda: mixed(paths, {0: 3, 1: 4, 2: 1, 4: 1}),
    }[kind]()
    expected, _ = run(ds, None, 1, len(ds), 2, shuffle="blocks", repeat=True)
    for seed in range(4):
        rng, seen, state = random.Random(seed), [], None
        while len(seen) < len(expected):
            sizes = rng.choice((1, 2, 3, 7)), rng.randint(1, 4), rng.randrange(6)
            more, state = run(ds, state, *sizes, shuffle="blocks", repeat=True)
            seen += more
        for first in (0, len(ds)):
            assert sorted(seen[first : first + len(ds)]) == sorted(expected[first : first + len(ds)]), seed


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("seed", range(6))
def test_each_source_goes_on_where_it_was(paths, shuffle, seed):
    rng, state = random.Random(seed), None
    options = {"shuffle": shuffle, "repeat": True}
    streams = [[] for _ in SOURCES]
    weights = {0: 1}
    for job in range(7):
        kept = rng.choice([each for each in weights if weights[each]])
        weights = {each: rng.choice((0, 1, 2, 5)) for each in rng.sample(range(5), rng.randint(0, 4))}
        weights[kept] = rng.randint(1, 5)
        ds = mixed(paths, weights, rng.choice((None, 29, 300)))
        if job == 0 and seed % 2:
            ds, weights = Dataset(paths[0], FEATURES), {0: 1}
        shards, batch_size, count = rng.choice((1, 2, 3, 7)), rng.randint(1, 4), rng.randint(1, 5)

        whole, _ = run(ds, state, shards, batch_size, count + 3, **options)
        taken, state = run(ds, state, shards, batch_size, count, **options)
        assert taken + run(ds, state, shards, batch_size, 3, **options)[0] == whole
        for source, (records, stream) in enumerate(zip(SOURCES, streams, strict=True)):
            stream += (own := [each for each in taken if each in records])
            share = weights.get(source, 0) / sum(weights.values())
            slack = 3 * (shards if shuffle == "blocks" else 1) + shards if share else 0
            assert abs(len(own) - share * len(taken)) <= slack

    for records, stream, path in zip(SOURCES, streams, paths, strict=True):
        if stream:  # alone, a source completes its passes: each record has then come equally often
            count = (len(stream) // len(records) + 8) * len(records) - len(stream)
            alone = mix([Dataset(path, FEATURES)], [1], 10_000)
            rest = run(alone, state, 1, count, 1, **options)[0]
            seen = Counter(stream + rest)
            assert (seen.keys(), len({*seen.values()})) == ({*records}, 1)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_on_one_shard_a_source_keeps_its_own_order(paths, shuffle):
    def stream(taken):
        return [each for each in taken if each in SOURCES[0]]

    before = mixed(paths, {2: 1, 0: 1}, 122)
    expected = stream(run(before, None, 1, 122, 1, shuffle=shuffle)[0])
    first, state = run(before, None, 1, 10, 3, shuffle=shuffle)
    second, state = run(mixed(paths, {2: 1, 3: 2}), state, 1, 10, 2, shuffle=shuffle)
    third, _ = run(mixed(paths, {0: 9, 3: 1}, 200), state, 1, 10, 8, shuffle=shuffle)
    assert stream(first + second + third)[:61] == expected


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("is_mix", [False, True])
def test_what_an_evened_step_held_back_comes_under_the_new_weights(paths, shuffle, is_mix):
    ds = mixed(paths, {0: 1}) if is_mix else Dataset(paths[0], FEATURES)
    first, state = run(ds, None, 5, 4, 3, shuffle=shuffle)
    assert len(state["rest"]) == 5
    second, _ = run(mixed(paths, {0: 1, 1: 0}, 61), state, 1, 5, shuffle=shuffle)
    assert sorted(first + second) == list(SOURCES[0])


def test_sources_are_known_by_their_data_in_any_order_and_place(tmp_path):
    paths = numbered.write(tmp_path / "data", 20, 20, 20)
    _, state = run(mixed(paths, {0: 1, 1: 3}), None, 1, 8, 1)
    for weights in {1: 1}, {1: 1, 0: 3}, {2: 1, 1: 1, 0: 1}:
        taken, _ = run(mixed(paths, weights, 100), state, 1, 12, 1)
        firsts = [min(n for n in taken if n // 20 == source) for source in weights]
        assert firsts == [[2, 26, 40][source] for source in weights]
    moved = sorted(shutil.copytree(tmp_path / "data", tmp_path / "moved").iterdir())
    assert sorted(run(mixed(moved, {1: 1, 0: 1}), state, 1, 4, 1)[0]) == [2, 3, 26, 27]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("files", [[1, 2, 3], [4, 1, 2], [1], [2, 1]])
def test_a_source_with_other_files_does_not_begin_again_unasked(paths, shuffle, files):
    def with_files(numbers, weight):
        changing = Dataset([paths[each] for each in numbers], FEATURES)
        return mix([Dataset(paths[0], FEATURES), changing], [1, weight], 60)

    before, state = run(with_files([1, 2], 1), None, 1, 4, 2, shuffle=shuffle)
    with pytest.raises(ValueError, match="source 1 of those that have a weight has changed"):
        run(with_files(files, 1), state, 1, 4, shuffle=shuffle)
    _, state = run(with_files(files, 0), state, 1, 4, 0, shuffle=shuffle)
    after, _ = run(with_files(files, 1), state, 1, 4, shuffle=shuffle)
    kept = [n for n in before + after if n in SOURCES[0]]
    assert (len(after), len(kept), len(set(kept))) == (52, 30, 30)


def test_another_selection_of_the_same_files_is_a_new_source(paths):
    ds = Dataset(paths, FEATURES)
    _, state = run(mix([ds[:40], ds[40:50]], [1, 1]), None, 1, 4, 1)
    assert sorted(run(mix([ds[40:50], ds[50:]], [1, 1]), state, 1, 4, 1)[0]) == [42, 43, 50, 51]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize(("count", "length", "left"), [(3, 100, 70), (3, 20, 0), (5, 100, 0)])
def test_the_epoch_goes_on_to_its_new_length(paths, shuffle, count, length, left):
    loader = Loader(mixed(paths, {0: 1, 1: 1}, 50), 10, shuffle=shuffle, seed=3)
    state = [loader.state_dict() for _ in loader][count - 1]
    ds = mixed(paths, {0: 1, 2: 2}, length)
    rest, state = run(ds, state, 2, 4, shuffle=shuffle)
    assert (len(rest), state["epoch"], len(run(ds, state, 2, 4, shuffle=shuffle)[0])) == (left, 1, length)


def test_an_epoch_that_was_resumed_on_other_shards_can_be_run_again_whole(paths):
    ds = Dataset(paths, FEATURES)
    _, state = run(ds, None, 3, 4, 5, shuffle="blocks")
    loader = Loader(ds, 4, shuffle="blocks", seed=3)
    loader.load_state_dict(state)
    assert len(flat(numbered.steps(loader))) == len(ds) - 60
    loader.set_epoch(0)
    before = flat(numbered.steps(loader, 20))
    after, _ = run(ds, loader.state_dict(), 2, 4, shuffle="blocks")
    assert sorted(before + after) == list(range(len(ds)))


def test_a_state_forgets_earlier_shards_with_their_epoch(paths):
    ds = Dataset(paths, FEATURES)
    _, state = run(ds, run(ds, None, 3, 4, 5, shuffle="blocks")[1], 2, 4, shuffle="blocks")
    assert state == run(ds, None, 2, 4, shuffle="blocks")[1]


def test_a_group_that_comes_later_takes_up_a_pickle_and_an_endless_loop(paths):
    groups = pytest.importorskip("tests.torch.groups")
    ds = mixed(paths, {0: 61, 2: 40})
    before, state = run(mixed(paths, {0: 1, 2: 1}), None, 3, 2, 2, shuffle="blocks")
    for rank in range(2):
        loader = tfrecord.torch.Loader(ds, 4, shuffle="blocks", seed=3, repeat=True)
        loader.load_state_dict(state)
        alone = flat(batch["n"].tolist() for batch in islice(loader, 2))
        expected, _ = run(ds, loader.state_dict(), 2, 4, 3, shuffle="blocks")
        with groups.as_rank(rank, 2):
            for each in pickle.loads(pickle.dumps(loader)), loader:
                taken = [batch["n"].tolist() for batch in islice(each, 3)]
                assert taken == [expected[first : first + 4] for first in range(4 * rank, 24, 8)]
    assert len({*before, *alone, *expected}) == 12 + 8 + 24


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("weights", [None, {0: 1, 1: 3, 2: 1}])
def test_a_state_comes_whole_through_a_distributed_checkpoint(paths, tmp_path, weights):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    ds = mixed(paths, {2: 1, 0: 1}) if weights else Dataset(paths, FEATURES)
    _, state = run(ds, run(ds, None, 3, 4, 2, shuffle="blocks")[1], 2, 4, 2, shuffle="blocks")
    checkpoint.save({"loader": state}, checkpoint_id=tmp_path)
    ds = mixed(paths, weights) if weights else ds
    loader = Loader(ds, 4, shuffle="blocks", seed=3)
    checkpoint.load({"loader": loader}, checkpoint_id=tmp_path)
    assert flat(batch["n"].tolist() for batch in loader) == run(ds, state, 1, 4, shuffle="blocks")[0]


def test_a_state_that_does_not_fit_says_what_differs_and_how_to_start_afresh(paths):
    _, state = run(mixed(paths, {0: 1, 1: 1}), None, 1, 4, 2, shuffle=True)
    unweighted = mix([Dataset(paths[each], FEATURES) for each in (0, 1)])
    for ds in mixed(paths, {2: 1, 3: 1}), Dataset(paths[0], FEATURES), unweighted:
        with pytest.raises(ValueError, match=r"data\).*mix with weights.*Lightning.*on_load_checkpoint"):
            run(ds, state, 1, 4, shuffle=True)
    with pytest.raises(ValueError, match=r"\(seed\): it has \{'seed': 3\}, the loader \{'seed': 4\}"):
        run(mixed(paths, {0: 1, 1: 2}), state, 1, 4, shuffle=True, seed=4)


def test_packed_sources_lose_no_token_to_other_weights_and_shards(tmp_path):
    paths = numbered.write(tmp_path, 40, 40, fill=lambda n: {"tokens": range(10 * n, 10 * n + 1 + n % 9)})
    sources = [Dataset(each, {"tokens": tfrecord.VarLen("int64")}).pack(8) for each in paths]
    state, seen = None, []
    for weights, shards, count in ([1, 1], 3, 3), ([1, 3], 2, 2), ([1, 0], 1, 20):
        ds = mix(sources, weights)
        for k in range(shards):
            loader = Loader(ds, 2, shuffle="blocks", seed=3, shard_id=k, num_shards=shards, repeat=True)
            if state:
                loader.load_state_dict(state)
            seen += flat(each["tokens"][each["segment_ids"] > 0].tolist() for each in islice(loader, count))
        state = loader.state_dict()
    expected = flat(range(10 * n, 10 * n + 1 + n % 9) for n in range(40))
    assert sorted([each for each in seen if each < 400][: len(expected)]) == expected
