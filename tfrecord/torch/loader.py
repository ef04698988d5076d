"""A `Loader` for PyTorch, and for the trainers that are built on it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from tfrecord import loader
from tfrecord.base.public import overridable
from tfrecord.dataset import Dataset
from tfrecord.decode.decoder import Batch
from tfrecord.feed.cursor import Delivery, Run
from tfrecord.feed.feed import Feed, Transform
from tfrecord.order.schedule import Position
from tfrecord.torch.cursor import RankCursor
from tfrecord.torch.skipping import StepCounter
from tfrecord.torch.tensors import as_tensors, pinned

# What a pickle leaves out, and makes again from the arguments.
_REBUILT = ("_cursor", "_epoch_setter", "_feed", "_start", "_counter")


class Loader(loader.Loader):
    """A `tfrecord.Loader` that yields tensors, and takes the same options.

    Without a `shard_id`, it takes its shard from `torch.distributed` when a loop begins. A loop that is left
    after two or more batches counts as an epoch. A `transform` gets numpy arrays, and those in its result
    become tensors.

    Args:
        pin_memory: copy host batches into pinned memory, on the loader's threads.
    """

    _cursor_type = RankCursor
    _is_accelerate_prepared = True  # or `Accelerator.prepare_data_loader` would shard it again
    prefetch_factor = None  # for `skip_first_batches`, whose own default a DataLoader refuses

    def __init__(self, ds: Dataset, batch_size: int, *, pin_memory: bool = False, **options: Any) -> None:
        if str(options.get("device")).startswith("cuda") and not torch.backends.cuda.is_built():
            raise ValueError(
                f"PyTorch {torch.__version__} has no CUDA; install a build that has, or use device='cpu'"
            )
        super().__init__(ds, batch_size, **options)
        self.dataset = ds
        self._arguments = {"batch_size": batch_size, "pin_memory": pin_memory, **options}
        self._start = TensorFeed(self._feed, pin_memory and self._feed.decoder.device_id is None).start
        self._counter = StepCounter(self._cursor, self._start)

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._cursor.loop(self._start)

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(
            "a Loader gives whole batches, so it is no data set. Loop over it in place of a DataLoader; for "
            "Hugging Face's Trainer, return it from get_train_dataloader(), or pass loader.dataset"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Lightning's `ddp_spawn` pickles a loader for each rank."""
        attributes = {name: value for name, value in vars(self).items() if name not in _REBUILT}
        return {
            "attributes": attributes,
            "position": tuple(self._cursor.position),
            "resumes": self._cursor.resumes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        Loader.__init__(self, self.dataset, **self._arguments)
        self._cursor.seek(Position(*state["position"]), state["resumes"])

    @overridable
    def batch_sampler(self) -> object:
        """For accelerate's `skip_first_batches`, as is `collate_fn`."""
        return self._counter

    @overridable
    def collate_fn(self) -> Callable[[list[Any]], Batch]:
        return self._counter.collate


class TensorFeed:
    """Starts a feed's runs as runs of tensors."""

    def __init__(self, feed: Feed, pin_memory: bool) -> None:
        self._feed, self._transform, self._pin_memory = feed, feed.transform, pin_memory

    def start(self, position: Position) -> Run:
        # CUDA is first asked for here, since a process that has asked cannot fork its ranks.
        if self._pin_memory and not torch.cuda.is_available():
            self._pin_memory = False
            warnings.warn("pin_memory has no effect, since PyTorch finds no CUDA device", stacklevel=4)
        if self._pin_memory:
            self._feed.transform = partial(_pin, self._transform, torch.cuda.current_device())
        return TensorRun(self._feed.start(position))


class TensorRun:
    """Converts on the consumer's thread, whose current stream is the one that will read a GPU's batch."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def next(self) -> Delivery | None:
        delivery = self._run.next()
        return delivery and Delivery(as_tensors(delivery.batch), delivery.then)

    def close(self) -> None:
        self._run.close()


def _pin(transform: Transform | None, device: int, batch: Batch, rng: np.random.Generator) -> Any:
    torch.cuda.set_device(device)  # or the threads of every rank would make a context on GPU 0
    return pinned(transform(batch, rng) if transform else batch)
