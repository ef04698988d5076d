"""Runs a pipeline from any position, and knows which step and random state each batch that comes out has."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.workers import Cancelled
from tfrecord.dali.source import Pipeline, PipelineInput
from tfrecord.decode.decoder import Batch
from tfrecord.feed.loop import Delivery, Run
from tfrecord.order.epochs import Draw
from tfrecord.order.order import Position
from tfrecord.order.schedule import Schedule, Step
from tfrecord.schema.stand_ins import Padding, find_real_rows, mark_stand_ins

# In DALI's checkpoint, each random operator has its seed, and then how far it has drawn.
OPERATOR_SEED = re.compile(rb"Philox_[0-9A-F]{16}_")
OPERATOR_COUNTER = re.compile(rb"(?<=%s)[0-9A-F]{16}" % OPERATOR_SEED.pattern)
COUNTS_PER_EPOCH = 1 << 40  # an operator counts one for each sample


class Runner:
    """Owns a pipeline. `convert` makes a batch of its outputs."""

    def __init__(self, pipe: Pipeline, source: PipelineInput, convert: Callable[[Any], Batch]) -> None:
        self.pipe, self.source, self.convert, self.feed = pipe, source, convert, source.feed
        self.feed.loop.queue = None  # whatever the pipeline has prefetched will be thrown away
        # After the last batch that came out. DALI could no longer give it once an operator has failed.
        self.checkpoint: bytes | None = pipe.checkpoint() if pipe._enable_checkpointing else None  # noqa: SLF001
        self._loaded: bytes | None = None
        self.wraps_around = False  # a last batch is filled from its epoch's first, and not with stand-ins

    @property
    def can_restore(self) -> bool:
        """The older executor takes a checkpoint only before its first run."""
        return self.checkpoint is not None and (self.pipe.exec_dynamic or not self.source.has_run)

    def start(self, position: Position, resumes: bool) -> PipelineRun:
        """Neither the batches that are thrown away nor a look after a resume use up random numbers.

        An epoch's draws begin at a place that its number gives, so `set_epoch` alone resumes there. That is
        all that Lightning does with a checkpoint from an epoch's end.
        """
        has_discarded = self.source.has_run and self._drain()
        if self.checkpoint and self.pipe.exec_dynamic:
            wanted = self._loaded if resumes and self._loaded else self.checkpoint
            if position.consumed == 0 and not self.feed.loop.repeat:
                wanted = OPERATOR_COUNTER.sub(b"%016X" % (position.epoch * COUNTS_PER_EPOCH % 2**64), wanted)
            if has_discarded or wanted != self.checkpoint:
                self._restore(wanted)
        return PipelineRun(self, position)

    def save_random_state(self) -> str:
        """One value, since `torch.distributed.checkpoint` may keep each value from another rank."""
        shard_id = self.feed.loop.schedule.steps.shard_id
        return f"{shard_id}:{b64encode(self.checkpoint or b'').decode()}"

    def load_random_state(self, saved: str | None, is_same_pipeline: bool) -> None:
        """From another shard's state it takes how far each operator has drawn, and keeps its own seeds."""
        self._loaded = None
        shard_id, _, encoded = (saved or "").partition(":")
        if not (self.checkpoint and (checkpoint := b64decode(encoded))):
            return
        if not (is_same_pipeline and int(shard_id) == self.feed.loop.schedule.steps.shard_id):
            seeds = iter(OPERATOR_SEED.findall(self.checkpoint))
            checkpoint = OPERATOR_SEED.sub(lambda theirs: next(seeds, theirs[0]), checkpoint)
        if self.source.has_run:
            self._drain()
        try:
            self._restore(checkpoint)
        except RuntimeError as error:
            raise ValueError(
                "the state is of a pipeline with other operators; delete its key 'random' to resume the "
                "records alone"
            ) from error
        self._loaded = checkpoint

    def _restore(self, checkpoint: bytes) -> None:
        # DALI's public way is an argument of the pipeline, which is made before a trainer loads any state.
        self.pipe._pipe.RestoreFromSerializedCheckpoint(checkpoint)  # noqa: SLF001
        self.checkpoint = checkpoint

    def _drain(self) -> bool:
        """Whether it threw batches away. DALI ignores `reset()` until the source and the queue have ended."""
        had_batches, self.source.next_batch = not self.pipe.empty(), lambda: None
        with suppress(StopIteration):
            while True:
                self.pipe.run()
        self.pipe.reset()
        return had_batches


class PipelineRun:
    """A loader's run, seen at the far end of a pipeline."""

    def __init__(self, runner: Runner, position: Position) -> None:
        self._runner = runner
        self._wrapped: dict[Position, NDArray[np.bool_]] = {}  # the rows of a step that are its own
        edit = (
            partial(_wrap_around, runner.feed.loop.schedule, self._wrapped) if runner.wraps_around else None
        )
        self._intake = runner.source.next_batch = Intake(runner.feed.start(position, edit=edit))

    def next(self) -> Delivery | None:
        runner = self._runner
        try:
            outputs = runner.pipe.run()
        except StopIteration:
            outputs = None
        except Exception as error:
            self._name_records(error)
            raise
        if outputs is None:
            if self._intake.error:
                raise self._intake.error
            return None
        batch, (step, real) = runner.convert(outputs), self._intake.inside.popleft()
        if runner.checkpoint is not None:
            runner.checkpoint = runner.pipe.checkpoint()
        if (own := self._wrapped.pop(step.at, None)) is not None:
            real = own if real is None else own & real
        if real is None:
            return Delivery(batch, step)
        if runner.feed.is_trimmed:
            return Delivery({name: output[np.flatnonzero(real)] for name, output in batch.items()}, step)
        if not runner.source.whole_batch:  # which leaves the pipeline free to change the rows
            mark_stand_ins(batch, real)
        return Delivery(batch, step, Padding(real, runner.feed.has_mask))

    def close(self) -> None:
        self._intake.close()

    def _name_records(self, error: Exception) -> None:
        """An external source cannot set DALI's `source_info`, so DALI's own message names no record."""
        # The older executor raises at once, ahead of the good batches in its queue.
        if steps := [step for step, _ in self._intake.inside][
            : 1 if self._runner.pipe.exec_dynamic else None
        ]:
            error.args = (f"{error}\n\n{self._runner.feed.describe_failure('The pipeline', steps)}",)


def _wrap_around(schedule: Schedule, wrapped: dict[Position, NDArray[np.bool_]], step: Step) -> Step:
    if not step.is_last or len(ids := step.draw.ids()) == step.rows:
        return step
    wrapped[step.at] = np.arange(step.rows) < len(ids)
    first = next(schedule.from_position(Position(step.at.epoch), repeat=False)).draw.ids()
    return step._replace(draw=Draw(np.concatenate([ids, first[: step.rows - len(ids)]]).copy))


class Intake:
    """Feeds a pipeline, and remembers the step of each batch inside it, and which rows are no stand-ins."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.inside: deque[tuple[Step, NDArray[np.bool_] | None]] = deque()
        self.error: BaseException | None = None

    def __call__(self) -> Batch:
        """The next batch, or None. An error ends the input too, so that the good batches come out first."""
        try:
            delivery = None if self.error else self._run.next()
        except (Exception, Cancelled) as error:
            self.error = error
            return None
        if delivery is None:
            return None
        self.inside.append((delivery.step, find_real_rows(delivery.batch)))
        return delivery.batch

    def close(self) -> None:
        self.error = Cancelled()
        self._run.close()


class ZippedRun:
    """The same steps of several pipelines, each on its own shard. A batch is a list of theirs."""

    def __init__(self, runners: list[Runner], position: Position) -> None:
        resumes = runners[0].feed.loop.resumes
        self._runs = [runner.start(position, resumes) for runner in runners]

    def next(self) -> Delivery | None:
        deliveries = [each for run in self._runs if (each := run.next())]
        if not deliveries:
            return None
        if [each.step.at for each in deliveries] != [deliveries[0].step.at] * len(self._runs):
            raise ValueError(
                "one pipeline has no record left for a step that another takes; make them shards of one "
                "data set, or give each its own iterator"
            )
        padding = deliveries[0].padding if len(deliveries) == 1 else None
        return Delivery([each.batch for each in deliveries], deliveries[0].step, padding)

    def close(self) -> None:
        for run in self._runs:
            run.close()
