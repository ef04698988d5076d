"""Checks of the arguments that specs share."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfrecord.base.arrays import Array, Shape
from tfrecord.base.messages import require
from tfrecord.format.encoding import is_bfloat16, widen_bfloat16
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.schema.table import DTYPES


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if dtype is None:  # which numpy would take for float64
        raise TypeError("a dtype is needed, such as 'int64' or 'float32'")
    if isinstance(dtype, str) and dtype == "bfloat16":
        require("ml_dtypes", "bfloat16", "the dtype bfloat16")  # which teaches numpy the name
    return np.dtype(dtype)


def kind_of(dtype: np.dtype[Any]) -> str:
    """numpy's letter for it, with bfloat16 among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def as_number_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if is_bfloat16(dtype := as_dtype(dtype)):
        raise TypeError("a float_list holds float32, so read it as that; bfloat16 is for Raw and Tensor")
    if dtype not in DTYPES:
        raise TypeError(f"{dtype} is not a bool, integer or float dtype; for byte strings use Bytes or Raw")
    return dtype


def as_shape(shape: int | Iterable[int], max_unknown: int = 0) -> Shape:
    axes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if axes.count(-1) > max_unknown or any(axis < 1 and axis != -1 for axis in axes):
        allowed = "but for one -1" if max_unknown else "(VarLen takes a -1)"
        raise ValueError(f"a shape's axes must be positive {allowed}, not {axes}")
    if abs(math.prod(axes)) > MAX_PAYLOAD_SIZE:
        raise ValueError(f"no record can hold the shape {axes}")
    return axes


def as_plain(default: Any) -> Any:
    """Python numbers and lists, which compare and print as a spec's fields should."""
    return None if default is None else np.asarray(default).tolist()


def as_filler(name: str, value: Any, dtype: DTypeLike) -> Array:
    """A default or a fill in this dtype. A float may round, but no number may change otherwise."""
    given = widen_bfloat16(np.asarray(value))
    if given.dtype.kind not in ("biufc" if np.dtype(dtype).kind == "c" else "biuf"):
        raise TypeError(f"the {name} {value!r} is not a number of type {np.dtype(dtype)}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = given.astype(dtype)
    if kind_of(cast.dtype) in "fc":
        fits = np.array_equal(np.isfinite(cast), np.isfinite(given))
    else:
        fits = cast.tolist() == given.tolist()
    if not fits:
        raise ValueError(
            f"the {name} {value!r} does not fit {cast.dtype}; give another, or use a wider dtype"
        )
    return cast


def as_default(default: Any, dtype: DTypeLike, shape: Shape) -> Array:
    cast = as_filler("default", default, dtype)
    try:
        return cast.reshape(shape) if cast.size == math.prod(shape) else np.broadcast_to(cast, shape)
    except ValueError:
        raise ValueError(f"a default of shape {cast.shape} does not fit the shape {shape}") from None
