"""Loops over a pipeline, and keeps a position that allows for what DALI has prefetched."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from tfrecord.base.workers import Cancelled
from tfrecord.dali.source import Pipeline, PipelineInput, dali, inputs_of
from tfrecord.decode.decoder import Batch
from tfrecord.feed.loop import Delivery, EpochSetter, Looping, Run
from tfrecord.order.schedule import Position, Step


class Iterator(Looping):
    """Runs a pipeline that has one `external_source` or `reader`. A loop is an epoch.

    A batch is a dict of PyTorch tensors, with a list of them where the samples differ in shape. The state is
    a `Loader`'s, and counts what has come out of the pipeline, not what has gone in.

    Args:
        output_map: a name for each of the pipeline's outputs.
    """

    def __init__(self, pipe: Pipeline, output_map: Iterable[str]) -> None:
        if not isinstance(pipe, dali().Pipeline):
            raise TypeError(f"Iterator takes one DALI pipeline, not {type(pipe).__name__}")
        self._names = [output_map] if isinstance(output_map, str) else list(output_map)
        if len(set(self._names)) != len(self._names):
            raise ValueError(f"the names in output_map must differ, but are {self._names}")
        try:
            self._torch = import_module("torch")
        except ImportError as error:
            raise ImportError("tfrecord.dali.Iterator needs PyTorch: pip install torch") from error
        self._on_host, self._plain_host = dali().tensors.TensorCPU, (dali().backend.DLDeviceType.kDLCPU, 0)
        pipe.build()
        if (count := len(pipe.output_dtype())) != len(self._names):
            raise ValueError(f"the pipeline has {count} outputs, but output_map is {self._names}")

        self._pipe, self._input = pipe, _only_input(pipe)
        self._loop = self._input.feed.loop
        self._epoch_setter = EpochSetter(self._loop)

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        return self._loop.batches(partial(PipelineRun, self._pipe, self._input, self._to_batch))

    def _to_batch(self, outputs: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self._names, map(self._to_torch, outputs), strict=True))

    def _to_torch(self, samples: Any) -> Any:
        if self._input.whole_batch:
            return self._tensor(samples[0])
        if samples.is_dense_tensor():
            return self._tensor(samples.as_tensor())
        tensors = [self._tensor(sample) for sample in samples]
        return self._torch.stack(tensors) if len({each.shape for each in tensors}) == 1 else tensors

    def _tensor(self, source: Any) -> Any:
        if isinstance(source, self._on_host):  # pinned, it would call itself a kind that PyTorch refuses
            source = source.__dlpack__(dl_device=self._plain_host)
        tensor = self._torch.from_dlpack(source)
        if not self._pipe.exec_dynamic:  # the older executor overwrites its outputs in a later run
            tensor = tensor.clone()
            if tensor.is_cuda:
                self._torch.cuda.current_stream(tensor.device).synchronize()
        return tensor


class PipelineRun:
    """A loader's run, seen at the far end of a pipeline."""

    def __init__(
        self, pipe: Pipeline, source: PipelineInput, convert: Callable[[Any], Any], position: Position
    ) -> None:
        self._pipe, self._feed, self._convert = pipe, source.feed, convert
        if source.has_run:
            _drain(pipe, source)
        self._intake = source.next_batch = Intake(source.feed.start(position))

    def next(self) -> Delivery | None:
        try:
            outputs = self._pipe.run()
        except StopIteration:
            outputs = None
        except Exception as error:
            self._name_records(error)
            raise
        if outputs is not None:
            return Delivery(self._convert(outputs), self._intake.inside.popleft())
        if self._intake.error:
            raise self._intake.error
        return None

    def close(self) -> None:
        self._intake.close()

    def _name_records(self, error: Exception) -> None:
        """An external source cannot set DALI's `source_info`, so DALI's own message names no record."""
        # The older executor raises at once, ahead of the good batches in its queue.
        if steps := list(self._intake.inside)[: 1 if self._pipe.exec_dynamic else None]:
            error.args = (f"{error}\n\n{self._feed.describe_failure('The pipeline', steps)}",)


class Intake:
    """Feeds a pipeline, and remembers the step of each batch inside it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.inside: deque[Step] = deque()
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
        self.inside.append(delivery.step)
        return delivery.batch

    def close(self) -> None:
        self.error = Cancelled()
        self._run.close()


def _drain(pipe: Pipeline, source: PipelineInput) -> None:
    """DALI ignores `reset()` until its source has ended and its queue is empty."""
    source.next_batch = lambda: None
    with suppress(StopIteration):
        while True:
            pipe.run()
    pipe.reset()


def _only_input(pipe: Pipeline) -> PipelineInput:
    inputs = inputs_of.get(pipe, [])
    if len(inputs) != 1:
        raise ValueError(
            f"Iterator needs one tfrecord.dali.external_source or reader in the pipeline, not {len(inputs)}"
        )
    return inputs[0]
