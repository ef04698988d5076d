"""What a `Loader` is inside, and what an adapter for another library needs of one."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, are_among
from tfrecord.base.messages import warn
from tfrecord.base.process import PerProcess
from tfrecord.decode.decoder import Batch, Decoder, DeviceDecoder
from tfrecord.feed.groups import Grouping
from tfrecord.feed.loop import Delivery, Loop, Run
from tfrecord.feed.prefetch import BatchMaker, Finished, FinishedGroup, Prefetcher
from tfrecord.feed.staging import is_scattered, with_windows
from tfrecord.inflate.seek import MIN_SPAN_WITH_WINDOW
from tfrecord.order import order
from tfrecord.order.order import Position
from tfrecord.order.schedule import Schedule, Step
from tfrecord.read.reader import Reader
from tfrecord.read.views import View
from tfrecord.schema.rows import Mask
from tfrecord.schema.stand_ins import Padding, Tally, watch_loop

MAX_PASSES = 8  # over compressed data in a shuffled epoch, which makes one for each window
MAX_NAMED_RECORDS = 1024  # in one error

Transform = Callable[[Batch, np.random.Generator], Any]


@dataclass
class Stats:
    batches: int = 0
    records: int = 0
    bytes: int = 0
    wait_seconds: float = 0.0


class Feed:
    def __init__(
        self,
        view: View,
        loop: Loop,
        decoder: Decoder,
        threads: int,
        depth: int,
        transform: Transform | None,
    ) -> None:
        self.view, self.loop, self.decoder, self.transform = view, loop, decoder, transform
        self._threads, self._depth = threads, depth
        self._grouping = Grouping(view, self.batch_size, depth + 2)
        self._idle: PerProcess[Reader] = PerProcess()  # the last epoch's, which keeps its maps
        self._sampler_scatters: bool | None = None
        specs = (view.features or {}).values()
        self.has_mask = any(isinstance(spec, Mask) for spec in specs)
        self._views_records = any(spec.output_type.item == "bytes" for spec in specs)
        self.is_trimmed = False  # an adapter takes the stand-ins out again
        self.stats = Stats()

    @property
    def batch_size(self) -> int:
        return self.loop.schedule.steps.batch_size

    @property
    def _wants_stand_ins(self) -> bool:
        return self.has_mask or self.is_trimmed or self.loop.schedule.steps.last_batch != "partial"

    @property
    def _suspects(self) -> Suspects:
        return Suspects(self.view, self._wants_stand_ins)

    def start(
        self,
        position: Position,
        convert: Callable[[Any], Any] | None = None,
        edit: Callable[[Step], Step] | None = None,
        in_groups: bool = False,
    ) -> Run:
        """The batches from this position on. It leaves the loop where it is.

        Args:
            convert: runs on the loader's threads, after the transform.
            edit: gives the step to take in place of each of the schedule's.
            in_groups: the caller takes a group of steps as one delivery.
        """
        on_device = self.decoder if isinstance(self.decoder, DeviceDecoder) else None
        kind, group_sizes = Prefetcher, self._grouping.begin_run()
        if on_device:
            from tfrecord.feed.submissions import Submitter, size_submissions

            on_device.begin_loop()
            kind, group_sizes = Submitter, size_submissions(on_device, self.view.mean_size, self.batch_size)
        schedule = self.loop.schedule
        is_for_training = (
            schedule.shuffles
            or self._does_sampler_scatter(position.epoch)
            or self.loop.repeat
            or self.loop.trains
        )
        reader = self._idle.pop() or self.view.reader(self.decoder, self._threads, for_epochs=True)
        steps = schedule.from_position(position, self.loop.repeat, group_sizes)
        steps = map(edit, steps) if edit else steps
        if reader.table.compressed and schedule.order != "blocks":
            steps = with_windows(steps, reader, self._threads)
        last_work = _LastWork(self.transform, convert, schedule, self._suspects)
        maker = BatchMaker(
            reader,
            schedule.steps,
            wants_stand_ins=self._wants_stand_ins,
            may_copy=is_for_training,
            may_skip=schedule.steps.num_shards == 1 and not (is_for_training and self.loop.steps_are_counted),
            may_view=not (self._views_records or on_device),
            last_work=last_work if self.transform or convert else None,
        )
        ahead = kind(steps, maker, self._grouping, self._threads, self._depth)
        tally = watch_loop() if self._wants_stand_ins and not self.is_trimmed else None
        return _HandOver(ahead, reader, self.stats, self._idle, in_groups, self.has_mask, tally)

    def describe_failure(self, culprit: str, steps: list[Step]) -> str:
        """Names the records of steps that have been handed over."""
        schedule = self.loop.schedule
        drawn = [next(schedule.from_position(step.at, repeat=False)).draw.ids() for step in steps]
        return self._suspects.describe(culprit, drawn)

    def close(self) -> None:
        self.loop.close()
        if idle := self._idle.pop():
            idle.close()
        self.decoder.close()
        self._grouping.decoder.close()

    def _does_sampler_scatter(self, epoch: int) -> bool:
        """Judged once, by the first ids. It then warns where that is slow."""
        if self._sampler_scatters is None and (sample := self.loop.schedule.sample(epoch)) is not None:
            self._sampler_scatters = is_scattered(sample.peek())
            if self._sampler_scatters and (kind := find_slow_storage(self.view)):
                cure = 'select or mix, and use shuffle="blocks"'
                warn(f"a sampler that jumps about is slow on {kind} files; {cure}")
        return bool(self._sampler_scatters)


def find_slow_storage(view: View) -> str | None:
    """The kind of file that makes reading this data in random order slow, if there is one."""
    table = view.table()
    compressed = np.flatnonzero(table.entries["codec"])
    is_large = table.data_sizes[compressed].sum() > MAX_PASSES * order.WINDOW_BYTES
    wastes_most = is_large and view.mean_size * MAX_PASSES < MIN_SPAN_WITH_WINDOW
    if wastes_most or table.lacks_seek_points:
        return "compressed"
    return "remote" if table.remote else None


@dataclass(frozen=True)
class Suspects:
    """Names the records of batches that somebody else's code has failed on. It reads none of them."""

    view: View
    keeps_rows: bool  # a stand-in takes the row of each record that is left out

    def describe(self, culprit: str, batches: list[Integers]) -> str:
        which = "this batch" if len(batches) == 1 else f"one of these {len(batches)} batches"
        with closing(self.view.reader()) as reader:
            lines = [line for ids in batches for line in self._name_records(reader, ids)]
        return "\n".join([f"{culprit} failed on {which}. Dataset(exclude=...) takes the ids.", *lines])

    def _name_records(self, reader: Reader, ids: Integers) -> Iterator[str]:
        wanted = reader.wanted(ids)
        rows = np.flatnonzero(are_among(ids, wanted)) if self.keeps_rows else np.arange(len(wanted))
        named = zip(rows[:MAX_NAMED_RECORDS], wanted.tolist(), self.view.opened_ids(wanted), strict=False)
        for row, record_id, opened_id in named:
            yield f"  sample {row}, id {opened_id}: {reader.describe(record_id)}"
        if len(wanted) > MAX_NAMED_RECORDS:
            yield f"  and {len(wanted) - MAX_NAMED_RECORDS:,} more"
        if len(wanted) == 0:
            yield "  only stand-ins, which are copies of another of the epoch's records"


@dataclass(frozen=True)
class _LastWork:
    transform: Transform | None
    convert: Callable[[Any], Any] | None
    schedule: Schedule
    suspects: Suspects

    def __call__(self, batch: Batch, step: Step) -> Any:
        if self.transform:
            seed, shard_id = self.schedule.seed, self.schedule.steps.shard_id
            key = order.key_for("transform", seed, step.at.epoch, step.at.consumed, shard_id)
            try:
                batch = self.transform(batch, np.random.default_rng(key))
            except Exception as error:
                _add_note(error, self.suspects.describe("The transform", [step.draw.ids()]))
                raise
        return self.convert(batch) if self.convert else batch


def _add_note(error: Exception, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:
        error.args = (f"{error}\n{note}",)


class _HandOver:
    """The part of each step that takes place on the consumer's thread."""

    def __init__(
        self,
        ahead: Prefetcher,
        reader: Reader,
        stats: Stats,
        idle: PerProcess[Reader],
        in_groups: bool,
        has_mask: bool,
        tally: Tally | None,
    ) -> None:
        self._ahead, self._reader, self._stats, self._idle, self._tally = ahead, reader, stats, idle, tally
        self._batches_in_epoch: int | None = None  # if this run has taken the epoch from its start
        self._has_ended_epoch, self._in_groups, self._has_mask = False, in_groups, has_mask
        self._rest_of_group: Iterator[Delivery] = iter(())

    def next(self) -> Delivery | None:
        if delivery := next(self._rest_of_group, None):
            return delivery
        stats, began = self._stats, time.perf_counter()
        while (finished := self._ahead.next()) is not None:
            is_skipped = isinstance(finished, Finished) and finished.is_skipped
            self._count(finished.step, is_skipped)
            if not is_skipped:
                break
        stats.wait_seconds += time.perf_counter() - began
        if finished is None:
            return None
        if self._tally:
            self._tally.add(finished.step.group_size * finished.step.rows, finished.real)
        if isinstance(finished, FinishedGroup):
            if self._in_groups:
                return Delivery(_count_each(finished, stats), finished.step)
            self._rest_of_group = map(Delivery, _count_each(finished, stats), finished.step.split())
            return next(self._rest_of_group)
        batch = self._reader.decoder.hand_over(finished.batch)
        stats.batches += 1
        stats.records += finished.records
        stats.bytes += finished.bytes
        padding = None if finished.real is None else Padding(finished.real, self._has_mask)
        return Delivery(batch, finished.step, padding)

    def close(self) -> None:
        if self._tally:
            self._tally.is_over = True
        self._ahead.close()
        if self._has_ended_epoch:
            self._reader.gatherer.rest()
            self._idle.get(lambda: self._reader)
        else:
            self._reader.close()

    def _count(self, step: Step, is_skipped: bool) -> None:
        if step.at.consumed == 0:
            self._batches_in_epoch = 0
        self._has_ended_epoch = step.is_last
        if self._batches_in_epoch is None:
            return
        self._batches_in_epoch += not is_skipped
        if step.is_last:
            if not self._batches_in_epoch:
                raise ValueError(
                    f"epoch {step.at.epoch} has no batch: all its records are excluded or damaged"
                )
            self._reader.end_epoch()


def _count_each(group: FinishedGroup, stats: Stats) -> Iterator[Batch]:
    rows = group.step.rows
    for batch, size in zip(group.batches, group.bytes, strict=True):
        stats.batches += 1
        stats.records += rows
        stats.bytes += size
        yield batch
