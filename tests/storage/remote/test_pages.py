"""A large remote index is fetched a page at a time, and each page is checked."""

import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.storage.remote.server import garbled
from tests.support.files import framed
from tfrecord.index import binary, files, pages

RECORDS = [b"%d" % n for n in range(3000)]
STORED = Path(__file__).parents[2] / "index" / "with_pages"
PAGE = 256

pytestmark = pytest.mark.parametrize("place", ["http"], indirect=True)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(binary, "PAGE_SIZE", PAGE)
    monkeypatch.setattr(binary, "MIN_PAGED", 0)
    monkeypatch.setattr(files, "MAX_READ_WHOLE", 0)


@pytest.fixture
def urls(place):
    parts = [framed(RECORDS[:1000]), b"", gzip.compress(framed(RECORDS[1000:2000])), framed(RECORDS[2000:])]
    return [place.put(f"part-{number}", part) for number, part in enumerate(parts)]


@pytest.fixture
def image(urls, tmp_path):
    tfrecord.build_index(urls).save(tmp_path / "set.tfidx")
    return (tmp_path / "set.tfidx").read_bytes()


@pytest.fixture
def ds(place, urls, image):
    return place.open(urls, index=place.put("set.tfidx", image))


def fetched(place):
    return [end - begin for begin, end in place.server.ranges(".tfidx")]


def places(image):
    return binary.Sections("", memoryview(image), None).places


def test_a_read_fetches_its_own_pages_once(place, ds, image):
    assert sum(fetched(place)) <= 1024 + places(image)[b"OFFS"].offset + 2 * PAGE
    place.server.reset()
    assert ds.read([2500, 100, 2501]) + ds.read([101]) == [RECORDS[n] for n in (2500, 100, 2501, 101)]
    assert fetched(place) == [PAGE, PAGE]


def test_stored_order_takes_few_requests(place, ds):
    assert [ds.locate(n).record for n in range(3000)] == [*range(1000)] * 3
    assert len(fetched(place)) <= 12  # for 94 pages


@pytest.mark.parametrize("share", [0, pages.MEMORY_SHARE])
def test_it_gives_what_the_whole_index_gives(place, urls, image, tmp_path, monkeypatch, share):
    monkeypatch.setattr(pages, "MEMORY_SHARE", share)
    ds = place.open(urls[::-1], index=place.put("set.tfidx", image))
    whole = place.open(urls[::-1], index=tmp_path / "set.tfidx")
    ids = np.random.default_rng(0).integers(0, 3000, 200)
    assert ds.read(ids) == pickle.loads(pickle.dumps(ds)).read(ids) == whole.read(ids)
    assert list(ds.split([0.02, 0.98])[0]) == list(whole.split([0.02, 0.98])[0])
    assert ds.read([]) == []
    local = tmp_path / "local"
    local.write_bytes(framed([b"local"]))
    mixed = tfrecord.mix([tfrecord.Dataset(local), ds])
    assert mixed.read([0, 1, 3000]) == [b"local", whole[0], whole[2999]]


def test_a_garbled_page_is_fetched_again(place, ds):
    place.server.spoil("GET", garbled, times=1)
    assert (ds[500], fetched(place)[-2:]) == (RECORDS[500], [PAGE, PAGE])


def test_offsets_that_lead_to_other_sound_records_are_refused(place, urls, image):
    at = places(image)[b"OFFS"].offset + 8 * 500
    shifted = image[:at] + image[at + 8 : at + 24] + image[at + 16 :]
    ds = place.open(urls, index=place.put("set.tfidx", shifted), on_damage="skip")
    assert ds[0] == RECORDS[0]
    with pytest.raises(tfrecord.DamageError, match=r"index is at fault: .*set.tfidx is corrupt"):
        ds[500]


def test_the_checksums_are_checked_too(place, urls, image):
    at = places(image)[b"PAGE"].offset + 9
    index = place.put("set.tfidx", image[:at] + bytes([image[at] ^ 1]) + image[at + 1 :])
    for load in (lambda: place.open(urls, index=index), lambda: tfrecord.Index.load(index)):
        with pytest.raises(tfrecord.DamageError, match="PAGE section fails"):
            load()


def test_a_file_that_differs_from_its_entry_is_found_out(place, urls, image):
    place.put("part-3", framed(RECORDS[2001:]))
    ds = place.open(urls, index=place.put("set.tfidx", image))
    with pytest.raises(tfrecord.DamageError, match="describes another file"):
        ds[2500]


def test_an_index_without_checksums_of_pages_is_read_whole(place, urls, tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "MIN_PAGED", 1 << 20)
    tfrecord.build_index(urls).save(tmp_path / "old.tfidx")
    ds = place.open(urls, index=place.put("set.tfidx", (tmp_path / "old.tfidx").read_bytes()))
    place.server.reset()
    assert (ds[2500], fetched(place)) == (RECORDS[2500], [])


def test_a_cached_copy_is_mapped(place, urls, image, tmp_path):
    index = f"simplecache::{place.put('set.tfidx', image)}"
    options = {"simplecache": {"cache_storage": str(tmp_path / "copies")}}
    ds = tfrecord.Dataset([f"simplecache::{url}" for url in urls], index=index, storage_options=options)
    assert (ds[2500], fetched(place)) == (RECORDS[2500], [])
    assert str(tmp_path / "copies") in Path("/proc/self/maps").read_text()


def test_the_stored_sample(place):
    urls = {name: place.put(name, (STORED / name).read_bytes()) for name in sorted(os.listdir(STORED))}
    ds = place.open([urls["plain"], urls["gzip"]], index=urls["set.tfidx"])
    place.server.reset()
    assert (list(ds), bool(fetched(place))) == (RECORDS[:100], True)
