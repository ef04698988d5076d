"""A `Loader` for PyTorch, and for the trainers that are built on it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable
from typing import Any, Literal, NoReturn

import torch
from torch.utils.data import DataLoader

from tfrecord import loader
from tfrecord.dataset import Dataset
from tfrecord.decode.decoder import Batch
from tfrecord.feed.feed import Transform
from tfrecord.order.order import LastBatch, Position
from tfrecord.order.schedule import Sampler
from tfrecord.torch.trainers import StepSampler, TensorFeed

# What a pickle leaves out, and makes again from the arguments.
_REBUILT = ("_loop", "_epoch_setter", "_feed", "_tensors", "ds", "__dataset")


class NoWorkers(int):
    """Zero, which Lightning must not find too few: a loader has threads, and no `num_workers` to raise."""

    def __lt__(self, other: int) -> bool:
        return False


class Loader(loader.Loader, DataLoader):  # type: ignore[misc]
    """A `tfrecord.Loader` that yields tensors, and goes wherever a `DataLoader` does.

    Like a `DataLoader` in Lightning or accelerate, it takes its rank's shard also when it is in order. A
    `transform` gets numpy arrays, and those in its result become tensors.

    Args:
        pin_memory: copy host batches into pinned memory, on the loader's threads.
    """

    _shards_ordered_loops = True

    # What the trainers read of a DataLoader, whose own `__init__` never runs.
    num_workers, timeout, persistent_workers = NoWorkers(), 0, False
    prefetch_factor = multiprocessing_context = worker_init_fn = generator = None
    use_stateful_dataloader = True  # so accelerate's `save_state` holds the loader's

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = False,
        seed: int | None = None,
        shard_id: int | None = None,
        num_shards: int | None = None,
        last_batch: LastBatch = "partial",
        repeat: bool = False,
        sampler: Sampler | None = None,
        device: str = "cpu",
        host: Iterable[str] = (),
        threads: int | None = None,
        prefetch: int = 2,
        transform: Transform | None = None,
        block_bytes: int | None = None,
        pin_memory: bool = False,
        **from_lightning: NoReturn,
    ) -> None:
        given = locals()
        arguments = {name: given[name] for name in loader.OPTIONS}
        if isinstance(sampler, StepSampler):  # to predict, Lightning builds a loader again around its sampler
            arguments = sampler.arguments
        elif "batch_sampler" in from_lightning:
            raise TypeError(
                "a Loader cannot take a PyTorch sampler, as Lightning's overfit_batches would give it; make "
                "one of a few records, such as Loader(ds[:64], ...), or use limit_train_batches"
            )
        elif from_lightning:
            raise TypeError(f"Loader() got an unexpected keyword argument {next(iter(from_lightning))!r}")
        options = {name: value for name, value in arguments.items() if name != "pin_memory"}
        if str(options["device"]).startswith("cuda") and not torch.backends.cuda.is_built():
            raise ValueError(
                f"PyTorch {torch.__version__} has no CUDA; install a build that has, or use device='cpu'"
            )
        super().__init__(ds, **options)
        self._arguments = arguments
        self._tensors = TensorFeed(
            self._feed, arguments["pin_memory"] and self._feed.decoder.device_id is None
        )
        self._epoch_setter: StepSampler = StepSampler(self._tensors, arguments)
        # Lightning finds the arguments for that under these names.
        self.__dict__.update({"ds": ds, "dataset": ds, "__dataset": ds, "batch_size": batch_size})

    def __len__(self) -> int:
        """Steps in an epoch, the same on every shard."""
        self._tensors.has_given_sharded_len |= self._loop.shard.choose().num_shards > 1
        return super().__len__()

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._tensors.batches()

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(
            "a Loader gives whole batches, so it is no data set. Loop over it in place of a DataLoader; for "
            "Hugging Face's Trainer, return it from get_train_dataloader(), or pass loader.dataset"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Lightning's `ddp_spawn` pickles a loader for each rank."""
        attributes = {
            name: value for name, value in vars(self).items() if name not in _REBUILT and name[:5] != "__pl_"
        }
        return {"attributes": attributes, "loop": self._loop.save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state["attributes"])
        Loader.__init__(self, self.dataset, **self._arguments)
        self._loop.shard.maker = None
        self._loop.load(
            state["loop"] if "loop" in state else self._upgrade(state["position"], state["resumes"])
        )

    @property
    def collate_fn(self) -> Callable[[list[Any]], Batch]:
        """For accelerate's `skip_first_batches`. A `transform` does what a DataLoader's `collate_fn` does."""
        return self._epoch_setter.collate

    @property
    def drop_last(self) -> bool:
        """Whether `last_batch` is "drop"."""
        return bool(self._arguments["last_batch"] == "drop")

    @property
    def pin_memory(self) -> bool:
        """Whether pinned memory was asked for."""
        return bool(self._arguments["pin_memory"])

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Asking this is all that an Accelerator does to prepare a loader that says yes."""
        caller = sys._getframe(1).f_locals  # noqa: SLF001
        if hasattr(caller.get("self"), "gradient_state"):
            self._tensors.prepare(caller["self"], caller.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    def _upgrade(self, position: tuple[int, int], resumes: bool) -> dict[str, Any]:
        """What `Loop.save` would have given for a pickle of version 0.1.0."""
        (epoch, consumed), steps = position, self._loop.schedule.steps
        start = position if resumes else (epoch + (consumed > steps.size), 0)
        self._loop.take_shard()
        state = self._loop.schedule.state(Position(*start)) | {"block_order": 1, "sampled": None}
        return {"position": position, "resumes": resumes, "state": state}
