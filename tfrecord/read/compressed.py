"""Reads records from one compressed file, a span between two seek points at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.errors import DamageError
from tfrecord.format.records import Code
from tfrecord.index.checks import Reachable
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import POINT, Span, SpanMismatch
from tfrecord.scan.scanner import warn_of_passing_fault
from tfrecord.storage.files import File

SCRATCH_SIZE = 1 << 20

_scratch = BufferPool(16)


class Wanted(NamedTuple):
    """Records of one file, and where they go."""

    offsets: Integers
    sizes: Integers
    starts: Integers
    buffer: Buffer
    status: NDArray[np.uint32]

    def take_from(self, content: Buffer, offset: int, rows: slice) -> None:
        """Copies whatever these rows have in a piece of the file's content, which starts at `offset`."""
        begins = np.clip(self.offsets[rows] - offset, 0, len(content))
        sizes = np.clip(self.offsets[rows] + self.sizes[rows] - offset, 0, len(content)) - begins
        skipped = np.where(sizes, begins + offset - self.offsets[rows], 0)
        _native.copy_ranges(content, begins, sizes, self.buffer, self.starts[rows] + skipped)


class CompressedFile:
    def __init__(self, file: File, codec: Codec, seek_points: Callable[[bool], Reachable]) -> None:
        """`seek_points` is told whether those that it gave before have failed."""
        self.file, self._codec, self._seek_points = file, codec, seek_points
        self._reachable = seek_points(False)
        self._fallback: CompressedFile | None = None  # for the spans that fail
        offsets = np.frombuffer(self._reachable.points.packed, np.int64)[:: POINT.size // 8]
        size = self._reachable.data_size
        self._bounds = np.maximum.accumulate(np.append(offsets, size).clip(0, size))
        self._paused: dict[int, Span] = {}  # where the last read ended, so that the next can go on from there

    def plan(self, wanted: Wanted) -> list[Callable[[], None]]:
        """A task for each span that is needed. The rows are in the order of their offsets."""
        reachable, bounds, ends = self._reachable, self._bounds, wanted.offsets + wanted.sizes
        if reachable.damage and ends[-1] > reachable.end:
            raise DamageError(reachable.damage)
        wanted.status[(wanted.offsets < bounds[0]) | (ends > bounds[-1])] = Code.SHORT_READ
        lowest, highest = np.searchsorted(bounds, [wanted.offsets[0], ends[-1] - 1], "right") - 1
        numbers = np.arange(max(0, lowest), min(len(bounds) - 1, highest + 1))
        firsts = np.searchsorted(ends, bounds[numbers], "right")
        lasts = np.searchsorted(wanted.offsets, bounds[numbers + 1])
        needed = np.column_stack([numbers, firsts, lasts])[firsts < lasts].tolist()
        for stale in self._paused.copy().keys() - {number for number, _, _ in needed[:1]}:
            self._paused.pop(stale, None)
        return [partial(self._read_span, number, wanted, slice(*rows)) for number, *rows in needed]

    def _read_span(self, number: int, wanted: Wanted, rows: slice) -> None:
        """A span that fails its checksum is read once more, and then the file is scanned to find out why."""
        for attempt in range(2):
            with suppress(SpanMismatch):
                self._inflate(number, wanted, rows)
                if attempt:
                    warn_of_passing_fault(f"{self.file.path} near offset {self._bounds[number]}")
                return
        scanned = self._seek_points(True)
        if scanned is self._reachable:
            wanted.status[rows] = Code.SHORT_READ
            return
        self._fallback = self._fallback or CompressedFile(self.file, self._codec, lambda _: scanned)
        offsets, sizes, starts, buffer, status = wanted
        for task in self._fallback.plan(
            Wanted(offsets[rows], sizes[rows], starts[rows], buffer, status[rows])
        ):
            task()

    def _inflate(self, number: int, wanted: Wanted, rows: slice) -> None:
        offsets, sizes, starts = wanted.offsets[rows], wanted.sizes[rows], wanted.starts[rows]
        begin = max(int(offsets[0]), int(self._bounds[number]))
        end = min(int(offsets[-1] + sizes[-1]), int(self._bounds[number + 1]))
        span = self._paused.pop(number, None)
        if span is None or span.position > begin:
            span = Span(
                self.file.read, self._codec, self._reachable.points, number, self._reachable.data_size
            )

        side_by_side = np.array_equal(np.diff(offsets), sizes[:-1]) and np.array_equal(
            np.diff(starts), sizes[:-1]
        )
        through_scratch = begin if side_by_side else end
        scratch = _scratch.take(SCRATCH_SIZE)
        while (at := span.position) < through_scratch:
            piece = scratch[: through_scratch - at]
            span.inflate_into(piece.data)
            if span.position > begin:
                wanted.take_from(piece, at, rows)
        if span.position < end:
            start = int(starts[0]) + begin - int(offsets[0])
            span.inflate_into(wanted.buffer[start : start + end - begin].data)
        if span.position < span.end and rows.stop == len(wanted.offsets):
            self._paused[number] = span
