"""Values, dtypes and shapes are those that TFDS reads."""

import json
import pickle

import numpy as np
import pytest

import tfrecord
from tests.support import files
from tests.support.wire import example, integers, strings
from tests.tfds.recorded import CASES, REAL, assert_as_recorded
from tfrecord import Bytes, BytesList, Fixed, List, Raw, Text, VarLen, tfds
from tfrecord.tfds import connectors


@pytest.mark.parametrize("name", ["zoo", "classic", "write_only"])
def test_values_by_id_and_in_batches(name, caplog):
    case, ds = CASES[name], tfds.load(REAL / name, "train")
    if name == "write_only":  # an absent tensor is filled as those of other encodings are
        filled = [value or [-(2**15)] * 2 for value in case["values"]["optional"]]
        assert filled != case["values"]["optional"]
        case = {**case, "values": {**case["values"], "optional": filled}}
    assert_as_recorded(case, [ds[number] for number in range(len(ds))])
    copied = pickle.loads(pickle.dumps(ds))
    for batch in tfrecord.Loader(
        tfds.load(REAL / name, "train", features=_with_ids(copied)), 3, shuffle=True
    ):
        numbers = batch.pop("").tolist()
        rows = [{key: output[row] for key, output in batch.items()} for row in range(len(numbers))]
        assert_as_recorded(case, rows, numbers)
    assert {len(output) for output in ds.read([]).values()} == {0}
    assert tfds.info(REAL / name).class_names == case["class_names"]
    assert caplog.text == ""


def _with_ids(ds):
    return {**ds.features, "": tfrecord.RecordId()}


@pytest.mark.parametrize("form", CASES["forms"])
def test_the_form_between_the_first_and_todays(form, copy):
    folder = copy("classic")
    (folder / "features.json").write_text(json.dumps(CASES["forms"][form]))
    assert tfds.info(folder) == tfds.info(REAL / "classic")


def test_the_usual_features_get_the_public_specs():
    expected = {
        "image": Bytes(),
        "label": Fixed("int64"),
        "text": Text(""),
        "strings/one": Text(),
        "clip": List(Bytes(), 2),
        "objects/box": VarLen("float32", (-1, 4)),
        "steps/action": VarLen("float32", (-1, 2)),
        "steps/observation/image": List(Bytes()),
        "zlib/fixed": Raw("float16", (2, 3), compression="zlib"),
        "packed": Raw("uint8", "packed/shape", compression="zlib", key="packed/value"),
    }
    assert expected.items() <= tfds.info(REAL / "zoo").features.items()


def test_lists_of_a_fixed_length_are_axes():
    batch = tfds.load(REAL / "write_only", "train").read([0, 1])
    assert (batch["grid"].shape, batch["pairs"].values.shape[1:]) == ((2, 2, 3), (2,))


def test_what_cannot_be_interpreted_is_read_as_stored():
    ds = tfds.load(REAL / "custom", "train")
    assert ds.features == {
        "brain_float": Raw("bfloat16", ()),
        "doubled": VarLen("int64"),
        "two_open_axes": VarLen("int64"),
        "z/note": BytesList(),
        "z/parts": VarLen("float32"),
        "zz": Text(""),
    }
    assert (ds[0]["z/parts"].tolist(), ds[0]["two_open_axes"].tolist()) == ([1, 2], [1, 2, 3, 4])
    assert tfds.info(REAL / "custom").features == ds.features


def test_a_feature_that_can_be_neither_interpreted_nor_found_is_refused(copy):
    folder = copy("custom")
    files.write(folder / "custom-train.tfrecord-00000-of-00001", [example(zz=strings(b"a"))])
    with pytest.raises(ValueError, match=r"'doubled' cannot be interpreted \(its class is .*Doubled\)"):
        tfds.load(folder, "train")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_class_names_as_people_save_them(copy, encoding, end):
    folder, names = copy("classic"), ["cat", "café", "guinea pig"]
    (folder / "label.labels.txt").write_bytes((end.join(names) + 2 * end).encode(encoding))
    assert tfds.info(folder).class_names["label"] == names


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"dog\neel\n", "has 2 names, and features.json says 3"), (b"cat\ncaf\xe9\neel", "is not UTF-8")],
)
def test_class_names_that_would_be_wrong_are_refused(copy, content, problem):
    folder = copy("classic")
    (folder / "label.labels.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"label.labels.txt {problem}"):
        tfds.info(folder)


def declare(folder, **features):
    """Each feature is the name of its class, and its content."""

    def node(kind, content):
        name = kind[0].lower() + kind[1:]
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", name: content}

    members = {name: node(*each) for name, each in features.items()}
    (folder / "features.json").write_text(json.dumps(node("FeaturesDict", {"features": members})))
    return folder


def test_classes_are_numbered_only_up_to_a_limit(copy, monkeypatch):
    monkeypatch.setattr(connectors, "MAX_NUMBERED_CLASSES", 3)
    counts = {"a": 2, "b": 2, "c": 2**60}
    folder = declare(
        copy("templated"), **{key: ("ClassLabel", {"numClasses": n}) for key, n in counts.items()}
    )
    assert tfds.info(folder).class_names == {"a": ["0", "1"]}


@pytest.mark.parametrize(("dtype", "shape"), [("int64", [2**30]), ("string", [2**30, -1])])
def test_a_shape_that_would_take_gigabytes_for_nothing_is_refused(copy, dtype, shape):
    tensor = {"dtype": dtype, "shape": {"dimensions": shape}, "optional": dtype != "string"}
    with pytest.raises(ValueError, match="more than 8,388,608 values"):
        tfds.info(declare(copy("templated"), x=("Tensor", tensor)))


def nested(values, *lengths):
    keys = {f"ragged_row_lengths_{depth}": integers(*each) for depth, each in enumerate(lengths)}
    return {**keys, "ragged_flat_values": values}


POINTS = {"value": strings(bytes(np.zeros(6, "i2")))}
CLOUDS = {f"value/{key}": value for key, value in nested(POINTS["value"], [1]).items()}


@pytest.mark.parametrize(
    ("name", "stored", "problem"),
    [
        ("two_lists", nested(strings(b"a"), [1, 1]), "does not divide the record's 1 items"),
        ("two_lists", nested(strings(b"a"), [2, -1]), "does not divide"),
        ("two_lists", nested(strings(), [2**63 - 1, 2**63 - 1, 2]), "does not divide"),
        ("two_lists", nested(strings(b"a"), [1]), "does not fit the shape"),
        ("pairs", nested(integers(1, 2, 3, 4), [1, 3]), "into lists of 2 each"),
        ("pairs", nested(integers(1, 2)), "does not divide"),
        ("clouds", CLOUDS, "has 1 strings, but .* has 0 shapes"),
        (
            "clouds",
            {**CLOUDS, "shape/ragged_flat_values": integers(2, 2)},
            r"6 values, .* stored as \(2, 2\)",
        ),
        ("clouds", {**CLOUDS, "shape/ragged_flat_values": integers(-2, -3)}, r"stored as \(-2, -3\)"),
        ("optional", {"": strings(*[b"x\x9cc```\0\0\0\4\0\1"] * 2)}, "needs at most 1"),
    ],
)
def test_a_record_that_contradicts_its_feature_is_named(name, stored, problem, tmp_path):
    sound = next(iter(tfrecord.Dataset(REAL / "write_only/1.0.0")))
    odd = example({f"{name}/{key}".rstrip("/"): value for key, value in stored.items()})
    features = {name: tfds.info(REAL / "write_only").features[name]}
    with pytest.raises(tfrecord.FeatureError, match=f"record 1 .*{problem}"):
        tfrecord.Dataset(files.write(tmp_path / "data", [sound, odd, sound]), features).read([0, 1, 2])


@pytest.mark.parametrize("text", ['{"type": "x', "[]", "{}", '{"pythonClassName": 7}'])
def test_a_malformed_features_json_is_named(text, copy):
    folder = copy("templated")
    (folder / "features.json").write_text(text)
    with pytest.raises(ValueError, match=r"features\.json is malformed"):
        tfds.load(folder, "train")


def test_a_declared_key_is_optional_and_any_other_is_not(copy):
    folder = declare(copy("templated"), ids=("Text", {}))  # which resembles the stored "id"
    assert (
        tfds.load(folder, "train")[0]
        == tfds.load(folder, "train", features={"ids": Text("")})[0]
        == {"ids": ""}
    )
    with pytest.raises(tfrecord.FeatureError, match="nearest stored key is 'id'"):
        tfds.load(folder, "train", features={"idd": VarLen("int64")})[0]
    assert len(tfds.load(folder, "train", features={"idd": VarLen("int64")}, optional=["idd"])[0]["idd"]) == 0
