"""Hypothesis strategies for Examples in every legal encoding."""

import struct

from hypothesis import strategies as st

from tests.support import wire
from tests.support.wire import BYTES, FLOATS, INTEGERS

KEYS = ["a", "b", "", "eight_ch", "a/rather/long/key/1", "a/rather/long/key/2", "ключ", "k" * 200]

often_zero = st.sampled_from([0, 0, 0, 0, 2, 5])
integers = st.one_of(
    st.integers(0, 127), st.integers(0, 30521), st.integers(-130, 2**33), st.integers(-(2**63), 2**63 - 1)
)
float_bits = st.one_of(st.binary(min_size=4, max_size=4), st.floats(width=32).map(struct.Struct("<f").pack))

_plain_unknown = st.sampled_from(
    [
        wire.tag(9, 0) + wire.varint(-1),
        wire.tag(9, 1) + b"\x0a" * 8,
        wire.tag(2**29 - 1, 5) + b"\x0a" * 4,
        wire.field(7, b"\x0a\xff"),
        wire.tag(1, 1) + b"\x12" * 8,  # a known number with another wire type
    ]
)
unknown_fields = st.recursive(
    _plain_unknown,
    lambda inner: st.lists(inner, max_size=2).map(
        lambda fields: wire.tag(5, 3) + b"".join(fields) + wire.tag(5, 4)
    ),
    max_leaves=3,
)


def field(number, content):
    return st.builds(wire.field, st.just(number), content, often_zero, often_zero)


def message(fields, max_size):
    """Some of these fields, with unknown ones among them."""
    return st.lists(st.one_of(fields, fields, fields, unknown_fields), max_size=max_size).map(b"".join)


_varints = st.builds(wire.varint, integers, st.sampled_from([0, 0, 0, 3, 10]))
_spare_bits = st.just(b"\xff" * 9 + b"\x7f")
_runs = {
    BYTES: field(1, st.binary(max_size=20)),
    FLOATS: field(1, st.lists(float_bits, max_size=9).map(b"".join)) | float_bits.map(wire.tag(1, 5).__add__),
    INTEGERS: field(1, st.lists(_varints | _spare_bits, max_size=40).map(b"".join))
    | _varints.map(wire.tag(1, 0).__add__),
}
usual_features = st.one_of(
    st.lists(integers, max_size=3).map(lambda values: wire.integers(*values)),
    st.lists(integers, min_size=20, max_size=90).map(lambda values: wire.integers(*values)),
    st.lists(float_bits, min_size=1, max_size=3).map(
        lambda bits: wire.field(FLOATS, wire.field(1, b"".join(bits)))
    ),
    st.lists(st.binary(max_size=9), max_size=2).map(lambda values: wire.strings(*values)),
)
odd_features = message(st.one_of([field(kind, message(runs, 3)) for kind, runs in _runs.items()]), 3)
features = usual_features | odd_features


def _entries(values):
    """Keys and values come in any order and number. Unknown fields stay out: upb drops such an entry."""
    keys = st.sampled_from(KEYS)
    odd = st.lists(field(1, keys.map(str.encode)) | field(2, values), max_size=4).map(b"".join)
    return st.builds(wire.entry, keys, values) | field(1, odd)


examples = message(field(1, message(_entries(features), 5)), 2)
sequence_examples = message(
    field(1, message(_entries(features), 3)) | field(2, message(_entries(message(field(1, features), 3)), 3)),
    3,
)
