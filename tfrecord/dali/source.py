"""A loader's outputs as nodes of a DALI graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tfrecord.dali.gpu import GpuHandOff
from tfrecord.decode import Batch
from tfrecord.errors import require
from tfrecord.features import BytesList, Fixed, Mask, Raw, RecordId, Sequence, Spec, Stack
from tfrecord.loader import Loader
from tfrecord.ragged import Ragged, Strings

DataNode = Any
Pipeline = Any
Function = TypeVar("Function")

# Sharing memory costs DALI more for each sample than copying a small one does.
LEAST_SHARED_BYTES = 64 << 10

sources_of: WeakKeyDictionary[Pipeline, list[Source]] = WeakKeyDictionary()


def dali() -> ModuleType:
    return require("nvidia.dali", "dali", "tfrecord.dali")


def unconverted(function: Function) -> Function:
    """DALI's `do_not_convert` without its import: `enable_conditionals` leaves the function alone."""
    vars(function)["autograph_info__"] = None
    return function


def current_pipeline(caller: str) -> Pipeline:
    pipe = dali().Pipeline.current()
    if pipe is None:
        raise RuntimeError(f"call {caller} inside a pipeline's definition, such as a @pipeline_def function")
    return pipe


@unconverted
def external_source(loader: Loader, *, whole_batch: bool = False) -> dict[str, Any]:
    """A DataNode for each of the loader's outputs, on that output's device; T of them for `BytesList(T)`.

    Call it inside a pipeline's definition. The pipeline raises StopIteration at the end of an epoch, and
    `reset()` starts the next.

    Args:
        whole_batch: hand each batch over as one sample, which spares a wide table DALI's cost per sample.
    """
    pipe = current_pipeline("external_source")
    if not isinstance(loader, Loader):
        raise TypeError(f"external_source takes a tfrecord.Loader, not {type(loader).__name__}")
    dataset, batch_size = loader._schedule.dataset, loader._schedule.steps.batch_size
    if not dataset._features:
        raise ValueError("DALI takes features, so give the Dataset some; Payload() is the whole record")
    for name, spec in dataset._features.items():
        _check_output(name, spec, whole_batch)
    if not whole_batch and 0 < pipe.max_batch_size < batch_size:
        raise ValueError(
            f"the loader has batch_size={batch_size}, but the pipeline only {pipe.max_batch_size}; "
            "make them the same"
        )
    device_id = getattr(loader._decoder, "device_id", None)
    if None not in (device_id, pipe.device_id) and device_id != pipe.device_id:
        raise ValueError(
            f"the loader is on cuda:{device_id}, but the pipeline has device_id={pipe.device_id}"
        )

    source = Source(loader, whole_batch)
    sources_of.setdefault(pipe, []).append(source)
    record_bytes = int(dataset._catalog.data_sizes.sum()) // max(1, len(dataset))
    nodes = {}
    for name, spec in dataset._features.items():
        if isinstance(spec, BytesList) and spec.count:
            nodes[name] = [source.node(name, item, record_bytes // spec.count) for item in range(spec.count)]
        else:
            row_bytes = _row_bytes(spec) or record_bytes
            nodes[name] = source.node(name, None, row_bytes * batch_size if whole_batch else row_bytes)
    return nodes


class Epochs:
    """A loader's batches, with None after each epoch."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._loop: Generator[Batch, None, None] | None = None

    def __call__(self) -> Batch:
        self._loop = self._loop or iter(self._loader)
        try:
            return next(self._loop)
        except StopIteration:
            self._loop = None
            return None
        except BaseException:
            # A pipeline survives this. Its next run must try that batch again, not seem to end the epoch.
            self._loop = None
            self._loader._go_to(self._loader._position, resume=True)
            raise


class Source:
    """Gives the nodes of one loader the same batch, in whatever order DALI asks for them."""

    def __init__(self, loader: Loader, whole_batch: bool) -> None:
        self.loader, self.whole_batch = loader, whole_batch
        self.next_batch: Callable[[], Batch] = Epochs(loader)
        self._on_gpu: frozenset[str] = getattr(loader._decoder, "device_outputs", frozenset())
        self._gpu = GpuHandOff(loader._decoder.device_id) if self._on_gpu else None  # type: ignore[attr-defined]
        self.has_run = False
        self._batch: Batch = None
        self._served: set[object] | None = None

    def node(self, name: str, item: int | None, sample_bytes: int) -> DataNode:
        """An operator for each output, since DALI then skips the unused ones, and without a warning."""
        if self._gpu and name in self._on_gpu:
            options = {"device": "gpu", "cuda_stream": self._gpu.stream.ptr, "no_copy": False}
            arrange = _for_gpu
        elif sample_bytes >= LEAST_SHARED_BYTES:
            options, arrange = {"no_copy": True}, _for_sharing
        else:
            options, arrange = {"no_copy": False}, _for_copying

        def samples() -> Any:
            output = self._batch_for((name, item))[name]
            if self.whole_batch:
                return arrange(output[None])
            return arrange(output if item is None else [row[item] for row in output])

        return dali().fn.external_source(samples, batch=True, **options)

    def _batch_for(self, node: object) -> Batch:
        if self._served is None or node in self._served:  # so this is a new iteration
            self.has_run, self._served, self._batch = True, None, None
            self._batch = self._gpu.take(self.next_batch) if self._gpu else self.next_batch()
            self._served = set()
        self._served.add(node)
        if self._batch is None:
            raise StopIteration
        return self._batch


def _check_output(name: str, spec: Spec, whole_batch: bool) -> None:
    if isinstance(spec, BytesList) and spec.count is None:
        raise ValueError(f"{name!r} is a list of lists, which DALI has no type for; give BytesList a count")
    if isinstance(spec, Sequence) and not isinstance(spec.spec, Fixed):
        raise ValueError(
            f"{name!r} is a list of lists, which DALI has no type for; it takes only a Sequence of Fixed"
        )
    if isinstance(spec, Raw) and np.dtype(spec.dtype).kind == "c":
        raise ValueError(f"{name!r} is {spec.dtype}, which DALI has no type for; read it as pairs of floats")
    if whole_batch and _row_bytes(spec) is None:
        raise ValueError(f"whole_batch=True takes dense outputs only, but {name!r} is {spec!r}")


def _row_bytes(spec: Spec) -> int | None:
    """None unless the output is dense."""
    if isinstance(spec, Fixed | Raw) and not isinstance(spec.shape, str) and -1 not in spec.shape:
        return math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
    if isinstance(spec, Stack):
        return len(list(spec.keys)) * np.dtype(spec.dtype).itemsize
    return {RecordId: 8, Mask: 1}.get(type(spec))


def _for_sharing(output: Any) -> Any:
    """DALI holds the arrays for as long as it needs them, and a loader never overwrites what is held."""
    # Even a dense array goes row by row, so that DALI's threads share the copy to a pipeline's output.
    return dali().tensors.TensorListCPU(list(output), contiguous=False)


def _for_copying(output: Any) -> Any:
    if isinstance(output, Ragged) and not isinstance(output, Strings) and not output._shapes:
        lengths = output.lengths
        if lengths[0] and (lengths == lengths[0]).all():  # one array, then, with no Python for each row
            output = output.values.reshape(len(output), *output[0].shape)
    return dali().tensors.TensorListCPU(output) if isinstance(output, np.ndarray) else _for_sharing(output)


def _for_gpu(output: Any) -> Any:
    return list(output) if isinstance(output, Ragged) else output
