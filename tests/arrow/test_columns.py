"""What each spec is in Arrow, where its nulls are, and that a `Writer` takes it back."""

import random

import numpy as np
import pyarrow as pa
import pytest

import tfrecord
from tests.schema.test_composition import FEATURES, shapes_of
from tests.support import files, wire
from tests.support.wire import example, feature_lists, floats, integers, strings
from tfrecord import Bytes, Fixed, Length, Mask, Payload, Raw, RecordId, Sequence, Stack, Tensor, Text, VarLen
from tfrecord.write.encoder import Encoder


def table_of(path, payloads, features):
    table = (
        tfrecord.Dataset(files.write(path, payloads), features, optional=["x", "y", "absent"])
        .to_arrow()
        .read_all()
    )
    table.validate(full=True)
    return table


def written_back(path, table, features):
    path.write_bytes(bytes(Encoder(features).batch(table)))
    return pa.table(tfrecord.Dataset(path, features, optional=["x", "y"]))


def plain(value, kind):
    if isinstance(value, list):
        return [plain(each, kind) for each in value]
    if kind.item != "numbers":
        return value if kind.item == "text" else value.tobytes()
    return (
        {"data": value.ravel().tolist(), "shape": list(value.shape)} if kind.shape is None else value.tolist()
    )


@pytest.mark.parametrize("name", FEATURES)
def test_every_nesting(tmp_path, name):
    rng = random.Random(name)
    for leaf, payload_of in shapes_of(name):
        payloads, expected, features = [], [], {"x": leaf.spec}
        for is_present in rng.sample([True] * 4 + [False] * 2, 6):
            stored, value = leaf.make(rng, h := rng.randrange(3))
            payloads.append(
                example(h=integers(h), shape=integers(h, 2)) + payload_of(stored) if is_present else b""
            )
            expected.append(plain(value, leaf.spec.output_type) if is_present else None)
        table = table_of(tmp_path / "data", payloads, features)
        assert table["x"].to_pylist() == expected, leaf.spec
        if name != "hash":
            assert written_back(tmp_path / "copy", table, features) == table, leaf.spec


COMPLEX = pa.struct({"real": pa.float32(), "imag": pa.float32()})


@pytest.mark.parametrize(
    ("spec", "stored", "kind", "values"),
    [
        (Text(), strings(b"a"), pa.string(), ["a", None]),
        (Text("none"), strings(b"a"), pa.string(), ["a", "none"]),
        (Bytes(), strings(b""), pa.binary(), [b"", None]),
        (Bytes(b"none"), strings(b""), pa.binary(), [b"", b"none"]),
        (Fixed("bool"), integers(0), pa.bool_(), [False, None]),
        (Fixed("float16"), floats(0.5), pa.float16(), [0.5, None]),
        (Fixed("int8", default=-1), integers(0), pa.int8(), [0, -1]),
        (Fixed("int8"), b"", pa.int8(), [None, None]),
        (VarLen("int8"), integers(), pa.list_(pa.int8()), [[], None]),
        (VarLen("int8", (-1, 2)), integers(1, 2), pa.list_(pa.list_(pa.int8(), 2)), [[[1, 2]], None]),
        (
            Raw("complex64", ()),
            strings(np.complex64(1 + 2j).tobytes()),
            COMPLEX,
            [{"real": 1, "imag": 2}, None],
        ),
        (Stack(["x", "y"], "int8"), integers(1), pa.list_(pa.int8(), 2), [[1, None], [None, None]]),
        (Stack(["x", "y"], "int8", 7), integers(1), pa.list_(pa.int8(), 2), [[1, 7], [7, 7]]),
        (
            Stack(["y", "x"], Fixed("int8", 2)),
            integers(1, 2),
            pa.list_(pa.list_(pa.int8(), 2), 2),
            [[[None, 1], [None, 2]], [[None, None], [None, None]]],
        ),
        (Stack(["x"], VarLen("int8")), integers(1), pa.list_(pa.list_(pa.int8(), 1)), [[[1]], None]),
        (Length(), integers(1), pa.int64(), [1, 0]),
        (RecordId(), integers(1), pa.int64(), [0, 1]),
        (Mask(), integers(1), pa.bool_(), [True, True]),
        (Payload(), b"", pa.binary(), [example(x=b""), b""]),
    ],
    ids=lambda value: repr(value) if isinstance(value, tfrecord.schema.spec.Spec) else "",
)
def test_types_and_nulls(tmp_path, spec, stored, kind, values):
    table = table_of(tmp_path / "data", [example(x=stored), b""], {"x": spec})
    assert (table.schema.types, table["x"].to_pylist()) == ([kind], values)
    assert spec == Length() or written_back(tmp_path / "copy", table, {"x": spec}) == table


def test_a_key_that_is_read_in_both_halves(tmp_path):
    payloads = [example(x=integers(1)), feature_lists(x=[integers(2)])]
    payloads.append(example(x=b"") + payloads[1])
    features = {"x": Fixed("int64"), "steps": Sequence(Fixed("int64"), key="x")}
    assert table_of(tmp_path / "data", payloads, features).to_pydict() == {
        "x": [1, None, None],
        "steps": [[], [2], [2]],
    }


@pytest.mark.parametrize(
    ("spec", "payload", "words"),
    [
        (Fixed("int64"), example(x=floats(1)), "stored as float_list"),
        (Fixed("int64"), example(x=integers(1, 2)), "has 2 values"),
        (Fixed("int64"), feature_lists(x=[integers(1)]), "Sequence"),
        (Text(), example(x=strings(b"\xff")), "not UTF-8"),
        (Tensor("int8"), example(x=strings(wire.tensor(1, ()))), "float32"),
    ],
)
def test_what_does_not_fit_is_still_an_error_and_is_not_blamed_on_a_null(tmp_path, spec, payload, words):
    with pytest.raises(tfrecord.FeatureError, match=f"record 2 .*{words}"):
        table_of(tmp_path / "data", [b"", b"", payload], {"absent": Bytes(), "x": spec})
