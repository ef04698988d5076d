"""Values to framed Examples. The native encoder takes the usual ones, and the rest are converted here."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.base.arrays import Integers, Shape

INT64_VALUES = range(-(1 << 63), 1 << 63)
NO_STRINGS = np.zeros(0, "S1")  # an empty bytes_list, where `[]` has no kind

_PLAIN_TYPES = frozenset({int, float, bool})


class Trait(IntFlag):
    """What a key's values were like. Mirrors csrc/python/values.h."""

    BYTES_LIST = 1 << 1
    FLOAT_LIST = 1 << 2
    INT64_LIST = 1 << 3
    UINT8_ARRAY = 1 << 4
    ROUNDED = 1 << 5  # to fit float32: by a whole unit or more, or to zero


KINDS = Trait.BYTES_LIST | Trait.FLOAT_LIST | Trait.INT64_LIST


class FeatureColumn(NamedTuple):
    """One key's values for all rows."""

    key: str
    values: NDArray[Any]  # as `plain_numbers` gives them, or the buffer that the strings lie in
    places: tuple[Integers, Integers] | None  # each string's start and size
    counts: Integers | None  # of each row, or -1 to leave the key out; None if all rows have as many


class Encoded(NamedTuple):
    framed: BytesLike
    traits: list[tuple[str, int, int | None]]  # a key, traits of it that were not all known, and their row


def encode(
    rows: int,
    contexts: list[dict[str, Any]] | None = None,
    feature_lists: list[dict[str, list[Any]]] | None = None,
    columns: Sequence[FeatureColumn] = (),
    known: dict[str, int] | None = None,
    first_row: int | None = None,
) -> Encoded:
    """Each row gets its part of the columns, and its own dicts if there are any. None leaves a key out.

    `known` has each key's traits so far. Under a key of floats, integers that fit are stored as floats.
    Errors count rows from `first_row`, and without it name none.
    """
    framed, too_large, traits = _native.encode(
        rows, columns, contexts or [], feature_lists or [], _convert, known or {}, first_row
    )
    if too_large >= 0:
        subject = "the record" if first_row is None else f"row {first_row + too_large}"
        raise ValueError(f"{subject} takes more than the 2 GiB that an Example may have; write it in parts")
    if traits:
        traits = [
            (key, own, None if first_row is None or row < 0 else first_row + row) for key, own, row in traits
        ]
    return tuple.__new__(Encoded, (framed, traits))  # its own constructor takes 5% of a small write


def refusal(error: Exception, key: object, row: int | None) -> Exception:
    """The error about a value, with its key and its row."""
    where = f"feature {key!r}" if row is None else f"feature {key!r} in row {row}"
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{where}: {error}")


def to_array(value: Any) -> NDArray[Any]:
    """As `np.asarray`, which would take what lies under a mask for data."""
    if type(value) is not np.ndarray and "numpy.ma" in sys.modules and _has_masked(value):
        raise ValueError(
            "it has masked values; fill them, as with value.filled(0), or write None for the key"
        )
    try:
        return np.asarray(value)
    except TypeError:
        if not str(getattr(value, "dtype", "")).endswith("bfloat16"):
            raise
        return np.asarray(value.float())  # PyTorch gives numpy no bfloat16, and float32 holds each exactly


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """To numpy it is no float, but an opaque type."""
    return dtype.kind == "V" and dtype.name == "bfloat16"


def widen_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """For libraries that lack the type, such as Arrow and DALI. No value changes."""
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array


def _has_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not _PLAIN_TYPES.issuperset(map(type, value)) and any(map(_has_masked, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def plain_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """A bool, integer or float array in a form that the native encoder takes."""
    if array.dtype.kind == "u" and array.size and int(array.max()) not in INT64_VALUES:
        raise ValueError(f"{array.max()} does not fit int64")
    code = {"e": "f", "g": "d"}.get(array.dtype.char, array.dtype.char)
    return np.require(array, code, ["C", "A"]).view(code)


def _convert(key: object, value: object, first_row: int | None, row: int) -> object:
    try:
        if not isinstance(key, str):
            raise TypeError(f"a key must be a str, not {type(key).__name__}")
        key.encode()
        return _make_plain(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise refusal(error, key, None if first_row is None else first_row + row) from None


def _make_plain(value: object) -> object:
    """An array of numbers, or a flat list of Python's numbers or of bytes."""
    leaves: list[Any] = []
    _flatten(value, leaves)
    dtypes = {leaf.dtype if isinstance(leaf, np.ndarray) else np.dtype(object) for leaf in leaves}
    is_listed = isinstance(value, list | tuple)
    if len(dtypes) == 1 and dtypes.pop().kind in "biuf" and (leaves[0].size or not is_listed):
        return plain_numbers(np.concatenate(leaves, axis=None) if is_listed else leaves[0])

    items = [
        i for leaf in leaves for i in (leaf.ravel().tolist() if isinstance(leaf, np.ndarray) else [leaf])
    ]
    if not items:
        return NO_STRINGS if isinstance(value, np.ndarray) and value.dtype.kind in "SUO" else []
    if all(isinstance(item, int) for item in items):
        if (large := next((item for item in map(int, items) if item not in INT64_VALUES), None)) is not None:
            raise ValueError(f"{large} does not fit int64")
        return items
    if all(isinstance(item, int | float) for item in items):
        return [
            item if isinstance(item, int) and int(item) in INT64_VALUES else float(item) for item in items
        ]
    if all(isinstance(item, str | bytes | bytearray | memoryview) for item in items):
        return [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    kinds = " and ".join(sorted({type(item).__name__ for item in items}))
    raise TypeError(f"it must hold numbers, or bytes and str, not {kinds}")


def _flatten(value: Any, leaves: list[Any]) -> Shape:
    """Appends the numeric arrays and the single values that are in `value`, and returns its shape."""
    if hasattr(value, "__array__") and not isinstance(value, str | bytes):
        array = widen_bfloat16(to_array(value))
        if array.dtype.kind in "biuf":
            leaves.append(array)
            return array.shape
        value = array.tolist()
    if not isinstance(value, list | tuple | range):
        leaves.append(value)
        return ()
    shapes = list(dict.fromkeys(_flatten(item, leaves) for item in value))
    if len(shapes) > 1:
        raise ValueError(
            f"its rows have the shapes {shapes[0]} and {shapes[1]}, and one flat list would lose where each "
            "ends; give the Writer features with a Sequence or a List for it, or join the rows yourself"
        )
    return (len(value), *(shapes[0] if shapes else ()))
