"""Every spec, as a user meets it."""

import pickle
import tracemalloc
import zlib

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.wire import example, feature_lists, floats, integers, strings
from tfrecord import (
    Bytes,
    BytesList,
    Fixed,
    Hash,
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


@pytest.fixture
def read(tmp_path):
    def read(spec, *payloads):
        ds = tfrecord.Dataset(files.write(tmp_path / "data", payloads), {"x": spec})
        batch = ds.read(range(len(ds)))["x"]
        for row, alone in enumerate(ds):
            assert listed(alone["x"]) == listed(ds[row]["x"]) == listed(batch[row])
        return batch

    return read


def listed(output):
    if isinstance(output, str):
        return output
    return output.tolist() if hasattr(output, "tolist") else [listed(each) for each in output]


def test_fixed_with_a_default_for_absent_and_kindless(read):
    batch = read(
        Fixed("int16", (2, 2), default=[7, 8]), example(x=integers(1, 2, 3, -4)), b"", example(x=b"")
    )
    assert batch.dtype == np.int16
    assert batch.tolist() == [[[1, 2], [3, -4]], [[7, 8], [7, 8]], [[7, 8], [7, 8]]]


def test_stack(read):
    spec = Stack(["a", "b", "a"], "float32", default=[1, 2, 3])
    assert read(spec, example(b=floats(0.5), a=floats(4)), b"").tolist() == [[4, 0.5, 4], [1, 2, 3]]


def test_var_len(read):
    ragged = read(VarLen("int32", (-1, 2)), example(x=integers(1, 2, 3, 4)), b"", example(x=integers(5, 6)))
    assert (len(ragged), ragged.lengths.tolist(), ragged.offsets.tolist()) == (3, [2, 0, 1], [0, 2, 2, 3])
    assert ragged.values.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert ragged[-1].tolist() == [[5, 6]]
    assert ragged.padded(-1).tolist() == [[[1, 2], [3, 4]], [[-1, -1]] * 2, [[5, 6], [-1, -1]]]
    assert ragged.padded(length=1).tolist() == [[[1, 2]], [[0, 0]], [[5, 6]]]
    with pytest.raises(IndexError):
        ragged[3]


def test_the_unknown_axis_may_come_last(read):
    ragged = read(VarLen("int64", (2, -1)), example(x=integers(1, 2, 3, 4)), example(x=integers(5, 6)))
    assert ragged.padded().tolist() == [[[1, 2], [3, 4]], [[5, 0], [6, 0]]]


def test_bytes(read):
    ragged = read(Bytes(default="é"), example(x=strings(b"ab\0")), b"", example(x=strings(b"")))
    assert list(map(bytes, ragged)) == [b"ab\0", "é".encode(), b""]
    ragged = read(Bytes(), example(x=strings(b"ab")), example(x=strings(b"c")))
    assert (bytes(ragged.values), ragged.offsets.tolist()) == (b"abc", [0, 2, 3])
    assert list(map(bytes, pickle.loads(pickle.dumps(ragged)))) == [b"ab", b"c"]


def test_bytes_list(read):
    three = example(x=strings(b"a", b"", b"cd"))
    assert listed(read(BytesList(), three, b"")) == [[[97], [], [99, 100]], []]
    assert listed(read(BytesList(2), three)) == [[[97], []]]


def test_raw(read):
    stored = np.arange(6, dtype="<f2")
    payload = example(x=strings(stored.tobytes()), shape=integers(3, 2))
    other = example(x=strings(stored[:3].tobytes()), shape=integers(1, 3))
    assert read(Raw("float16", (2, 3)), payload).tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert listed(read(Raw("float16", (-1, 3)), payload, other, b"")) == [
        [[0, 1, 2], [3, 4, 5]],
        [[0, 1, 2]],
        [],
    ]
    ragged = read(Raw("float16", "shape"), payload, other)
    assert listed(ragged) == [[[0, 1], [2, 3], [4, 5]], [[0, 1, 2]]]
    assert ragged.padded().shape == (2, 3, 3)


def test_sequences(read):
    payload = example(x=floats(9)) + feature_lists(x=[integers(1, 2), b"", integers(3, 4)], s=[strings(b"a")])
    ragged = read(Sequence(Fixed("int64", 2, default=0)), payload, b"")
    assert (listed(ragged), ragged[1].shape) == ([[[1, 2], [0, 0], [3, 4]], []], (0, 2))
    assert listed(read(Sequence(VarLen("int8")), payload, b"")) == [[[1, 2], [], [3, 4]], []]
    assert (
        listed(read(Sequence(Bytes(key="s")), payload))
        == listed(read(Sequence(Bytes(), key="s"), payload))
        == [[[97]]]
    )
    assert read(Fixed("float32"), payload).tolist() == [9]


def test_payload_id_and_mask_need_no_example(read):
    assert list(map(bytes, read(Payload(), b"\xff", b""))) == [b"\xff", b""]
    assert read(RecordId(), b"\xff", b"").tolist() == [0, 1]
    assert read(Mask(), b"\xff").tolist() == [True]


@pytest.mark.parametrize(
    ("spec", "payload", "words"),
    [
        (
            Fixed("int64"),
            example(xx=integers(1), y=b""),
            "missing (did you mean 'xx'?). The record has 'xx', 'y'",
        ),
        (Fixed("int64"), example(x=b""), "has no value; give the spec a default"),
        (Fixed("int64"), feature_lists(x=[]), "read it with Sequence"),
        (Fixed("int64", default=0), example(x=integers()), "has 0 values, but the spec needs exactly 1"),
        (Fixed("int64", 2), example(x=integers(1, 300, 3)), "has 3 values, but the spec needs exactly 2"),
        (Fixed("int64", default=0), example(x=floats()), "stored as float_list, not int64_list"),
        (Fixed("uint8"), example(x=integers(256)), "does not fit uint8"),
        (Stack(["x"], "float32"), example(x=strings(b"")), "stored as bytes_list"),
        (VarLen("float32", (-1, 4)), example(x=floats(1, 2)), "needs a multiple of 4"),
        (Bytes(), example(x=strings(b"a", b"b")), "has 2 values"),
        (BytesList(2), example(x=strings(b"a")), "has 1 value, but the spec needs at least 2"),
        (
            Raw("int16", 2),
            example(x=strings(b"abc")),
            "has 3 bytes, but the spec needs one string of exactly 4",
        ),
        (Raw("int16", 2), example(x=strings(b"ab", b"cd")), "has 2 strings"),
        (Raw("int16", "s"), example(x=strings(b"ab"), s=integers(-1, -1)), "in the shape that 's' gives"),
        (
            Sequence(Fixed("int64")),
            feature_lists(x=[integers(1), integers()]),
            "step 1 of feature list 'x' has 0",
        ),
    ],
)
def test_a_feature_that_does_not_fit_says_where_and_why(tmp_path, spec, payload, words):
    path = files.write(tmp_path / "data", [b"12345", payload])
    with pytest.raises(tfrecord.FeatureError) as raised:
        tfrecord.Dataset(path, {"x": spec}, on_damage="skip").read([1])
    error = raised.value
    assert (error.path, error.record, error.offset, error.key) == (str(path), 1, 21, "x")
    assert f"{path}: record 1 at offset 21" in str(error)
    assert words in str(error)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fixed("S4"),
        lambda: Fixed(None),
        lambda: Fixed("int64", (-1,)),
        lambda: Fixed("uint8", default=256),
        lambda: Fixed("int64", default=0.5),
        lambda: Fixed("int64", 3, default=[1, 2]),
        lambda: VarLen("int64", (4,)),
        lambda: VarLen("int64", (-1, -1)),
        lambda: Stack("ab", "int64"),
        lambda: Bytes(default=3),
        lambda: BytesList(0),
        lambda: Raw(">i2", 2),
        lambda: Sequence(Sequence(Bytes())),
        lambda: tfrecord.Dataset("unread", {"x": Fixed}),
    ],
)
def test_a_bad_spec_is_refused_at_once(make):
    with pytest.raises((TypeError, ValueError)):
        make()


def test_many_similar_keys_each_find_their_own_value(read):
    keys = [
        f"{'long/prefix/' * (number % 3)}{number}{'/and/a/suffix' * (number % 2)}" for number in range(600)
    ]
    payload = wire.example({key: integers(number) for number, key in reversed(list(enumerate(keys)))})
    assert read(Stack(keys[::2], "int32"), payload).tolist() == [list(range(0, 600, 2))]


def test_defaults_of_text_and_hash(read):
    payloads = example(x=strings(b"123456789")), b"", example(x=b"")
    assert read(Text("?"), *payloads) == ["123456789", "?", "?"]
    assert read(Hash(1000, default=-1), *payloads).tolist() == [0xE3069283 % 1000, -1, -1]
    assert read(Hash(2**40), payloads[0]).tolist() == [0xE3069283]


def test_a_stack_joins_on_a_new_last_axis(read):
    payload = example(a=integers(1, 2, 3, 4), b=integers(5, 6, 7, 8), s=strings(b"123456789"))
    assert read(Stack(["a", "b"], Fixed("int8", (2, 2))), payload).tolist() == [
        [[[1, 5], [2, 6]], [[3, 7], [4, 8]]]
    ]
    boxes = read(Stack(["a", "b"], VarLen("int8")), payload, b"")
    assert (boxes.tolist(), boxes.values.shape) == ([[[1, 5], [2, 6], [3, 7], [4, 8]], []], (4, 2))
    assert read(Stack(["a", "b"], VarLen("int8", (2, -1))), payload)[0][1].tolist() == [[3, 7], [4, 8]]
    assert read(Stack(["s", "t"], Hash(10, default=7)), payload).tolist() == [[0xE3069283 % 10, 7]]
    assert read(Stack(["t", "u"], Hash(10), default=[1, 2]), payload).tolist() == [[1, 2]]


def test_a_million_one_byte_strings_become_one_array(read):
    pixels = np.random.default_rng(0).integers(0, 256, 1_000_000, np.uint8)
    listed_pixels = np.column_stack([np.full_like(pixels, 10), np.ones_like(pixels), pixels]).tobytes()
    assert np.array_equal(
        read(List(Raw("uint8", ())), example(x=wire.field(1, listed_pixels))).values, pixels
    )


def test_what_comes_after_the_count_is_not_read(read):
    assert read(List(Raw("uint8", 1), 1), example(x=strings(b"a", b"long"))).tolist() == [[[97]]]
    assert read(List(Text(), 1), example(x=strings(b"a", b"\xff"))) == [["a"]]
    assert read(Sequence(Fixed("int8"), 1), feature_lists(x=[integers(1), floats(2)])).tolist() == [[1]]


HUGE = wire.tensor(1, [2**20, 2**20], rest=wire.field(5, bytes(4)))
LARGE = wire.tensor(1, [2**28], rest=wire.field(5, bytes(4)))


@pytest.mark.parametrize(
    ("spec", "payload", "words"),
    [
        (Text(), example(x=strings(b"\xff")), "is not UTF-8; read it with Bytes"),
        (
            Sequence(List(Text())),
            feature_lists(x=[strings(b"a"), strings(b"", b"\xff")]),
            "string 1 of step 1 of",
        ),
        (Hash(3), example(x=integers(1)), "stored as int64_list"),
        (Hash(3), example(x=strings(b"a", b"b")), "has 2 values"),
        (List(Hash(3), 2), example(x=strings(b"a")), "at least 2 (or give it a pad)"),
        (
            List(Raw("int16", 2)),
            example(x=strings(b"abcd", b"abc")),
            "a string of 3 bytes, but the spec needs 4",
        ),
        (Sequence(Bytes(), 2), feature_lists(x=[strings(b"")]), "has 1 steps, but the spec needs at least 2"),
        (
            Stack(["a", "x"], VarLen("int8")),
            example(a=integers(1), x=integers(1, 2)),
            "2 values and 'a' has 1",
        ),
        (Raw("int16", ("h", 2)), example(x=strings(b"ab"), h=integers(3)), "('h', 2), here (3, 2)"),
        (Raw("int16", ("h", "h")), example(x=strings(b"ab"), h=integers(-1)), "here (-1, -1)"),
        (Raw("int16", ("h", "h")), example(x=strings(b""), h=integers(2**32)), "has 0 bytes"),
        (Raw("int8", (-1, "h")), example(x=strings(b"a"), h=integers(0)), "has 1 bytes"),
        (Raw("int8", 2, compression="zlib"), example(x=strings(b"ab")), "no whole zlib stream"),
        (Raw("int8", -1, compression="zlib"), example(x=strings(zlib.compress(b"ab")[:-1])), "no whole zlib"),
        (Raw("int8", 2, compression="zlib"), example(x=strings(zlib.compress(b"ab") * 2)), "no whole zlib"),
        (
            Raw("int8", 2, compression="zlib"),
            example(x=strings(zlib.compress(b"abc"))),
            "inflates to 3 bytes",
        ),
        (Raw("int8", 2, compression="zlib"), example(x=strings(zlib.compress(b"a"))), "inflates to 1 bytes"),
        (
            Raw("int8", "s", compression="zlib"),
            example(x=strings(zlib.compress(b"")), s=integers(2**30)),
            "to 0",
        ),
        (
            Raw("int64", "s", compression="zlib"),
            example(x=strings(b""), s=integers(2**30)),
            "more than the 2 GiB",
        ),
        (Tensor("int32"), example(x=strings(wire.tensor(1, [2]))), "float32 in the shape (2,), not of int32"),
        (
            Tensor("float32", 3),
            example(x=strings(wire.tensor(1, [2]))),
            "(2,), not of float32 in the shape (3,)",
        ),
        (Tensor("float32", -1), example(x=strings(wire.tensor(1, []))), "in the shape (), not"),
        (Tensor("uint16"), example(x=strings(wire.tensor(14, [2]))), "bfloat16"),
        (Tensor("float32"), example(x=strings(b"\xff\xd8")), "is no TensorProto"),
        (Tensor("float32"), example(x=strings(wire.tensor(1, [-1]))), "is no TensorProto"),
        (Tensor("float32"), example(x=strings(HUGE)), "more than the 2 GiB"),
        (Tensor("float32"), example(x=strings(wire.tensor(1, [0, 2**62, 2**62]))), "more than the 2 GiB"),
        (List(Tensor("float32")), example(x=strings(LARGE, LARGE)), "more than the 2 GiB"),
        (VarLen("int64"), feature_lists(x=[integers(1)]), "as in Sequence(VarLen('int64'))"),
        (BytesList(), feature_lists(x=[]), "read it with Sequence"),
        (Fixed("float32", default=0), feature_lists(x=[floats(1)]), "read it with Sequence"),
        (Bytes(""), feature_lists(x=[strings(b"")]), "read it with Sequence"),
        (Sequence(Fixed("float32")), example(x=floats(1)), "without Sequence, as with VarLen('float32')"),
    ],
)
def test_a_string_or_a_nesting_that_does_not_fit_says_where_and_why(tmp_path, spec, payload, words):
    test_a_feature_that_does_not_fit_says_where_and_why(tmp_path, spec, payload, words)


def test_a_zlib_bomb_is_refused_before_anything_is_allocated(dataset):
    deflater = zlib.compressobj()
    start = deflater.compress(bytes(1 << 24)) + deflater.flush(zlib.Z_FULL_FLUSH)
    ds = dataset(Raw("uint8", -1, compression="zlib"), example(x=strings(start + start[2:] * 128)))
    tracemalloc.start()
    try:
        with pytest.raises(tfrecord.FeatureError, match="more than the 2 GiB"):
            ds[0]
        assert tracemalloc.get_traced_memory()[1] < 1 << 25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Text(b"bytes"),
        lambda: Hash(0),
        lambda: Hash(5, default="word"),
        lambda: Tensor("U4"),
        lambda: Raw("int8", 2, compression="gzip"),
        lambda: Raw("int8", (-1, "h", -1)),
        lambda: List(Fixed("int8")),
        lambda: List(List(Bytes())),
        lambda: List(Bytes(), 0),
        lambda: List(Bytes(), pad="zeros"),
        lambda: Sequence(Bytes(), 2, pad="wrap"),
        lambda: Sequence(Fixed("int64", 2**20), 2**20),
        lambda: Stack(["a"], Bytes()),
        lambda: Stack(["a"], VarLen("int8"), default=0),
    ],
)
def test_a_bad_nesting_is_refused_at_once(make):
    with pytest.raises((TypeError, ValueError)):
        make()


@pytest.mark.parametrize(
    ("spec", "store", "subject"),
    [
        (Raw("bool", 2), lambda string: example(x=strings(string)), "feature"),
        (Raw("bool", -1), lambda string: example(x=strings(string)), "feature"),
        (Raw("bool", ("n",)), lambda string: example(x=strings(string), n=integers(2)), "feature"),
        (
            Raw("bool", 2, compression="zlib"),
            lambda string: example(x=strings(zlib.compress(string))),
            "feature",
        ),
        (List(Raw("bool", 2)), lambda string: example(x=strings(b"\0\0", string)), "string 1 of feature"),
        (
            Sequence(Raw("bool", 2)),
            lambda string: feature_lists(x=[strings(string)]),
            "step 0 of feature list",
        ),
    ],
)
def test_a_raw_bool_is_a_zero_or_a_one(dataset, spec, store, subject):
    ds = dataset(spec, store(b"\1\0"), store(b"\2\1"))
    assert ds[0]["x"].ravel().tolist()[-2:] == [True, False]
    for read in (lambda: ds.read([0, 1]), lambda: ds.to_arrow().read_all()):
        with pytest.raises(tfrecord.FeatureError, match=f"record 1 .*{subject} 'x' has the byte 2"):
            read()


def test_a_default_that_would_become_infinite_is_refused():
    with pytest.raises(ValueError, match="70000 does not fit float16"):
        Fixed("float16", default=70_000)
