"""Lets accelerate's `skip_first_batches`, with which Hugging Face's `Trainer` resumes, work on a loader.

That function builds a DataLoader from a loader's `dataset`, `batch_sampler` and `collate_fn`, and drops the
first items of the batch sampler. Ours yields no ids, so the DataLoader reads nothing. It only counts steps,
and `collate_fn` gives the loader's own batch for the step that has been reached.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

from tfrecord.feed.cursor import Cursor, Run
from tfrecord.order.schedule import Position


class StepCounter:
    def __init__(self, cursor: Cursor, start: Callable[[Position], Run]) -> None:
        self._cursor, self._start = cursor, start
        self._step = 0
        self._loop: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return len(self._cursor)

    def __iter__(self) -> Iterator[list[int]]:
        epoch, self._loop = self._checked_epoch(), None
        self._cursor.set_epoch(epoch)
        try:
            for step in range(len(self)):
                self._step = step
                yield []
            if self._loop is None:  # every step was skipped
                self._cursor.set_epoch(epoch + 1)
        finally:
            self._loop = None  # which ends it

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def collate(self, _: list[Any]) -> Any:
        if self._loop is None:
            cursor = self._cursor
            self._loop = cursor.loop(self._start)  # first, since that settles the shard
            steps = cursor.schedule.steps
            consumed = self._step * steps.batch_size * steps.num_shards
            cursor.seek(Position(cursor.position.epoch, consumed), resume=True)
        return next(self._loop)

    def _checked_epoch(self) -> int:
        cursor, schedule = self._cursor, self._cursor.schedule
        epoch = cursor.next_loop_epoch()
        epochs_differ = schedule.order != "sequential" or schedule.reader.has_weights
        if epoch == 0 and epochs_differ and not cursor.has_moved:
            warnings.warn(
                "batches are being skipped in a loader that has not been told its epoch, so it takes the "
                "order of epoch 0; call loader.set_epoch(epoch) first",
                stacklevel=2,
            )
        return epoch
