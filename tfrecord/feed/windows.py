"""Reads ahead a window of records at a time, where a step's own records would be slow to reach."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, distinct, offsets_of
from tfrecord.base.buffers import Allocate
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.errors import TFRecordError
from tfrecord.format.records import Records
from tfrecord.order import order
from tfrecord.order.epochs import Draw
from tfrecord.order.order import Window
from tfrecord.order.schedule import Step
from tfrecord.read.fetch import Fetcher

IN_ORDER_WINDOW_BYTES = 4 << 20  # for each thread
STEP_COST = 1 << 10  # about the bytes that a waiting step takes

# Gives a window's records in the order of their ids, or None if each step is to gather its own.
Staged = Task[Records | None]


class Stager:
    """Local plain files only need the kernel to be told. From any other, a window is read into memory."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._staged: dict[Window, Staged] = {}
        # A compressed file goes on from where the last window ended, so one thread takes them in order.
        self.workers = Workers(1, "tfrecord-read")

    def stage(self, draw: Draw) -> list[Staged]:
        """Starts on the draw's windows and the upcoming ones, and forgets all others."""
        if draw.windows or self._staged:
            self._staged = {
                window: self._staged.get(window)
                or self.workers.submit(partial(_stage, self._fetcher, window))
                for window in dict.fromkeys(draw.windows + draw.upcoming)
            }
        return [self._staged[window] for window in draw.windows]


def _stage(fetcher: Fetcher, window: Window) -> Records | None:
    with stage("gather window"):
        if fetcher.catalog.all_direct:
            fetcher.prepare(window.ids)
            return None
        try:
            return fetcher.gather_unchecked(fetcher.wanted(distinct(window.ids)), fetcher.window_buffers.take)
        except (TFRecordError, FileNotFoundError, PermissionError):
            return None  # the step that needs that file raises, after the good steps before it


def gather_step(
    fetcher: Fetcher, ids: Integers, staged: list[Staged], may_view: bool, allocate: Allocate
) -> Records:
    """These ids must be wanted ones. Unless `may_view`, a batch that is kept must not keep a window."""
    if fetcher.catalog.all_direct:
        return fetcher.gather(ids, bool(staged), allocate)
    windows = [window for task in staged if (window := task.result()) is not None]
    if len(windows) < len(staged) or not (windows := [window for window in windows if len(window)]):
        return fetcher.gather(ids, False, allocate)
    records = (
        windows[0].take(_places(windows[0], ids))
        if len(windows) == 1 and may_view
        else _copied(ids, windows, allocate)
    )
    if not fetcher.decoder.checks_crcs:
        _native.check(records.buffer, records.starts, records.sizes, records.status)
    return records


def _places(window: Records, ids: Integers) -> Integers:
    """The rows of those ids that the window has. For the others, they mean nothing."""
    is_one_run = window.ids[-1] - window.ids[0] == len(window) - 1
    return ids - window.ids[0] if is_one_run else np.searchsorted(window.ids, ids)


def _copied(ids: Integers, windows: list[Records], allocate: Allocate) -> Records:
    sizes, status = np.zeros(len(ids), np.int64), np.zeros(len(ids), np.uint32)
    parts, missing = [], np.arange(len(ids))
    for window in windows:
        places = _places(window, ids[missing])
        found = window.ids.take(places, mode="clip") == ids[missing]
        parts.append((rows := missing[found], part := window.take(places[found])))
        sizes[rows], status[rows], missing = part.sizes, part.status, missing[~found]
    starts = offsets_of(sizes)
    buffer = allocate(int(starts[-1]))
    for rows, part in parts:
        _native.copy_ranges(part.buffer, part.starts, part.sizes, buffer, starts[rows])
    return Records(buffer, starts[:-1], sizes, status, ids, np.ones(len(ids), bool))


def with_windows(steps: Iterator[Step], fetcher: Fetcher, threads: int) -> Iterator[Step]:
    """Makes windows of neighbouring steps, so that a compressed span is inflated once for them all."""
    groups = _groups(steps, fetcher, threads)
    current = next(groups, None)
    while current:
        try:
            following, error = next(groups, None), None
        except Exception as raised:  # a sampler's, which comes after the steps before it
            following, error = None, raised
        upcoming = following[0].draw.windows if following else ()
        yield from (step._replace(draw=step.draw._replace(upcoming=upcoming)) for step in current)
        if error:
            raise error
        current = following


def _groups(steps: Iterator[Step], fetcher: Fetcher, threads: int) -> Iterator[list[Step]]:
    """They start small, so that the first batch comes soon. Ids that are scattered get the largest."""
    catalog = fetcher.catalog
    record_size = int(catalog.data_sizes.sum()) / max(1, len(catalog))
    goal = size = 0.0
    taken: list[tuple[Step, Integers]] = []

    def group() -> list[Step]:
        window = Window(0, np.concatenate([ids for _, ids in taken]))
        return [step._replace(draw=Draw(ids.copy, (window,))) for step, ids in taken]

    try:
        for step in steps:
            taken.append((step, step.draw.ids()))
            size += len(taken[-1][1]) * record_size + STEP_COST
            if size >= goal:
                yield (made := group())
                limit = (
                    order.WINDOW_BYTES
                    if is_scattered(made[0].draw.windows[0].ids)
                    else threads * IN_ORDER_WINDOW_BYTES
                )
                goal, taken, size = min(4 * size, limit, order.WINDOW_BYTES), [], 0
    except Exception:
        if taken:
            yield group()
        raise
    if taken:
        yield group()


def is_scattered(ids: Integers) -> bool:
    return bool(np.count_nonzero(ids[1:] < ids[:-1]) > len(ids) / 3)
