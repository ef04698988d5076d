"""What a spec gives. The GPU stage and the adapters read this, never a spec's class."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Literal, cast

import numpy as np

from tfrecord.base.arrays import Shape

Item = Literal["numbers", "bytes", "text"]


@dataclass(frozen=True)
class OutputType:
    """One record's output: an array, a byte string or a str, perhaps inside Python lists.

    A batch of it is one array if it is dense, a list with an item for each record if it is text or has
    lists, and otherwise a `Ragged`.
    """

    dtype: np.dtype[Any]
    shape: Shape | None = ()  # -1 for an axis that varies; None if even the number of axes does
    item: Item = "numbers"  # byte strings view the bytes of their records
    lists: tuple[int | None, ...] = ()  # their lengths, from the outermost in; None if a length varies
    # A record's lone number is an array of no axes, not a numpy scalar.
    stays_array: bool = field(default=False, compare=False)

    @property
    def is_numeric(self) -> bool:
        """Whether a batch is one array or a `Ragged` of numbers, either of which a GPU can hold."""
        return self.item == "numbers" and not self.lists

    @property
    def row_size(self) -> int | None:
        """The bytes that one record takes, if every record has the same shape."""
        if not self.is_numeric or self.shape is None or -1 in self.shape:
            return None
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        return self.row_size is not None

    def repeated(self, count: int | None) -> OutputType:
        """The type of `count` of these, or of any number: a new first axis if that can be, or else a list."""
        if self.is_dense and self.shape is not None:
            return OutputType(self.dtype, (count or -1, *self.shape))
        return replace(self, lists=(count, *self.lists))

    def unrepeated(self) -> OutputType:
        """The type of one item of the outermost list, or else of the first axis."""
        if self.lists:
            return replace(self, lists=self.lists[1:])
        return replace(self, shape=(self.shape or ())[1:])

    def blank(self) -> Any:
        """What pads a list of these: zeros, with no length wherever the length may vary."""
        if self.lists:
            return [self.unrepeated().blank() for _ in range(self.lists[0] or 0)]
        if self.item == "text":
            return ""
        return np.zeros([max(axis, 0) for axis in ((0,) if self.shape is None else self.shape)], self.dtype)

    def is_blank(self, value: Any) -> bool:
        """Whether the value is what `blank` gives, for a type whose blank has no values at all."""
        if not self.lists:
            return np.size(value) == 0 and np.shape(value) == self.blank().shape[: np.ndim(value)]
        return len(value) == (self.lists[0] or 0) and all(map(self.unrepeated().is_blank, value))

    def rows(self, output: Any) -> Iterable[Any]:
        """Each record's part of this output of a batch."""
        if self.stays_array and self.shape == ():
            return map(output.__getitem__, zip(range(len(output)), repeat(...)))
        return cast("Iterable[Any]", output)


BYTES = OutputType(np.dtype(np.uint8), (-1,), "bytes")


TEXT = OutputType(np.dtype(np.uint8), (-1,), "text")
