"""Seek points: reads by id in constant time, each of them verified."""

import dataclasses
import gzip
import os
import pickle
import random
import shutil
import struct
import threading
import zlib
from pathlib import Path

import pytest

import tfrecord
from tests.support import files
from tfrecord import DamageError, Dataset, Loader, build_index
from tfrecord.index import files as index_files
from tfrecord.inflate import seek
from tfrecord.storage import Storage

WORDS = [random.Random(n).randbytes(6) for n in range(300)]
PAYLOADS = [b"%6d" % n + b"".join(random.Random(n).choices(WORDS, k=500)) for n in range(4000)]
DATA = files.framed(PAYLOADS)


@pytest.fixture(scope="module")
def stored():
    return gzip.compress(DATA, 1)


@pytest.fixture
def path(tmp_path, stored):
    (tmp_path / "data").write_bytes(stored)
    return tmp_path / "data"


@pytest.fixture
def index(path):
    build_index(path).save(path.with_name("index"))
    return path.with_name("index")


def sections(index):
    image = index.read_bytes()
    entries = struct.iter_unpack("<4sIQQ", image[32 : 32 + 24 * image[24]])
    return {tag: range(offset, offset + size) for tag, _, offset, size in entries}


def reseal(index):
    from tests.native.fuzz_index import resealed

    index.write_bytes(resealed(index.read_bytes()))


@pytest.mark.parametrize(
    "compress",
    [
        lambda: zlib.compress(DATA, 1),
        lambda: gzip.compress(DATA, 0),
        lambda: b"".join(gzip.compress(DATA[at : at + 50_001], 1) for at in range(0, len(DATA), 50_001)),
    ],
    ids=["zlib", "stored", "members"],
)
def test_a_record_anywhere_costs_one_span(path, inflated, compress):
    path.write_bytes(compress())
    build_index(path).save(index := path.with_name("index"))
    assert index.stat().st_size - 8 * len(PAYLOADS) < 0.02 * len(DATA)
    ds = Dataset(path, index=index)
    for record in (3999, 0, 2500, 1234, 1233):
        inflated.clear()
        assert ds[record] == PAYLOADS[record]
        assert 0 < sum(inflated) < seek.MIN_SPAN_WITH_WINDOW + (256 << 10)
    ids = random.Random(0).choices(range(4000), k=300)
    assert ds.read(ids) == [PAYLOADS[n] for n in ids]


def test_a_span_too_long_to_hold_is_read_twice(path, monkeypatch):
    monkeypatch.setattr(seek, "MAX_HELD", 1000)
    assert Dataset(path).read([3999, 7]) == [PAYLOADS[3999], PAYLOADS[7]]


def test_one_file_is_inflated_on_several_threads_and_shards_skip_what_is_not_theirs(
    path, inflated, monkeypatch
):
    ds, threads, inflate_into = Dataset(path), set(), seek.Span.inflate_into
    barrier = threading.Barrier(2)

    def together(span, target):
        if len(threads) < 2 and threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            barrier.wait(60)
        inflate_into(span, target)

    with monkeypatch.context() as patch:
        patch.setattr(seek.Span, "inflate_into", together)
        assert len(next(iter(Loader(ds, 10, shuffle="blocks", threads=2)))) == 10
    inflated.clear()
    last = Loader(ds, 100, shuffle="blocks", shard_id=3, num_shards=4)
    assert sorted(record for batch in last for record in batch) == PAYLOADS[3000:]
    assert sum(inflated) < len(DATA) / 4 + seek.MIN_SPAN_WITH_WINDOW


@pytest.mark.filterwarnings("error")
def test_a_true_shuffle_inflates_a_small_set_only_a_few_times(path, inflated):
    ds = Dataset(path)
    inflated.clear()
    assert sorted(record for batch in Loader(ds, 32, shuffle=True) for record in batch) == PAYLOADS
    assert sum(inflated) < 6 * len(DATA)


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("resealed", [False, True])
@pytest.mark.parametrize(
    ("tag", "at"),
    [(b"PNTS", 16), (b"PNTS", 64), (b"PNTS", 72), (b"PNTS", 82), (b"PNTS", 92), (b"WNDW", 32_000)],
)
def test_a_damaged_section_is_a_mismatch(path, index, cli, monkeypatch, lazily, resealed, tag, at):
    if lazily:
        monkeypatch.setattr(index_files, "MAX_READ_WHOLE", 100)
    files.flip(index, sections(index)[tag][at])
    if resealed:
        reseal(index)
    with pytest.raises(DamageError, match="index_mismatch: the index is at fault"):
        Dataset(path, index=index, on_damage="skip").read(range(0, 4000, 50))
    if not lazily:
        assert cli("validate", path, "--index", index, "--json").damage[0][0] == "index_mismatch"


def test_the_points_of_another_file_are_a_mismatch(path, index):
    (other := path.with_name("other")).write_bytes(gzip.compress(DATA, 2))
    ours, theirs = (build_index(each)._files[0] for each in (path, other))
    tfrecord.Index([dataclasses.replace(ours, seek_points=theirs.seek_points)], Storage()).save(index)
    with pytest.raises(DamageError, match="seek points that are damaged, or are those of another file"):
        Dataset(path, index=index)[2000]


def test_a_found_index_with_bad_points_gives_way_to_a_scan(path, index, caplog):
    files.flip(index, sections(index)[b"WNDW"][32_000])
    reseal(index)
    index.rename(f"{path}.tfidx")
    assert list(Dataset(path)) == PAYLOADS
    assert "was scanned for new ones" in caplog.text


def test_the_windows_of_many_indexes_stay_on_the_disk(path, index):
    paths = [shutil.copy(path, path.with_name(f"copy-{n}")) for n in range(3)]
    indexes = [shutil.copy(index, f"{each}.index") for each in paths]
    descriptors = len(os.listdir("/proc/self/fd"))
    ds = Dataset(paths, index=indexes)
    assert len(os.listdir("/proc/self/fd")) == descriptors
    parts = ds.__tfrecord__().table().parts
    assert max(len(part.source.slots.obj) for part in parts) == sections(index)[b"CRCS"].start
    assert ds[-1] == PAYLOADS[-1]


def test_a_flip_in_a_stored_block_costs_one_record_under_an_older_index(path):
    path.write_bytes(stored := gzip.compress(DATA, 0))
    build_index(path).save(index := path.with_name("index"))
    files.flip(path, stored.index(PAYLOADS[1000][:100]) + 50)
    ds = Dataset(path, index=index, on_damage="skip")
    assert list(ds) == PAYLOADS[:1000] + PAYLOADS[1001:]
    assert [(each.kind, each.record) for each in ds.damage] == [("data_crc", 1000)]


def test_an_index_of_the_first_release_is_used_and_can_be_upgraded(tmp_path, cli):
    shutil.copytree(Path(__file__).parents[1] / "releases/298a5e2", tmp_path, dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="slow on compressed"):
        old = list(Loader(Dataset(["plain", "gzip"], index="set.tfidx"), 3, shuffle=True, seed=0))
    assert "wrote set.tfidx" in cli("index", "plain", "gzip", "-o", "set.tfidx").out
    assert b"PNTS" in sections(tmp_path / "set.tfidx")
    assert list(Loader(Dataset(["plain", "gzip"], index="set.tfidx"), 3, shuffle=True, seed=0)) == old


def test_an_index_pickles_with_its_points(path):
    pickle.loads(pickle.dumps(build_index(path))).save(index := path.with_name("index"))
    assert Dataset(path, index=index)[3000] == PAYLOADS[3000]
