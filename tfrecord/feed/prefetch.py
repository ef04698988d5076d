"""Runs the steps of a loop ahead of its consumer."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tfrecord.base.profiling import stage
from tfrecord.base.workers import Task, Workers
from tfrecord.decode.decoder import Batch
from tfrecord.feed.windows import Staged, Stager, gather_step
from tfrecord.order.schedule import Position, Step
from tfrecord.read.fetch import Fetcher

Finish = Callable[[Batch, Position], Any]  # the last work on a batch, given where its step began


class Finished(NamedTuple):
    batch: Any
    records: int
    bytes: int
    then: Position


class Prefetcher:
    """Keeps `depth` steps in flight. The consumer hands out the work, so nothing polls or piles up."""

    def __init__(
        self,
        steps: Iterator[Step],
        fetcher: Fetcher,
        threads: int,
        depth: int,
        may_view: bool,
        finish: Finish | None,
    ) -> None:
        self._steps, self._threads, self._depth = steps, threads, depth
        # No task refers to this object, so dropping it stops them.
        self._work = partial(run_step, fetcher, may_view, finish)
        self._workers, self._stager = Workers(threads, "tfrecord-decode"), Stager(fetcher)
        self._pending: deque[Task[Finished]] = deque()

    def next(self) -> Finished | None:
        # The last step starts only after the wait, so that it can reuse the batch that the consumer drops.
        self._fill(max(self._depth - 1, self._threads))
        if not self._pending:
            return None
        with stage("wait"):
            finished = self._pending[0].result()
        self._fill(self._depth)
        self._pending.popleft()
        return finished

    def close(self) -> None:
        self._workers.cancel()
        self._stager.workers.close()
        self._workers.close()

    def _fill(self, depth: int) -> None:
        while len(self._pending) < depth:
            try:
                step = next(self._steps, None)
            except Exception as error:  # a sampler's: it takes its turn after the good batches
                self._pending.append(self._workers.submit(partial(_raise, error)))
                return
            if step is None:
                return
            self._pending.append(
                self._workers.submit(partial(self._work, step, self._stager.stage(step.draw)))
            )


def _raise(error: Exception) -> Finished:
    raise error


def run_step(
    fetcher: Fetcher, may_view: bool, finish: Finish | None, step: Step, staged: list[Staged]
) -> Finished:
    with stage("gather"):
        ids = step.draw.ids()
        gathered = gather_step(fetcher, fetcher.wanted(ids), staged, may_view, fetcher.decoder.allocate)
    with stage("decode"):
        batch, records = fetcher.finish(gathered, ids, step.rows)
    size = int(gathered.sizes.sum())
    del gathered
    if finish:
        with stage("transform"):
            batch = finish(batch, step.at)
    return Finished(batch, records, size, step.then)
