"""Batches for a training loop."""

from __future__ import annotations

import operator
import os
import re
import time
import warnings
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from tfrecord.dataset import Dataset, at_least
from tfrecord.decode import Batch, CpuDecoder, Decoder
from tfrecord.order import LastBatch, Steps
from tfrecord.prefetch import Position, Prefetcher
from tfrecord.schedule import Order, Sampler, Schedule
from tfrecord.workers import Cancelled, usable_cores

if TYPE_CHECKING:
    from typing_extensions import Self

MOST_DEFAULT_THREADS = 8
ANOTHER_LOOP = "another loop over this Loader has begun; make a Loader for each"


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
    """

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = False,
        seed: int = 0,
        shard_id: int = 0,
        num_shards: int = 1,
        last_batch: LastBatch = "partial",
        repeat: bool = False,
        sampler: Sampler | None = None,
        device: str = "cpu",
        host: Iterable[str] = (),
        threads: int | None = None,
        prefetch: int = 2,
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
        self._schedule = Schedule(ds, steps, _order(ds, shuffle, sampler), operator.index(seed), sampler)
        self._repeat = bool(repeat)
        self._threads = _default_threads() if threads is None else at_least(1, "threads", threads)
        self._depth = self._threads + at_least(0, "prefetch", prefetch)
        self._decoder = _decoder(
            ds, str(device), [host] if isinstance(host, str) else list(host), self._depth + 2
        )

        self._position = Position(0, 0)
        self._restored = False  # the next loop goes on from the position, not from the epoch's start
        self._loop: object = None  # the one that may run
        self._prefetcher: Prefetcher | None = None
        self._stats = {"batches": 0, "records": 0, "bytes": 0, "wait_seconds": 0.0}
        self._closed = False

    def __len__(self) -> int:
        """Steps in an epoch, the same on every shard."""
        return self._schedule.step_count(self._position.epoch)

    def __iter__(self) -> Generator[Batch, None, None]:
        self._begin_loop()
        self._loop = loop = object()
        return self._batches(loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless a state from within that epoch has just been loaded."""
        epoch = at_least(0, "epoch", epoch)
        if not (self._restored and epoch == self._position.epoch):
            self._go_to(Position(epoch, 0), resume=False)

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been handed over, the same on every shard."""
        return self._schedule.state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on with exactly the records that had not been handed over."""
        self._go_to(self._schedule.position(state), resume=True)

    def stats(self) -> dict[str, float]:
        """The batches, records and framed bytes handed over, and the seconds that the consumer waited."""
        return dict(self._stats)

    def close(self) -> None:
        """Stops the threads and closes the files, without waiting for what was being prefetched."""
        self._closed = True
        self._stop()
        self._decoder.close()

    def _go_to(self, position: Position, resume: bool) -> None:
        self._stop()
        self._position, self._restored = position, resume

    def _begin_loop(self) -> None:
        if self._closed:
            raise ValueError("this Loader is closed")
        self._stop()
        if not self._restored:
            self._position = Position(self._position.epoch, 0)

    def _ends_loop(self, after_batch: Position) -> bool:
        return after_batch.consumed == 0 and not self._repeat

    def _batches(self, loop: object) -> Generator[Batch, None, None]:
        epoch_ended = False
        try:
            while not (epoch_ended or self._closed):
                if self._loop is not loop:
                    raise RuntimeError(ANOTHER_LOOP)
                began = time.perf_counter()
                finished = self._running().next()
                self._stats["wait_seconds"] += time.perf_counter() - began
                self._restored = False
                if finished is None:  # an epoch with no step
                    self._position = Position(self._position.epoch + 1, 0)
                    return
                batch = self._decoder.hand_over(finished.batch)
                self._position = finished.then
                self._stats["batches"] += 1
                self._stats["records"] += finished.records
                self._stats["bytes"] += finished.bytes
                if epoch_ended := self._ends_loop(finished.then):
                    self._stop()
                yield batch
                del batch, finished
        except Cancelled:  # by close() on another thread
            return
        finally:
            if self._loop is loop:
                self._stop()

    def _running(self) -> Prefetcher:
        prefetcher = self._prefetcher  # read once, since close() on another thread clears it
        if prefetcher is None or prefetcher.process != os.getpid():
            fetcher = self._schedule.dataset._new_fetcher(self._decoder, self._threads)
            steps = self._schedule.from_position(self._position, self._repeat)
            self._prefetcher = prefetcher = Prefetcher(steps, fetcher, self._threads, self._depth)
        return prefetcher

    def _stop(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher and prefetcher.process == os.getpid():
            prefetcher.close()


def _order(ds: Dataset, shuffle: object, sampler: Sampler | None) -> Order:
    if shuffle not in (False, True, "blocks"):
        raise ValueError(f"shuffle must be False, True or 'blocks', not {shuffle!r}")
    if sampler is not None:
        if not callable(sampler):
            raise TypeError("sampler must be a function from an epoch to its ids")
        if shuffle:
            raise ValueError("a sampler decides the order, so it cannot be combined with shuffle")
        return "sampler"
    if shuffle == "blocks":
        return "blocks"
    if shuffle and (ds._catalog.compressed or ds._catalog.remote):
        kind = "compressed" if ds._catalog.compressed else "remote"
        warnings.warn(f'shuffle=True is slow on {kind} files; use shuffle="blocks"', stacklevel=3)
    return "shuffled" if shuffle else "sequential"


def _default_threads() -> int:
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = usable_cores() // max(1, int(processes) if processes.isdigit() else 1)
    return min(MOST_DEFAULT_THREADS, max(1, share))


def _decoder(ds: Dataset, device: str, host: list[str], batches_in_flight: int) -> Decoder:
    features = ds._features
    if unknown := [name for name in host if name not in (features or {})]:
        raise ValueError(f"host names {unknown}, but the outputs are {list(features or {})}")
    if device == "cpu":
        return CpuDecoder(features, batches_in_flight)
    cuda = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not cuda:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if features is None:
        raise ValueError("a GPU decodes features; give the Dataset some")
    from tfrecord.gpu import GpuDecoder

    return GpuDecoder(ds, frozenset(host), int(cuda[1]) if cuda[1] else None, batches_in_flight)
