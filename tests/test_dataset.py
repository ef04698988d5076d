import copy
import io
import os
import pickle
import shutil
import tracemalloc
import zlib
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.files import spans
from tfrecord import DamageError, Dataset, Fixed, Mask, RecordId, _native
from tfrecord.read import bulk
from tfrecord.read.gather import Gatherer

PAYLOADS = wire.numbered(2000)
AT = files.boundaries(PAYLOADS)
FEATURES = {"n": Fixed("int64"), "id": RecordId(), "mask": Mask()}


@pytest.fixture
def path(tmp_path):
    return files.write(tmp_path / "data", PAYLOADS)


def test_ids_run_through_the_files(tmp_path):
    counts = {"a": (3, 0), "b": (0, 3), "c": (2, 3)}
    paths = [files.write(tmp_path / name, wire.numbered(*count)) for name, count in counts.items()]
    ds = Dataset(paths, FEATURES)
    assert [int(row["n"]) for row in ds] == [0, 1, 2, 3, 4]
    assert ds.read(np.array([4, 0, -1, 3], np.int8))["n"].tolist() == [4, 0, 4, 3]
    assert ds.read([])["n"].shape == (0,)
    assert ds[-2] == {"n": 3, "id": 3, "mask": True}
    assert [type(value) for value in ds[0].values()] == [np.ndarray, np.int64, np.bool_]
    assert ds.locate(4) == (str(paths[2]), 1, len(PAYLOADS[3]) + 16)
    for bad in (5, -6, 2**70):
        for ask in (ds.__getitem__, ds.locate, lambda each: ds.read([0, each])):
            with pytest.raises(IndexError):
                ask(bad)
    with pytest.raises(TypeError):
        ds.read([0.5])


def test_what_a_caller_holds_is_never_overwritten(tmp_path):
    payloads = [wire.example(x=wire.strings(bytes([n]) * 200_000)) for n in range(12)]
    ds = Dataset(
        files.write(tmp_path / "data", payloads),
        {"x": tfrecord.Raw("u1", 200_000), "s": tfrecord.Bytes(key="x")},
    )
    kept = [
        (batch["x"][0, 5:].view(np.int8), batch["s"][0][::2]) for batch in (ds.read([n]) for n in range(12))
    ]
    assert [(set(dense.tolist()), set(string.tolist())) for dense, string in kept] == [
        ({n}, {n}) for n in range(12)
    ]


def test_iteration_gives_the_good_records_before_it_raises(path):
    files.flip(path, AT[700] + 15)
    seen = []
    with pytest.raises(DamageError) as raised:
        seen.extend(Dataset(path))
    assert seen == PAYLOADS[:700]
    assert spans([raised.value.damage]) == [("data_crc", AT[700], AT[701], 700)]


def test_skipping(path, caplog):
    files.flip(path, AT[3] + 1)
    files.flip(path, AT[5] + 15)
    with pytest.raises(DamageError, match="length_crc"):
        Dataset(path)
    ds = Dataset(path, FEATURES, on_damage="skip", exclude=[7, -1])
    assert (len(ds), [damage.record for damage in ds.damage]) == (2000, [3])

    batch = ds.read([5, 3, 4, 7, 5, 6])
    assert batch["mask"].tolist() == [False, False, True, False, False, True]
    assert batch["n"].tolist() == batch["id"].tolist() == [4, 4, 4, 4, 4, 6]
    assert ds.read([5, 7])["n"].tolist() == [0, 0]
    assert [int(row["n"]) for row in ds] == [n for n in range(1999) if n not in (3, 5, 7)]
    assert spans(ds.damage) == [("length_crc", AT[3], AT[4], 3), ("data_crc", AT[5], AT[6], 5)]
    assert [message.split()[0] for message in caplog.messages] == ["skipping"] * 2
    for damaged in (3, 5):
        with pytest.raises(DamageError):
            ds[damaged]
    with pytest.raises(tfrecord.TFRecordError, match="excluded"):
        ds[7]


def test_a_stand_in_is_never_itself_damaged(path):
    for record in (0, 1, 9):
        files.flip(path, AT[record] + 15)
    assert Dataset(path, FEATURES, on_damage="skip").read([9])["n"].tolist() == [2]
    with pytest.raises(tfrecord.TFRecordError, match="none can stand in"):
        Dataset(path, FEATURES, exclude=range(2000)).read([4])


ROWS = {
    "n": Fixed("int64"),
    "pair": tfrecord.Fixed("float32", (2,)),
    "list": tfrecord.VarLen("int64"),
    "grid": tfrecord.VarLen("int64", (1, -1), key="list"),
    "bytes": tfrecord.Bytes(),
    "text": tfrecord.Text(key="bytes"),
}


@pytest.fixture(params=["at once", "in parts"])
def with_gaps(tmp_path, request, monkeypatch):
    """Opens six records, of which 1 is excluded and 4 is damaged."""
    if request.param == "in parts":
        monkeypatch.setattr(bulk, "MAX_AT_ONCE", 1)
        monkeypatch.setattr(bulk.parts_of, "__defaults__", (1, 2))
    with tfrecord.Writer(path := tmp_path / "gaps") as writer:
        for n in range(6):
            writer.write({"n": n, "pair": [n, 0.5], "list": [n] * (n + 1), "bytes": f"#{n}"})
    files.flip(path, Dataset(path).locate(4).offset + 14)
    return lambda features: Dataset(path, features, on_damage="skip", exclude=np.arange(6) == 1)


def test_a_read_leaves_omitted_records_out(with_gaps):
    ds = with_gaps(ROWS)
    batch = ds.read([5, 4, 1, 0, 5])
    assert (batch["n"].tolist(), batch["text"]) == ([5, 0, 5], ["#5", "#0", "#5"])
    assert ds.read([4, 1])["pair"].shape == (0, 2)
    assert with_gaps(None).read([4, 3, 1, 2]) == [with_gaps(None)[n] for n in (3, 2)]
    assert [int(row["n"]) for row in ds.__getitems__([4, 3, 1])] == [3]
    with pytest.raises(tfrecord.TFRecordError, match=r"empty batch.*ds\.select"):
        ds.__getitems__([4, 1])


def test_a_mask_asks_for_stand_ins_which_are_never_written(with_gaps, tmp_path):
    ds = with_gaps(FEATURES)
    batch = ds.read([4, 5, 1, 0])
    assert [batch[name].tolist() for name in FEATURES] == [[5, 5, 5, 0]] * 2 + [[False, True, False, True]]
    assert ds.read([4, 1])["n"].tolist() == [0, 0]
    with tfrecord.Writer(tmp_path / "copy") as writer:
        writer.write_batch({"n": batch["n"]})
    assert Dataset(tmp_path / "copy", FEATURES).column("n").tolist() == [5, 0]


@pytest.mark.parametrize("step", [1, -1])
def test_a_column_has_a_row_for_each_id(with_gaps, step):
    ds = with_gaps({**ROWS, "mask": Mask()})[::step]
    assert ds.column("n").tolist()[::step] == [0, None, 2, 3, None, 5]
    assert ds.column("pair").tolist()[::step][:3] == [[0, 0.5], [None, None], [2, 0.5]]
    assert ds.column("list").tolist()[::step][:3] == [[0], [], [2, 2, 2]]
    assert ds.column("grid").tolist()[::step][:3] == [[[0]], [[]], [[2, 2, 2]]]
    assert ds.column("bytes").tolist()[::step] == [b"#0", b"", b"#2", b"#3", b"", b"#5"]
    assert ds.column("text")[::step] == ["#0", "", "#2", "#3", "", "#5"]
    assert ds.column("mask").tolist()[::step] == [True, False, True, True, False, True]
    for chosen in ds.column("n") < 3, ~(ds.column("n") >= 3):
        assert sorted(ds.select(chosen).ids.tolist()) == [0, 2]


def test_a_loop_is_sized_by_what_records_inflate_to(tmp_path):
    mask = wire.example(x=wire.strings(zlib.compress(bytes(1 << 20))), size=wire.integers(1 << 20))
    features = {"x": tfrecord.Raw("uint8", ("size",), compression="zlib")}
    default = {"y": Fixed("uint8", (1 << 20,), default=0)}
    for each in features, default:
        ds = Dataset(files.write(tmp_path / "masks", [mask] * 200), each)
        tracemalloc.start()
        try:
            assert sum(1 for _ in ds) == 200
            assert tracemalloc.get_traced_memory()[1] < 110 << 20
        finally:
            tracemalloc.stop()


def test_excluding_a_damaged_record_is_enough(path):
    files.flip(path, AT[3] + 1)
    assert list(Dataset(path, exclude=[3])) == PAYLOADS[:3] + PAYLOADS[4:]


def test_max_damaged(path):
    for record in (10, 20, 30):
        files.flip(path, AT[record] + 15)
    assert len(list(Dataset(path, on_damage="skip", max_damaged=3))) == 1997
    with pytest.raises(DamageError, match="max_damaged=2") as raised:
        list(Dataset(path, on_damage="skip", max_damaged=2))
    assert raised.value.damage.record == 30


def test_a_region_counts_as_the_records_that_its_bytes_would_hold(path):
    with open(path, "r+b") as file:
        file.seek(AT[500])
        file.write(bytes(AT[1000] - AT[500]))
    with pytest.raises(DamageError, match=r"max_damaged=450 .*about \d+ records"):
        Dataset(path, on_damage="skip", max_damaged=450)
    assert len(list(Dataset(path, on_damage="skip", max_damaged=550))) == 1500


def test_so_does_the_rest_of_a_compressed_file(tmp_path):
    path, stored = tmp_path / "data", zlib.compressobj(wbits=31)
    start = stored.compress(files.framed(PAYLOADS[:500])) + stored.flush(zlib.Z_FULL_FLUSH)
    rest = stored.compress(files.framed(PAYLOADS[500:])) + stored.flush()
    path.write_bytes(start + b"\xff" + rest[1:])  # no block has this type
    with pytest.raises(DamageError, match="max_damaged=1000"):
        Dataset(path, on_damage="skip", max_damaged=1000)
    assert list(Dataset(path, on_damage="skip", max_damaged=2000)) == PAYLOADS[:500]


def test_a_declared_length_tells_what_a_cut_has_lost(tmp_path):
    (tmp_path / "dataset_info.json").write_text(
        '{"name": "a", "splits": [{"name": "b", "shardLengths": [2000]}]}'
    )
    os.truncate(path := files.write(tmp_path / "a-b.tfrecord-00000-of-00001", PAYLOADS), AT[500] + 20)
    with pytest.raises(DamageError, match="1500 records"):
        Dataset(path, on_damage="skip", max_damaged=1499)
    assert len(Dataset(path, on_damage="skip", max_damaged=1500).damage) == 1


def test_a_large_record_counts_once(tmp_path):
    path = files.write(tmp_path / "data", [b"a", bytes(100_000), b"b"])
    files.flip(path, 5000)
    tfrecord.build_index(path, verify=True, on_damage="skip").save(tmp_path / "index")
    assert list(Dataset(path, index=tmp_path / "index", on_damage="skip", max_damaged=1)) == [b"a", b"b"]


def test_a_payload_that_is_no_example_is_damage(tmp_path):
    path = files.write(tmp_path / "data", [PAYLOADS[0], b"\xff"])
    with pytest.raises(DamageError, match="bad_example"):
        Dataset(path, FEATURES)[1]
    assert Dataset(path, FEATURES, on_damage="skip").read([0, 1])["mask"].tolist() == [True, False]


def test_a_read_that_fails_once_is_logged_and_mended(path, monkeypatch, caplog):
    ds, gather = Dataset(path), Gatherer.gather

    def flips_a_bit_in_memory(self, addresses, allocate, *_):
        monkeypatch.undo()
        records = gather(self, addresses, allocate, False)
        records.framed(1)[14] ^= 1
        _native.check(records.buffer, records.starts, records.sizes, records.status)
        return records

    monkeypatch.setattr(Gatherer, "gather", flips_a_bit_in_memory)
    assert ds.read([0, 1, 2]) == PAYLOADS[:3]
    assert f"record 1 at offset {AT[1]}" in caplog.text
    assert "memory or the storage path" in caplog.text
    assert ds.damage == []


@pytest.mark.parametrize("change", ["shrink", "rename", "overwrite"])
def test_a_file_that_changes_under_a_reader_raises(path, change):
    ds = Dataset(path, on_damage="skip")
    assert ds[0] == PAYLOADS[0]
    same_framing = [payload.replace(b"x", b"y") for payload in PAYLOADS]
    if change == "shrink":
        os.truncate(path, AT[1000] + 5)
    elif change == "rename":
        files.write(path.with_name("new"), same_framing).replace(path)
    else:
        files.write(path, same_framing)
    with pytest.raises(DamageError, match="index_mismatch"):
        ds[1500]


def test_a_file_that_is_replaced_by_its_copy_reads_on(path):
    ds = Dataset(path)
    assert ds[0] == PAYLOADS[0]
    os.replace(shutil.copy(path, path.with_name("copy")), path)
    assert ds[1500] == PAYLOADS[1500]


def test_it_pickles_without_its_entries_and_notices_other_data(path):
    pickled = pickle.dumps(Dataset(path, FEATURES, exclude=[1]))
    assert len(pickled) < 2000
    assert pickle.loads(pickled).read([1, 1999])["n"].tolist() == [1999, 1999]
    files.write(path, PAYLOADS[::-1])
    with pytest.raises(tfrecord.TFRecordError, match="has changed"):
        pickle.loads(pickled)[0]


def with_one_label_changed(path):
    """The samples that an index takes of its file miss this record."""
    files.write(path.with_name("new"), [*PAYLOADS[:300], PAYLOADS[300].replace(b"x", b"y"), *PAYLOADS[301:]])
    path.with_name("new").replace(path)


@pytest.mark.parametrize("index", ["cached", "beside", "named"])
def test_another_version_changes_the_pickle_and_stops_an_open_dataset(path, index):
    if index != "cached":
        tfrecord.build_index(path).save(f"{path}.tfidx")
    options = {"index": f"{path}.tfidx"} if index == "named" else {}
    ds = Dataset(path, **options)
    assert pickle.dumps(Dataset(path, **options)) == (before := pickle.dumps(ds))
    with_one_label_changed(path)
    assert pickle.dumps(Dataset(path, **options)) != before
    with pytest.raises(DamageError, match="index_mismatch"):
        ds[0]


def test_secrets_stay_out_of_pickles_but_reach_workers():
    pytest.importorskip("fsspec")
    options = {"secret": "open-sesame"}
    with tfrecord.Writer(url := "memory://pickles/data") as writer:
        writer.write({"n": 7})
    ds, index = (
        Dataset(url, FEATURES, storage_options=options),
        tfrecord.build_index(url, storage_options=options),
    )
    for value in ds, ds[:1], tfrecord.mix([ds, ds]), index:
        assert b"open-sesame" not in pickle.dumps(value)
        assert b"open-sesame" in bytes(ForkingPickler.dumps(copy.deepcopy(value)))
    assert pickle.loads(pickle.dumps(ds))[0]["n"] == 7


def test_errors_survive_pickling_and_rebuilding(path):
    damage = tfrecord.Damage("a", "data_crc", 2**33, 2**34, 4, "why")
    for error in (
        DamageError(damage),
        tfrecord.FeatureError("why", "a", 1, 2, "k"),
        tfrecord.TFRecordError("why"),
    ):
        again, rebuilt = pickle.loads(pickle.dumps(error)), type(error)(str(error))
        assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))
        assert (str(rebuilt), vars(rebuilt)) == (str(error), dict.fromkeys(vars(error)))


def test_a_pickle_has_a_version_and_names_only_public_classes(path):
    files.flip(path, AT[3] + 1)
    ds, named = (
        Dataset(path, {**FEATURES, "steps": tfrecord.Sequence(Fixed("int8"))}, on_damage="skip"),
        set(),
    )

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    assert Noting(io.BytesIO(pickle.dumps(ds))).load().damage == ds.damage
    ours = {name for module, name in named if not module.startswith(("numpy", "builtins"))}
    assert {"Dataset", "Damage", "Fixed"} < ours <= set(tfrecord.__all__)
    with pytest.raises(ValueError, match="version 3; upgrade"):
        ds.__setstate__({**ds.__getstate__(), "version": 3})
