"""What Lightning, Fabric, accelerate and Hugging Face's Trainer expect to find inside a DataLoader."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from tfrecord.base.messages import warn
from tfrecord.feed.feed import Feed
from tfrecord.feed.loop import Delivery, EpochSetter, MappedRun, Run
from tfrecord.order.order import Position
from tfrecord.order.schedule import Step
from tfrecord.schema.stand_ins import find_real_rows, mark_stand_ins
from tfrecord.torch.tensors import as_tensors, pin


class TensorFeed:
    """A feed's batches as tensors. Once accelerate has prepared it, it acts as that library's loaders do."""

    # accelerate reads these two, in `accumulate` and `gather_for_metrics`.
    end_of_dataloader = False
    remainder = 0  # the real rows of all ranks in the last step

    def __init__(self, feed: Feed, pin_memory: bool) -> None:
        self._feed, self.loop, self._pin_memory = feed, feed.loop, pin_memory
        self.has_given_sharded_len = False
        self._gradient_state: Any = None  # an accelerator's, as is the device
        self._device: Any = None

    def batches(self) -> Generator[Any, None, None]:
        batches = self.loop.batches(self._start)
        return batches if self._gradient_state is None else self._report_to_accelerate(batches)

    def prepare(self, accelerator: Any, moves_batches: bool | None) -> None:
        """Takes the settings with which the accelerator would have wrapped a DataLoader."""
        if accelerator.num_processes > 1 and accelerator.split_batches:
            raise ValueError(
                "a Loader's batch_size is that of one process, so it cannot follow split_batches=True; leave "
                "that out, and divide batch_size by accelerator.num_processes"
            )
        if accelerator.num_processes > 1 and self.has_given_sharded_len and self._gradient_state is None:
            raise ValueError(
                "len(loader) was taken before accelerator.prepare. It already counts one process's steps, "
                "and a prepared scheduler steps once for each process, so a schedule made from it would "
                "end too soon. Prepare the loader first, and then give the scheduler "
                "len(loader) * accelerator.num_processes steps for each epoch"
            )
        moves_batches = accelerator.device_placement if moves_batches is None else moves_batches
        self._gradient_state = accelerator.gradient_state
        self._device = accelerator.device if moves_batches else None
        loop, steps = self.loop, self.loop.schedule.steps
        for_gather = accelerator.even_batches and not loop.repeat
        loop.schedule = replace(loop.schedule, steps=replace(steps, for_gather=for_gather))
        loop.steps_are_counted = True

    def _convert(self, delivery: Delivery) -> Delivery:
        """On the consumer's thread, whose current stream is the one that will read a GPU's batch."""
        if self._gradient_state is not None:
            self._note_end(delivery.step)
        if delivery.step.group_size > 1:
            return Delivery(map(self._place, delivery.batch), delivery.step)
        batch = mark_stand_ins(self._place(delivery.batch), find_real_rows(delivery.batch))
        return Delivery(batch, delivery.step, delivery.padding)

    def _place(self, batch: Any) -> Any:
        batch = as_tensors(batch)
        if self._device is None:
            return batch
        return sys.modules["accelerate"].utils.send_to_device(batch, self._device)

    def _start(self, position: Position) -> Run:
        # CUDA is first asked for here, since a process that has asked cannot fork its ranks.
        if self._pin_memory and not torch.cuda.is_available():
            self._pin_memory = False
            warn("pin_memory has no effect, since PyTorch finds no CUDA device")
        convert = partial(_pin, torch.cuda.current_device()) if self._pin_memory else None
        return MappedRun(self._convert, self._feed.start(position, convert, in_groups=True))

    def _note_end(self, step: Step) -> None:
        self.end_of_dataloader = step.is_last and not self.loop.repeat
        count = step.then.consumed - step.at.consumed
        self.remainder = count if count < self.loop.schedule.steps.size else 0

    def _report_to_accelerate(self, batches: Iterator[Any]) -> Generator[Any, None, None]:
        state = self._gradient_state
        state._add_dataloader(self)  # noqa: SLF001
        try:
            yield from batches
        finally:
            self.end_of_dataloader = False
            if state.initialized:
                state._remove_dataloader(self)  # noqa: SLF001


def _pin(device: int, batch: Any) -> Any:
    torch.cuda.set_device(device)  # or the threads of every rank would make a context on GPU 0
    return mark_stand_ins(pin(batch), find_real_rows(batch))


class StepSampler(EpochSetter, DistributedSampler, BatchSampler):  # type: ignore[misc]
    """A loader's `sampler`.

    As a DistributedSampler, it keeps Lightning and Fabric from sharding the loader again.

    As a BatchSampler, it serves accelerate's `skip_first_batches`, with which the Trainer resumes. That
    builds a DataLoader from a loader's `dataset`, `sampler` and `collate_fn`, and drops the sampler's first
    items. These hold no ids, so the DataLoader reads nothing. They only count steps, and `collate` gives the
    loader's own batch for the step that has been reached.
    """

    def __init__(self, feed: TensorFeed, arguments: dict[str, Any]) -> None:
        EpochSetter.__init__(self, feed.loop)
        self._feed, self.arguments = feed, arguments
        self._position = Position(0)
        self._batches: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return len(self._loop)

    def __iter__(self) -> Iterator[list[int]]:
        loop, self._batches = self._loop, None
        knows_epoch = loop.knows_epoch or not loop.schedule.epochs_differ
        loop.take_shard(seek_mesh=True)
        epoch = loop.next_start.epoch
        try:
            for number, position in enumerate(loop.schedule.list_positions(epoch)):
                if number and self._batches is None and not knows_epoch:
                    raise ValueError(
                        "batches are being skipped in a loader that has not been told its epoch. Call "
                        "loader.set_epoch(epoch) before skip_first_batches. The Trainer of transformers 5.0 "
                        "to 5.9 calls them in the other order, so upgrade that"
                    )
                self._position = position
                yield []
            if self._batches is None:  # every step was skipped
                loop.seek(Position(epoch + 1), resumes=False)
            elif not loop.repeat:
                next(self._batches, None)  # which ends the epoch
        finally:
            self._batches = None

    def collate(self, rows: list[Any]) -> Any:
        if rows:
            raise TypeError(
                "a DataLoader is being built from a tfrecord.torch.Loader's parts, which would lose its "
                "options. The loader takes its shard by itself; in Keras, set auto_shard_dataset=False"
            )
        if self._batches is None:
            self._loop.seek(self._position)
            self._batches = self._feed.batches()
        return next(self._batches)
