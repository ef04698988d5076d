"""Which pieces of which records make each row. It is a pure function of the records' lengths.

Checkpoints store only positions among these rows, so a cut that was released never changes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of, ranges_of
from tfrecord.schema.table import Pad

OPEN_ROWS = 64  # that a whole record may go to; more would fill rows better, and scatter their reads


class Recipe(NamedTuple):
    """The checked arguments of `pack` or `windows`."""

    kind: Literal["joined", "fitted", "windows"]
    sizes: dict[str, int]  # the steps that a row takes from each output that is cut
    fills: dict[str, Any]  # of those outputs, where they are not 0
    stride: int = 1
    pad: Pad | None = None

    @property
    def width(self) -> int:
        return max(self.sizes.values())

    @property
    def packs(self) -> bool:
        return self.kind != "windows"

    @property
    def arguments(self) -> tuple[str, int, int, bool]:
        """Those that the cut depends on."""
        return self.kind, self.width, self.stride, bool(self.pad)

    def cut(self, lengths: Integers) -> Cut:
        if self.kind == "windows":
            return Sliding(lengths, self.width, self.stride, self.pad is not None)
        return (Joined if self.kind == "joined" else Fitted)(lengths, self.width)


class Pieces(NamedTuple):
    """Stretches of records' steps, in the order of their rows. None is empty."""

    rows: Integers  # among those that were asked for
    records: Integers
    starts: Integers
    counts: Integers
    steps: Integers  # of each piece's whole record


class Cut(ABC):
    """A record without steps is in no row. Later rows never begin with earlier records."""

    length: int  # in rows

    @abstractmethod
    def find_pieces(self, rows: Integers) -> Pieces: ...

    @abstractmethod
    def count_rows_before(self, records: Integers) -> Integers:
        """Those that begin with an earlier record."""

    def find_first_records(self, rows: Integers) -> Integers:
        pieces = self.find_pieces(rows)
        return pieces.records[pieces.rows.searchsorted(np.arange(len(rows)))]


class Joined(Cut):
    """The records end to end, cut every `width` steps."""

    def __init__(self, lengths: Integers, width: int) -> None:
        self._bounds, self._width = offsets_of(lengths), width
        self.length = -(-int(self._bounds[-1]) // width)

    def find_pieces(self, rows: Integers) -> Pieces:
        return Pieces(*_native.cut_joined(self._bounds, self._width, np.ascontiguousarray(rows, np.int64)))

    def count_rows_before(self, records: Integers) -> Integers:
        return -(-self._bounds[records] // self._width)


class Fitted(Cut):
    """Each record whole, in the first of the latest rows that has room for it."""

    def __init__(self, lengths: Integers, width: int) -> None:
        records = np.flatnonzero(lengths)
        rows = np.empty(len(records), np.int64)
        _native.fit_lengths(lengths[records], width, OPEN_ROWS, rows)
        self._records, self._bounds = records[rows.argsort(kind="stable")], offsets_of(np.bincount(rows))
        self._lengths, self.length = lengths, len(self._bounds) - 1

    def find_pieces(self, rows: Integers) -> Pieces:
        firsts = self._bounds[rows]
        spanned = self._bounds[rows + 1] - firsts
        records = self._records[ranges_of(firsts, spanned)]
        counts = self._lengths[records]
        return Pieces(np.arange(len(rows)).repeat(spanned), records, np.zeros_like(counts), counts, counts)

    def count_rows_before(self, records: Integers) -> Integers:
        return self._records[self._bounds[:-1]].searchsorted(records)


class Sliding(Cut):
    """A window at every `stride`th step of each record."""

    def __init__(self, lengths: Integers, width: int, stride: int, may_overhang: bool) -> None:
        starts = lengths if may_overhang else np.maximum(lengths - width + 1, 0)
        self._lengths, self._width, self._stride = lengths, width, stride
        self._bounds = offsets_of(-(-starts // stride))
        self.length = int(self._bounds[-1])

    def find_pieces(self, rows: Integers) -> Pieces:
        records = self._bounds.searchsorted(rows, "right") - 1
        starts, steps = (rows - self._bounds[records]) * self._stride, self._lengths[records]
        return Pieces(np.arange(len(rows)), records, starts, np.minimum(steps - starts, self._width), steps)

    def count_rows_before(self, records: Integers) -> Integers:
        return self._bounds[records]
