"""Batches for a training loop."""

from __future__ import annotations

import operator
import os
import re
import warnings
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from tfrecord.base.arguments import at_least
from tfrecord.base.machine import usable_cores
from tfrecord.base.public import overridable
from tfrecord.dataset import Dataset
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch, Decoder
from tfrecord.feed.advice import LoopAdvice, slow_for_random_access, watched
from tfrecord.feed.cursor import Cursor, EpochSetter, Given
from tfrecord.feed.feed import Feed, Transform
from tfrecord.order.order import LastBatch, Steps
from tfrecord.order.schedule import Order, Sampler, Schedule
from tfrecord.read.reader import Reader

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_DEFAULT_THREADS = 8


class Default(int):
    """An argument's default, which can be told from the same number when a program passes it."""


FIRST_SHARD, ONE_SHARD = Default(0), Default(1)


class Loader:
    """Reads, checks and decodes batches of a `Dataset` on background threads. One loop is one epoch.

    Args:
        shuffle: True permutes all records; "blocks" suits compressed, remote and slow storage.
        seed: with the epoch and the data, it decides the order.
        shard_id, num_shards: this process's share of each step.
        last_batch: "partial" splits the tail evenly, "drop" leaves it out, "pad" fills it with stand-ins.
        repeat: go on from epoch to epoch in one endless loop.
        sampler: given an epoch, returns its ids.
        device: "cpu", "cuda" or "cuda:N".
        host: outputs that stay on the host when `device` is a GPU.
        threads: by default this process's share of the cores, at most 8.
        prefetch: batches to read ahead of the one in use.
        transform: `transform(batch, rng)` runs on the loader's threads, and the loop yields its result.
        block_bytes: the length of a run in block order, in uncompressed bytes.
    """

    _cursor_type = Cursor

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = False,
        seed: int = 0,
        shard_id: int = FIRST_SHARD,
        num_shards: int = ONE_SHARD,
        last_batch: LastBatch = "partial",
        repeat: bool = False,
        sampler: Sampler | None = None,
        device: str = "cpu",
        host: Iterable[str] = (),
        threads: int | None = None,
        prefetch: int = 2,
        transform: Transform | None = None,
        block_bytes: int | None = None,
    ) -> None:
        if not isinstance(ds, Dataset):
            raise TypeError(f"Loader takes a tfrecord.Dataset, not {type(ds).__name__}")
        if last_batch not in ("partial", "drop", "pad"):
            raise ValueError(f"last_batch must be 'partial', 'drop' or 'pad', not {last_batch!r}")
        steps = Steps(
            at_least(1, "batch_size", batch_size),
            at_least(0, "shard_id", shard_id),
            at_least(1, "num_shards", num_shards),
            last_batch,
        )
        if shard_id >= num_shards:
            raise ValueError(f"shard_id must be less than num_shards={num_shards}, not {shard_id}")
        if not isinstance(seed, SupportsIndex):
            raise TypeError(f"seed must be an integer, the same on every shard, not {seed!r}")
        reader = ds.__tfrecord__()
        order = _order(reader, shuffle, sampler)
        if block_bytes is not None and order != "blocks":
            raise ValueError(
                'block_bytes sets the length of a run in block order, so it needs shuffle="blocks"'
            )
        block_bytes = None if block_bytes is None else at_least(1, "block_bytes", block_bytes)
        if transform is not None and not callable(transform):
            raise TypeError("transform must be a function of a batch and a random generator")
        if transform is not None and str(device) != "cpu":
            raise ValueError("transform is for batches on the host; on a GPU, do that work in the loop")
        watched_sampler = None if sampler is None else watched(sampler, reader)
        schedule = Schedule(reader, steps, order, operator.index(seed), watched_sampler, block_bytes)
        threads = _default_threads() if threads is None else at_least(1, "threads", threads)
        depth = threads + at_least(0, "prefetch", prefetch)
        decoder = _decoder(reader, str(device), [host] if isinstance(host, str) else list(host), depth + 2)
        given = Given(not isinstance(shard_id, Default), not isinstance(num_shards, Default))
        self._cursor = self._cursor_type(schedule, bool(repeat), given, LoopAdvice())
        self._epoch_setter = EpochSetter(self._cursor)
        self._feed = Feed(reader, self._cursor, decoder, threads, depth, transform)

    def __tfrecord__(self) -> Feed:
        return self._feed

    def __len__(self) -> int:
        """Steps in an epoch, the same on every shard."""
        return len(self._cursor)

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._cursor.loop(self._feed.start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overridable
    def sampler(self) -> EpochSetter:
        """Lightning calls its `set_epoch`. It is not the function that decides the order."""
        return self._epoch_setter

    @overridable
    def batch_sampler(self) -> object:
        """Lightning looks for this wherever there is a `sampler`."""
        return None

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless a state from within that epoch has just been loaded."""
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over, the same on every shard."""
        return self._cursor.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on with exactly the records that had not been handed over."""
        self._cursor.restore(state)

    def stats(self) -> dict[str, float]:
        """The batches, records and framed bytes handed over, and the seconds that the consumer waited."""
        return dict(vars(self._feed.stats))

    def close(self) -> None:
        """Stops the threads and closes the files, without waiting for what was being prefetched."""
        self._feed.close()


def _order(reader: Reader, shuffle: object, sampler: Sampler | None) -> Order:
    if shuffle not in (False, True, "blocks"):
        raise ValueError(f"shuffle must be False, True or 'blocks', not {shuffle!r}")
    if sampler is not None:
        if not callable(sampler):
            raise TypeError("sampler must be a function from an epoch to its ids")
        if shuffle:
            raise ValueError("a sampler decides the order, so it cannot be combined with shuffle")
        if reader.has_weights:
            warnings.warn(
                "a sampler decides which records come, so the mix's weights have no effect", stacklevel=3
            )
        return "sampler"
    if shuffle == "blocks":
        return "blocks"
    if shuffle and (kind := slow_for_random_access(reader)):
        warnings.warn(f'shuffle=True is slow on {kind} files; use shuffle="blocks"', stacklevel=3)
    return "shuffled" if shuffle else "sequential"


def _default_threads() -> int:
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = usable_cores() // max(1, int(processes) if processes.isdigit() else 1)
    return min(MAX_DEFAULT_THREADS, max(1, share))


def _decoder(reader: Reader, device: str, host: list[str], batches_in_flight: int) -> Decoder:
    features = reader.specs()
    if unknown := [name for name in host if name not in (features or {})]:
        raise ValueError(f"host names {unknown}, but the outputs are {list(features or {})}")
    if device == "cpu":
        return CpuDecoder(features, batches_in_flight)
    cuda = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not cuda:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if features is None:
        raise ValueError("a GPU decodes features; give the Dataset some")
    from tfrecord.decode.gpu.decoder import GpuDecoder

    return GpuDecoder(features, reader, frozenset(host), int(cuda[1]) if cuda[1] else None, batches_in_flight)
