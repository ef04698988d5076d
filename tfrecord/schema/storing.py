"""What the specs share when they store values, which is the reverse of reading them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Shape
from tfrecord.format.encoding import is_bfloat16, to_array, widen_bfloat16
from tfrecord.schema.arguments import kind_of

MAX_EXACT_FLOAT = 1 << 53  # a larger float64 may have been another integer once
ANY_SHAPE = [0]  # stored under a key of a shape that no item has


@dataclass(slots=True)
class Stored:
    """One record, in values that `format/encoding.py` takes."""

    context: dict[str, Any] = field(default_factory=dict)
    feature_lists: dict[str, list[Any]] = field(default_factory=dict)
    is_stand_in: bool = False  # set by `Mask`: the row is a filler, and is not written

    def set_shape_key(self, key: str, axes: Shape) -> None:
        if self.context.setdefault(key, axes) != axes:
            raise ValueError(f"its shapes need {key!r} to be both {self.context[key]} and {axes}")

    def need_shape_keys(self, keys: tuple[str, ...]) -> None:
        """Reading needs them even for a list without items."""
        for key in keys:
            self.context.setdefault(key, ANY_SHAPE)


# From one value to its Feature. Any other keys that reading it needs go into the record.
StoreFeature = Callable[[Any, Stored], Any]

# From a batch's output to an array or a `Ragged` for each key, or None if it must be stored row by row.
StoreBatch = Callable[[Any], dict[str, Any] | None]


class Storer(NamedTuple):
    """Both raise a TypeError or a ValueError for a bad value. A bad batch is then tried row by row."""

    record: Callable[[Any, Stored], None]
    batch: StoreBatch = lambda _: None


NOT_STORED = Storer(lambda *_: None, lambda _: {})


def store_as_given(key: str) -> Storer:
    """For a value without a spec, whose type says how it is stored."""
    return Storer(lambda value, record: record.context.update({key: value}), lambda batch: {key: batch})


def as_numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A value may round to a float dtype, except for an integer to float64. No other value may change."""
    given = to_array(value)
    if given.dtype == dtype:
        return given
    given = as_numbers(value, np.dtype(np.float32)) if is_bfloat16(dtype) else widen_bfloat16(given)
    if isinstance(value, bytearray | memoryview):  # or each byte would become a number
        raise TypeError(f"it must hold {dtype} numbers, not {type(value).__name__}")
    if given.dtype.kind == "O":
        given = np.asarray(value := given.tolist())
    if dtype.kind not in "bV" and given.dtype.kind in "fO" and _has_huge_integers(value, given):
        return _from_integers(np.array(value, object), dtype)
    if given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        kinds = sorted({type(item).__name__ for item in np.array(value, object, ndmin=1).flat})
        raise TypeError(f"it must hold {dtype} numbers, not {' and '.join(kinds) or given.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = given.astype(dtype)
    if kind_of(dtype) in "fc":
        changed = np.isfinite(given) & ~np.isfinite(cast)
        if given.dtype.kind in "iu" and cast.real.dtype == np.float64:
            changed |= cast.real.astype(np.longdouble) != given.astype(np.longdouble)
    else:
        changed = cast != given
        if given.dtype == np.float64:
            changed |= abs(given) > MAX_EXACT_FLOAT
    if np.count_nonzero(changed):
        raise ValueError(f"{given[changed][0]} does not fit {dtype}")
    return cast


def as_listed(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same for an int64_list or a float_list. That holds float32, so a float64 must survive it."""
    numbers = as_numbers(value, dtype)
    if dtype.char == "d":
        with np.errstate(over="ignore", invalid="ignore"):
            changed = (numbers.astype(np.float32) != numbers) & ~np.isnan(numbers)
        if np.count_nonzero(changed):
            raise ValueError(
                f"{numbers[changed][0]} would change in a float_list, which holds float32; keep it with "
                "Raw('float64', ...) or Tensor('float64'), or round it with a float32 spec"
            )
    return numbers


def _has_huge_integers(value: Any, given: NDArray[Any]) -> bool:
    """numpy makes floats or objects of Python's integers if they do not all fit int64."""
    if not isinstance(value, list | tuple | int) or given.size == 0:
        return False
    if given.dtype.kind == "f" and not abs(given).max() > MAX_EXACT_FLOAT:
        return False
    return all(isinstance(item, int) for item in np.array(value, object).flat)


def _from_integers(integers: NDArray[np.object_], dtype: np.dtype[Any]) -> NDArray[Any]:
    limits: Any = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    for extreme in (integers.min(), integers.max()):
        if not int(limits.min) <= extreme <= int(limits.max):
            raise ValueError(f"{extreme} does not fit {dtype}")
    return integers.astype(dtype)


def fits(found: Shape, shape: Shape) -> bool:
    return len(found) == len(shape) and all(axis in (-1, own) for own, axis in zip(found, shape, strict=True))


def in_shape(array: NDArray[Any], shape: Shape | None) -> NDArray[Any]:
    """The array, which must have that shape, or else be flat and leave no doubt."""
    if shape is None or array.shape == shape or fits(array.shape, shape):
        return array
    # Nested lists do not show the axes after an empty one.
    whole = (*array.shape, *(max(axis, 0) for axis in shape[array.ndim :]))
    if array.size == 0 and fits(whole, shape):
        return array.reshape(whole)
    unknown, size = shape.count(-1), abs(math.prod(shape))
    if array.ndim <= 1 and (array.size % size == 0 if unknown == 1 else array.size == size and not unknown):
        return array.reshape(shape)
    raise ValueError(f"it has the shape {array.shape}, but the spec needs {shape}")


def as_string(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    if not hasattr(value, "__array__"):
        raise TypeError(f"it must be bytes, a str or a uint8 array, not {type(value).__name__}")
    array = to_array(value)
    if array.dtype != np.uint8 or array.ndim != 1:
        raise TypeError(
            f"it must be bytes, a str or a flat uint8 array, not {array.dtype} in the shape {array.shape}; "
            "encode it, or store it with Raw or Tensor"
        )
    return array.tobytes()


def as_items(value: Any) -> list[Any]:
    is_one = not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
    if is_one or isinstance(value, str | bytes | bytearray | memoryview | dict | set):
        raise TypeError(f"it must be a list or an array, not {type(value).__name__}")
    return list(value)
