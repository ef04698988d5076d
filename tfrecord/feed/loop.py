"""The rules of a loop, for every loader and iterator: which shard, which epoch, and where in it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tfrecord.base.arguments import at_least
from tfrecord.base.process import PerProcess
from tfrecord.base.workers import Cancelled
from tfrecord.feed.callers import LOOP_COUNTERS, STEP_COUNTERS, TRAINERS, Caller
from tfrecord.feed.ranks import Rank, ShardChoice, ShardRequest, count_workers, find_workers_seed
from tfrecord.order.order import Position
from tfrecord.order.schedule import UNREPEATABLE_SAMPLER, SampledIds, Schedule, Step
from tfrecord.schema.stand_ins import Padding

if TYPE_CHECKING:
    from tfrecord.feed.peers import Comparison


class Delivery(NamedTuple):
    batch: Any  # for a group of steps, an iterator over their batches
    step: Step
    padding: Padding | None = None


class Run(Protocol):
    """The batches from some position on, which may be made ahead of time."""

    def next(self) -> Delivery | None:
        """None if the epoch has no step left. Raises `Cancelled` once it has been closed."""

    def close(self) -> None:
        """Throws away what was made ahead."""


class MappedRun:
    """Another run's deliveries, each changed on the consumer's thread."""

    def __init__(self, change: Callable[[Delivery], Delivery], run: Run) -> None:
        self._change, self._run, self.close = change, run, run.close

    def next(self) -> Delivery | None:
        delivery = self._run.next()
        return delivery and self._change(delivery)


StartRun = Callable[[Position], Run]


class Queue(Protocol):
    """Another library's batches that a loop has handed over, and that the consumer has not taken yet."""

    def find_position(self) -> Position | None:
        """The consumer's, or None if that is the loop's own. It raises if it cannot tell."""

    def begins(self, epoch: int) -> bool:
        """Whether the consumer's next batches are already this epoch's first."""

    def check_empty(self) -> None:
        """Raises if batches would come out after a seek that do not belong there."""


@dataclass
class EpochCount:
    next: int = 0  # the epoch that the next loop takes
    has_looked: bool = False  # the last loop was left after one batch


_shared_counts: dict[tuple[object, ...], EpochCount] = {}  # by the name of the data, and the shard


@dataclass
class Lap:
    """One loop, from its first batch until it ends, is left, or is sent elsewhere."""

    start: Position
    choice: ShardChoice
    is_free: bool  # so far it is only a look, and the next loop would start where this one did
    taken: int = 0
    is_at_end: bool = False  # it has handed over its epoch's last batch
    is_checked: bool = False
    comparison: Comparison | None = None


class Loop:
    """Counts the batches that the consumer has taken, never those that were made ahead.

    Args:
        data_name: given for a loader that shuffles or samples without a seed. Those with the same name, shard
            and sampler share one count of epochs, until they are told an epoch or a state.
    """

    # A loop that is still open at exit may be closed after the modules' globals have been cleared.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, schedule: Schedule, repeat: bool, shard: ShardRequest, data_name: str | None) -> None:
        self.schedule, self.repeat, self.shard, self._data_name = schedule, repeat, shard, data_name
        self.resumes = False  # a state has been loaded, and no more than a look has been taken since
        self.knows_epoch = False  # from a loop, `set_epoch` or a state
        self.steps_are_counted = False  # by a trainer, so a training epoch must not skip one
        self.trains = False  # a trainer says so, whatever the order
        self.queue: Queue | None = None  # set by the caller of `batches`, for that loop
        self._count = None if data_name else EpochCount()
        self._start: Position | None = None  # of the next loop, unless that takes an epoch from the count
        self._position: Position | None = None  # after the last batch, unless its loop ended with the epoch
        self._lap: Lap | None = None
        self._run: PerProcess[Run] = PerProcess()
        self._ticket: object = None  # of the one generator that may go on
        self._has_doubted = self._has_tried_sampler = self._is_closed = False

    def __len__(self) -> int:
        """Steps in the epoch that is under way, or else in the next."""
        if self._lap:
            return self.schedule.steps.count(self.schedule.length(self.position.epoch))
        return self.count_steps(Position(self.next_start.epoch))

    def count_steps(self, start: Position) -> int:
        """From there to the end of its epoch, on the shards that a loop would find now."""
        steps = self._on_shard(self.shard.choose()).steps
        return steps.count(self.schedule.length(start.epoch) - start.consumed)

    @property
    def next_start(self) -> Position:
        return self._start or Position(self._find_count().next)

    @property
    def position(self) -> Position:
        """Of the batch that follows the last one handed over."""
        return self._position or self.next_start

    def note_caller(self, caller: Caller) -> None:
        """Of a `set_epoch`."""
        if caller.is_in(*STEP_COUNTERS):
            self.steps_are_counted, self.trains = True, caller.is_in(*TRAINERS)

    def set_epoch(self, epoch: int) -> None:
        """Keeps the position of a state that has just been loaded, if it lies in this epoch."""
        epoch = at_least(0, "epoch", epoch)
        if self.queue and self.queue.begins(epoch):
            return
        if not (self.resumes and epoch == self.next_start.epoch):
            self.seek(Position(epoch), resumes=False)

    def seek(self, position: Position, resumes: bool = True) -> None:
        """The next batch is the one at this position, also for a loop that is under way."""
        if self.queue:
            self.queue.check_empty()
        self._leave()
        self.schedule = self.schedule.rewind(position)
        self._data_name, self._count = None, EpochCount(position.epoch)
        self._start, self._position = position, None
        self.resumes, self.knows_epoch = resumes, True

    def state(self) -> dict[str, Any]:
        position = self.position  # first, since that may settle the shard
        position = (self.queue and self.queue.find_position()) or position
        return self.schedule.state(position)

    def restore(self, state: Mapping[str, Any]) -> None:
        schedule, position = self._on_shard(self.shard.choose()).restore(state)
        self.seek(position)
        self.schedule = schedule

    def save(self) -> dict[str, Any]:
        """Plain values with which `load` makes a new loop of the same settings go on as this one would."""
        if not self.knows_epoch:
            return {}
        saved = {"position": tuple(self.position), "resumes": self.resumes}
        return {**saved, "state": self.schedule.state(self.next_start) | {"sampled": None}}

    def load(self, saved: Mapping[str, Any]) -> None:
        if saved:
            self.restore(saved["state"])
            self._position, self.resumes = Position(*saved["position"]), saved["resumes"]

    def close(self) -> None:
        self._is_closed = True
        self._stop_run()

    def batches(self, start_run: StartRun, ahead: int = 0) -> Generator[Any, None, None]:
        """Makes a loop, which ends any other, and begins when it is asked for a batch.

        Args:
            start_run: called then, and again after each seek.
            ahead: how many batches the caller takes in addition when its own consumer looks at one.
        """
        if self._is_closed:
            raise ValueError("this Loader is closed")
        self._leave()
        self._ticket = ticket = object()
        self.queue = None
        return self._batches(ticket, start_run, ahead)

    def take_shard(self, seek_mesh: bool = False) -> ShardChoice:
        choice = self.shard.choose(seek_mesh)
        before, start = self.schedule, self._start
        self.schedule = self._on_shard(choice)
        if start and start.consumed and not self.resumes and before.steps.num_shards != choice.num_shards:
            # An endless loop goes on with other shards, as it would from a state.
            self.schedule, _ = self.schedule.restore(before.state(start))
        return self._share_count(choice) if self._data_name else choice

    def _share_count(self, choice: ShardChoice) -> ShardChoice:
        """A DataLoader's workers are new in each epoch, so they count on from the seed that it drew."""
        seed, is_one_rank = find_workers_seed(), choice.num_shards <= count_workers()
        first = seed % 2**31 if seed and is_one_rank and self.schedule.shuffles else 0
        key = self._data_name, self._sampler_name, *choice[:2], first
        self._count = _shared_counts.setdefault(key, EpochCount(first))
        if seed is None or is_one_rank or self.repeat or choice.doubt:
            return choice
        return choice._replace(
            doubt="a DataLoader starts its workers anew, so each epoch would have this same order, and the "
            "ranks' workers cannot agree on another. Call the loader's set_epoch in the worker, or use the "
            "loader in place of the DataLoader"
        )

    @cached_property
    def _sampler_name(self) -> tuple[str, str] | None:
        """A sampler is often made anew with its loader, so it is known by its name and its first epoch."""
        sampler, sample = self.schedule.sampler, self.schedule.sample(0)
        name = getattr(sampler, "__qualname__", type(sampler).__qualname__)
        return None if sample is None else (name, sample.digest)

    def _on_shard(self, choice: ShardChoice) -> Schedule:
        steps = replace(self.schedule.steps, shard_id=choice.shard_id, num_shards=choice.num_shards)
        return replace(self.schedule, steps=steps)

    def _find_count(self) -> EpochCount:
        if self._count is None or not self.knows_epoch:
            self.take_shard()
        assert self._count is not None
        return self._count

    def _batches(self, ticket: object, start_run: StartRun, ahead: int) -> Generator[Any, None, None]:
        try:
            if not self.repeat:
                Caller().check_keras_fit(self)
            while not self._is_closed:
                if self._ticket is not ticket:
                    raise RuntimeError("another loop over this Loader has begun; make a Loader for each")
                lap = self._lap or self._begin()
                if lap.taken > ahead or not lap.is_free:
                    self._check(lap)
                delivery = self._run.get(lambda: start_run(self.position)).next()
                if delivery is None and self._position is lap.start and Caller().is_looking():
                    self._stop_run()  # a state from the last batch leaves an empty loop, with nothing to see
                    self._position = Position(lap.start.epoch + 1)
                    continue
                if delivery is None:
                    self._finish(lap)
                    return
                if delivery.step.group_size > 1:
                    yield from self._hand_over_group(lap, delivery, ahead)
                else:
                    self._advance(lap, delivery.step, ahead)
                    if delivery.padding:
                        yield from delivery.padding.hold(delivery.batch)
                    else:
                        yield delivery.batch
                del delivery
                if lap.is_at_end:
                    self._finish(lap)
                    return
        except GeneratorExit:  # first, since at exit the next clause may name a cleared global
            raise
        except Cancelled:  # by close() on another thread
            return
        finally:
            if self._ticket is ticket and not self._is_finalizing():
                self._leave()

    def _hand_over_group(self, lap: Lap, group: Delivery, ahead: int) -> Iterator[Any]:
        """Does for each batch what `_batches` does. After the first, only the position changes."""
        is_routine = False
        for then, batch in zip(group.step.list_ends(), group.batch, strict=True):
            if is_routine:
                self._position = then
                if self.repeat:
                    self._start = then
                lap.taken += 1
            else:
                self._advance(lap, group.step._replace(then=then), ahead)
                is_routine = not lap.is_free
            yield batch
            if self._lap is not lap or self._is_closed:
                return
            if lap.comparison or not lap.is_checked:
                self._check(lap)

    def _begin(self) -> Lap:
        choice = self.take_shard(seek_mesh=True)
        if choice.doubt and self._has_doubted:
            raise ValueError(choice.doubt)
        self.knows_epoch = True
        count = self._find_count()
        self._position = start = self.next_start
        count.next = max(count.next, start.epoch + 1)
        self._lap = Lap(start, choice, is_free=not count.has_looked)
        return self._lap

    def _check(self, lap: Lap) -> None:
        """Raises if this shard, with the others, would not make up the epoch."""
        if not lap.is_checked:
            if lap.choice.doubt:
                raise ValueError(lap.choice.doubt)
            lap.is_checked = True
            if lap.choice.num_shards > 1:
                self._begin_comparison(lap)
        if lap.comparison:
            lap.comparison.compare(lap.taken)

    def _begin_comparison(self, lap: Lap) -> None:
        from tfrecord.feed.peers import Comparison  # late, since one process has no use for it

        schedule, epoch = self.schedule, lap.start.epoch
        description = schedule.describe(lap.start)
        # A program that names its shards may go through them on one rank, so nobody waits for the others.
        waits = not lap.choice.is_given
        lap.comparison = Comparison.begin(Rank(*lap.choice[:2]), description, waits)
        if schedule.sampler and not (lap.comparison and waits) and not self._has_tried_sampler:
            if SampledIds(schedule.sampler(epoch), len(schedule.view)).digest != description["sampled"]:
                raise ValueError(
                    f"the sampler gave other ids when it was asked for epoch {epoch} again, so the shards "
                    f"would overlap. {UNREPEATABLE_SAMPLER}"
                )
            self._has_tried_sampler = True

    def _advance(self, lap: Lap, step: Step, ahead: int) -> None:
        if step.is_last and not self.repeat:
            self._stop_run()
            if lap.comparison and lap.taken > ahead:  # a trainer that counts steps never asks for more
                lap.comparison.finish()
            lap.is_at_end = True
        self._position = Position(step.at.epoch + 1) if step.is_last and self.repeat else step.then
        lap.taken += 1
        lap.is_free = lap.is_free and lap.taken <= 1 + ahead
        self._has_doubted = bool(lap.choice.doubt)
        if not lap.is_free:
            self._start, self.resumes = self._position if self.repeat else None, False
            count = self._find_count()
            count.next = max(count.next, step.at.epoch + 1)

    def _finish(self, lap: Lap) -> None:
        self._check(lap)
        if lap.comparison:
            lap.comparison.finish()
        if self._lap is lap:  # or a seek during the last batch has decided what comes next
            self._stop_run()
            self._lap = self._start = self._position = None
            self._find_count().has_looked = self.resumes = False

    def _leave(self) -> None:
        lap, self._lap = self._lap, None
        self._stop_run()
        if lap is None:
            return
        count = self._find_count()
        if lap.is_at_end:
            self._position = Position(lap.start.epoch + 1)
        if (lap.is_free or not lap.taken) and self._start is None and count.next == lap.start.epoch + 1:
            count.next = lap.start.epoch
        if lap.taken:
            count.has_looked = lap.taken == 1
        if lap.comparison:
            lap.comparison.leave()

    def _stop_run(self) -> None:
        if run := self._run.pop():
            run.close()


class EpochSetter:
    """Follows a trainer's count of epochs. Lightning gives that to a loader's `sampler` only."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._lead = 0

    def set_epoch(self, epoch: int) -> None:
        epoch, loop, caller = at_least(0, "epoch", epoch), self._loop, Caller()
        loop.note_caller(caller)
        if caller.is_in(*LOOP_COUNTERS):
            return
        if loop.resumes:  # a trainer that starts from 0 must not undo a state that has been loaded
            start = loop.next_start
            has_ended = start.epoch > epoch and start.consumed == loop.schedule.length(start.epoch)
            self._lead = max(0, start.epoch + has_ended - epoch)
            if not loop.repeat:
                caller.align_lightning(len(loop), loop.count_steps(start))
        loop.set_epoch(epoch + self._lead)


class Looping:
    """The members that every loader and iterator has."""

    _loop: Loop
    _epoch_setter: EpochSetter

    def __len__(self) -> int:
        """Steps in an epoch, the same on every shard."""
        return len(self._loop)

    @property
    def sampler(self) -> EpochSetter:
        """Trainers call its `set_epoch`. It is not the function that decides the order."""
        return self._epoch_setter

    @property
    def batch_sampler(self) -> None:
        """Lightning looks for this wherever there is a `sampler`."""

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless a state from within that epoch has just been loaded."""
        self._loop.note_caller(Caller())
        self._loop.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over, the same on every shard."""
        return self._loop.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on with exactly the records that had not been handed over."""
        self._loop.restore(state)
