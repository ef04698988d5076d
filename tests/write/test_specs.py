"""With features, each value is stored so that its spec reads it back."""

import random
import zlib

import numpy as np
import pyarrow as pa
import pytest

import tfrecord
from tests.schema.test_composition import FEATURES, exactly, shapes_of, written
from tests.support import files, oracle, wire
from tfrecord import (
    Bytes,
    BytesList,
    Fixed,
    Hash,
    Length,
    List,
    Mask,
    Payload,
    Raw,
    RecordId,
    Sequence,
    Stack,
    Tensor,
    Text,
    VarLen,
)
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.schema.table import DTYPES
from tfrecord.write.encoder import Encoder

MASKED = np.ma.masked_equal([1.5, -9999], -9999)


def encoded(features, *records):
    """Without a file, whose commit would wait for the disk."""
    return b"".join(bytes(Encoder(features).record(record)) for record in records)


def copied(ds, path):
    """A record at a time, and as a batch, which must give the same bytes."""
    encoder = Encoder(ds.features)
    path.write_bytes(b"".join(bytes(encoder.record(record)) for record in ds))
    assert bytes(encoder.batch(ds.read(range(len(ds))))) == path.read_bytes()
    return tfrecord.Dataset(path, ds.features)


def rows(ds):
    return [{name: exactly(value) for name, value in record.items()} for record in ds]


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "hash"])
def test_every_nesting_is_read_back(tmp_path, name):
    rng = random.Random(name)
    for number, (leaf, payload_of) in enumerate(shapes_of(name)):
        ds, expected = written(tmp_path / "data", leaf, payload_of, rng)
        if number % 2:  # with outputs that read the keys of its shape
            ds = tfrecord.Dataset(
                tmp_path / "data", {**ds.features, "h": Fixed("int8"), "shape": VarLen("int64")}
            )
        copy = copied(ds, tmp_path / "copy")
        assert [row["x"] for row in rows(copy)] == expected, leaf.spec
        assert rows(copy) == rows(ds), leaf.spec


def any_values(rng, dtype, shape):
    """Every bit pattern, but for those that a list of that dtype cannot hold."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        narrow = np.dtype("f2" if dtype == "f2" else "f4")
        values = any_values(rng, f"i{narrow.itemsize}", shape).view(narrow)
        return np.where(np.isnan(values), narrow.type("nan"), values).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    return rng.integers(low, high, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.filterwarnings("error")
def test_every_dtype_is_read_back(tmp_path, dtype):
    rng = np.random.default_rng(0)
    specs = {
        "scalar": (Fixed(dtype, key="other"), ()),
        "fixed": (Fixed(dtype, (2, 3)), (2, 3)),
        "rows": (VarLen(dtype, (-1, 2)), (None, 2)),
        "columns": (VarLen(dtype, (2, -1)), (2, None)),
        "stack": (Stack(["a", "b"], dtype), (2,)),
        "bands": (Stack(["c", "d", "e"], Fixed(dtype, (2, 2))), (2, 2, 3)),
        "boxes": (Stack(["f", "g"], VarLen(dtype)), (None, 2)),
        "pairs": (Stack(["h", "i"], VarLen(dtype, (3, -1))), (3, None, 2)),
        "raw": (Raw(dtype, ("height", "width", 3)), (None, None, 3)),
        "tensor": (Tensor(dtype), ()),
        "steps": (Sequence(Fixed(dtype), key="a"), (None,)),
        "raw steps": (Sequence(Raw(dtype, 2), key="b"), (None, 2)),
    }
    features = {name: spec for name, (spec, _) in specs.items()}
    records = [
        {
            name: any_values(rng, dtype, [rng.integers(4) if axis is None else axis for axis in shape])
            for name, (_, shape) in specs.items()
        }
        for _ in range(8)
    ]
    with tfrecord.Writer(tmp_path / "data", features=features) as writer:
        writer.write_batch(records)
    ds = tfrecord.Dataset(tmp_path / "data", features)
    assert rows(ds) == rows(records) == rows(copied(ds, tmp_path / "copy"))
    plain = [{name: value.tolist() for name, value in record.items() if name != "raw"} for record in records]
    assert encoded(features, *plain) == encoded(features, *({**each, "raw": None} for each in records))


def test_protobuf_reads_what_is_stored():
    features = {
        "image": Raw("uint8", ("h", "w"), compression="zlib", key="image/raw"),
        "tensor": Tensor("int16"),
        "xy": Stack(["x", "y"], "float32"),
        "words": Sequence(List(Text())),
        "name": Bytes(),
        "id": RecordId(),
        "real": Mask(),
        "count": Length(key="words"),
    }
    record = {"image": [[1, 2, 3]], "tensor": [[4], [5]], "xy": [1, None], "words": [["é"], []], "name": None}
    stored = oracle.parse(encoded(features, {**record, "id": 7, "real": True, "count": 2})[12:-4])
    assert zlib.decompress(stored.context.feature.pop("image/raw").bytes_list.value[0]) == b"\1\2\3"
    tensor = wire.strings(wire.tensor(5, (2, 1), b"\4\0\5\0"))
    assert stored == oracle.parse(
        wire.example(h=wire.integers(1), w=wire.integers(3), tensor=tensor, x=wire.floats(1))
        + wire.feature_lists(words=[wire.strings("é".encode()), wire.strings()])
    )


@pytest.mark.parametrize(
    ("spec", "value", "error", "words"),
    [
        (Fixed("int8"), 128, ValueError, "128 does not fit int8"),
        (Fixed("int64"), 0.5, ValueError, "0.5 does not fit"),
        (Fixed("int64"), 2.0**60, ValueError, "does not fit"),
        (Fixed("int64"), np.nan, ValueError, "nan does not fit"),
        (Fixed("int64"), 10**30, ValueError, "does not fit int64"),
        (Fixed("uint64"), 2**63, ValueError, "does not fit int64"),
        (Fixed("uint64"), -1, ValueError, "does not fit uint64"),
        (Fixed("bool"), 2, ValueError, "does not fit bool"),
        (Fixed("float16"), 1e5, ValueError, "does not fit float16"),
        (Fixed("float32"), 1e39, ValueError, "does not fit float32"),
        (Fixed("float64"), 151.2092955, ValueError, "151.2092955 would change.*Raw"),
        (VarLen("float64"), [0.5, 1e300], ValueError, "would change"),
        (Stack(["a", "b"], "float64"), [0.5, 0.1], ValueError, "0.1 would change"),
        (Sequence(Fixed("float64")), [0.1], ValueError, "would change"),
        (Raw("float64", ()), 2**60 + 1, ValueError, "does not fit float64"),
        (VarLen("float32"), MASKED, ValueError, "masked"),
        (Fixed("float32", (1, 2)), [MASKED], ValueError, "masked"),
        (Stack(["a", "b"], "float32"), MASKED, ValueError, "masked"),
        (Tensor("float32"), [1, np.ma.masked], ValueError, "masked"),
        (Fixed("float32"), "1", TypeError, "not str"),
        (Fixed("float32"), 1j, TypeError, "not complex"),
        (Fixed("float32", 2), [1, None], TypeError, "NoneType"),
        (Fixed("int64", (2, 3)), np.zeros((3, 2), int), ValueError, r"shape \(3, 2\)"),
        (VarLen("int64", (-1, 4)), [1, 2, 3], ValueError, r"needs \(-1, 4\)"),
        (VarLen("int64"), [[1], [2]], ValueError, "shape"),
        (VarLen("int64", (2, -1)), [[0, 0, 1], [1]], ValueError, "inhomogeneous"),
        (Stack(["a", "b"], "int64"), [1, 2, 3], ValueError, "shape"),
        (Bytes(), np.zeros((2, 2, 3), np.uint8), TypeError, "Raw or Tensor"),
        (Bytes(), 3, TypeError, "not int"),
        (Text(), b"\xff", ValueError, "utf-8"),
        (Raw("float32", -1), b"1234", TypeError, "not bytes"),
        (Raw("float32", -1), bytearray(4), TypeError, "not bytearray"),
        (Raw("uint8", ("n", "n")), [[1, 2]], ValueError, "'n' to be both"),
        (List(Raw("uint8", "shape")), [[1], [1, 2]], ValueError, "'shape' to be both"),
        (Tensor("uint8", (-1, 2)), [[1]], ValueError, "shape"),
        (List(Text()), "abc", TypeError, "must be a list"),
        (BytesList(2), [b"a"], ValueError, "needs 2"),
        (Sequence(Fixed("int64")), 1, TypeError, "must be a list"),
        (Sequence(Fixed("int64"), 2), [1], ValueError, "needs 2"),
    ],
)
def test_a_bad_value_is_named_and_none_of_its_call_is_written(tmp_path, spec, value, error, words):
    with tfrecord.Writer(tmp_path / "data", features={"n": Fixed("int64"), "x": spec}) as writer:
        with pytest.raises(error, match=f"feature 'x': .*{words}"):
            writer.write({"n": 0, "x": value})
        with pytest.raises(error, match=f"feature 'x' in row 1: .*{words}"):
            writer.write_batch({"n": np.arange(2), "x": [None, value]})
    assert (tmp_path / "data").read_bytes() == b""


@pytest.mark.parametrize(
    ("spec", "column"),
    [
        (Fixed("int8"), np.array([1, 2, 300])),
        (Fixed("float64"), np.array([0.5, np.nan, 0.1])),
        (Fixed("int8", 2), np.ma.masked_equal([[1, 2], [0, 0], [0, 3]], 0)),
        (Fixed("uint64"), np.array([1, 2, 2**63], np.uint64)),
        (Stack(["a", "b"], "int8"), np.array([[1, 1], [1, 1], [1, 300]])),
        (VarLen("int8"), pa.array([None, [1, 2], [300]])),
        (VarLen("int8"), pa.array([[], [1], [1, None]])),
        (Text(), pa.array([b"a", None, b"\xff"])),
    ],
)
def test_the_bad_row_of_an_array_is_found(spec, column):
    with pytest.raises((TypeError, ValueError), match="feature 'x' in row 2"):
        Encoder({"x": spec}).batch({"x": column})


@pytest.mark.parametrize(
    ("spec", "value", "same"),
    [
        (Fixed("int64", (2, 2)), [1, 2, 3, 4], [[1, 2], [3, 4]]),
        (Fixed("int32"), 3.0, 3),
        (Fixed("float32"), [3], 3.0),
        (VarLen("float32", (-1, 4)), [], np.zeros((0, 4))),
        (Raw("uint64", 2), [2**64 - 1, 1], np.array([2**64 - 1, 1], np.uint64)),
        (Raw("int16", (2, 2)), np.array([[1, 3], [2, 4]], ">i2").T, [1, 2, 3, 4]),
        (Tensor("complex64"), [1, 2], np.array([1, 2], np.complex64)),
        (List(Text()), np.array(["é"]), ("é".encode(),)),
    ],
)
def test_other_forms_of_a_value(spec, value, same):
    assert len(stored := encoded({"x": spec}, {"x": value})) > FRAMING_SIZE
    assert stored == encoded({"x": spec}, {"x": same})


@pytest.mark.parametrize(
    "spec",
    [Hash(9), List(Hash(9)), Sequence(List(Hash(9))), Stack(["a"], Hash(9)), Stack(["a", "a"], "int8")],
)
def test_a_spec_that_cannot_be_stored_is_refused_before_any_file_is_made(tmp_path, spec):
    with pytest.raises(ValueError, match=r"feature 'x': .* cannot be stored"):
        tfrecord.Writer(tmp_path / "data", features={"x": spec})
    assert list(tmp_path.iterdir()) == []


def test_a_value_without_a_spec_is_refused():
    with pytest.raises(ValueError, match=r"'lable'.*did you mean 'label'"):
        encoded({"label": Fixed("int64")}, {"lable": 1})


SHARED = wire.example(
    strings=wire.strings(b"a", b"b", b"c"),
    float=wire.floats(0.1),
    packed=wire.strings(zlib.compress(b"\1\2", 0)),
    n=wire.integers(2),
)


@pytest.mark.parametrize(
    "specs",
    [
        [BytesList(2, key="strings"), List(Text(), 4, pad="edge", key="strings"), BytesList(key="strings")],
        [Fixed("float16", key="float"), Stack(["float"], "float32")],
        [Raw("uint8", ("n",), compression="zlib", key="packed"), Bytes(key="packed"), Fixed("int8", key="n")],
        [Fixed("int64", default=1, key="absent"), Text("none", key="absent"), VarLen("int8", key="absent")],
        [Fixed("int8", key="n"), Payload(), Length(key="strings"), Payload()],
    ],
    ids=["first few", "precision", "compression", "defaults", "payload"],
)
def test_outputs_that_share_a_key_are_all_read_back(tmp_path, specs):
    ds = tfrecord.Dataset(
        files.write(tmp_path / "data", [SHARED] * 2), dict(zip("abcd", specs, strict=False))
    )
    assert rows(copied(ds, tmp_path / "copy")) == rows(ds)


@pytest.mark.parametrize(
    ("other", "value", "words"),
    [
        (Stack(["n", "m"], "int64"), [2, 0], "'n' and 'other' are stored under the key 'n'"),
        (Raw("uint8", ("n",)), [0, 0], "'n' and 'other' are stored under the key 'n'"),
    ],
)
def test_an_edit_to_one_of_them_is_not_lost_in_silence(other, value, words):
    features = {"n": Fixed("int64"), "other": other}
    with pytest.raises(ValueError, match=f"row 1: {words}"):
        Encoder(features).batch({"n": [2, 3], "other": [value] * 2})
    assert encoded(features, {"n": 3, "other": None}) == files.frame(wire.example(n=wire.integers(3)))


@pytest.mark.filterwarnings("error")
def test_a_spec_says_that_uint8_is_numbers_and_that_floats_may_round(tmp_path):
    features = {"pixels": Fixed("uint8", 2), "rough": Fixed("float32")}
    with tfrecord.Writer(tmp_path / "a", features=features) as writer:
        writer.write_batch({"pixels": np.ones((2, 2), np.uint8), "rough": [1e9 + 1, 1e-60]})
    batch = tfrecord.Dataset(tmp_path / "a", features).read([0, 1])
    assert (batch["pixels"].tolist(), batch["rough"].tolist()) == ([[1, 1]] * 2, [1e9, 0])


@pytest.mark.parametrize("other", [Fixed("int64"), Payload()], ids=repr)
def test_a_row_whose_mask_is_false_is_not_stored(other):
    values = np.arange(3) if other != Payload() else [wire.example(n=wire.integers(n)) for n in range(3)]
    features, real = {"n": other, "real": Mask()}, np.array([True, False, True])
    expected = files.framed([wire.example(n=wire.integers(n)) for n in (0, 2)])
    records = [{"n": value, "real": each} for value, each in zip(values, real, strict=True)]
    assert encoded(features, *records) == expected
    for batch in (records, {"n": values, "real": real}):
        assert bytes(Encoder(features).batch(batch)) == expected
