"""Runs the steps of a GPU loop ahead of its consumer, several in each submission to the device.

A submission costs the host about the same however small it is, and that is more than decoding a small batch
on the CPU would. So neighbouring steps are gathered into one buffer, and share their copies and launches.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Allocate, Buffer
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.decode.decoder import Batch, DeviceDecoder
from tfrecord.feed.prefetch import BatchMaker, Finished
from tfrecord.feed.staging import Staged, Stager, gather_step, is_scattered
from tfrecord.format.records import Records
from tfrecord.order.schedule import Step
from tfrecord.read.reader import Fetched, Reader

MIN_BYTES = 8 << 20  # of records, which a submission aims for; several steps never have twice as many
MAX_DECODED_BYTES = 64 << 20
MAX_STEPS = 64


class Submission(NamedTuple):
    """Neighbouring steps of one epoch, and the windows that hold their records."""

    steps: list[Step]
    staged: list[Staged]


class Submitted(NamedTuple):
    finished: list[Finished]
    error: Exception | None = None  # of the step after those
    rest: Submission | None = None  # the steps that there was no room for


Queued = Callable[[], Submitted]  # waits for the device


class _NoRoom(Exception):
    """A group's records are much larger than those before them."""


class Submitter:
    """Keeps `depth` submissions in flight. The threads that gather them leave the waiting to another."""

    def __init__(
        self, steps: Iterator[Step], maker: BatchMaker, decoder: DeviceDecoder, threads: int, depth: int
    ) -> None:
        self._steps, self._maker, self._decoder, self._depth = steps, maker, decoder, depth
        reader = maker.reader
        self._gatherers, self._waiter = Workers(threads, "tfrecord-decode"), Workers(1, "tfrecord-wait")
        self._stager = Stager(reader)
        self._pending: deque[Task[Submitted]] = deque()
        self._ready: deque[Finished] = deque()
        self._error: Exception | None = None
        self._rest: Submission | None = None
        self._record_size = reader.table.mean_size
        self._max_steps = 1  # so that the first batch comes soon

    def next(self) -> Finished | None:
        while True:
            if self._rest:
                self._pending.appendleft(self._submit(self._rest))
                self._rest = None
            if self._ready:
                return self._ready.popleft()
            if self._error:
                raise self._error
            self._fill()
            if not self._pending:
                return None
            with stage("wait"):
                finished, self._error, self._rest = self._pending[0].result()
            self._pending.popleft()
            self._ready.extend(finished)
            if records := sum(each.records for each in finished):
                self._record_size = sum(each.bytes for each in finished) / records

    def close(self) -> None:
        self._gatherers.cancel()
        self._waiter.cancel()
        self._stager.workers.close()
        self._gatherers.close()
        self._waiter.close()

    def _fill(self) -> None:
        while len(self._pending) < self._depth:
            group, error = self._next_group()
            if group.steps:
                self._pending.append(self._submit(group))
            if error:
                self._pending.append(self._waiter.submit(partial(Submitted, [], error)))
            if error or not group.steps:
                return

    def _next_group(self) -> tuple[Submission, Exception | None]:
        """The next steps, and any error of a sampler, which is raised after those steps."""
        steps, staged = group = Submission([], [])
        max_steps, self._max_steps = self._max_steps, MAX_STEPS
        while True:
            try:
                step = next(self._steps, None)
            except Exception as error:
                return group, error
            if step is None:
                return group, None
            steps.append(step)
            windows = [each for each in dict.fromkeys(self._stager.stage(step.draw)) if each not in staged]
            staged += windows
            if (
                len(steps) == max_steps
                or len(steps) * step.rows * self._record_size >= MIN_BYTES
                or (len(steps) + 1) * step.rows * self._decoder.row_size > MAX_DECODED_BYTES
                or step.is_last
                or (windows and len(steps) > 1)  # or one group could keep any number of them in memory
            ):
                return group, None

    def _submit(self, group: Submission) -> Task[Submitted]:
        """No task refers to this object, so dropping it stops them."""
        queued = self._gatherers.submit(partial(_queue, self._maker, self._decoder, group))
        return self._waiter.submit(lambda: queued.result()())


def _queue(maker: BatchMaker, decoder: DeviceDecoder, group: Submission) -> Queued:
    """A step in which a record fails is left to the reader, which settles it as it would on the CPU."""
    reader, steps = maker.reader, group.steps
    with stage("gather"):
        ids = [step.draw.ids() for step in steps]
        try:
            parts = _gather_some(reader, ids, group.staged)
        except Exception:
            if len(steps) == 1:
                raise
            parts = []
    if not parts:  # one at a time, the step that needs the bad file raises after those before it
        outcome = _finish_in_turn(partial(maker.make, step, group.staged) for step in steps)
        return lambda: outcome

    rest = Submission(steps[len(parts) :], group.staged) if len(parts) < len(steps) else None
    with stage("decode"):
        rows = list(map(reader.choose_rows, parts, ids, map(maker.count_rows, steps, ids)))
        waits = list(map(decoder.submit, _group_by_size([each for each in rows if each])))

    def finish(number: int, batches: Iterator[Batch]) -> Finished:
        step, gathered, records = steps[number], parts[number], rows[number]
        return maker.finish(step, gathered, ids[number], Fetched(records, next(batches)) if records else None)

    def finish_all() -> Submitted:
        with stage("decode"):
            batches = iter([batch for wait in waits for batch in wait()])
            outcome = _finish_in_turn(partial(finish, number, batches) for number in range(len(parts)))
        return outcome._replace(rest=rest)

    return finish_all


def _group_by_size(steps: list[Records]) -> list[list[Records]]:
    """The device takes steps with equally many rows, of which only the last may have fewer."""
    runs: list[list[Records]] = []
    for step in steps:
        if runs and len(step) <= len(runs[-1][-1]) == len(runs[-1][0]):
            runs[-1].append(step)
        else:
            runs.append([step])
    return runs


def _gather_some(reader: Reader, ids: list[Integers], staged: list[Staged]) -> list[Records]:
    """The records of the first step and of those after it that there is room for, in one buffer."""
    wanted = list(map(reader.wanted, ids))
    joined, bounds = np.concatenate(wanted), list(accumulate(map(len, wanted), initial=0))

    def within_limit(size: int) -> Buffer:
        if size > 2 * MIN_BYTES and len(ids) > 1:
            raise _NoRoom  # which is rare, so the sizes are not looked up twice for every submission
        return reader.decoder.allocate(size)

    try:
        whole = _gather(reader, joined, staged, within_limit)
    except _NoRoom:
        room = np.searchsorted(reader.sizes(joined).cumsum(), 2 * MIN_BYTES, "right")
        bounds = bounds[:2] + [bound for bound in bounds[2:] if bound <= room]
        whole = _gather(reader, joined[: bounds[-1]], staged, reader.decoder.allocate)
    return [
        Records(
            whole.buffer, whole.starts[at], whole.sizes[at], whole.status[at], whole.ids[at], whole.mask[at]
        )
        for at in starmap(slice, pairwise(bounds))
    ]


def _gather(reader: Reader, ids: Integers, staged: list[Staged], allocate: Allocate) -> Records:
    if reader.decoder.checks_crcs and not staged and is_scattered(ids):
        return reader.gather_scattered(ids, allocate)
    return gather_step(reader, ids, staged, False, allocate)


def _finish_in_turn(steps: Iterator[Callable[[], Finished]]) -> Submitted:
    finished = []
    try:
        for step in steps:
            finished.append(step())
    except Exception as error:
        return Submitted(finished, error)
    return Submitted(finished)
