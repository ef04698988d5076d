"""The decoder against protobuf, on every legal encoding and on broken ones."""

import zlib
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import files, oracle, strategies, wire
from tfrecord import Bytes, BytesList, Dataset, Fixed, Raw, Sequence, Stack, Tensor, VarLen, mix, validate
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.example import message_type, serialize
from tfrecord.format.records import Code, Records
from tfrecord.schema.table import Oversized

KINDS = ("bytes_list", "float_list", "int64_list")


def decode(payload, spec):
    """The record's output, or the code that it fails with."""
    buffer = np.frombuffer(files.frame(payload), np.uint8)
    zero = np.zeros(1, np.int64)
    records = Records(buffer, zero, zero + len(buffer), np.zeros(1, np.uint32), zero, np.ones(1, bool))
    batch = CpuDecoder({"out": spec}).decode(records)
    return Code(records.status[0] & 0xFF) if batch is None else batch["out"][0]


def keyed(kind, key):
    return BytesList(key=key) if kind == "bytes_list" else VarLen(oracle.SPECS[kind].dtype, key=key)


def check_context(payload, expected, keys):
    for key in keys:
        feature = expected.feature[key]
        for kind in KINDS:
            ours = decode(payload, keyed(kind, key))
            if feature.WhichOneof("kind") in (kind, None):
                assert oracle.plain(ours) == oracle.values(feature)
            else:
                assert ours is Code.WRONG_KIND


@settings(max_examples=150)
@given(strategies.examples)
def test_examples_in_any_encoding(backend, payload):
    expected = oracle.parse(payload, "Example").features
    check_context(payload, expected, {*expected.feature, "a", ""})


@settings(max_examples=300)
@given(strategies.features)
def test_fixed_agrees_with_protobuf_on_count_and_values(feature):
    payload = wire.example(a=feature)
    expected = oracle.parse(payload).context.feature["a"]
    kind, values = expected.WhichOneof("kind"), oracle.values(expected)
    if kind in oracle.SPECS:
        dtype = oracle.SPECS[kind].dtype
        assert decode(payload, Fixed(dtype, len(values) + 1, default=0, key="a")) is Code.WRONG_COUNT
        if values:
            assert oracle.plain(decode(payload, Fixed(dtype, len(values), key="a"))) == values


@settings(max_examples=150)
@given(strategies.sequence_examples)
def test_sequence_examples_in_any_encoding(payload):
    expected = oracle.parse(payload)
    check_context(payload, expected.context, list(expected.context.feature))
    for key in {*expected.feature_lists.feature_list, "a"}:
        if key in expected.context.feature and key not in expected.feature_lists.feature_list:
            assert decode(payload, Sequence(Bytes(), key=key)) is Code.WRONG_HALF
            continue
        steps = expected.feature_lists.feature_list[key].feature
        for kind, spec in oracle.SPECS.items():
            ours = decode(payload, Sequence(spec, key=key))
            if all(step.WhichOneof("kind") in (kind, None) for step in steps):
                assert list(map(oracle.plain, ours)) == list(map(oracle.values, steps))
            else:
                assert ours is Code.WRONG_KIND


@settings(max_examples=400)
@given(strategies.usual_features, st.data())
def test_a_corrupt_feature_fails_exactly_where_protobuf_does(feature, data):
    corrupt = files.flipped(
        feature, data.draw(st.integers(0, len(feature) - 1)), data.draw(st.integers(0, 7))
    )
    payload = wire.example(a=corrupt)
    try:
        expected = oracle.parse(payload).context
    except DecodeError:
        assert Code.BAD_EXAMPLE in [
            ours for kind in KINDS if isinstance(ours := decode(payload, keyed(kind, "a")), Code)
        ]
    else:
        check_context(payload, expected, ["a"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(1, 10), st.integers(1, 40)), max_size=8), st.randoms(use_true_random=False)
)
def test_long_runs_of_varints_of_each_size(backend, runs, random):
    values = [random.getrandbits(min(7 * size, 64)) for size, count in runs for _ in range(count)]
    ours = decode(wire.example(out=wire.integers(*values)), VarLen("int64"))
    assert ours.view(np.uint64).tolist() == values


@pytest.mark.parametrize("before", [0, 3, 70])
@pytest.mark.parametrize("tail", [b"\x80", b"\x80" * 10 + b"\x00", b"\x80" * 10 + b"\x00" * 70])
def test_unfinished_and_overlong_varints(backend, before, tail):
    payload = wire.example(out=wire.field(wire.INTEGERS, wire.field(1, b"\x01" * before + tail)))
    assert decode(payload, VarLen("int64")) is decode(payload, Fixed("int8")) is Code.BAD_EXAMPLE


SOUND = wire.example(out=wire.floats(1))


@pytest.mark.parametrize(
    "payload",
    [
        SOUND + b"\x00",
        SOUND[:-1],
        wire.field(1, wire.entry("out", wire.floats(1)), length_size=6),
        wire.example(out=wire.field(wire.FLOATS, wire.field(1, b"12345"))),
        SOUND + wire.tag(5, 3),
        SOUND + wire.tag(5, 3) + wire.tag(6, 4),
        SOUND + wire.tag(5, 4),
        SOUND + wire.tag(5, 6),
        SOUND + wire.tag(5, 3) * 101 + wire.tag(5, 4) * 101,
    ],
)
def test_what_protobuf_rejects_is_a_bad_example(payload):
    with pytest.raises(DecodeError):
        oracle.parse(payload)
    assert decode(payload, VarLen("float32")) is Code.BAD_EXAMPLE


def test_nesting_stops_at_100():
    assert decode(SOUND + wire.tag(5, 3) * 100 + wire.tag(5, 4) * 100, Fixed("float32")) == 1


def test_the_two_exceptions_to_the_oracle():
    with_unknown_field = wire.field(
        1, wire.field(1, b"out") + wire.field(9, b"?") + wire.field(2, wire.integers(4))
    )
    assert decode(wire.field(1, with_unknown_field), Fixed("int64")) == 4
    assert bytes(decode(wire.example(other=b"\xff\xff", out=wire.strings(b"kept")), Bytes())) == b"kept"


def test_floats_convert_as_numpy_converts_them():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
    near_ties = [halves + np.uint32(step) for step in (0, 0xFFF, 0x1000, 0x1001)]
    random = np.random.default_rng(0).integers(0, 1 << 32, 200_000, dtype=np.uint32)
    stored = np.concatenate([*near_ties, random, np.arange(300, dtype=np.uint32)]).view(np.float32)
    payload = wire.example(out=wire.field(wire.FLOATS, wire.field(1, stored.tobytes())))
    assert decode(payload, VarLen("float32")).tobytes() == stored.tobytes()
    for dtype in ("float16", "float64"):
        with np.errstate(all="ignore"):
            fitting = stored[np.isfinite(stored.astype(dtype)) == np.isfinite(stored)]
            payload = wire.example(out=wire.field(wire.FLOATS, wire.field(1, fitting.tobytes())))
            np.testing.assert_array_equal(decode(payload, VarLen(dtype)), fitting.astype(dtype), strict=True)


@pytest.mark.parametrize("spec", [Fixed("float16"), VarLen("float16")], ids=repr)
def test_a_float_that_would_become_infinite_is_out_of_range(spec):
    for value, read in ((65519, 65504), (-np.inf, -np.inf)):
        assert decode(wire.example(out=wire.floats(value)), spec) == read
    for value in (65520, -70_000, 3e38):
        assert decode(wire.example(out=wire.floats(value)), spec) is Code.OUT_OF_RANGE


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_narrowing_checks_both_ends_of_the_range(dtype):
    least, greatest = (
        (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    )
    for value in (least, greatest):
        assert decode(wire.example(out=wire.integers(value)), Fixed(dtype)) == value
    assert (
        decode(wire.example(out=wire.integers(*[least, greatest] * 600)), VarLen(dtype)).tolist()
        == [least, greatest] * 600
    )
    for value in (least - 1, greatest + 1):
        assert decode(wire.example(out=wire.integers(value)), Fixed(dtype)) is Code.OUT_OF_RANGE
        assert decode(wire.example(out=wire.integers(*[0] * 600, value)), VarLen(dtype)) is Code.OUT_OF_RANGE


@settings(max_examples=40)
@given(st.lists(st.tuples(strategies.sequence_examples, st.integers(0, 2000)), min_size=5, max_size=10))
def test_validate_examples_agrees_with_protobuf(tmp_path_factory, drawn):
    # The padding makes some payloads span blocks, and those are parsed as they stream by.
    payloads = [
        wire.field(9, bytes(150 * at))
        + (files.flipped(payload, at % len(payload), at % 8) if payload and at % 3 else payload)
        for payload, at in drawn
    ]
    path = files.write(tmp_path_factory.mktemp("examples") / "data", payloads)
    report = validate(path, examples=True)
    rejected = []
    for number, payload in enumerate(payloads):
        try:
            oracle.parse(payload)
        except DecodeError:
            rejected.append(("bad_example", number))
    assert [(damage.kind, damage.record) for damage in report.damage] == rejected


@pytest.mark.parametrize(
    ("spec", "string"),
    [
        (Raw("uint8", -1, compression="zlib"), zlib.compress(bytes(1000))),
        (Tensor("float32"), wire.tensor(1, [250], rest=wire.field(5, bytes(4)))),
    ],
    ids=["zlib", "a repeated value"],
)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_decoder_with_a_limit_inflates_no_more_unless_it_has_one_record(tmp_path, spec, string, is_mixed):
    path = files.write(tmp_path / "data", [wire.example(x=wire.strings(string))] * 3)
    sources = [Dataset(path, {"x": each}) for each in (spec, replace(spec, key="x"))]
    view = (mix(sources) if is_mixed else sources[0]).__tfrecord__()

    def read(count, limit):
        with closing(view.reader(CpuDecoder(view.specs(), max_claimed=limit))) as reader:
            return reader.fetch(np.arange(count), None).batch["x"].values.nbytes

    assert (read(2, 2000), read(1, 10)) == (2000, 1000)
    with pytest.raises(Oversized):
        read(3, 2000)


def decode_all(decoder, payloads):
    framed = list(map(files.frame, payloads))
    sizes = np.array(list(map(len, framed)))
    rows = np.zeros(len(sizes), np.uint32), np.arange(len(sizes)), np.ones(len(sizes), bool)
    return decoder.decode(
        Records(np.frombuffer(b"".join(framed), np.uint8), sizes.cumsum() - sizes, sizes, *rows)
    )


def in_order(record):
    entries = (message_type("Features")(feature={key: feature}) for key, feature in record.items())
    return wire.field(1, b"".join(entry.SerializeToString() for entry in entries))


@pytest.mark.parametrize("orders", [1, 5, 1000])
def test_keys_in_orders_that_repeat_or_not(backend, orders):
    rng = np.random.default_rng(orders)
    # Keys of every size, in threes that differ in one place. One of each three is not wanted.
    keys = [f"{'k' * (size // 2)}{n}".ljust(size, "k") for size in range(1, 35) for n in range(3)]
    wanted = [key for key in keys if "2" not in key]
    decoder = CpuDecoder({"out": Stack(wanted, "int64", default=-7)})
    layouts = [rng.permutation(keys).tolist() for _ in range(orders)]
    for rows in (100, 1, 33):
        records = []
        for layout in rng.integers(orders, size=rows):
            values = (rng.integers(-1, 1 << 62, len(keys)) >> rng.integers(63, size=len(keys))).tolist()
            record = dict(zip(layouts[layout], values, strict=True))
            if rng.random() < 0.3:
                del record[rng.choice(keys)]
            records.append(record)
        payloads = [
            in_order({key: {"int64_list": {"value": [value]}} for key, value in each.items()})
            for each in records
        ]
        expected = [[record.get(key, -7) for key in wanted] for record in records]
        assert decode_all(decoder, payloads)["out"].tolist() == expected


def test_a_decoder_that_has_met_more_layouts_than_it_keeps():
    keys = [f"key {number}" for number in range(600)]
    entries = [
        wire.field(
            1, wire.field(1, key.encode()) + wire.field(2, wire.field(3, wire.field(1, wire.varint(number))))
        )
        for number, key in enumerate(keys)
    ]
    payloads = [wire.field(1, b"".join(entries[turn:] + entries[:turn])) for turn in range(40)]
    out = decode_all(CpuDecoder({"out": Stack(keys, "int16")}), payloads * 2)["out"]
    assert out.tolist() == [list(range(600))] * 80


def test_ragged_values_are_reused_only_once_nothing_views_them():
    decoder = CpuDecoder({"a": VarLen("int64")})

    def values(first):
        return decode_all(decoder, [serialize({"a": np.arange(first, first + 5000)})])["a"].values

    held = values(0)[:3]
    address = held.ctypes.data
    other = values(1)
    assert held.tolist() == [0, 1, 2]
    del held
    in_its_place = [np.ones(size, np.uint8) for size in range(40_000, 90_000, 2000)]  # if it were freed
    assert values(0).ctypes.data == address
    assert other[0] == 1
    del in_its_place


def test_masks_in_a_batch_that_is_written_past_the_cache():
    lists = np.random.default_rng(0).integers(0, 128, (8, 101))
    lists[1, 0], lists[2, 100], lists[3, 50] = 128, 1 << 40, -1
    payloads = [serialize({"a": each}) for each in lists] * 2600
    decoder = CpuDecoder({"a": Fixed("int64", 101)})
    assert (out := decode_all(decoder, payloads)["a"]).nbytes > 16 << 20
    assert (out.reshape(-1, *lists.shape) == lists).all()
    # As many bytes as there should be values, but one value fewer.
    assert decode_all(decoder, [*payloads, serialize({"a": [*lists[0, :99], 128]})]) is None
