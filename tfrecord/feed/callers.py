"""What can only be told from the calling frames, since the trainers call a loader alike for unlike ends."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Sized
from types import FrameType

FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
TRAINERS = (*FIT_LOOPS, "transformers")  # they set the epoch of training loaders only
# They plan by `len(loader)`. Lightning, for one, would not validate after an epoch that ended a step early.
STEP_COUNTERS = ("lightning", "lightning_fabric", "pytorch_lightning", "transformers", "keras")
# What they call an epoch is only their wrapper's count of loops, which includes looks and restarts from 0.
LOOP_COUNTERS = ("lightning.fabric.wrappers", "lightning_fabric.wrappers", "keras")


class Caller:
    """The nearest frame outside this package."""

    def __init__(self) -> None:
        self._frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        # Lightning and Fabric share `_set_sampler_epoch`.
        while self._frame and (self.is_in("tfrecord") or self._frame.f_code.co_name == "_set_sampler_epoch"):
            self._frame = self._frame.f_back

    def is_in(self, *modules: str) -> bool:
        """Any of these modules or packages."""
        own = f"{self._frame and self._frame.f_globals.get('__name__')}."
        return own.startswith(tuple(f"{each}." for each in modules))

    def is_looking(self) -> bool:
        """Whether its line says `next(iter(...))`. Wrappers, such as Fabric's, are generators."""
        frame = self._frame
        while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
            frame = frame.f_back
        return frame is not None and {"next", "iter"} <= _list_names_in_line(frame)

    def check_keras_fit(self, loader: Sized) -> None:
        """Given a generator, Keras keeps its first two batches, and makes each later epoch of those."""
        frame = self._frame if self.is_in("keras.src.trainers.data_adapters.generator_data_adapter") else None
        while frame and not (frame.f_code.co_name == "fit" and "initial_epoch" in frame.f_locals):
            frame = frame.f_back
        if frame is None:
            return
        given = frame.f_locals
        epochs, each = given["epochs"] - given["initial_epoch"], given.get("steps_per_epoch")
        if "epoch" in given:  # training has begun, so this is its validation
            each = None
        if epochs > 1 and not (each and each * epochs <= len(loader)):
            raise ValueError(
                f"iter(loader) is one epoch, and Keras would make the rest of its {epochs} epochs of the "
                "first two batches. Give fit a tfrecord.torch.Loader itself, or pass repeat=True to the "
                "loader and steps_per_epoch to fit"
            )

    def align_lightning(self, steps: int, steps_left: int) -> None:
        """Lightning resumes by its count of batches, and ends the epoch when that reaches `len(loader)`.

        On other shards, or with another batch size, it would drop the epoch's last records or its validation.
        """
        if not (self._frame and self.is_in(*FIT_LOOPS)):
            return
        fit = self._frame.f_locals["self"]
        if fit.restarting and fit.max_batches == steps and len(fit._combined_loader.flattened) == 1:  # noqa: SLF001
            progress = fit.epoch_loop.batch_progress
            shift = steps - (0 if progress.is_last_batch else steps_left) - progress.current.ready
            for name in ("ready", "started", "processed", "completed"):
                setattr(progress.current, name, getattr(progress.current, name) + shift)


def _list_names_in_line(frame: FrameType) -> set[object]:
    spans = [range(start, stop) for start, stop, line in frame.f_code.co_lines() if line == frame.f_lineno]
    return {
        each.argval
        for each in dis.get_instructions(frame.f_code)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and any(each.offset in span for span in spans)
    }
