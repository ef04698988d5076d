"""A batch of arrays that differ in length."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, SupportsIndex, cast

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Array, Integers, Shape, as_selection, bytes_of, offsets_of, ranges_of
from tfrecord.base.buffers import Buffer
from tfrecord.base.public import public
from tfrecord.schema.arguments import as_filler

Rows = slice | Iterable[SupportsIndex] | NDArray[np.bool_]


class RaggedParts(NamedTuple):
    values: Array
    bounds: Integers  # the offsets, always on the host
    shapes: list[Shape] | None  # of each row, where `values` is flat


@public
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`.

    Where rows differ in more than their first axis, `values` is flat and `lengths` counts elements.
    """

    def __init__(self, values: Array, offsets: Integers, shapes: list[tuple[int, ...]] | None = None) -> None:
        self._values, self._bounds, self._shapes = values, offsets, shapes
        if sys.modules.get("jax"):
            import tfrecord.schema.jax_ragged  # noqa: F401

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: SupportsIndex | Rows) -> Any:
        """One row as an array; or a slice, ids or a mask as a `Ragged`."""
        if isinstance(row, slice):
            return self._take(np.arange(*row.indices(len(self))))
        if isinstance(row, Iterable) and getattr(row, "ndim", 1) > 0:
            return self._take(as_selection(row, len(self)))
        return self._row(range(len(self))[operator.index(cast("SupportsIndex", row))])

    def __iter__(self) -> Iterator[Array]:
        return map(self._row, range(len(self)))

    def __repr__(self) -> str:
        return f"<tfrecord.Ragged of {len(self)} rows of {self._values.dtype}>"

    def __tfrecord__(self) -> RaggedParts:
        return RaggedParts(self.values, self._bounds, self._shapes)

    @property
    def values(self) -> Array:
        return self._values

    @property
    def offsets(self) -> Array:
        return self._bounds

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def tolist(self) -> list[Any]:
        """The rows as nested lists of Python numbers, or as `bytes` if they are byte strings."""
        return [row.tolist() for row in self]

    def padded(self, fill: Any = 0, length: int | None = None) -> Array:
        """One array, with each row filled up to `length`, or to the longest. A longer row is cut.

        A `fill` that the dtype cannot hold is a `ValueError`.
        """
        if length is not None and length < 0:
            raise ValueError(f"length must not be negative, but is {length}")
        if type(fill) is not int or fill:
            self._check_fill(fill)
        if not self._shapes:
            longest = np.diff(self._bounds).max(initial=0) if length is None else 0
            shape = [int(longest), *self._values.shape[1:]]
        elif len(ranks := set(map(len, self._shapes))) == 1:
            shape = np.max(self._shapes, axis=0).astype(int).tolist()
        else:
            raise ValueError(f"rows that differ in rank, here {sorted(ranks)}, cannot be padded to one shape")
        if length is not None:
            shape[:1] = [operator.index(length)]
        return self._padded(fill, (len(self), *shape))

    def _check_fill(self, fill: Any) -> None:
        # By its name, since the values may be another library's. A tensor as a fill is left to that library.
        dtype = np.sctypeDict.get(str(self._values.dtype).rpartition(".")[2])
        if dtype and isinstance(fill, int | float | list | tuple | np.generic | np.ndarray):
            as_filler("fill", fill, dtype)

    def _padded(self, fill: Any, shape: Shape) -> Array:
        values, dtype = bytes_of(self._values), self._values.dtype
        by_row = not self._shapes or len(shape) == 1
        clears = by_row and type(fill) is int and not fill
        padded = np.empty(shape, dtype) if clears else np.full(shape, fill, dtype)
        if padded.size and by_row:
            starts = np.ascontiguousarray(self._starts())
            bounds = np.ascontiguousarray(self._bounds, np.int64)
            _native.copy_to_rows(values, starts, bounds, padded.strides[:2][-1], padded, clears)
        elif padded.size:
            sources, sizes, targets = self._runs_to_pad(padded)
            _native.copy_ranges(values, sources, sizes, padded, targets)
        return padded

    def _runs_to_pad(self, padded: Array) -> tuple[Integers, Integers, Integers]:
        """The source, size and target, in bytes, of each stretch that is contiguous on both sides."""
        starts, strides = self._starts(), padded.strides
        axes = np.array([shape or (1,) for shape in self._shapes or ()])
        axes[:, 0] = np.minimum(axes[:, 0], padded.shape[1])
        # After the last axis that varies, a row fills the padded array's own axes.
        last = int(np.flatnonzero((axes != padded.shape[1:]).any(axis=0)).max(initial=0))
        inside = np.ones(padded.shape[: last + 1], bool)
        for axis in range(last):
            below = np.arange(padded.shape[axis + 1]) < axes[:, axis, None]
            inside &= below.reshape(len(self), *(1,) * axis, -1, *(1,) * (last - axis - 1))
        runs = axes[:, :last].prod(axis=1)
        sizes = (axes[:, last] * strides[last + 1]).repeat(runs)
        sources = (starts * padded.itemsize).repeat(runs) + ranges_of(runs * 0, runs) * sizes
        return sources, sizes, np.flatnonzero(inside) * strides[last]

    def _starts(self) -> Integers:
        return np.asarray(self._bounds[:-1], np.int64)

    def _row(self, row: int) -> Array:
        values = self._values[self._bounds[row] : self._bounds[row + 1]]
        return values.reshape(self._shapes[row]) if self._shapes else values

    def _take(self, rows: Integers) -> Ragged:
        starts, lengths = self._starts()[rows], np.diff(self._bounds)[rows]
        bounds = offsets_of(lengths)
        shapes = self._shapes and list(map(self._shapes.__getitem__, rows.tolist()))
        if len(rows) and np.array_equal(starts - starts[0], bounds[:-1]):
            return self._like(self._values[starts[0] : starts[0] + bounds[-1]], bounds, shapes)
        return self._like(self._values_at(ranges_of(starts, lengths)), bounds, shapes)

    def _values_at(self, places: Integers) -> Array:
        return self._values[places]

    def _like(self, values: Array, bounds: Integers, shapes: list[Shape] | None) -> Ragged:
        """A `Ragged` of the same kind as this one."""
        return Ragged(values, bounds, shapes)


class Strings(Ragged):
    """Byte strings that stay where they were read until somebody asks for `values`."""

    def __init__(self, buffer: Buffer, starts: Integers, sizes: Integers) -> None:
        super().__init__(buffer, offsets_of(sizes))
        self.places, self._sizes = np.ascontiguousarray(starts), np.ascontiguousarray(sizes)
        self.buffer = buffer
        self._joined: Buffer | None = None

    def __iter__(self) -> Iterator[Array]:
        ends = self.places + self._sizes
        return map(self._values.__getitem__, map(slice, self.places.tolist(), ends.tolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Strings, (self.values, self._bounds[:-1], self._sizes)  # without the rest of the buffer

    @property
    def values(self) -> Array:
        if self._joined is None:
            joined = np.empty(self._bounds[-1], np.uint8)
            _native.copy_ranges(self._values, self.places, self._sizes, joined, self._bounds[:-1])
            self._joined = joined
        return self._joined

    def tolist(self) -> list[bytes]:
        return list(map(bytes, self))

    def _starts(self) -> Integers:
        return self.places

    def _row(self, row: int) -> Array:
        start = self.places[row]
        return self._values[start : start + self._sizes[row]]

    def _take(self, rows: Integers) -> Ragged:
        return Strings(self._values, self.places[rows], self._sizes[rows])
