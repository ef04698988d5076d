"""Where a step's own records would be slow to reach, a window of several steps' records is read at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among, distinct, offsets_of
from tfrecord.base.buffers import Allocate, fresh
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.errors import TFRecordError
from tfrecord.format.records import Records
from tfrecord.order import order
from tfrecord.order.epochs import Draw
from tfrecord.order.order import Window
from tfrecord.order.schedule import Step
from tfrecord.read.reader import Reader

IN_ORDER_WINDOW_BYTES = 8 << 20  # for each thread
LARGE_RECORD = 32 << 10  # about the bytes that cost as much to copy as one more read does
STEP_COST = 1 << 10  # about the bytes that a waiting step takes

Item = TypeVar("Item")
# Gives a window's records in the order of their ids, or None if each step is to gather its own.
Staged = Task[Records | None]


class Stager:
    """Brings windows near, on a thread of its own."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._staged: dict[Window, list[Staged]] = {}  # each window's parts
        self._has_begun = False
        # A compressed file goes on from where the last window ended, so one thread takes them in order.
        self.workers = Workers(1, "tfrecord-read")

    def stage(self, draw: Draw) -> list[Staged]:
        """Starts on the draw's windows and the upcoming ones, and forgets all others."""
        if not (draw.windows or self._staged):
            return []
        own = [] if self._has_begun else self._begin(draw)
        self._staged = {
            window: self._staged.get(window) or [self._submit(window.ids)]
            for window in dict.fromkeys(draw.windows + draw.upcoming)
        }
        return own or [part for window in draw.windows for part in self._staged[window]]

    def _begin(self, draw: Draw) -> list[Staged]:
        """Puts first what the first step needs: its records, or their runs where each read is costly."""
        reader, ids, self._has_begun = self._reader, draw.ids(), True
        if reader.table.all_direct:
            read = partial(_read_window, reader, ids, fresh)
            return [] if reader.gatherer.is_settled() else [self.workers.submit(read)]
        max_length = 1 + int(2 * order.RUN_BYTES / reader.table.mean_size)
        parts = {window: _split_by_runs(window.ids, ids, max_length) for window in draw.windows}
        own = [self._submit(needed) for needed, _ in parts.values()]
        for first, (window, (_, rest)) in zip(own, parts.items(), strict=True):
            self._staged[window] = [first, self._submit(rest)] if len(rest) else [first]
        return own

    def _submit(self, ids: Integers) -> Staged:
        return self.workers.submit(partial(_stage, self._reader, ids))


def _split_by_runs(ids: Integers, wanted: Integers, max_length: int) -> tuple[Integers, Integers]:
    """The runs of neighbouring ids that have a wanted one, and the others."""
    ids = distinct(ids)
    firsts = np.maximum.accumulate(np.where(np.diff(ids, prepend=0) > 1, ids, 0))
    runs = ids - (ids - firsts) % max_length
    is_needed = are_among(runs, runs[are_among(ids, wanted)])
    return ids[is_needed], ids[~is_needed]


def _stage(reader: Reader, ids: Integers) -> Records | None:
    """For a map, or for large records in a local plain file, it is enough to tell the kernel."""
    with stage("gather window"):
        if reader.table.all_direct and (reader.prepare(ids) or reader.table.mean_size >= LARGE_RECORD):
            return None
        return _read_window(reader, ids, reader.window_buffers.take)


def _read_window(reader: Reader, ids: Integers, allocate: Allocate) -> Records | None:
    try:
        return reader.gather_unchecked(reader.wanted(distinct(ids)), allocate)
    except (TFRecordError, FileNotFoundError, PermissionError):
        return None  # the step that needs that file raises, after the good steps before it


def gather_step(
    reader: Reader, ids: Integers, staged: list[Staged], may_view: bool, allocate: Allocate
) -> Records:
    """These ids must be wanted ones. Unless `may_view`, a batch that is kept must not keep a window."""
    windows = [window for task in staged if (window := task.result()) is not None]
    if len(windows) < len(staged) or not (windows := [window for window in windows if len(window)]):
        return reader.gather(ids, bool(staged), allocate)
    records = (
        windows[0].take(_find_rows(windows[0], ids))
        if len(windows) == 1 and may_view
        else _copy_from_windows(ids, windows, allocate)
    )
    if not reader.decoder.checks_crcs:
        _native.check(records.buffer, records.starts, records.sizes, records.status)
    return records


def _find_rows(window: Records, ids: Integers) -> Integers:
    """The rows of those ids that the window has. For the others, they mean nothing."""
    rows: Integers = ids.copy()
    if window.ids[-1] - window.ids[0] == len(window) - 1:
        rows -= window.ids[0]
    else:
        _native.bisect(rows, window.ids)  # several times as fast as numpy
    return rows


def _copy_from_windows(ids: Integers, windows: list[Records], allocate: Allocate) -> Records:
    sizes, status = np.zeros(len(ids), np.int64), np.zeros(len(ids), np.uint32)
    parts, missing = [], np.arange(len(ids))
    for window in windows:
        places = _find_rows(window, ids[missing])
        found = window.ids.take(places, mode="clip") == ids[missing]
        parts.append((rows := missing[found], part := window.take(places[found])))
        sizes[rows], status[rows], missing = part.sizes, part.status, missing[~found]
    starts = offsets_of(sizes)
    buffer = allocate(int(starts[-1]))
    for rows, part in parts:
        _native.copy_ranges(part.buffer, part.starts, part.sizes, buffer, starts[rows])
    return Records(buffer, starts[:-1], sizes, status, ids, np.ones(len(ids), bool))


def with_windows(steps: Iterator[Step], reader: Reader, threads: int) -> Iterator[Step]:
    """Makes windows of neighbouring steps, so that a compressed span is inflated once for them all."""
    for current, following in look_ahead(_share_windows(steps, reader, threads), 1):
        upcoming = following[0][0].draw.windows if following else ()
        yield from (step._replace(draw=step.draw._replace(upcoming=upcoming)) for step in current)


def _share_windows(steps: Iterator[Step], reader: Reader, threads: int) -> Iterator[list[Step]]:
    """They start small, so that the first batch comes soon. Ids that are scattered get the largest."""
    record_size = reader.table.mean_size
    goal = size = 0.0
    taken: list[tuple[Step, Integers]] = []

    def share_one() -> list[Step]:
        window = Window(np.concatenate([ids for _, ids in taken]))
        return [step._replace(draw=Draw(ids.copy, (window,))) for step, ids in taken]

    try:
        for step in steps:
            taken.append((step, step.draw.ids()))
            size += len(taken[-1][1]) * record_size + STEP_COST
            if size >= goal:
                yield (made := share_one())
                limit = (
                    order.WINDOW_BYTES
                    if is_scattered(made[0].draw.windows[0].ids)
                    else threads * IN_ORDER_WINDOW_BYTES
                )
                goal, taken, size = min(4 * size, limit, order.WINDOW_BYTES), [], 0
    except Exception:
        if taken:
            yield share_one()
        raise
    if taken:
        yield share_one()


def is_scattered(ids: Integers) -> bool:
    return bool(np.count_nonzero(ids[1:] < ids[:-1]) > len(ids) / 3)


def look_ahead(items: Iterator[Item], count: int) -> Iterator[tuple[Item, deque[Item]]]:
    """Each item, with up to `count` that follow it. An error comes after the items before it."""
    following: deque[Item] = deque()
    try:
        for item in items:
            following.append(item)
            if len(following) > count:
                yield following.popleft(), following
    except Exception:
        while following:
            yield following.popleft(), following
        raise
    while following:
        yield following.popleft(), following
