import io
import os
import pickle
import shutil

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.files import spans
from tfrecord import DamageError, Dataset, Fixed, Mask, RecordId, _native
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


def test_errors_survive_pickling_and_rebuilding(path):
    damage = tfrecord.Damage("a", "data_crc", 2**33, 2**34, 4, "why")
    for error in (
        DamageError(damage),
        tfrecord.FeatureError("why", "a", 1, 2, "k"),
        tfrecord.TFRecordError("why"),
    ):
        copy, rebuilt = pickle.loads(pickle.dumps(error)), type(error)(str(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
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
