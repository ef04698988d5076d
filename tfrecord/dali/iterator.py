"""Loops over a pipeline, and keeps a position that allows for what DALI has prefetched."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from tfrecord.dali.source import Pipeline, Source, dali, sources_of
from tfrecord.dataset import at_least
from tfrecord.decode import Batch
from tfrecord.loader import ANOTHER_LOOP, Loader
from tfrecord.prefetch import Position


class Iterator:
    """Runs a pipeline that has one `external_source` or `reader`. A loop is an epoch.

    A batch is a dict of PyTorch tensors, with a list of them where the samples differ in shape.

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
        pipe.build()
        if (count := len(pipe.output_dtype())) != len(self._names):
            raise ValueError(f"the pipeline has {count} outputs, but output_map is {self._names}")

        source = _only_source(pipe)
        if not isinstance(source.next_batch, Lookahead):
            source.next_batch = Lookahead(source.loader, stale=source.has_run)
        self._pipe, self._loader, self._whole_batch = pipe, source.loader, source.whole_batch
        self._ahead: Lookahead = source.next_batch

    def __len__(self) -> int:
        """Steps in an epoch, the same on every shard."""
        return self._loader._schedule.step_count(self._ahead.position.epoch)

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        self._ahead.take_back()
        self._loader._begin_loop()
        self._ahead.consumer = loop = object()
        return self._batches(loop)

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless a state from within that epoch has just been loaded."""
        epoch = at_least(0, "epoch", epoch)
        self._ahead.take_back()
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A `Loader`'s state, which counts what has come out of the pipeline, not what has gone in."""
        return self._loader._schedule.state(self._ahead.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on with exactly the records that had not come out."""
        position = self._loader._schedule.position(state)
        self._ahead.take_back()
        self._loader._go_to(position, resume=True)

    def _batches(self, loop: object) -> Generator[dict[str, Any], None, None]:
        ahead, epoch_ended = self._ahead, False
        try:
            while not epoch_ended:
                if ahead.consumer is not loop:
                    raise RuntimeError(ANOTHER_LOOP)
                if ahead.stale:
                    self._drain()
                try:
                    outputs = self._pipe.run()
                except StopIteration:
                    break
                batch = dict(zip(self._names, map(self._to_torch, outputs), strict=True))
                ahead.begins.popleft()
                if epoch_ended := self._loader._ends_loop(ahead.position):
                    ahead.take_back()
                yield batch
                del batch, outputs
            if not epoch_ended and ahead.error:
                raise ahead.error
        finally:
            if ahead.consumer is loop:
                ahead.take_back()

    def _drain(self) -> None:
        """DALI ignores `reset()` until its source has ended and its queue is empty."""
        with suppress(StopIteration):
            while True:
                self._pipe.run()
        self._pipe.reset()
        self._ahead.stale = False

    def _to_torch(self, samples: Any) -> Any:
        if self._whole_batch:
            return self._tensor(samples[0])
        if samples.is_dense_tensor():
            return self._tensor(samples.as_tensor())
        tensors = [self._tensor(sample) for sample in samples]
        return self._torch.stack(tensors) if len({each.shape for each in tensors}) == 1 else tensors

    def _tensor(self, source: Any) -> Any:
        tensor = self._torch.from_dlpack(source)
        if not self._pipe.exec_dynamic:  # the older executor overwrites its outputs in a later run
            tensor = tensor.clone()
            if tensor.is_cuda:
                self._torch.cuda.current_stream(tensor.device).synchronize()
        return tensor


class Lookahead:
    """Stands between a loader and a pipeline, and remembers where each batch inside the pipeline began."""

    def __init__(self, loader: Loader, stale: bool) -> None:
        self._loader = loader
        self._loop: Generator[Batch, None, None] | None = None
        self.begins: deque[Position] = deque()
        self.error: Exception | None = None
        self.stale = stale  # the pipeline must be drained and reset, and gets no batch until then
        self.consumer: object = None  # the loop that may run

    @property
    def position(self) -> Position:
        return self.begins[0] if self.begins else self._loader._position

    def __call__(self) -> Batch:
        """The next batch, or None. An error ends the input too, so that the good batches come out first."""
        if self.stale:
            return None
        try:
            self._loop = self._loop or iter(self._loader)
            begin = self._loader._position
            batch = next(self._loop, None)
        except Exception as error:
            self.error = error
            return None
        if batch is not None:
            self.begins.append(begin)
        return batch

    def take_back(self) -> None:
        """Stops the loader, and returns it to the first batch that has not come out of the pipeline."""
        self.stale = self.stale or self._loop is not None or self.error is not None
        if self._loop is not None:
            self._loop.close()
        if self.begins:
            self._loader._go_to(self.begins[0], resume=False)
        self._loop = self.error = None
        self.begins.clear()


def _only_source(pipe: Pipeline) -> Source:
    sources = sources_of.get(pipe, [])
    if len(sources) != 1:
        raise ValueError(
            f"Iterator needs one tfrecord.dali.external_source or reader in the pipeline, not {len(sources)}"
        )
    return sources[0]
