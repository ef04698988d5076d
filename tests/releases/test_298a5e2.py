"""What the first release stored still opens."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.support.commands import python
from tests.support.files import spans
from tfrecord import Bytes, BytesList, Fixed, Mask, Payload, Raw, RecordId, Sequence, Stack, VarLen

STORED = Path(__file__).with_name("298a5e2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def load(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def test_each_pickle_loads_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    kinds = {name: python(code, f"{name}.pickle").strip() for name in ("dataset", "index", "specs")}
    assert kinds == {"dataset": "Dataset", "index": "Index", "specs": "dict"}


def test_specs():
    assert load("specs") == {
        "n": Fixed("int64"),
        "absent": Fixed("float16", (2,), default=[0.5, 1]),
        "pair": Stack(["n", "absent"], "int16", default=-1),
        "tokens": VarLen("int32"),
        "columns": VarLen("uint8", (1, -1), key="tokens"),
        "name": Bytes(),
        "note": Bytes("none"),
        "names": BytesList(1, key="name"),
        "raw": Raw("int16", (2,)),
        "shaped": Raw("uint8", "shape", key="raw"),
        "steps": Sequence(Fixed("float32"), key="absent"),
        "payload": Payload(),
        "id": RecordId(),
        "real": Mask(),
    }


def check_batch(batch):
    """Ids 5, 1 and 7, of which the last is damaged."""
    assert batch["n"].tolist() == batch["id"].tolist() == [5, 1, 5]
    assert batch["real"].tolist() == [True, True, False]
    assert batch["absent"].tolist() == [[0.5, 1]] * 3
    assert batch["pair"].tolist() == [[5, -1], [1, -1], [5, -1]]
    assert batch["tokens"].padded(-1, 2).tolist() == [[0, 1], [0, -1], [0, 1]]
    assert [row.shape for row in batch["columns"]] == [(1, 5), (1, 1), (1, 5)]
    assert (
        list(map(bytes, batch["name"])) == [bytes(row[0]) for row in batch["names"]] == [b"#5", b"#1", b"#5"]
    )
    assert list(map(bytes, batch["note"])) == [b"none"] * 3
    assert batch["raw"].tolist() == [[5, -5], [1, -1], [5, -5]]
    assert batch["shaped"][1].tolist() == [[1, 0], [255, 255]]
    assert batch["steps"].lengths.tolist() == [0, 0, 0]
    assert bytes(batch["payload"][1]) == tfrecord.Dataset("plain")[1]


def test_a_batch():
    check_batch(load("batch"))


@pytest.mark.parametrize("pickled_again", [False, True])
def test_a_dataset(pickled_again):
    ds = pickle.loads(pickle.dumps(load("dataset"))) if pickled_again else load("dataset")
    assert (len(ds), spans(ds.damage)) == (10, spans(tfrecord.validate("damaged").damage))
    check_batch(ds.read([5, 1, 7]))
    assert [int(row["n"]) for row in ds] == [0, 1, 3, 4, 5, 6, 5, 6]
    assert ds.locate(5) == load("location")


def test_a_record_has_the_types_that_it_had():
    kinds = {name: type(value) for name, value in load("dataset")[1].items()}
    assert kinds == dict.fromkeys(kinds, np.ndarray) | {"names": list, "id": np.int64, "real": np.bool_}


def test_datasets_with_named_indexes():
    of_set, of_text = load("indexed-datasets")
    assert list(of_set) == list(tfrecord.Dataset(["plain", "gzip"]))
    assert list(of_text) == list(of_set)[:4]


def test_a_dataset_still_notices_other_data():
    shutil.copy("plain", "damaged")
    with pytest.raises(tfrecord.TFRecordError, match="has changed"):
        load("dataset")[0]


def test_a_report_and_errors():
    report, (damage_error, feature_error) = load("report"), load("errors")
    assert (type(report), report.ok, report.records) == (tfrecord.Report, False, 2)
    assert spans(report.damage) == spans([damage_error.damage]) == spans(tfrecord.validate("damaged").damage)
    assert (type(feature_error), feature_error.record, feature_error.key) == (tfrecord.FeatureError, 1, "x")
    assert load("dali-kinds") == [tfrecord.dali.int64, tfrecord.dali.string, tfrecord.dali.float32]


@pytest.mark.parametrize("pickled_again", [False, True])
def test_indexes(pickled_again):
    index, text = load("index"), load("text-index")
    if pickled_again:
        index, text = pickle.loads(pickle.dumps((index, text)))
    fresh = tfrecord.build_index(["plain", "damaged"], verify=True, on_damage="skip")
    assert (index.offsets.tolist(), index.sizes.tolist()) == (fresh.offsets.tolist(), fresh.sizes.tolist())
    assert spans(index.damage) == spans(fresh.damage)
    index.save("again.tfidx")
    assert len(list(tfrecord.Dataset(["plain", "damaged"], index="again.tfidx", on_damage="skip"))) == 6
    text.save("again.idx", format="dali")
    assert Path("again.idx").read_bytes() == Path("plain.idx").read_bytes()
