"""The kernels against the CPU decoder: the same values, bit for bit, and the same statuses."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.decode.gpu.compare import Decoders
from tests.support import files, strategies, wire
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
    VarLen,
)
from tfrecord.format.records import Code, Records
from tfrecord.schema.table import DTYPES

pytestmark = pytest.mark.usefixtures("unpooled", "any_compiler")

INTEGER_DTYPES = [dtype for dtype in DTYPES if dtype.kind != "f"]
FLOAT_DTYPES = [dtype for dtype in DTYPES if dtype.kind == "f"]


def codes(status):
    return {Code(each & 0xFF) for each in status.tolist()}


def random_bytes(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def specs(keys):
    dtypes = st.sampled_from([*DTYPES, "int64", "int64", "float32", "float32"])
    fixed = st.builds(
        Fixed, dtypes, st.sampled_from([(), (), (2,), (3,), (5,)]), st.sampled_from([1, None]), key=keys
    )
    variable = st.builds(VarLen, dtypes, st.sampled_from([(-1,), (-1,), (-1, 2), (2, -1)]), key=keys)
    hashes = st.builds(Hash, st.sampled_from([1, 1000, 2**40]), st.sampled_from([0, None]), key=keys)
    counts = st.sampled_from([None, 1, 2])
    lists = st.builds(List, hashes | st.builds(Raw, st.just("uint8"), st.just((2,)), key=keys), counts)
    return st.one_of(
        hashes,
        lists,
        st.builds(Length, key=keys),
        st.builds(Stack, st.lists(keys, min_size=1, max_size=3), st.just(Hash(7, 0))),
        fixed,
        variable,
        variable,
        st.builds(Stack, st.lists(keys, min_size=1, max_size=3), dtypes, st.just(0)),
        st.builds(
            Raw, st.sampled_from(["uint8", "float16"]), st.sampled_from([(-1,), (2,)]) | keys, key=keys
        ),
        st.builds(Sequence, fixed | hashes | lists, counts, key=keys),
        st.builds(Sequence, variable, key=keys),
        st.builds(Bytes, st.just(b"default"), key=keys),
        st.builds(BytesList, key=keys),
        st.sampled_from([RecordId(), Mask(), Payload()]),
    )


def mutations(payload, count, seed):
    """Payloads that are nearly this one; their CRCs will hold, so the parser meets them."""
    random = np.random.default_rng(seed)
    for at in random.integers(len(payload), size=count).tolist() if payload else []:
        yield files.flipped(payload, at, int(random.integers(8)))
        yield payload[:at] + payload[at + 1 :]


# One of each way to read a list, so that any generated feature suits some of them and misfits the others.
READERS = [
    VarLen("int64", key="a"),
    VarLen("int16", key="a"),
    Fixed("int32", (), 5, key="a"),
    Fixed("int64", (2,), key="a"),
    Fixed("int64", (20,), 5, key="a"),
    VarLen("float32", key="a"),
    VarLen("float16", (-1, 2), key="a"),
    Fixed("float64", (), key="a"),
    Fixed("float32", (5,), 0.5, key="a"),
    Raw("uint8", (-1,), key="a"),
    Raw("uint16", (1,), key="a"),
    Hash(1000, key="a"),
    List(Hash(2**32), key="a"),
    List(Hash(7), 2, key="a"),
    List(Raw("uint8", (1,)), key="a"),
    List(Raw("int16", ()), 1, key="a"),
    Length(key="a"),
    List(Hash(99), 2, pad="zeros", key="a"),
    List(Raw("uint8", (1,)), 3, pad="edge", key="a"),
]
STEP_READERS = [
    *(Sequence(spec, key="a") for spec in READERS if isinstance(spec, Fixed | Hash)),
    Sequence(Fixed("int32", (), 5), 1, key="a"),
    Sequence(List(Hash(7), 1), 3, key="a"),
    Sequence(Fixed("int64", (2,)), 4, pad="edge", key="a"),
    Sequence(List(Hash(7), 2, pad="edge"), 3, pad="zeros", key="a"),
]


def test_any_feature_reads_as_on_the_cpu(gpu):
    pairs = [Decoders(gpu, {"x": spec}) for spec in READERS + STEP_READERS]
    assert all(pair.gpu.checks_crcs for pair in pairs), "the CPU would be compared with itself"
    seen = set()

    @settings(max_examples=30)
    @given(st.lists(strategies.features, min_size=6, max_size=6), st.integers(0, 99))
    def check(features, seed):
        features += [each for feature in features for each in mutations(feature, 1, seed)]
        payloads = [wire.example(a=each) + wire.feature_lists(a=[each, each]) for each in features]
        payloads += [wire.example(a=features[0]), wire.feature_lists(a=features[:3])]
        for pair in pairs:
            seen.update(codes(pair.agree(payloads)))

    check()
    assert seen == {Code.OK, *(code for code in Code if code >= Code.BAD_EXAMPLE)}


def test_any_features_of_any_examples_read_as_on_the_cpu(gpu):
    @settings(max_examples=150)
    @given(
        st.lists(specs(st.sampled_from(strategies.KEYS)), min_size=1, max_size=4),
        st.sets(st.sampled_from("0123"), max_size=1),
        st.lists(strategies.examples | strategies.sequence_examples, min_size=1, max_size=3),
        st.integers(0, 99),
    )
    def check(chosen, host, payloads, seed):
        pair = Decoders(gpu, {str(number): spec for number, spec in enumerate(chosen)}, host)
        pair.agree(
            payloads + [each for payload in payloads for each in mutations(payload, 4, seed)], orders=2
        )

    check()


def test_every_bit_of_a_payload_can_be_wrong_under_sound_crcs(gpu):
    group = wire.tag(5, 3) + wire.tag(9, 0) + b"\x01" + wire.tag(5, 4)
    payload = wire.example(
        n=wire.integers(300),
        v=wire.integers(1, -1, 70000) + group,
        f=wire.floats(1, 2),
        r=wire.strings(b"abcd"),
    ) + wire.feature_lists(s=[wire.integers(1), wire.integers(2)])
    features = {
        "n": Fixed("int16"),
        "v": VarLen("int32"),
        "f": Fixed("float16", (2,)),
        "r": Raw("int16", (2,)),
        "s": Sequence(Fixed("uint8")),
    }
    damaged = [files.flipped(payload, at, bit) for at in range(len(payload)) for bit in range(8)]
    damaged += [payload[:size] for size in range(len(payload))]
    assert len(codes(Decoders(gpu, features).agree(damaged))) == 6


def test_a_flipped_bit_anywhere_in_a_record_is_caught(gpu):
    frame = files.frame(wire.example(n=wire.integers(1), filler=wire.strings(random_bytes(600))))
    frames = [files.flipped(frame, at, at % 8) for at in range(len(frame))]
    status = Decoders(gpu, {"n": Fixed("int64")}).agree_on_frames([*frames, frame + b"x", frame[:-1], frame])
    assert status.tolist() == [
        *[Code.LENGTH_CRC] * 12,
        *[Code.DATA_CRC] * (len(frame) - 12),
        *[Code.LENGTH_MISMATCH] * 2,
        Code.OK,
    ]


def test_crcs_hold_at_every_alignment_and_around_every_boundary(gpu):
    sizes = [*range(20), *range(490, 530), *range(16350, 16390), 32768, 100_000]
    frames = [files.frame(wire.field(7, random_bytes(size, size))) for size in sizes] * 2
    frames += [files.frame(b""), files.flipped(frames[-1], 12), files.flipped(frames[-1], 50_000)]
    status = Decoders(gpu, {"n": Fixed("int64", default=0)}).agree_on_frames(frames, orders=2)
    assert status.tolist() == [Code.OK] * (len(frames) - 2) + [Code.DATA_CRC] * 2


@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
def test_narrowing_checks_its_range(gpu, dtype):
    least, greatest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = [
        each for each in (least - 1, least, greatest, greatest + 1, 2**63 - 1) if -(2**63) <= each < 2**63
    ]
    expected = [Code.OK if least <= each <= greatest else Code.OUT_OF_RANGE for each in values]
    for spec, before in (Fixed(dtype), 0), (Fixed(dtype, (41,)), 40), (VarLen(dtype), 70):
        payloads = [wire.example(x=wire.integers(*[1] * before, each)) for each in values]
        assert Decoders(gpu, {"x": spec}).agree(payloads).tolist() == expected


def test_a_finite_float_must_stay_finite_as_a_half(gpu):
    values, expected = [65519, np.inf, 65520, -70000], [Code.OK] * 2 + [Code.OUT_OF_RANGE] * 2
    for spec, before in (Fixed("float16"), 0), (Fixed("float16", (5000,)), 4999), (VarLen("float16"), 4999):
        payloads = [wire.example(x=wire.floats(*[1] * before, each)) for each in values]
        assert Decoders(gpu, {"x": spec}).agree(payloads).tolist() == expected
    payloads = [wire.example(x=wire.floats(*[1] * at, 1e6, *[1] * (4999 - at))) for at in (0, 32, 63)]
    assert Decoders(gpu, {"x": Fixed("float16", (5000,))}).agree(payloads).all()


def test_varints_of_every_size_at_every_place_in_a_window(gpu):
    def packed(*varints):
        return wire.example(x=wire.field(wire.INTEGERS, wire.field(1, b"".join(varints))))

    pair = Decoders(gpu, {"x": VarLen("int64")})
    values = [wire.varint(2 ** (7 * size) - 3) for size in range(1, 11)]
    assert not pair.agree([packed(b"\x01" * at, *values, *values[::-1]) for at in range(33)], orders=3).any()
    endings = b"\x80" * 10 + b"\x01", b"\x80", b"\x80" * 40 + b"\x01"
    status = pair.agree([packed(b"\x01" * at, ending) for at in range(33) for ending in endings], orders=3)
    assert codes(status) == {Code.BAD_EXAMPLE}


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_floats_keep_their_bits(gpu, dtype):
    odd = 0x7FC12345, 0xFF800001, 0x00000001, 0x807FFFFF, 0x80000000, 0x7F800000, 0x477FF000, 0x33000001
    lists = [np.frombuffer(struct.pack("<8I", *odd) + random_bytes(4 * n), "<u4") for n in range(0, 90, 7)]
    if dtype == np.float16:  # what is too large for it becomes the largest that is not
        lists = [np.where((each & 0x7FFFFFFF) - 0x477FF000 < 0x38001000, 0x477FEFFF, each) for each in lists]
    lists = [each.tobytes() for each in lists]
    payloads = [
        wire.example(
            many=wire.field(wire.FLOATS, wire.field(1, each)),
            one=wire.field(wire.FLOATS, wire.field(1, each[4 * (row % 8) :][:4])),
            filler=wire.strings(b"x" * row),
        )
        for row, each in enumerate(lists)
    ]
    assert not Decoders(gpu, {"many": VarLen(dtype), "one": Fixed(dtype)}).agree(payloads).any()


def test_hashes_are_crc32c_in_lists_of_any_length(gpu):
    lists = [[random_bytes(n % 41, n) for n in range(count)] for count in (0, 1, 31, 32, 33, 64, 100)]
    payloads = [
        wire.example(
            many=wire.strings(*each), one=wire.strings(b"123456789"), long=wire.strings(b"x" * 20_000)
        )
        + wire.feature_lists(steps=[wire.strings(*each, *[b""] * 33)] * 3)
        for each in lists
    ]
    features = {
        "one": Hash(2**32),
        "long": Hash(2**31 - 1),
        "many": List(Hash(1000)),
        "steps": Sequence(List(Hash(1000), 33), 2),
        "strings": Length(key="many"),
        "frames": Length(key="steps"),
    }
    pair = Decoders(gpu, features)
    assert not pair.agree(payloads, orders=3).any()
    assert pair.outputs["one"].tolist() == [0xE3069283] * len(lists)
    assert pair.outputs["strings"].tolist() == list(map(len, lists))


@pytest.mark.parametrize("size", [1, 7, 9000])
def test_items_of_one_size_are_joined(gpu, size):
    def example(*sizes):
        return wire.example(x=wire.strings(*(random_bytes(each, n) for n, each in enumerate(sizes))))

    payloads = [example(size, size, size), example(size, size, size + 1), example(size, 0), example(size)]
    for count, statuses in {
        None: [Code.OK, Code.WRONG_SIZE, Code.WRONG_SIZE, Code.OK],
        2: [Code.OK, Code.OK, Code.WRONG_SIZE, Code.WRONG_COUNT],
    }.items():
        assert Decoders(gpu, {"x": List(Raw("uint8", (size,)), count)}).agree(payloads).tolist() == statuses


@pytest.mark.parametrize("pad", ["zeros", "edge"])
def test_short_lists_are_padded(gpu, pad):
    payloads = [
        wire.example(x=wire.strings(*(bytes([n, 9]) for n in range(count))))
        + wire.feature_lists(
            s=[wire.integers(n, -n) for n in range(count)],
            lists=[wire.strings(*[bytes([n]) * 20_000] * (n % 3)) for n in range(count)],
        )
        for count in range(5)
    ]
    features = {
        "hashes": List(Hash(1000), 70, pad=pad, key="x"),
        "lists": Sequence(List(Raw("uint8", (20_000,)), 2, pad=pad), 3, pad=pad),
        "items": List(Raw("uint8", (2,)), 3, pad=pad, key="x"),
        "s": Sequence(Fixed("int16", (2,)), 3, pad=pad),
    }
    pair = Decoders(gpu, features)
    assert all(spec.runs_on_device for spec in features.values())
    assert not pair.agree(payloads, orders=3).any()
    assert pair.outputs["s"][2].tolist() == [[0, 0], [1, -1], [1, -1] if pad == "edge" else [0, 0]]


def test_steps_after_the_count_are_not_read(gpu):
    steps = wire.field(1, wire.integers(1)) + wire.field(1, wire.integers(2))
    endings = b"", wire.field(1, wire.floats(3)), b"\xff"
    payloads = [wire.field(2, wire.entry("x", steps + ending)) for ending in endings]
    assert not Decoders(gpu, {"x": Sequence(Fixed("int8"), 2)}).agree(payloads).any()
    status = Decoders(gpu, {"x": Sequence(Fixed("int8"), 3)}).agree(payloads)
    assert status.tolist() == [Code.OK, Code.WRONG_KIND, Code.BAD_EXAMPLE]


def test_raw_copies_between_all_alignments(gpu):
    payloads = [
        wire.example(filler=wire.strings(b"x" * row), r=wire.strings(random_bytes(83, row)))
        for row in range(17 * 16)
    ]
    features = {"dense": Raw("uint8", (83,), key="r"), "ragged": Raw("int8", (-1,), key="r")}
    assert not Decoders(gpu, features).agree(payloads).any()


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64", "complex128"])
def test_raw_takes_its_shape_from_another_feature(gpu, dtype):
    def example(shape, count):
        return wire.example(r=wire.strings(np.arange(count).astype(dtype).tobytes()), s=wire.integers(*shape))

    pair = Decoders(gpu, {"name": Bytes(b""), "n": Fixed("int8", default=1), "r": Raw(dtype, "s")})
    status = pair.agree([example((2, 3), 6), example((), 1), example((0, 4), 0), example((5,), 4)])
    assert status.tolist() == [0, 0, 0, 3 << 8 | Code.WRONG_COUNT]


def test_empty_records_empty_features_and_an_empty_batch(gpu):
    features = {
        "i": VarLen("int32"),
        "f": VarLen("float32", (-1, 4)),
        "r": Raw("float16", (-1, 3)),
        "s": Sequence(Fixed("int64", (2,))),
        "d": Fixed("int16", (3, 11), np.arange(33)),
        "id": RecordId(),
    }
    pair = Decoders(gpu, features)
    empty = wire.example(i=wire.integers(), f=wire.floats(), r=wire.strings(b"")) + wire.feature_lists(s=[])
    for payloads in [b""], [empty, b"", empty], []:
        assert not pair.agree(payloads).any()


def test_an_empty_batch_that_the_cpu_decodes(gpu):
    pair = Decoders(gpu, {"name": Bytes(), "id": RecordId(), "flags": Raw("bool", (-1,))})
    assert not pair.gpu.checks_crcs
    assert len(pair.agree([])) == len(pair.outputs["id"]) == 0


def test_rows_may_share_bytes_and_may_have_failed_already(gpu):
    frames = [files.frame(each) for each in wire.numbered(3)]
    starts, sizes = np.array(files.boundaries(wire.numbered(3))[:-1]), np.array(list(map(len, frames)))
    rows = [2, 0, 0, 1, 2]
    for features in {"n": VarLen("int64")}, {"filler": Bytes(), "n": Fixed("int64"), "ok": Mask()}:
        pair = Decoders(gpu, features)
        buffer = pair.gpu.allocate(int(sizes.sum()))
        buffer[:] = np.frombuffer(b"".join(frames), np.uint8)
        known = np.array([Code.SHORT_READ, 0, Code.TOO_LARGE, 0, Code.LENGTH_MISMATCH], np.uint32)
        assert pair.agree_on_rows(buffer, starts[rows], sizes[rows], known).tolist() == known.tolist()


def test_a_wide_table_in_any_key_order(gpu):
    keys = [f"column_{number}" for number in range(300)]
    random = np.random.default_rng(0)
    payloads = [
        wire.example(
            {str(key): wire.integers(int(random.integers(10**7))) for key in random.permutation(keys)}
        )
        for _ in range(5)
    ]
    features = {"stack": Stack(keys[:250], "int32"), **{key: Fixed("int64") for key in keys[240:280]}}
    assert not Decoders(gpu, features).agree(payloads).any()


def test_one_64_mib_record_among_tiny_ones(gpu):
    def example(size):
        return wire.example(r=wire.strings(random_bytes(size)), n=wire.integers(size))

    payloads = [example(2), example(64 << 20), example(0), example(6)]
    assert not Decoders(gpu, {"r": Raw("float16", (-1,)), "n": Fixed("int64")}).agree(payloads).any()
    if gpu:
        blocks = {call.what: call.size for call in gpu.calls()}
        assert min(blocks["sum_pieces"], blocks["read_lists"]) > 1000


def test_records_beyond_4_gib_of_a_batch(gpu):
    pair = Decoders(gpu, {"n": Fixed("int64"), "filler": Raw("uint8", (-1,))})
    frames = [files.frame(each) for each in wire.numbered(4, first=1)]
    starts, sizes = np.array([0, 2**31 - 9, 2**32 - 9, 2**32 + 999]), np.array(list(map(len, frames)))
    buffer = pair.gpu.allocate(int(starts[-1] + sizes[-1]))
    for start, frame in zip(starts, frames, strict=True):
        buffer[start : start + len(frame)] = np.frombuffer(frame, np.uint8)
    assert not pair.agree_on_rows(buffer, starts, sizes).any()


def test_outputs_over_4_gib(real_gpu):
    data, rows = random_bytes(64 << 20), 65
    frame = files.frame(wire.example(r=wire.strings(data)))
    for shape in (len(data),), (-1,):
        pair = Decoders(None, {"r": Raw("uint8", shape)})
        buffer = pair.gpu.allocate(len(frame))
        buffer[:] = np.frombuffer(frame, np.uint8)
        zeros = np.zeros(rows, np.int64)
        records = Records(buffer, zeros, zeros + len(frame), zeros.astype(np.uint32), zeros, zeros == 0)
        output = pair.gpu.hand_over(pair.gpu.decode(records))["r"]
        assert output[0].get().tobytes() == output[rows - 1].get().tobytes() == data
