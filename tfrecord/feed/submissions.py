"""Runs the steps of a GPU loop ahead of its consumer, several in each submission to the device.

A submission costs the host about the same however small it is, and that is more than decoding a small batch
on the CPU would. So neighbouring steps are gathered into one buffer, and share their copies and launches.
"""

from __future__ import annotations

from functools import partial
from itertools import accumulate, chain, pairwise, repeat, starmap
from typing import cast

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Buffer
from tfrecord.base.profiling import stage
from tfrecord.base.workers import Workers
from tfrecord.decode.decoder import DeviceDecoder
from tfrecord.feed.prefetch import (
    BatchMaker,
    Finished,
    Job,
    Lane,
    PlanJob,
    Prefetcher,
    RefusedGroup,
    is_final,
)
from tfrecord.feed.staging import Staged, gather_step, is_scattered
from tfrecord.format.records import Records
from tfrecord.order.schedule import GroupSizes, Step
from tfrecord.read.reader import Fetched, Reader
from tfrecord.schema.table import Oversized

MIN_BYTES = 8 << 20  # of records, which a submission aims for; several steps never have twice as many
MAX_DECODED_BYTES = 64 << 20
MAX_STEPS = 64


def size_submissions(decoder: DeviceDecoder, record_size: float, batch_size: int) -> GroupSizes:
    """The first step is alone, so that its batch comes soon."""
    rows = min(MIN_BYTES / max(1, record_size), MAX_DECODED_BYTES / max(1, decoder.row_size))
    return chain([1], repeat(min(MAX_STEPS, max(1, int(rows / batch_size)))))


class Submitter(Prefetcher):
    """Keeps `depth` submissions in flight. The threads that gather them leave the waiting to another."""

    def _divide_work(self, maker: BatchMaker, threads: int, depth: int) -> tuple[PlanJob, partial[Lane]]:
        self._pools.append(waiter := Workers(1, "tfrecord-wait"))
        return partial(_plan_submission, maker, self._workers), partial(Lane, waiter, depth, depth)


def _plan_submission(maker: BatchMaker, gatherers: Workers, staged: list[Staged], group: Step) -> Job:
    queued = gatherers.submit(partial(_queue, maker, staged, group))
    return lambda: queued.result()()


def _queue(maker: BatchMaker, staged: list[Staged], group: Step) -> Job:
    """The job waits for the device. The reader settles a record that fails, as it would on the CPU."""
    reader, steps = maker.reader, list(group.split()) if group.group_size > 1 else [group]
    decoder = cast(DeviceDecoder, reader.decoder)
    try:
        with stage("gather"):
            ids = [step.draw.ids() for step in steps]
            parts = _gather_steps(reader, ids, staged)
    except Exception as error:
        if is_final(error, group):
            raise
        return partial(RefusedGroup, iter(steps), staged)
    with stage("decode"):
        rows = list(map(reader.choose_rows, parts, ids, map(maker.count_rows, steps, ids)))
        waits = list(map(decoder.submit, _group_by_size([each for each in rows if each])))

    def finish() -> list[Finished | RefusedGroup]:
        made: list[Finished | RefusedGroup] = []
        with stage("decode"):
            batches = iter([batch for wait in waits for batch in wait()])
            for step, gathered, own, records in zip(steps, parts, ids, rows, strict=True):
                attempt = Fetched(records, next(batches)) if records else None
                try:
                    made.append(maker.finish(step, gathered, own, attempt))
                except Exception as error:
                    if is_final(error, group):
                        raise
                    return [*made, RefusedGroup(iter(steps[len(made) :]), staged)]
        return made

    return finish


def _group_by_size(steps: list[Records]) -> list[list[Records]]:
    """The device takes steps with equally many rows, of which only the last may have fewer."""
    runs: list[list[Records]] = []
    for step in steps:
        if runs and len(step) <= len(runs[-1][-1]) == len(runs[-1][0]):
            runs[-1].append(step)
        else:
            runs.append([step])
    return runs


def _gather_steps(reader: Reader, ids: list[Integers], staged: list[Staged]) -> list[Records]:
    """Each step's records, all in one buffer."""
    wanted = list(map(reader.wanted, ids))
    joined, bounds = np.concatenate(wanted), accumulate(map(len, wanted), initial=0)

    def allocate(size: int) -> Buffer:
        if size > 2 * MIN_BYTES and len(ids) > 1:
            raise Oversized
        return reader.decoder.allocate(size)

    if reader.decoder.checks_crcs and not staged and is_scattered(joined):
        whole = reader.gather_scattered(joined, allocate)
    else:
        whole = gather_step(reader, joined, staged, False, allocate)
    return [whole.take(rows) for rows in starmap(slice, pairwise(bounds))]
