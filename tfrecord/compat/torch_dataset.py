"""`tfrecord.torch.dataset`: the reader's generators as PyTorch's iterable data sets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from torch.utils.data import ChainDataset, IterableDataset, get_worker_info

from tfrecord.compat import iterator_utils, reader
from tfrecord.compat.messages import Description
from tfrecord.compat.stream import Shard
from tfrecord.compat.wrappers import shares_work
from tfrecord.storage import Path

__all__ = ["MultiTFRecordDataset", "TFRecordDataset", "iterator_utils", "reader"]


class _Records(IterableDataset):  # type: ignore[misc]
    """Shares records out among a DataLoader's workers, then shuffles and transforms them.

    Without an index, the other package gives each worker every record. That is a fault where the DataLoader
    was handed this data set, but programs that deal files out to the workers themselves depend on it.
    """

    shuffle_queue_size: int | None
    transform: Callable[[Any], Any] | None
    _is_workers_own = False  # a worker chose its files

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("data_path", "data_pattern", "splits") and get_worker_info() is not None:
            self._is_workers_own = True
        super().__setattr__(name, value)

    def _iterate(self, load: Callable[[Shard | None], Iterator[Any]], has_index: bool) -> Iterator[Any]:
        shard = None
        if (worker := get_worker_info()) is not None:
            _seed_once(worker.seed)
            if has_index or (not self._is_workers_own and _passes_on(worker.dataset, self)):
                shard = worker.id, worker.num_workers
            elif worker.num_workers > 1 and not (self._is_workers_own or shares_work(worker.dataset)):
                raise ValueError(
                    f"this {type(self).__name__} has no index, and the code between it and the DataLoader "
                    "does not choose by the worker's id, so each worker would give all its records. Give it "
                    "an index (`tfrecord index --format dali`), and the workers share them. If your code "
                    "does share the work out, make the data set inside the worker"
                )
        records = load(shard)
        if self.shuffle_queue_size:
            records = iterator_utils.shuffle_iterator(records, self.shuffle_queue_size)
        return map(self.transform, records) if self.transform else records


class TFRecordDataset(_Records):
    """The records of one file, as `tfrecord_loader` gives them.

    Args:
        shuffle_queue_size: how many records to hold and draw from.
        transform: called with each record; the data set gives its result.
    """

    __module__ = "tfrecord.torch.dataset"  # which pickles then name

    def __init__(
        self,
        data_path: Path,
        index_path: Path | None,
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
    ) -> None:
        super().__init__()
        self.data_path, self.index_path, self.compression_type = data_path, index_path, compression_type
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform or _unchanged

    def __iter__(self) -> Iterator[Any]:
        def load(shard: Shard | None) -> Iterator[Any]:
            described = self.description, shard, self.sequence_description
            return reader.tfrecord_loader(self.data_path, self.index_path, *described, self.compression_type)

        return self._iterate(load, self.index_path is not None)


class MultiTFRecordDataset(_Records):
    """The records of several files, as `multi_tfrecord_loader` draws them. See also `TFRecordDataset`."""

    __module__ = "tfrecord.torch.dataset"

    def __init__(
        self,
        data_pattern: str,
        index_pattern: str | None,
        splits: Mapping[Any, float],
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        infinite: bool = True,
    ) -> None:
        super().__init__()
        self.data_pattern, self.index_pattern, self.splits = data_pattern, index_pattern, splits
        self.compression_type, self.infinite = compression_type, infinite
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform

    def __iter__(self) -> Iterator[Any]:
        def load(shard: Shard | None) -> Iterator[Any]:
            files = self.data_pattern, self.index_pattern, self.splits
            described = self.description, self.sequence_description
            return reader.multi_tfrecord_loader(
                *files, *described, self.compression_type, self.infinite, shard
            )

        return self._iterate(load, self.index_pattern is not None)


def _passes_on(outer: object, inner: _Records) -> bool:
    """Whether iterating `outer` is known to give all that `inner` gives, in every worker."""
    iterate = getattr(type(outer), "__iter__", None)
    if iterate is ChainDataset.__iter__:
        return any(_passes_on(each, inner) for each in outer.datasets)  # type: ignore[attr-defined]
    return outer is inner and iterate in (TFRecordDataset.__iter__, MultiTFRecordDataset.__iter__)


@cache
def _seed_once(seed: int) -> None:
    """Seeding at every pass would give a persistent worker the same order and augmentations in each epoch."""
    np.random.seed(seed % (2**32 - 1))


def _unchanged(record: Any) -> Any:
    return record
