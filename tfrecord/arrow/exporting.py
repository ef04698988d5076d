"""A batch's outputs as Arrow's arrays, which view the same memory where they can."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, Shape, offsets_of
from tfrecord.format.encoding import widen_bfloat16
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged


def as_arrow(output: Any, kind: OutputType, present: NDArray[np.bool_] | None = None) -> pa.Array:
    """`present` is for a dense output, and says for each record where its last axis is not null."""
    if kind.lists:
        items = as_arrow(list(chain.from_iterable(output)), replace(kind, lists=kind.lists[1:]))
        return _make_lists(items, kind.lists[0] or -1, np.array(list(map(len, output)), np.int64))
    if kind.item == "text":
        return pa.array(output, pa.string())
    if isinstance(output, np.ndarray):
        absent = None
        if present is not None:
            absent = np.broadcast_to(~np.expand_dims(present, tuple(range(1, output.ndim - 1))), output.shape)
        array = _export_numbers(output.reshape(-1), None if absent is None else absent.reshape(-1))
        for axis in reversed(output.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, axis)
        return array

    values, bounds, shapes = (
        output if isinstance(output, Ragged) else _join_rows(output, kind)
    ).__tfrecord__()
    if kind.item == "bytes":
        buffers = [None, _export_offsets(bounds).buffers()[1], pa.py_buffer(values)]
        return pa.Array.from_buffers(pa.binary(), len(output), buffers)
    array = _export_numbers(values.reshape(-1))
    if kind.shape is None:  # Arrow's lists have one depth, so this is how it holds tensors of any shape
        shapes = pa.array(shapes or [], pa.list_(pa.int64()))
        return pa.StructArray.from_arrays(
            [_make_lists(array, -1, np.diff(bounds)), shapes], ["data", "shape"]
        )
    axes = np.tile(np.array(kind.shape, np.int64), (len(output), 1))
    if shapes:
        axes[:] = shapes
    else:
        axes[:, 0] = np.diff(bounds)
    return _nest(array, kind.shape, axes)


def _join_rows(rows: list[NDArray[Any]], kind: OutputType) -> Ragged:
    values = np.concatenate([np.zeros(0, kind.dtype), *rows], axis=None)
    sizes = np.array([row.size for row in rows], np.int64)
    return Ragged(values, offsets_of(sizes), [row.shape for row in rows])


def _export_numbers(values: NDArray[Any], absent: NDArray[np.bool_] | None = None) -> pa.Array:
    if values.dtype.kind == "c":
        mask = None if absent is None else pa.array(absent)
        return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imag"], mask=mask)
    return pa.array(widen_bfloat16(values), mask=absent)


def _nest(array: pa.Array, shape: Shape, axes: Integers) -> pa.Array:
    """Makes lists within lists of flat values. `axes` has a row with each record's shape."""
    for level in reversed(range(len(shape))):
        array = _make_lists(array, shape[level], axes[:, level].repeat(axes[:, :level].prod(axis=1)))
    return array


def _make_lists(items: pa.Array, length: int, lengths: Integers) -> pa.Array:
    if length == -1:
        return pa.ListArray.from_arrays(_export_offsets(offsets_of(lengths)), items)
    return pa.FixedSizeListArray.from_arrays(items, length)


def _export_offsets(bounds: Integers) -> pa.Array:
    """Raises if an offset does not fit 32 bits."""
    return pa.array(bounds, pa.int32())
