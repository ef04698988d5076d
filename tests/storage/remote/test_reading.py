import gzip
import random
import threading
import zlib

import pytest

import tfrecord
from tests.storage.remote.server import PUBLIC
from tests.support.files import boundaries, flipped, framed, spans
from tests.support.wire import numbered
from tfrecord.read import indirect

RECORDS = numbered(60)
FEATURES = {"n": tfrecord.Fixed("int64")}


@pytest.fixture
def shards(put):
    """Plain, gzip and zlib, which together hold RECORDS."""
    return [
        put(f"part-0000{number}-of-00003", compress(framed(RECORDS[20 * number : 20 * number + 20])))
        for number, compress in enumerate([bytes, gzip.compress, zlib.compress])
    ]


def epoch(ds, **settings):
    with tfrecord.Loader(ds, 16, **settings) as loader:
        return [n for batch in loader for n in batch["n"].tolist()]


def test_every_form_of_paths(shards, put, folder, options):
    for name in ("_SUCCESS", "notes.md", ".hidden", "part-00000-of-00003.idx"):
        put(name, b"no records here")
    for paths in (shards, folder, f"{folder}/", f"{folder}/part-*", f"{folder}/part@3"):
        ds = tfrecord.Dataset(paths, storage_options=options)
        assert list(ds) == RECORDS
        assert ds.locate(20) == (shards[1], 0, 0)


def test_a_double_star_recurses_and_a_folder_does_not(put, folder, options):
    put("a", framed(RECORDS[:1]))
    put("deep/er/b", framed(RECORDS[1:2]))
    assert list(tfrecord.Dataset(f"{folder}/**", storage_options=options)) == RECORDS[:2]
    with pytest.raises(ValueError, match="has data in subfolders too"):
        tfrecord.Dataset(folder, storage_options=options)


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_a_listing_shows_files_that_came_after_the_last_one(put, folder, options, pattern):
    for count in (1, 2):
        put(str(count), framed(RECORDS[:1]))
        assert len(tfrecord.build_index(folder + pattern, storage_options=options)) == count


def test_odd_names_and_an_empty_file(put, folder, options):
    urls = [put("a [1] données+%20?.tfrecord", framed(RECORDS)), put("empty", b"")]
    assert list(tfrecord.Dataset(urls, storage_options=options)) == RECORDS
    assert tfrecord.Dataset(folder, storage_options=options).locate(0).path == urls[0]


@pytest.mark.parametrize("name", ["absent", "absent-*", "absent@2"])
def test_nothing_found_names_the_url(folder, options, name):
    with pytest.raises(FileNotFoundError) as caught:
        tfrecord.Dataset(f"{folder}/{name}", storage_options=options)
    assert caught.value.filename == f"{folder}/{name}"


@pytest.mark.filterwarnings("ignore:shuffle=True")
def test_each_order_is_that_of_a_local_copy(shards, s3, folder, options, tmp_path):
    s3.get(shards, f"{tmp_path}/")
    remote = tfrecord.Dataset(folder, FEATURES, storage_options=options)
    local = tfrecord.Dataset(tmp_path, FEATURES)
    for shuffle in (False, "blocks", True):
        order = epoch(remote, shuffle=shuffle)
        assert order == epoch(local, shuffle=shuffle)
        assert sorted(order) == list(range(60))


def test_a_full_shuffle_names_the_order_that_suits(shards, options):
    with pytest.warns(UserWarning, match='remote.*"blocks"'):
        epoch(tfrecord.Dataset(shards[0], FEATURES, storage_options=options), shuffle=True)


def test_local_and_remote_files_mix_in_a_batch(shards, options, tmp_path):
    (tmp_path / "local").write_bytes(framed([b"local"]))
    ds = tfrecord.Dataset([tmp_path / "local", *shards], storage_options=options)
    assert ds.read([60, 0, 1, 30, 0]) == [RECORDS[59], b"local", RECORDS[0], RECORDS[29], b"local"]


def test_features_are_inferred(shards, options):
    assert tfrecord.infer_features(shards, storage_options=options).keys() == {"n", "filler"}


def test_damage_is_found_and_skipped(put, options):
    at = boundaries(RECORDS)
    url = put("a", flipped(framed(RECORDS), at[5] + 14)[:-1])
    report = tfrecord.validate(url, storage_options=options)
    assert spans(report.damage) == [("data_crc", at[5], at[6], 5), ("truncated", at[59], at[60] - 1, 59)]
    ds = tfrecord.Dataset(url, on_damage="skip", storage_options=options)
    assert list(ds) == RECORDS[:5] + RECORDS[6:59]


def test_near_records_share_a_request_and_far_ones_do_not(put, server, options, monkeypatch):
    monkeypatch.setattr(indirect, "REMOTE_GAP", 200)
    monkeypatch.setattr(indirect, "REMOTE_SPAN", 2000)
    at = boundaries(RECORDS)
    ds = tfrecord.Dataset(put("a", framed(RECORDS)), storage_options=options)
    ds[0]
    server.reset()
    assert ds.read([41, 3, 1, 40, 3]) == [RECORDS[n] for n in (41, 3, 1, 40, 3)]
    assert sorted(server.ranges()) == [(at[1], at[4]), (at[40], at[42])]

    server.reset()
    assert ds.read(range(60)) == RECORDS
    split = next(offset for offset in at if offset >= 2000)
    assert sorted(server.ranges()) == [(0, split), (split, at[60])]


def test_a_batch_has_its_requests_in_flight_together(put, server, options, monkeypatch):
    monkeypatch.setattr(indirect, "REMOTE_GAP", 0)
    ds = tfrecord.Dataset(put("a", framed(RECORDS)), storage_options=options)
    ds[0]
    together = threading.Barrier(30, timeout=12)

    def wait_for_the_others(answer):
        together.wait()
        return answer()

    server.spoil("GET", wait_for_the_others, times=30)
    assert ds.read(range(0, 60, 2)) == RECORDS[::2]
    assert not together.broken


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_epoch_in_block_order_fetches_each_byte_once(put, server, options, compress):
    payloads = [random.Random(n).randbytes(50_000) for n in range(60)]
    data = compress(framed(payloads))
    ds = tfrecord.Dataset(put("a", data), storage_options=options)
    server.reset()
    with tfrecord.Loader(ds, 8, shuffle="blocks") as loader:
        assert sorted(payload for batch in loader for payload in batch) == sorted(payloads)
    assert sum(end - begin for begin, end in server.ranges()) < 1.05 * len(data)
    assert len(server.ranges()) < 10


@pytest.mark.parametrize(("start", "count"), [("fork", 2), ("spawn", 1)])
def test_workers_get_the_keys_and_open_their_own_connections(shards, options, start, count):
    data = pytest.importorskip("torch.utils.data")
    ds = tfrecord.Dataset(shards, storage_options=options)
    assert ds.read([0, 20]) == [RECORDS[0], RECORDS[20]]
    workers = data.DataLoader(
        ds, 10, num_workers=count, collate_fn=list, multiprocessing_context=start, timeout=120
    )
    assert [payload for batch in workers for payload in batch] == RECORDS
    assert ds[1] == RECORDS[1]


def test_a_public_file_over_s3_and_over_http(put, server):
    url = put(f"s3://{PUBLIC}/sound", framed(RECORDS))
    assert list(tfrecord.Dataset(url, storage_options={"anon": True})) == RECORDS
    assert list(tfrecord.Dataset(f"{server.endpoint}/{PUBLIC}/sound?signature=1")) == RECORDS
