"""Reads records from compressed and remote files, on as many threads as help."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.base.machine import descriptor_budget
from tfrecord.base.workers import in_order
from tfrecord.errors import DamageError
from tfrecord.format.records import Code, Records
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import POINT, Span, SpanMismatch
from tfrecord.read.table import Reachable, RecordTable
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import File
from tfrecord.storage.open_files import OpenFiles

REMOTE_REQUESTS = 32  # in flight for one gather
REMOTE_GAP = 256 << 10  # fetching this much more costs less than another request
REMOTE_SPAN = 4 << 20
MAX_COMPRESSED_FILES = 64  # that keep their place
MAX_PAUSED = 64  # spans of one file; block order reads up to 32 of its runs side by side
SCRATCH_SIZE = 1 << 20
MAX_TAIL = 16 << 10  # of a paused span; neighbouring packed rows share a record

Work = Callable[[], None]

_scratch = BufferPool(16)


class Wanted(NamedTuple):
    """Records of one file, and where they go."""

    offsets: Integers
    sizes: Integers
    starts: Integers
    buffer: Buffer
    status: NDArray[np.uint32]

    def are_side_by_side(self, rows: slice) -> bool:
        """Both in the file and in the buffer."""
        offsets, sizes, starts = self.offsets[rows], self.sizes[rows][:-1], self.starts[rows]
        return bool(((offsets[1:] - offsets[:-1] == sizes) & (starts[1:] - starts[:-1] == sizes)).all())

    def take_from(self, content: Buffer, offset: int, rows: slice) -> None:
        """Copies whatever these rows have in a piece of the file's content, which starts at `offset`."""
        begins = np.clip(self.offsets[rows] - offset, 0, len(content))
        sizes = np.clip(self.offsets[rows] + self.sizes[rows] - offset, 0, len(content)) - begins
        skipped = np.where(sizes, begins + offset - self.offsets[rows], 0)
        _native.copy_ranges(content, begins, sizes, self.buffer, self.starts[rows] + skipped)


class IndirectFiles:
    def __init__(self, table: RecordTable, threads: int, max_waste: float | None = None) -> None:
        """With `max_waste`, no more than that share of the wanted bytes is fetched besides them."""
        self._table, self._max_waste = table, max_waste
        self._threads = REMOTE_REQUESTS if table.remote else threads
        # With larger batches, the threads keep enough requests under way themselves.
        self._max_leading = max(REMOTE_SPAN // 2, 2 * REMOTE_SPAN // threads)
        self._plain: OpenFiles[File] = OpenFiles()
        self._compressed: OpenFiles[CompressedFile] = OpenFiles(MAX_COMPRESSED_FILES)
        self._opening: dict[int, threading.Lock] = {}

    def close(self) -> None:
        self._plain.clear()
        self._compressed.clear()

    def read(self, records: Records, files: Integers, offsets: Integers) -> None:
        """The rows are in the order of their addresses."""
        bounds = [*np.flatnonzero(np.diff(files, prepend=-1)).tolist(), len(files)]
        runs = [(int(files[begin]), slice(begin, end)) for begin, end in pairwise(bounds)]
        group_size = max(self._threads, descriptor_budget() // 4)
        # A batch in stored order is one stretch of records, which may go on at the start of the next files.
        jumps = offsets[1:][offsets[1:] != offsets[:-1] + records.sizes[:-1]]
        is_stretch = len(files) > 1 and files[-1] - files[0] < len(runs) and not jumps.any()
        is_stretch &= self._max_waste is None
        size = int(records.sizes.sum())

        def plan(run: tuple[int, slice]) -> list[Work]:
            number, rows = run
            wanted = Wanted(
                offsets[rows], records.sizes[rows], records.starts[rows], records.buffer, records.status[rows]
            )
            if self._table.entries["codec"][number]:
                return self._open_compressed(number).plan(wanted)
            file = self._open_plain(number, is_loop=is_stretch and (size > REMOTE_GAP or rows.start > 0))
            read = (
                partial(file.read_batch, may_lead=size <= self._max_leading) if is_stretch else file.read_into
            )
            return [partial(_fetch, read, wanted, each) for each in _requests(wanted, self._max_waste)]

        for first in range(0, len(runs), group_size):
            group = runs[first : first + group_size]
            unopened = sum(
                not (self._plain.get(number) or self._compressed.get(number)) for number, _ in group
            )
            tasks = list(chain.from_iterable(in_order(plan, group, min(self._threads, unopened))))
            for _ in in_order(lambda task: task(), tasks, min(self._threads, len(tasks))):
                pass

    def _open_plain(self, number: int, is_loop: bool) -> File:
        if (file := self._plain.get(number)) is None:
            with self._opening.setdefault(number, threading.Lock()):  # or each thread would take samples
                if (file := self._plain.get(number)) is None:
                    self._plain.put(number, file := self._open_checked(number, is_loop))
            self._opening.pop(number, None)
        return file

    def _open_compressed(self, number: int) -> CompressedFile:
        opened = self._compressed.get(number)
        if opened is None or opened.file.has_changed():
            file = self._open_checked(number)
            codec = self._table.codec_of(number)
            opened = CompressedFile(file, codec, partial(self._table.seek_points, number, file))
        self._compressed.put(number, opened)
        return opened

    def _open_checked(self, number: int, is_loop: bool = False) -> File:
        file = self._table.file(number).open()
        if is_loop and not self._table.stamps[number]:
            file.expect_batches()
        self._table.check(number, file)
        return file


def _requests(wanted: Wanted, max_waste: float | None) -> Iterator[slice]:
    """Rows that are near enough to each other to share a request."""
    offsets, sizes = wanted.offsets, wanted.sizes
    gaps = offsets[1:] - offsets[:-1] - sizes[:-1]
    is_far = gaps > REMOTE_GAP
    if max_waste is not None:
        narrowest_first = gaps.argsort()
        is_far[narrowest_first] |= gaps[narrowest_first].clip(0).cumsum() > max_waste * sizes.sum()
    starts_request = np.concatenate([[True], (offsets[1:] < offsets[:-1]) | is_far])
    origins = offsets[np.flatnonzero(starts_request)][np.cumsum(starts_request) - 1]
    spans = (offsets - origins) // REMOTE_SPAN
    starts_request[1:] |= spans[1:] != spans[:-1]
    return starmap(slice, pairwise([*np.flatnonzero(starts_request).tolist(), len(offsets)]))


def _fetch(read_into: Callable[[int, memoryview], int], wanted: Wanted, rows: slice) -> None:
    first, start = int(wanted.offsets[rows.start]), int(wanted.starts[rows.start])
    size = int((wanted.offsets[rows] + wanted.sizes[rows]).max()) - first
    is_in_place = wanted.are_side_by_side(rows)
    content = wanted.buffer[start : start + size] if is_in_place else _scratch.take(size)
    content[read_into(first, content.data) :] = 0  # or an older record might pass for a missing one
    if not is_in_place:
        wanted.take_from(content, first, rows)


class CompressedFile:
    """Reads a span between two seek points at a time."""

    def __init__(self, file: File, codec: Codec, seek_points: Callable[[bool], Reachable]) -> None:
        """`seek_points` is told whether those that it gave before have failed."""
        self.file, self._codec, self._seek_points = file, codec, seek_points
        self._reachable = seek_points(False)
        self._fallback: CompressedFile | None = None  # for the spans that fail
        offsets = np.frombuffer(self._reachable.points.packed, np.int64)[:: POINT.size // 8]
        size = self._reachable.data_size
        self._bounds = np.maximum.accumulate(np.append(offsets, size).clip(0, size))
        # Where the last read ended, so that the next can go on from there, and the bytes just before that.
        self._paused: dict[int, tuple[Span, Buffer]] = {}

    def plan(self, wanted: Wanted) -> list[Work]:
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
        for stale in self._paused.copy().keys() - {number for number, _, _ in needed}:
            self._paused.pop(stale, None)
        return [partial(self._read_span, number, wanted, slice(*rows)) for number, *rows in needed]

    def _read_span(self, number: int, wanted: Wanted, rows: slice) -> None:
        """If a span fails its checksum on a second read too, the file is scanned to find out why."""

        def inflate() -> bool:
            try:
                self._inflate(number, wanted, rows)
            except SpanMismatch:
                return False
            return True

        if confirmed(inflate, bool, f"{self.file.path} near offset {self._bounds[number]}"):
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

    def _read(self, offset: int, size: int) -> memoryview:
        """A paused span holds its stored bytes for long, so malloc would keep giving fresh pages."""
        stored = _scratch.take(size).data
        return stored[: self.file.read_into(offset, stored)]

    def _inflate(self, number: int, wanted: Wanted, rows: slice) -> None:
        offsets, sizes, starts = wanted.offsets[rows], wanted.sizes[rows], wanted.starts[rows]
        begin = max(int(offsets[0]), int(self._bounds[number]))
        end = min(int(offsets[-1] + sizes[-1]), int(self._bounds[number + 1]))
        tail_start = max(begin, int(offsets[-1]), end - MAX_TAIL)
        span, tail = self._paused.pop(number, (None, wanted.buffer[:0]))
        if span is None or span.position - len(tail) > begin or span.position >= end:
            span = Span(self._read, self._codec, self._reachable.points, number, self._reachable.data_size)
        elif span.position > begin:
            wanted.take_from(tail, span.position - len(tail), rows)
            begin = span.position

        side_by_side = wanted.are_side_by_side(rows)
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
        may_go_on = rows.stop == len(wanted.offsets) or (side_by_side and len(self._paused) < MAX_PAUSED)
        if span.position < span.end and may_go_on:
            tail = wanted.buffer[starts[-1] + tail_start - offsets[-1] :][: end - tail_start]
            self._paused[number] = span, tail.copy()
