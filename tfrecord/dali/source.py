"""A loader's outputs as nodes of a DALI graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from tfrecord.base.messages import require
from tfrecord.dali.epochs import Epochs, is_under_dalis_iterator
from tfrecord.dali.gpu import GpuNodes
from tfrecord.dali.samples import Samples
from tfrecord.decode.decoder import Batch
from tfrecord.feed.feed import Feed
from tfrecord.format.encoding import is_bfloat16, widen_bfloat16
from tfrecord.loader import Loader
from tfrecord.schema.output import OutputType
from tfrecord.schema.spec import Spec, output_types

Pipeline = Any
Function = TypeVar("Function")

# Sharing memory costs DALI more for each sample than copying a small one does.
MIN_SHARED_BYTES = 64 << 10

inputs_of: WeakKeyDictionary[Pipeline, list[PipelineInput]] = WeakKeyDictionary()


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
    """A DataNode for each of the loader's outputs, on that output's device; a list of them for a list of T.

    Call it inside a pipeline's definition. The pipeline raises StopIteration at the end of an epoch, and
    `reset()` starts the next.

    Args:
        whole_batch: hand each batch over as one sample, which spares a wide table DALI's cost per sample.
    """
    pipe = current_pipeline("external_source")
    if not isinstance(loader, Loader):
        raise TypeError(f"external_source takes a tfrecord.Loader, not {type(loader).__name__}")
    feed = loader.__tfrecord__()
    if feed.transform is not None:
        raise ValueError("DALI takes a loader's own outputs, so do the work of its transform in the pipeline")
    if not feed.view.features:
        raise ValueError("DALI takes features, so give the Dataset some; Payload() is the whole record")
    for name, spec in feed.view.features.items():
        _check_output(name, spec, whole_batch)
    if not whole_batch and 0 < pipe.max_batch_size < feed.batch_size:
        raise ValueError(
            f"the loader has batch_size={feed.batch_size}, but the pipeline only {pipe.max_batch_size}; "
            "make them the same"
        )

    source = PipelineInput(feed, pipe, whole_batch)
    inputs_of.setdefault(pipe, []).append(source)
    return {name: source.nodes(name, output) for name, output in output_types(feed.view.features).items()}


class ReaderOptions(NamedTuple):
    """What DALI's iterators would ask of its reader."""

    name: str | None
    pads: bool
    epoch_size: int


class PipelineInput:
    """Gives the nodes of one loader the same batch, in whatever order DALI asks for them."""

    def __init__(self, feed: Feed, pipe: Pipeline, whole_batch: bool) -> None:
        self.feed, self.whole_batch = feed, whole_batch
        self.next_batch: Callable[[], Batch] = Epochs(feed, pipe)  # None ends an epoch
        self.has_run = False
        self.reader: ReaderOptions | None = None  # if `reader` made the loader
        self._pipe, self._is_restored = ref(pipe), pipe._checkpoint is not None  # noqa: SLF001
        self._gpu = None if feed.decoder.device_id is None else GpuNodes(feed.decoder, pipe, whole_batch)
        self._is_copied_at_once = type(pipe) is dali().Pipeline  # one in debug mode keeps what it is given
        self._record_size = feed.view.mean_size
        self._batch: Batch = None
        self._served: set[object] | None = None

    def nodes(self, name: str, output: OutputType, path: tuple[int, ...] = ()) -> Any:
        """A node, or lists of them as the output has lists. `path` says which item of each list is meant."""
        if len(path) < len(output.lists):
            return [self.nodes(name, output, (*path, item)) for item in range(output.lists[len(path)] or 0)]
        is_widened = is_bfloat16(output.dtype)  # DALI has no such type, and float32 holds each value
        if self._gpu and name in self.feed.decoder.device_outputs:
            if is_widened:
                raise ValueError(
                    f"DALI takes the bfloat16 of {name!r} as float32; give the loader host=[{name!r}]"
                )
            return self._gpu.node(lambda: self._batch_for((name, path))[name])
        sample_size = output.row_size or self._record_size / math.prod(filter(None, output.lists))
        is_shared = sample_size * (self.feed.batch_size if self.whole_batch else 1) >= MIN_SHARED_BYTES
        lists = Samples(dali().tensors, self._is_copied_at_once)
        is_one_array = output.item != "text" and not path and not is_widened
        arrange = lists.for_copying if is_one_array and not is_shared else lists.for_sharing

        def samples(_iteration: int) -> Any:  # with no argument, DALI would warn when it checkpoints
            rows = self._batch_for((name, path))[name]
            for item in path:
                rows = [row[item] for row in rows]
            if output.item == "text":  # DALI has no strings
                rows = [np.frombuffer(text.encode(), np.uint8) for text in rows]
            if is_widened:
                rows = widen_bfloat16(rows) if output.is_dense else list(map(widen_bfloat16, rows))
            return arrange(rows[None] if self.whole_batch else rows)

        # An operator for each output, since DALI then skips the unused ones, and without a warning.
        return dali().fn.external_source(samples, batch=True, no_copy=is_shared)

    def check_padding(self) -> None:
        if self.reader and self.reader.pads and not self.feed.has_mask:
            raise ValueError(
                "pad_last_batch=True adds copies of a record, which this iterator would give as data. Use "
                "tfrecord.dali.DALIGenericIterator with its last_batch_policy; or leave the argument out, "
                "for a shorter last batch; or add a tfrecord.Mask() feature; or say last_batch='pad'"
            )

    def check_restored(self) -> None:
        if self._is_restored and not self.feed.loop.knows_epoch:
            raise ValueError(
                "the pipeline's checkpoint does not say which records come next. Load the loader's state "
                "too; or take checkpoints() from tfrecord.dali.DALIGenericIterator, which hold both"
            )

    def _batch_for(self, node: object) -> Batch:
        if not self.has_run:
            self.check_restored()
            if is_under_dalis_iterator(self._pipe()):
                self.check_padding()
        if self._served is None or node in self._served:  # so this is a new iteration
            self.has_run, self._served, self._batch = True, None, None
            self._batch = self._gpu.take(self.next_batch) if self._gpu else self.next_batch()
            self._served = set()
        self._served.add(node)
        if self._batch is None:
            raise StopIteration
        return self._batch


def _check_output(name: str, spec: Spec, whole_batch: bool) -> None:
    output = spec.output_type
    if None in output.lists:
        raise ValueError(
            f"{name!r} is a list of lists, which DALI has no type for; give BytesList a count, "
            "as you can a List or a Sequence, with a pad if some records have fewer"
        )
    if output.dtype.kind == "c":
        raise ValueError(
            f"{name!r} is {output.dtype}, which DALI has no type for; read it as pairs of floats"
        )
    if whole_batch and not output.is_dense:
        raise ValueError(f"whole_batch=True takes dense outputs only, but {name!r} is {spec!r}")
