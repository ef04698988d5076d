"""Makes the batches of a loop ahead of its consumer.

Where a step's own records would be slow to reach, it reads a window of several steps' records at a time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among, distinct, offsets_of
from tfrecord.base.buffers import Allocate, fresh
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.decode.decoder import Batch
from tfrecord.errors import TFRecordError
from tfrecord.feed.groups import Grouping, split_batch
from tfrecord.format.records import Records
from tfrecord.order import order
from tfrecord.order.epochs import Draw
from tfrecord.order.order import Window
from tfrecord.order.schedule import Step
from tfrecord.read.reader import Attempt, Reader

IN_ORDER_WINDOW_BYTES = 4 << 20  # for each thread
LARGE_RECORD = 32 << 10  # about the bytes that cost as much to copy as one more read does
STEP_COST = 1 << 10  # about the bytes that a waiting step takes

Item = TypeVar("Item")
# Gives a window's records in the order of their ids, or None if each step is to gather its own.
Staged = Task[Records | None]


class Finished(NamedTuple):
    batch: Any
    records: int
    bytes: int
    step: Step
    is_skipped: bool
    stand_ins: int = 0


class FinishedGroup(NamedTuple):
    batches: Iterator[Batch]
    bytes: list[int]  # of each step
    step: Step


class RefusedGroup(NamedTuple):
    """A group that must be made in parts."""

    parts: Iterator[Step]
    staged: list[Staged]


Job = Callable[[], Finished | FinishedGroup | RefusedGroup]


@dataclass(frozen=True)
class BatchMaker:
    """Turns a step into a batch, on any thread. It owns the rules of which rows a batch has."""

    reader: Reader
    steps: order.Steps
    wants_stand_ins: bool  # the program asked for them, so they take the place of whatever is missing
    may_copy: bool  # a shard with no record for a step may take a stand-in that nobody asked for
    may_skip: bool  # nobody waits for a step that has no record
    may_view: bool  # a batch that is kept may keep a window in memory
    last_work: Callable[[Batch, Step], Any] | None  # such as a transform

    def make(self, step: Step, staged: list[Staged]) -> Finished:
        reader = self.reader
        with stage("gather"):
            ids = step.draw.ids()
            gathered = gather_step(reader, reader.wanted(ids), staged, self.may_view, reader.decoder.allocate)
        with stage("decode"):
            finished = self.finish(step, gathered, ids)
        del gathered
        return self.do_last_work(finished)

    def make_group(
        self, step: Step, staged: list[Staged], grouping: Grouping
    ) -> FinishedGroup | RefusedGroup:
        """Only for records that are all there and sound. `make` has the rules and errors for others."""
        reader = self.reader
        with suppress(Exception):
            with stage("gather"):
                ids = step.draw.ids()
                if len(wanted := reader.wanted(ids)) < len(ids):
                    odd = np.flatnonzero(~are_among(ids, wanted)) // step.rows
                    bounds = distinct(np.concatenate([[0, step.group_size], odd, odd + 1]))
                    return RefusedGroup(step.split(bounds.tolist()), staged)
                gathered = gather_step(reader, ids, staged, self.may_view, grouping.allocate)
            with stage("decode"):
                batch = grouping.decoder.decode(gathered)
            if batch is not None:
                reader.watch_keys(gathered)
                sizes = gathered.sizes.reshape(step.group_size, -1).sum(axis=1).tolist()
                return FinishedGroup(split_batch(batch, step.rows), sizes, step)
        return RefusedGroup(step.split(), staged)

    def do_last_work(self, finished: Finished) -> Finished:
        if self.last_work is None or finished.is_skipped:
            return finished
        with stage("transform"):
            return finished._replace(batch=self.last_work(finished.batch, finished.step))

    def count_rows(self, step: Step, ids: Integers) -> int | None:
        """None if the batch has a row for each intact record, and no other."""
        return step.rows if self.wants_stand_ins or (self.steps.for_gather and step.rows > len(ids)) else None

    def finish(
        self, step: Step, gathered: Records, ids: Integers, attempt: Attempt | None = None
    ) -> Finished:
        reader, rows = self.reader, self.count_rows(step, ids)
        batch, records = None, 0
        if len(gathered) or (rows and not self.may_skip):
            batch, records = reader.finish(gathered, ids, rows, attempt, spares=step.spares.list_for(step.at))
        is_skipped = records == 0 and self.may_skip
        if not (is_skipped or self.wants_stand_ins) and records < (len(ids) if rows else 1):
            if not self.may_copy:
                raise ValueError(
                    f"shard {self.steps.shard_id} of {self.steps.num_shards} lacks a record for a step that "
                    "the others take, and a copy would count as data. Add a tfrecord.Mask() to the features, "
                    "and leave out the rows where it is False; or evaluate with num_shards=1"
                )
            if not rows:
                batch = reader.fetch(ids[:0], 1, spares=step.spares.list_for(step.at)).batch
        return Finished(
            batch, records, int(gathered.sizes.sum()), step, is_skipped, (rows or max(records, 1)) - records
        )


class Prefetcher:
    """Makes steps and groups on threads. No task refers to this object, so dropping it stops them."""

    def __init__(
        self, steps: Iterator[Step], maker: BatchMaker, grouping: Grouping, threads: int, depth: int
    ) -> None:
        self._maker, self._grouping = maker, grouping
        self._workers, self._stager = Workers(threads, "tfrecord-decode"), Stager(maker.reader)
        self._start_lane = partial(Lane, self._workers, threads, depth)
        plans = map(partial(_plan_jobs, maker, grouping, self._stager, self._workers), steps)
        # Groups are begun early, or every thread would wait for the same one to transform its batches.
        early = _look_ahead(plans, threads if maker.last_work else 0)
        self._lanes = [self._start_lane(job for jobs, _ in early for job in jobs)]

    def next(self) -> Finished | FinishedGroup | None:
        while self._lanes:
            outcome = self._lanes[-1].next()
            if outcome is None:
                self._lanes.pop()
            elif isinstance(outcome, RefusedGroup):
                plan = partial(_plan_job, self._maker, self._grouping, outcome.staged)
                self._lanes.append(self._start_lane(map(plan, outcome.parts)))
            else:
                return outcome
        return None

    def close(self) -> None:
        self._workers.cancel()
        self._stager.workers.close()
        self._workers.close()


def _plan_jobs(
    maker: BatchMaker, grouping: Grouping, stager: Stager, workers: Workers, step: Step
) -> Iterable[Job]:
    """A transform may be slow, or give large results, so each of a group's batches gets a job for that."""
    staged = stager.stage(step.draw)
    if step.group_size == 1 or maker.last_work is None:
        return [partial(grouping.run, step.group_size, _plan_job(maker, grouping, staged, step))]
    make = partial(_make_each, maker, step, staged, grouping)
    group = workers.submit(partial(grouping.run, step.group_size, make))
    return (partial(_finish_one, maker, group, *each, staged) for each in enumerate(step.split()))


def _look_ahead(items: Iterator[Item], count: int) -> Iterator[tuple[Item, deque[Item]]]:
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


def _plan_job(maker: BatchMaker, grouping: Grouping, staged: list[Staged], step: Step) -> Job:
    if step.group_size == 1:
        return partial(maker.make, step, staged)
    return partial(maker.make_group, step, staged, grouping)


def _make_each(
    maker: BatchMaker, step: Step, staged: list[Staged], grouping: Grouping
) -> list[tuple[Batch, int]]:
    group = maker.make_group(step, staged, grouping)
    return list(zip(group.batches, group.bytes, strict=True)) if isinstance(group, FinishedGroup) else []


def _finish_one(
    maker: BatchMaker, group: Task[list[tuple[Batch, int]]], number: int, step: Step, staged: list[Staged]
) -> Finished:
    if not group.result():
        return maker.make(step, staged)
    batch, size = group.result()[number]
    return maker.do_last_work(Finished(batch, step.rows, size, step, is_skipped=False))


class Lane:
    """Keeps `depth` jobs in flight. The consumer hands out the work, so nothing polls or piles up."""

    def __init__(self, workers: Workers, threads: int, depth: int, jobs: Iterator[Job]) -> None:
        self._workers, self._threads, self._depth, self._jobs = workers, threads, depth, jobs
        self._pending: deque[Task[Finished | FinishedGroup | RefusedGroup]] = deque()

    def next(self) -> Finished | FinishedGroup | RefusedGroup | None:
        # The last job starts only after the wait, so that it can reuse the batch that the consumer drops.
        self._fill(max(self._depth - 1, self._threads))
        if not self._pending:
            return None
        with stage("wait"):
            outcome = self._pending[0].result()
        self._fill(self._depth)
        self._pending.popleft()
        return outcome

    def _fill(self, depth: int) -> None:
        while len(self._pending) < depth:
            try:
                job = next(self._jobs, None)
            except Exception as error:  # a sampler's: it takes its turn after the good batches
                job = partial(_raise, error)
            if job is None:
                return
            self._pending.append(self._workers.submit(job))


def _raise(error: Exception) -> Finished:
    raise error


class Stager:
    """Brings windows near, on a thread of its own."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._staged: dict[Window, Staged] = {}
        self._has_begun = False
        # A compressed file goes on from where the last window ended, so one thread takes them in order.
        self.workers = Workers(1, "tfrecord-read")

    def stage(self, draw: Draw) -> list[Staged]:
        """Starts on the draw's windows and the upcoming ones, and forgets all others."""
        if not (draw.windows or self._staged):
            return []
        is_first, self._has_begun = not self._has_begun, True
        own = self._read_alone(draw) if is_first and self._reader.table.all_direct else None
        self._staged = {
            window: self._staged.get(window) or self.workers.submit(partial(_stage, self._reader, window))
            for window in dict.fromkeys(draw.windows + draw.upcoming)
        }
        return [own] if own else [self._staged[window] for window in draw.windows]

    def _read_alone(self, draw: Draw) -> Staged | None:
        """The first step's records come before their windows, if that is much quicker."""
        ids, size = draw.ids(), self._reader.table.mean_size
        if 4 * len(ids) * max(size, LARGE_RECORD) > order.WINDOW_BYTES:
            return None
        return self.workers.submit(partial(_read_window, self._reader, ids, fresh))


def _stage(reader: Reader, window: Window) -> Records | None:
    """For a map, or for large records in a local plain file, it is enough to tell the kernel."""
    with stage("gather window"):
        if reader.table.all_direct and (reader.prepare(window.ids) or reader.table.mean_size >= LARGE_RECORD):
            return None
        return _read_window(reader, window.ids, reader.window_buffers.take)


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
    if window.ids[-1] - window.ids[0] == len(window) - 1:
        return ids - window.ids[0]
    rows: Integers = ids.copy()
    _native.bisect(rows, window.ids)  # a fifth of the time that numpy takes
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
    for current, following in _look_ahead(_share_windows(steps, reader, threads), 1):
        upcoming = following[0][0].draw.windows if following else ()
        yield from (step._replace(draw=step.draw._replace(upcoming=upcoming)) for step in current)


def _share_windows(steps: Iterator[Step], reader: Reader, threads: int) -> Iterator[list[Step]]:
    """They start small, so that the first batch comes soon. Ids that are scattered get the largest."""
    record_size = reader.table.mean_size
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
