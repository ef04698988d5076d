"""Makes the batches of a loop ahead of its consumer."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, are_among, distinct
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.decode.decoder import Batch
from tfrecord.feed.groups import Grouping, split_batch
from tfrecord.feed.staging import Staged, Stager, gather_step, look_ahead
from tfrecord.format.records import Records
from tfrecord.order import order
from tfrecord.order.schedule import Step
from tfrecord.read.reader import Fetched, Reader
from tfrecord.schema.stand_ins import find_real_rows


class Finished(NamedTuple):
    batch: Any
    records: int
    bytes: int
    step: Step
    is_skipped: bool
    real: NDArray[np.bool_] | None = None  # for a batch with stand-ins, the rows that are none


class FinishedGroup(NamedTuple):
    batches: Iterator[Batch]
    bytes: list[int]  # of each step
    step: Step
    real: None = None  # a group has no stand-ins


class RefusedGroup(NamedTuple):
    """A group that must be made in parts."""

    parts: Iterator[Step]
    staged: list[Staged]


Made = Finished | FinishedGroup | RefusedGroup | list[Finished | RefusedGroup]  # a device gives a list
Job = Callable[[], Made]
PlanJob = Callable[[list[Staged], Step], Job]


def is_final(error: Exception, step: Step) -> bool:
    """Otherwise a group is made again in single steps, so that the error comes in its turn.

    Where the storage has been silent or busy for as long as we wait, those would only wait again.
    """
    return step.group_size == 1 or getattr(error, "errno", None) in (errno.ETIMEDOUT, errno.EBUSY)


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
        try:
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
                reader.watch_keys(gathered, step.rows)
                sizes = np.add.reduce(gathered.sizes.reshape(step.group_size, -1), axis=1).tolist()
                return FinishedGroup(split_batch(batch, step.group_size, step.rows), sizes, step)
        except Exception as error:
            if is_final(error, step):
                raise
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
        self, step: Step, gathered: Records, ids: Integers, attempt: Fetched | None = None
    ) -> Finished:
        reader, rows = self.reader, self.count_rows(step, ids)
        batch, records = None, 0
        if len(gathered) or (rows and not self.may_skip):
            kept, batch = reader.decode(gathered, ids, rows, attempt, spares=step.spares.list_for(step.at))
            records = int(np.count_nonzero(kept.mask))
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
        return Finished(batch, records, int(gathered.sizes.sum()), step, is_skipped, find_real_rows(batch))


class Prefetcher:
    """Makes steps and groups on threads. No task refers to this object, so dropping it stops them."""

    def __init__(
        self, steps: Iterator[Step], maker: BatchMaker, grouping: Grouping, threads: int, depth: int
    ) -> None:
        self._grouping, self._stager = grouping, Stager(maker.reader)
        self._workers = workers = Workers(threads, "tfrecord-decode")
        self._pools = [self._stager.workers, workers]
        self._plan_job, self._start_lane = self._divide_work(maker, threads, depth)
        plans = map(partial(_plan_jobs, maker, grouping, self._stager, workers, self._plan_job), steps)
        # Groups are begun early, or every thread would wait for the same one to transform its batches.
        early = look_ahead(plans, threads if maker.last_work else 0)
        self._lanes = [self._start_lane(job for jobs, _ in early for job in jobs).next]

    def next(self) -> Finished | FinishedGroup | None:
        while self._lanes:
            made = self._lanes[-1]()
            if isinstance(made, Finished | FinishedGroup):
                self._grouping.note_taken(made.step.group_size)
                return made
            if isinstance(made, RefusedGroup):
                self._lanes.append(
                    self._start_lane(map(partial(self._plan_job, made.staged), made.parts)).next
                )
            elif made is None:
                self._lanes.pop()
            else:
                self._lanes.append(partial(next, iter(made), None))
        return None

    def close(self) -> None:
        for workers in self._pools:
            workers.cancel()
        for workers in self._pools:
            workers.close()

    def _divide_work(self, maker: BatchMaker, threads: int, depth: int) -> tuple[PlanJob, partial[Lane]]:
        return partial(_plan_job, maker, self._grouping), partial(Lane, self._workers, threads, depth)


def _plan_jobs(
    maker: BatchMaker, grouping: Grouping, stager: Stager, workers: Workers, plan_job: PlanJob, step: Step
) -> Iterable[Job]:
    """A transform may be slow, or give large results, so each of a group's batches gets a job for that."""
    staged = stager.stage(step.draw)
    if step.group_size == 1 or maker.last_work is None:
        return [plan_job(staged, step)]
    group = workers.submit(partial(_make_each, maker, step, staged, grouping))
    return (partial(_finish_one, maker, group, *each, staged) for each in enumerate(step.split()))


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
        self._pending: deque[Task[Made]] = deque()

    def next(self) -> Made | None:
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
