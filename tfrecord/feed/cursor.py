"""A consumer's place in a schedule, and the rules of a loop over it."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, Protocol

from tfrecord.base.arguments import at_least
from tfrecord.base.workers import Cancelled
from tfrecord.order.schedule import Position, Schedule


class Delivery(NamedTuple):
    batch: Any
    then: Position  # where the consumer stands once it has the batch


class Run(Protocol):
    """The batches from some position on, which may be made ahead of time."""

    def next(self) -> Delivery | None:
        """None if the epoch has no step left. Raises `Cancelled` once it has been closed."""

    def close(self) -> None:
        """Throws away what was made ahead."""


class Given(NamedTuple):
    """Which of these arguments the program has passed."""

    shard_id: bool
    num_shards: bool


class Cursor:
    """Counts the batches that the consumer has taken, never those that were made ahead."""

    def __init__(
        self, schedule: Schedule, repeat: bool, given: Given, on_loop: Callable[[Cursor], None]
    ) -> None:
        """`on_loop` is called when a loop is asked for its first batch."""
        self.schedule, self.repeat, self.given, self._on_loop = schedule, repeat, given, on_loop
        self.position = Position(0, 0)
        self.resumes = False  # the next loop goes on from the position, not from the epoch's start
        self.has_moved = False  # by a seek
        self.times_begun = 0  # of the current epoch, since the last seek
        self._loop: object = None  # the one that may go on
        self._run: tuple[Run, int] | None = None  # with its process
        self._closed = False

    def __len__(self) -> int:
        """Steps in the current epoch."""
        return self.schedule.step_count(self.position.epoch)

    @property
    def knows_shard(self) -> bool:
        return self.given.num_shards and (self.given.shard_id or self.schedule.steps.num_shards == 1)

    def seek(self, position: Position, resume: bool) -> None:
        """Without `resume`, only a loop that is under way starts in the middle of the epoch."""
        self._stop()
        self.position, self.resumes = position, resume
        self.has_moved, self.times_begun = True, 0

    def set_epoch(self, epoch: int) -> None:
        epoch = at_least(0, "epoch", epoch)
        if not (self.resumes and epoch == self.position.epoch):
            self.seek(Position(epoch, 0), resume=False)

    def state(self) -> dict[str, Any]:
        return self.schedule.state(self.position)

    def restore(self, state: Mapping[str, Any]) -> None:
        self.seek(self.schedule.position(state), resume=True)

    def close(self) -> None:
        self._closed = True
        self._stop()

    def loop(self, start: Callable[[Position], Run]) -> Generator[Any, None, None]:
        """Begins a loop, which ends any other. `start` is called again after each seek."""
        if self._closed:
            raise ValueError("this Loader is closed")
        self._stop()
        if not self.resumes:
            self._advance(Position(self.next_loop_epoch(), 0))
        self._loop = loop = object()
        return self._batches(loop, start)

    def next_loop_epoch(self) -> int:
        """An epoch that was left early is begun again."""
        return self.position.epoch

    def _advance(self, position: Position) -> None:
        if position.epoch != self.position.epoch:
            self.times_begun = 0
        self.position = position

    def _batches(self, loop: object, start: Callable[[Position], Run]) -> Generator[Any, None, None]:
        epoch_ended = False
        try:
            self.times_begun += 1
            self._on_loop(self)
            while not (epoch_ended or self._closed):
                if self._loop is not loop:
                    raise RuntimeError("another loop over this Loader has begun; make a Loader for each")
                delivery = self._running(start).next()
                self.resumes = False
                if delivery is None:
                    self._advance(Position(self.position.epoch + 1, 0))
                    return
                self._advance(delivery.then)
                if epoch_ended := self.position.consumed == 0 and not self.repeat:
                    self._stop()
                yield delivery.batch
                del delivery
        except Cancelled:  # by close() on another thread
            return
        finally:
            if self._loop is loop:
                self._stop()

    def _running(self, start: Callable[[Position], Run]) -> Run:
        running = self._run  # read once, since close() on another thread clears it
        if running is None or running[1] != os.getpid():
            self._run = running = start(self.position), os.getpid()
        return running[0]

    def _stop(self) -> None:
        running, self._run = self._run, None
        if running and running[1] == os.getpid():
            running[0].close()


class EpochSetter:
    """Follows a trainer's count of epochs. Lightning gives that to a loader's `sampler` only."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._lead = 0

    def set_epoch(self, epoch: int) -> None:
        epoch = at_least(0, "epoch", epoch)
        if self._cursor.resumes:  # a trainer that starts from 0 must not undo a state that has been loaded
            self._lead = max(0, self._cursor.position.epoch - epoch)
        self._cursor.set_epoch(epoch + self._lead)
