"""Errors, endings, and what is left behind."""

import gc
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tfrecord
from tests.support import numbered
from tests.support.numbered import FEATURES, flat, real, steps
from tfrecord import DamageError, Dataset, FeatureError, Loader
from tfrecord.base import machine, profiling, workers
from tfrecord.read.gather import Gatherer


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 50, 50)


@pytest.fixture
def resources():
    """Lists the threads and descriptors. The collector is off, so nothing may wait for it."""
    gc.collect()
    gc.disable()
    yield lambda: (set(threading.enumerate()), sorted(os.listdir("/proc/self/fd")))
    gc.enable()


def zipped(loader):
    assert len(list(zip(range(3), loader, strict=False))) == 3


def broken_off(loader):
    for _ in loader:
        break


def raised_in(loader):
    def train():
        for _ in loader:
            raise KeyError

    with pytest.raises(KeyError):
        train()


def closed(loader):
    batches = iter(loader)
    next(batches)
    loader.close()
    assert list(batches) == []


@pytest.mark.parametrize("ending", [zipped, broken_off, raised_in, closed])
@pytest.mark.parametrize(
    ("compression", "shuffle"), [(None, True), (None, "blocks"), ("gzip", False), ("gzip", "blocks")]
)
def test_an_endless_loop_leaves_nothing_behind(tmp_path, resources, ending, compression, shuffle):
    ds = Dataset(numbered.write(tmp_path, 50, 50, compression=compression), FEATURES)
    before = resources()
    loader = Loader(ds, 4, shuffle=shuffle, repeat=True, threads=3)
    ending(loader)
    assert resources() == before


def test_dropping_a_running_loader_leaves_nothing_behind(ds, resources):
    before = resources()
    batches = iter(Loader(ds, 4, repeat=True))
    next(batches)
    assert resources() != before
    del batches
    assert resources() == before


def test_an_error_that_is_kept_keeps_no_thread_or_descriptor(ds, resources):
    numbered.damage(ds, 60)
    before = resources()
    with pytest.raises(DamageError) as caught:
        list(Loader(ds, 4))
    assert resources() == before
    assert caught.value.damage.record == 10


def test_a_closed_loader_refuses_a_loop_and_keeps_its_state(ds):
    with Loader(ds, 4) as loader:
        steps(loader, 2)
    loader.close()
    assert loader.state_dict()["consumed"] == 8
    with pytest.raises(ValueError, match="closed"):
        iter(loader)


@pytest.fixture
def stalled(monkeypatch):
    """Every read but the first hangs until it is cancelled. Lists the reads that have begun."""
    begun, gather = [], Gatherer.gather

    def stalling(self, ids, *arguments):
        begun.append(ids[0])
        while ids[0] > 0:
            workers.stop_if_cancelled()
            time.sleep(0.001)
        return gather(self, ids, *arguments)

    monkeypatch.setattr(Gatherer, "gather", stalling)
    return begun


def test_closing_starts_none_of_the_queued_work(ds, stalled):
    loader = Loader(ds, 1, threads=2, prefetch=50)
    batches = iter(loader)
    next(batches)
    loader.close()
    assert len(stalled) <= 3


def test_closing_from_another_thread_ends_a_waiting_loop(ds, stalled):
    loader = Loader(ds, 1)
    batches = iter(loader)
    next(batches)
    closer = threading.Timer(0.05, loader.close)
    closer.start()
    assert list(batches) == []
    closer.join()


@pytest.mark.timeout(120)
def test_closing_from_another_thread_at_any_moment_leaves_nothing_behind(ds, resources):
    before = resources()
    for turn in range(60):
        loader = Loader(ds, 20, repeat=True, threads=4, shuffle="blocks" if turn % 2 else False)
        batches = iter(loader)
        closer = threading.Timer(turn * 5e-5, loader.close)
        closer.start()
        for _ in batches:
            pass
        closer.join()
    assert resources() == before


def test_the_interpreter_exits_with_batches_in_flight(ds, tmp_path):
    program = """if True:
        import sys, threading, tfrecord
        ds = tfrecord.Dataset(sys.argv[1])
        loaders = [tfrecord.Loader(ds, 4, repeat=True, shuffle=how, prefetch=99) for how in (True, "blocks")]
        loops = list(map(iter, loaders))
        print(*(len(next(loop)) for loop in loops))
        threading.Thread(target=lambda: sum(map(len, loops[0])), daemon=True).start()
        sys.exit(7)
    """
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "data"], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "4 4\n", "")


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_an_error_comes_after_the_good_batches_and_can_be_resumed_from(ds, shuffle):
    expected = steps(Loader(ds, 4, shuffle=shuffle, seed=0))
    location = numbered.damage(ds, expected[6][2])
    numbered.damage(ds, expected[7][0])  # which another thread may well find first
    loader = Loader(ds, 4, shuffle=shuffle, seed=0, threads=4, prefetch=10)
    batches = iter(loader)
    assert steps(batches, 6) == expected[:6]
    with pytest.raises(DamageError) as caught:
        next(batches)
    damage = caught.value.damage
    assert (damage.path, damage.record, damage.offset) == location

    numbered.damage(ds, expected[6][2])
    numbered.damage(ds, expected[7][0])
    loader.load_state_dict(loader.state_dict())
    assert steps(loader) == expected[6:]


def test_a_wrong_feature_comes_in_its_turn(tmp_path):
    paths = numbered.write(tmp_path, 20, fill=lambda n: {"x": [1] * (1 + (n == 13))})
    batches = iter(Loader(Dataset(paths, {**FEATURES, "x": tfrecord.Fixed("int64")}), 4, prefetch=10))
    assert flat(steps(batches, 3)) == list(range(12))
    with pytest.raises(FeatureError) as caught:
        next(batches)
    assert (caught.value.record, caught.value.key) == (13, "x")


@pytest.mark.parametrize(
    ("sampler", "error"),
    [
        (lambda epoch: [0, 1, 2, 3, 100], IndexError),
        (lambda epoch: range(4 // (1 - epoch)), ZeroDivisionError),
    ],
)
def test_a_samplers_error_comes_in_its_turn(ds, sampler, error):
    batches = iter(Loader(ds, 2, sampler=sampler, repeat=True, prefetch=10))
    assert steps(batches, 2) == [[0, 1], [2, 3]]
    with pytest.raises(error):
        next(batches)


def test_a_file_that_has_gone_is_an_oserror_in_its_turn(ds):
    os.remove(ds.locate(50).path)
    batches = iter(Loader(ds, 25))
    assert flat(steps(batches, 2)) == list(range(50))
    with pytest.raises(FileNotFoundError, match="part-001"):
        next(batches)


def test_repeating_an_epoch_without_batches_is_an_error(ds):
    with pytest.raises(ValueError, match="no batch"):
        next(iter(Loader(ds, 101, last_batch="drop", repeat=True)))


def test_a_second_loop_ends_the_first(ds):
    loader = Loader(ds, 10)
    first = iter(loader)
    next(first)
    second = iter(loader)
    assert real(next(second))[0] == 0
    with pytest.raises(RuntimeError, match="another loop"):
        next(first)
    assert len(list(second)) == 9


@pytest.mark.parametrize(("threads", "depth"), [(1, 0), (2, 3)])
def test_a_slow_consumer_holds_back_the_reading(ds, monkeypatch, threads, depth):
    reads, gather = threading.Semaphore(0), Gatherer.gather
    monkeypatch.setattr(Gatherer, "gather", lambda *arguments: reads.release() or gather(*arguments))
    batches = iter(Loader(ds, 1, threads=threads, prefetch=depth, repeat=True))
    next(batches)
    assert all(reads.acquire(timeout=30) for _ in range(threads + depth))
    assert not reads.acquire(timeout=0.1)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_batches_that_are_kept_are_never_overwritten(tmp_path, shuffle):
    paths = numbered.write(tmp_path, 120, fill=lambda n: {"blob": bytes([n]) * 40_000})
    features = {**FEATURES, "blob": tfrecord.Bytes(), "dense": tfrecord.Raw("uint8", 40_000, key="blob")}
    loader = Loader(Dataset(paths, features), 4, shuffle=shuffle, threads=2)
    kept = [(real(batch)[0], batch["blob"][0], batch["dense"][0]) for batch in loader][::3]
    steps(loader)
    assert all((blob == n).all() and (dense == n).all() for n, blob, dense in kept)


def test_a_record_id_leads_to_the_file_and_offset(ds):
    for batch in Loader(ds, 16, shuffle=True):
        path, record, offset = ds.locate(batch["id"][0])
        assert tfrecord.build_index(path).offsets[record] == offset
        assert Dataset(path, FEATURES)[record]["n"] == batch["n"][0]


def test_stats_count_what_was_handed_over(ds, tmp_path, monkeypatch):
    gather = Gatherer.gather
    monkeypatch.setattr(Gatherer, "gather", lambda *arguments: time.sleep(0.02) or gather(*arguments))
    loader = Loader(ds, 30, last_batch="pad", threads=1, prefetch=9)
    steps(loader)
    stats = loader.stats()
    size = sum(path.stat().st_size for path in (tmp_path / "data").iterdir())
    assert (stats["batches"], stats["records"], stats["bytes"]) == (4, 100, size)
    assert stats["wait_seconds"] > 0.02
    steps(loader, 1)
    assert loader.stats()["records"] == 130


def test_stages_are_nvtx_ranges(ds, monkeypatch):
    nvtx = pytest.importorskip("nvtx")
    names, annotate = set(), nvtx.annotate
    monkeypatch.setattr(
        nvtx, "annotate", lambda name, domain: names.add((domain, name)) or annotate(name, domain=domain)
    )
    profiling.stage.cache_clear()
    try:
        steps(Loader(ds, 50))
    finally:
        profiling.stage.cache_clear()
    assert names == {("tfrecord", name) for name in ("gather", "decode", "wait")}


@pytest.mark.parametrize(
    ("cores", "processes", "threads"), [(64, None, 8), (12, "4", 3), (2, "8", 1), (4, "", 4)]
)
def test_threads_default_to_this_processs_share(ds, monkeypatch, cores, processes, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.setattr(machine, "_cpu_quotas", list)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    if processes is not None:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", processes)
    before = threading.active_count()
    batches = iter(Loader(ds, 1, repeat=True))
    assert np.array_equal(next(batches)["n"], [0])
    assert threading.active_count() - before == threads


def test_a_loop_that_outlives_the_modules_globals_ends_in_silence(tmp_path):
    code = """if True:
        import os, sys, tfrecord
        os.open_loop = iter(tfrecord.Loader(tfrecord.Dataset(sys.argv[1]), 2))  # `os` is cleared late
        next(os.open_loop)
        os.kept = [module for name, module in sys.modules.items() if name.startswith("tfrecord")]
    """
    (path,) = numbered.write(tmp_path, 50)
    ran = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert ran.stderr == ""
