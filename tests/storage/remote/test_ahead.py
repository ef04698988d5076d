"""A loop in stored order is served from large requests, and other reads fetch nothing ahead."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import pytest

import tfrecord
from tests.storage.remote.server import garbled, status
from tests.support.files import framed
from tfrecord.feed.groups import Grouping
from tfrecord.storage import Storage
from tfrecord.storage.remote import ahead

RECORDS = [n.to_bytes(2, "little") * 500 for n in range(400)]

pytestmark = pytest.mark.parametrize("place", ["http"], indirect=True)


@pytest.fixture
def ds(place, tmp_path):
    """Four files with one index, none of which has been looked at."""
    urls = [place.put(str(first), framed(RECORDS[first : first + 100])) for first in range(0, 400, 100)]
    tfrecord.build_index(urls).save(tmp_path / "set.tfidx")
    place.server.reset()
    return place.open(urls, index=tmp_path / "set.tfidx")


def epoch(ds):
    with tfrecord.Loader(ds, 8, threads=1, prefetch=0) as loader:
        return [bytes(record) for batch in loader for record in batch]


def fetched(place):
    return sum(end - begin for begin, end in place.server.ranges())


@pytest.mark.parametrize("sizes", [[1], [2], [1, 2, 4, 8, 16], [1, 4, 4, 32], [1, 1, 16, 16], [8, 30]])
def test_each_file_after_the_first_takes_one_look_and_one_read(place, ds, monkeypatch, sizes):
    monkeypatch.setattr(Grouping, "begin_run", lambda _: chain([1], sizes, repeat(sizes[-1])))
    assert epoch(ds) == RECORDS
    for name in ("100", "200", "300"):
        assert [each.method for each in place.server.seen if each.path.endswith(f"/{name}")] == [
            "HEAD",
            "GET",
        ]
    place.server.reset()
    assert epoch(ds) == RECORDS
    assert (len(place.server.seen) <= 5, fetched(place)) == (True, len(framed(RECORDS)))


def test_a_batch_of_several_small_files_checks_them_in_the_requests_for_their_data(place, ds):
    assert ds.read(range(50, 400)) == RECORDS[50:]
    assert (len(place.server.ranges()), fetched(place)) == (4, len(framed(RECORDS)))


def test_threads_that_meet_a_new_file_together_take_its_samples_once(place, ds):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: ds.read([n, n + 2]), range(4)))[3] == [RECORDS[3], RECORDS[5]]
    assert len(place.server.ranges()) == 4 + 4


def test_other_orders_fetch_nothing_ahead(place, ds):
    ds.read([0, 100, 200, 300])
    place.server.reset()
    assert [ds[n] for n in range(5)] + ds.read([20, 21]) + ds.read([40, 41]) == [
        RECORDS[n] for n in (*range(5), 20, 21, 40, 41)
    ]
    assert fetched(place) == 9 * len(framed(RECORDS[:1]))


@pytest.mark.parametrize("name", ["/0", "/200"])
def test_a_block_that_arrives_garbled_is_fetched_again(place, ds, name):
    spoiled = []

    def spoil_once(request, answer):
        is_block = request.path.endswith(name) and request.range and len(answer().data) > 50_000
        if is_block and not spoiled:
            spoiled.append(name)
            return garbled(answer)
        return answer()

    place.server.rewrite = spoil_once
    assert (epoch(ds), spoiled) == (RECORDS, [name])


def test_a_block_that_fails_is_an_error_and_is_not_kept(place, ds):
    ds.read([0, 1])
    place.server.spoil("GET", status(403, "No"))
    with pytest.raises(PermissionError):
        ds.read([2, 3])
    place.server.reset()
    assert ds.read([4, 5]) == RECORDS[4:6]


def test_any_reads_give_the_file_s_bytes(place, monkeypatch):
    monkeypatch.setattr(ahead, "BLOCK_SIZE", 9000)
    monkeypatch.setattr(ahead, "MAX_AHEAD", 20_000)
    rng, storage, reads = random.Random(0), Storage(), []
    contents = {name: rng.randbytes(100_000) for name in "ab"}
    files = {name: storage.open(place.put(name, data)) for name, data in contents.items()}
    name, offset = "a", 0
    for _ in range(300):
        if offset >= 100_000 or rng.random() < 0.03:
            name, offset = rng.choice("ab"), rng.choice([0, rng.randrange(100_000)])
        reads.append((name, offset, size := rng.randrange(1, 3000)))
        offset += size

    def read_batch(name, offset, size):
        target = bytearray(size)
        return target[: files[name].read_batch(offset, memoryview(target), may_lead=size < 2500)]

    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(read_batch, *zip(*reads, strict=True)))
    assert got == [contents[name][offset : offset + size] for name, offset, size in reads]
