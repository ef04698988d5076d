"""The spec that reads each feature of a TFDS folder as TFDS does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tfrecord.base.arrays import Shape
from tfrecord.base.messages import printable
from tfrecord.format.encoding import is_bfloat16
from tfrecord.inspection.sample import Sample
from tfrecord.inspection.suggestions import Style, suggest
from tfrecord.schema.feature import FeatureSpec, StringSpec
from tfrecord.schema.nested import List
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.spec import Spec
from tfrecord.schema.strings import Bytes, Text
from tfrecord.schema.table import DTYPES
from tfrecord.schema.tensor import MAX_RANK, Raw
from tfrecord.schema.tfds_specs import Nested, OptionalRaw, ShapedList, Unsigned
from tfrecord.tfds.connectors import ENCODED, Leaf

MAX_IMPLIED_VALUES = 1 << 23

_NUMBERS = {dtype.name for dtype in DTYPES}
_COMPRESSIONS: dict[str, Literal["zlib"] | None] = {"bytes": None, "zlib": "zlib"}


def specs_of(leaves: list[Leaf], folder: str, take_sample: Callable[[], Sample]) -> dict[str, Spec]:
    """A feature that cannot be interpreted is read as it is stored. Only then is a sample taken."""
    if sum(map(_count_implied_values, leaves)) > MAX_IMPLIED_VALUES:
        raise ValueError(
            f"{printable(folder)}: its optional features and string tensors have more than "
            f"{MAX_IMPLIED_VALUES:,} values in their shapes; give tfds.load features= of your own"
        )
    specs: dict[str, Spec] = {}
    stored: dict[str, Spec] | None = None
    for leaf in leaves:
        try:
            specs[leaf.name] = spec_of(leaf)
        except ValueError as reason:
            if stored is None:
                stored = suggest(sample := take_sample(), Style.LISTS).specs
            prefix = leaf.name and f"{leaf.name}/"
            own = {key: spec for key, spec in stored.items() if f"{key}/".startswith(prefix)}
            if sample.examples and not own:
                problem = f"the feature {leaf.name!r} cannot be interpreted ({reason}), nor read as stored"
                raise ValueError(
                    printable(f"{folder}: {problem} in a sample; give tfds.load features= of your own")
                ) from None
            specs |= {key: spec for key, spec in own.items() if key not in specs}
    return specs


def _count_implied_values(leaf: Leaf) -> int:
    """What reading may have to make for a record that stores nothing: defaults, padding or empty lists."""
    axes = (*leaf.sequences, *leaf.shape)[:MAX_RANK]
    return math.prod(max(axis, 1) for axis in axes) if leaf.optional or leaf.dtype == "string" else 0


def spec_of(leaf: Leaf) -> Spec:
    """A `ValueError` says why there is none."""
    if not leaf.dtype:
        raise ValueError(f"its class is {leaf.connector}")
    if len(leaf.sequences) + len(leaf.shape) > MAX_RANK:
        raise ValueError(f"it has more than {MAX_RANK} axes")
    if leaf.encoding not in ("none", *_COMPRESSIONS):
        raise ValueError(f"its encoding is {leaf.encoding}")
    only_as_bytes = () if leaf.encoding == "none" else ("bfloat16", "complex64", "complex128")
    if leaf.dtype not in (*_NUMBERS, *only_as_bytes, "string", ENCODED):
        raise ValueError(f"its dtype is {leaf.dtype}")
    if leaf.encoding == "none" and leaf.dtype in _NUMBERS:
        return _numbers(leaf)
    if leaf.dtype in ("string", ENCODED):
        return _strings(leaf)
    return _encoded_tensors(leaf)


def _numbers(leaf: Leaf) -> Spec:
    is_nested = len(leaf.sequences) > 1
    shape = (-1, *leaf.shape) if is_nested else (*leaf.sequences, *leaf.shape)
    _refuse_two_open_axes(shape)
    dtype = "int64" if leaf.dtype == "uint64" else leaf.dtype
    default = _absent_value(leaf) if leaf.optional else None
    if default is not None and dtype == "float64":
        default = -np.inf  # TFDS passes it through a float32
    signed = VarLen(dtype, shape) if -1 in shape else Fixed(dtype, shape, default)
    spec = signed if dtype == leaf.dtype else Unsigned(signed)
    return _translate_nested(spec, leaf, leaf.name) if is_nested else spec


def _strings(leaf: Leaf) -> Spec:
    lengths = (*leaf.sequences, *leaf.shape)
    if not lengths:
        return Bytes() if leaf.dtype == ENCODED else Text("" if leaf.optional else None)
    item = Bytes() if leaf.dtype == ENCODED else Text()
    if len(lengths) == 1:
        return _translate_list(item, lengths[0], pad=leaf.optional and not leaf.sequences)
    _refuse_two_open_axes((-1, *leaf.shape) if len(leaf.sequences) > 1 else lengths)
    return _translate_nested(List(item), leaf, leaf.name, leaf.shape)


def _encoded_tensors(leaf: Leaf) -> Spec:
    compression = _COMPRESSIONS[leaf.encoding]
    if leaf.shape.count(-1) > 1:
        values, shapes = f"{leaf.name}/value", f"{leaf.name}/shape"
        if not leaf.sequences:
            return Raw(leaf.dtype, shapes, compression=compression, key=values)
        flat = Raw(leaf.dtype, (-1,), compression=compression)
        return _translate_nested(ShapedList(flat, leaf.shape, _flat_key(leaf, shapes)), leaf, values)
    raw = Raw(leaf.dtype, leaf.shape, compression=compression)
    if not leaf.sequences:
        return OptionalRaw(raw, _absent_value(leaf)) if leaf.optional and -1 not in leaf.shape else raw
    return (
        _translate_list(raw, leaf.sequences[0])
        if len(leaf.sequences) == 1
        else _translate_nested(List(raw), leaf, leaf.name)
    )


def _translate_list(item: StringSpec, length: int, pad: bool = False) -> List:
    return List(item) if length == -1 else List(item, length, pad="zeros" if pad else None)


def _translate_nested(flat: FeatureSpec, leaf: Leaf, key: str, inner: Shape = ()) -> Nested:
    if any(length < 1 and length != -1 for length in (*leaf.sequences, *inner)):
        raise ValueError(f"its shape is {(*leaf.sequences, *inner)}")
    length_keys = tuple(f"{key}/ragged_row_lengths_{depth}" for depth in range(len(leaf.sequences) - 1))
    return Nested(flat, (*leaf.sequences, *inner), length_keys, _flat_key(leaf, key))


def _flat_key(leaf: Leaf, key: str) -> str:
    return f"{key}/ragged_flat_values" if len(leaf.sequences) > 1 else key


def _refuse_two_open_axes(shape: Shape) -> None:
    if shape.count(-1) > 1:
        raise ValueError("it has several axes of any length, and their lengths are not stored")


def _absent_value(leaf: Leaf) -> Any:
    """What TFDS gives for an optional feature that is absent: the least value of its dtype."""
    dtype: np.dtype[Any] = np.dtype(leaf.dtype)
    if is_bfloat16(dtype):
        raise ValueError("it is an optional bfloat16")
    if dtype.kind == "b":
        return False
    return np.iinfo(dtype).min if dtype.kind in "iu" else float(np.finfo(dtype).min)
