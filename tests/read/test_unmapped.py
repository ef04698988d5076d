"""Files that are not mapped, or not in memory, are read in few and overlapping requests."""

import gzip
import os
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path

import fsspec
import pytest

from tests.support import files, numbered
from tests.support.numbered import flat
from tfrecord import Dataset, Loader
from tfrecord.order import order
from tfrecord.read import gather
from tfrecord.read.gather import Gatherer
from tfrecord.read.indirect import IndirectFiles

PAYLOADS = [numbered.payload(n, 400) for n in range(20_000)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return files.write(tmp_path / "data" / "train.tfrecord", PAYLOADS)


def count_read_calls():
    return int(dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())["syscr"])


@pytest.mark.parametrize("resident", [0, 1 << 20], ids=["no map", "too large to stay mapped"])
def test_block_order_makes_no_read_call_for_each_record(path, monkeypatch, resident):
    monkeypatch.setattr(gather, "MAX_RESIDENT", resident)
    loader, before = Loader(Dataset(path), 32, shuffle="blocks"), count_read_calls()
    assert sorted(flat(loader)) == sorted(PAYLOADS)
    assert count_read_calls() - before < len(PAYLOADS) / 50


def fail(*_):
    raise RuntimeError("the window is not there")


@pytest.mark.parametrize("batch_size", [32, 4096])
def test_the_first_batch_does_not_wait_for_its_window(path, monkeypatch, batch_size):
    monkeypatch.setattr(Gatherer, "prepare", fail)
    batches = iter(Loader(Dataset(path), batch_size, shuffle="blocks"))
    assert len({*next(batches)} & {*PAYLOADS}) == batch_size
    with pytest.raises(RuntimeError, match="window"):
        next(batches)


@pytest.mark.parametrize("kind", ["remote", "gzip"])
def test_the_first_batch_waits_only_for_its_runs_and_none_is_read_twice(path, monkeypatch, kind):
    if kind == "gzip":
        files.write(path, PAYLOADS, partial(gzip.compress, compresslevel=1))
    else:
        fsspec.filesystem("memory").put_file(path, path := f"memory://{path}")
    ds, reads, read = Dataset(path), [], IndirectFiles.read
    ids = {payload: number for number, payload in enumerate(PAYLOADS)}
    new_loader = partial(Loader, ds, 8, shuffle="blocks", seed=1)
    monkeypatch.setattr(order, "RUN_BYTES", 99 * 416 // 2 + 1)  # so that 100 records are read together

    def note_read(self, records, *places):
        reads.append(records.ids.tolist())
        read(self, records, *places)

    monkeypatch.setattr(IndirectFiles, "read", note_read)
    epoch = [ids[payload] for payload in flat(new_loader())]
    assert sorted(epoch) == sorted(flat(reads)) == [*range(len(PAYLOADS))]
    assert {each // 100 for each in reads[0]} == {each // 100 for each in epoch[:8]}

    readers = iter([read])
    monkeypatch.setattr(IndirectFiles, "read", lambda *arguments: next(readers, fail)(*arguments))
    assert [ids[payload] for payload in next(iter(new_loader()))] == epoch[:8]


def test_a_file_that_is_not_in_memory_gives_the_same_blocks(path):
    ds = Dataset(path)
    expected = flat(Loader(ds, 32, shuffle="blocks", seed=1))
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert flat(Loader(ds, 32, shuffle="blocks", seed=1)) == expected


@pytest.fixture
def mounted(path, monkeypatch):
    """The file on a real FUSE mount, and a function that lists how many reads were under way at each."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    slow, at = import_module("bench.slow_mount"), path.parents[1] / "mount"
    try:
        with slow.mount_slowly(path.parent, at) as log:
            yield Dataset(at / path.name), lambda: list(map(int, log.read_text().split()))
    except slow.NoMount as error:
        pytest.skip(f"no FUSE mount: {error}")


def test_on_fuse_the_reads_of_later_batches_overlap_too(mounted):
    ds, list_reads = mounted
    with Loader(ds, 12, shuffle=True, threads=1, prefetch=0) as loader:
        batches = iter(loader)
        assert {*flat(islice(batches, 12))} <= {*PAYLOADS}
        before = len(list_reads())
        assert {*flat(islice(batches, 30))} <= {*PAYLOADS}
    later = list_reads()[before:]
    assert sum(under_way > 1 for under_way in later) > len(later) / 2 > 20


def test_on_fuse_block_order_reads_runs_whole(mounted):
    ds, list_reads = mounted
    before = len(list_reads())
    with Loader(ds, 32, shuffle="blocks") as loader:
        assert sorted(flat(loader)) == sorted(PAYLOADS)
    assert len(list_reads()) - before < len(PAYLOADS) / 50
