"""A loader's epochs for a pipeline that somebody else runs: by `run()`, or with one of DALI's iterators."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Generator
from typing import Any

from tfrecord.decode.decoder import Batch
from tfrecord.feed.feed import Feed
from tfrecord.feed.loop import Delivery, MappedRun, Run
from tfrecord.order.order import Position
from tfrecord.order.schedule import Step

CURE = "use tfrecord.dali.DALIGenericIterator or tfrecord.dali.Iterator, and call the iterator's"


class Epochs:
    """A loader's batches, with None after each epoch."""

    def __init__(self, feed: Feed, pipe: Any) -> None:
        self._feed, self._pipe = feed, weakref.ref(pipe)
        self._depth = int(pipe.cpu_queue_size + (pipe.gpu_queue_size if pipe.exec_separated else 0))
        self._batches: Generator[tuple[Batch, Step], None, None] | None = None
        self._queue: Prefetched | None = None
        self._is_first = True

    def __call__(self) -> Batch:
        loop = self._feed.loop
        if self._queue is None:
            self._queue = Prefetched(self._pipe(), self._depth, self._is_first, loop.schedule.epochs_differ)
            self._is_first = False
        if self._batches is None:
            self._batches = loop.batches(self._start, self._depth)
            loop.queue = self._queue
        try:
            batch, step = next(self._batches)
        except StopIteration:
            self._batches = self._queue = None
            return None
        except BaseException:
            # A pipeline survives this. Its next run must try that batch again, not seem to end the epoch.
            self._batches = loop.queue = None
            loop.seek(loop.position)
            loop.queue = self._queue
            raise
        self._queue.add(step)
        return batch

    def _start(self, position: Position) -> Run:
        """A loop yields only the batch of each delivery, so this adds the step to it."""
        return MappedRun(
            lambda each: Delivery((each.batch, each.step), each.step), self._feed.start(position)
        )


class Prefetched:
    """One loop's batches that have gone into a pipeline, held against the pipeline's count of those taken."""

    def __init__(self, pipe: Any, depth: int, is_first: bool, epochs_differ: bool) -> None:
        self._pipe, self._is_first, self._epochs_differ = weakref.ref(pipe), is_first, epochs_differ
        self._is_under_iterator = is_under_dalis_iterator(pipe)
        self._taken_before: int = pipe._consumer_iter  # noqa: SLF001
        self._latest: deque[Step] = deque(maxlen=depth + 2)
        self._added = 0

    def add(self, step: Step) -> None:
        self._latest.append(step)
        self._added += 1

    def find_position(self) -> Position | None:
        waiting, taken = self._count()
        if not self._latest:
            return None
        is_unknown = self._is_under_iterator and self._pipe() is None  # it may have been dropped with batches
        if waiting == 0 and taken != self._added and self._latest[-1].is_last and not is_unknown:
            return None  # the consumer has met the end
        if taken + waiting != self._added or self._may_hold_first:
            raise ValueError(
                f"it is not known how many of DALI's prefetched batches were used; {CURE} state_dict"
            )
        return self._latest[-waiting].at if waiting else self._latest[-1].then

    def begins(self, epoch: int) -> bool:
        waiting, taken = self._count()
        waiting += self._may_hold_first
        if not 0 < waiting <= len(self._latest):
            return False
        first = self._latest[-waiting].at
        is_at_start = first.consumed == 0 or taken <= self._may_hold_first  # the latter after a resume
        return is_at_start and (first.epoch == epoch or not self._epochs_differ)

    def check_empty(self) -> None:
        if self._count()[0] or self._may_hold_first:
            raise ValueError(
                "DALI has prefetched batches from where the loader was, and they would come out first. Move "
                f"the loader before DALI's iterator is made; or {CURE} set_epoch and load_state_dict"
            )
        self._latest.clear()

    @property
    def _may_hold_first(self) -> bool:
        """DALI's iterators take a batch when they are made, and do not show when they have passed it on."""
        return self._is_first and self._count()[1] == 1 and self._is_under_iterator

    def _count(self) -> tuple[int, int]:
        """The batches that wait in the pipeline, and the times that it has been asked for one."""
        if (pipe := self._pipe()) is None:
            return 0, -1
        return pipe._batches_to_consume, pipe._consumer_iter - self._taken_before  # noqa: SLF001


def is_under_dalis_iterator(pipe: Any) -> bool:
    return getattr(pipe._api_type, "name", None) == "ITERATOR"  # noqa: SLF001
