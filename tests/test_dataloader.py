"""A `Dataset` under PyTorch's own DataLoader."""

import multiprocessing
import pickle
import threading

import pytest

import tfrecord
from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import DamageError, Dataset, FeatureError, Loader
from tfrecord.read import key_watch

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings(
        "ignore:This process .* is multi-threaded", "ignore:This DataLoader will create"
    ),
]


@pytest.fixture(scope="module")
def data():
    return pytest.importorskip("torch.utils.data")


def blob(n):
    return {"blob": bytes([n]) * 3000}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_the_right_bytes_and_report_damage(data, tmp_path, method):
    paths = numbered.write(tmp_path / "plain", 60, 60, fill=blob)
    paths += numbered.write(tmp_path / "gzip", 40, fill=blob, compression="gzip")
    ds = Dataset(paths, {"n": tfrecord.Fixed("int64"), "blob": tfrecord.Bytes(), "id": tfrecord.RecordId()})
    assert [ds[n]["n"] for n in (0, 60, 125)] == [0, 60, 5]  # so the workers inherit open files
    running = iter(Loader(ds, 4, repeat=True))  # and the parent has threads
    next(running)

    sampler = data.DistributedSampler(ds, num_replicas=2, rank=0)
    loader = data.DataLoader(
        ds, 8, sampler=sampler, num_workers=2, multiprocessing_context=method, persistent_workers=True
    )
    seen = []
    for sampler.rank in range(2):
        for batch in loader:
            assert (batch["n"] == batch["id"] % 120).all()
            assert (batch["blob"] == batch["n"][:, None]).all()
            assert ds[77]["n"] == 77
            seen += batch["id"].tolist()
    assert sorted(seen) == list(range(160))

    location = numbered.damage(ds, next(n for n in sampler if 0 < n < 59))
    with pytest.raises(DamageError) as caught:
        list(loader)
    assert f"{location.path}: record {location.record} at offset {location.offset}" in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("workers", [0, 1])
def test_omitted_records_are_left_out_and_weights_are_refused(data, tmp_path, workers):
    paths = numbered.write(tmp_path, 8)
    numbered.damage(Dataset(paths), 5)
    ds = Dataset(paths, FEATURES, on_damage="skip", exclude=[0])
    options = {"num_workers": 1, "multiprocessing_context": "fork"} if workers else {}
    for each in ds, data.Subset(ds, range(8)):
        assert [batch["n"].tolist() for batch in data.DataLoader(each, 4, **options)] == [
            [1, 2, 3],
            [4, 6, 7],
        ]
    with pytest.raises(tfrecord.TFRecordError, match=r"ds\.select"):
        list(data.DataLoader(ds, 1, **options))
    with pytest.raises(ValueError, match=r"weights\. Use tfrecord\.torch\.Loader"):
        list(data.DataLoader(tfrecord.mix([ds[1:3], ds[3:]], [1, 1]), 4, **options))


def test_a_feature_error_from_a_worker_says_where(data, tmp_path):
    (path,) = numbered.write(tmp_path, 4)
    ds = Dataset(path, {"label": tfrecord.Fixed("int64")})
    with pytest.raises(FeatureError, match=f"{path}: record 0 at offset 0: .*label"):
        list(data.DataLoader(ds, 2, num_workers=1, multiprocessing_context="fork"))


def test_a_fork_while_other_threads_read_breaks_nothing(tmp_path):
    ds = Dataset(numbered.write(tmp_path, 50, 50, compression="gzip"), FEATURES)
    loader, stop = Loader(ds, 10, shuffle="blocks", seed=0), threading.Event()
    expected = steps(Loader(ds, 10, shuffle="blocks", seed=0))
    batches = iter(loader)
    next(batches)

    def read():
        while not stop.is_set():
            ds.read([99, 0])

    def child():
        assert ds.read([99, 0])["n"].tolist() == [99, 0]
        assert steps(batches) == expected[1:]

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for _ in range(3):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0
    finally:
        stop.set()
        reader.join()
    assert flat(steps(batches)) == flat(expected[1:])


def test_a_dataset_pickles_without_its_index(tmp_path):
    ds = Dataset(files.write(tmp_path / "many.tfrecord", [b"%d" % n for n in range(20_000)]))
    assert ds[5] == b"5"
    pickled = pickle.dumps(ds)
    assert len(pickled) < 2000
    assert pickle.loads(pickled)[19_999] == b"19999"


def test_workers_find_that_no_record_of_a_large_set_has_a_key(data, tmp_path, monkeypatch):
    monkeypatch.setattr(key_watch, "MAX_UNSUGGESTED_SEARCH", 100)
    ds = Dataset(numbered.write(tmp_path, 400), {"boxes": tfrecord.VarLen("int64")})
    batches = iter(data.DataLoader(ds, 20, num_workers=2, collate_fn=len, multiprocessing_context="fork"))
    assert next(batches) == 20
    with pytest.raises(FeatureError, match="has the key 'boxes'"):
        list(batches)
    batches._shutdown_workers()  # left to the garbage collector, each would take five seconds to end
