"""Batches for a training loop."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, SupportsIndex

from tfrecord.base.arguments import at_least
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import warn
from tfrecord.dataset import Dataset, find_view
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch, Decoder
from tfrecord.feed.feed import Feed, Transform, find_slow_storage
from tfrecord.feed.loop import EpochSetter, Loop, Looping
from tfrecord.feed.ranks import ShardRequest
from tfrecord.order.course import Course
from tfrecord.order.order import BlockRules, LastBatch, Order, Steps, digest_of
from tfrecord.order.schedule import Sampler, Schedule
from tfrecord.read.views import View

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_DEFAULT_THREADS = 8


class Loader(Looping):
    """Reads, checks and decodes batches of a `Dataset` on background threads. One loop is one epoch.

    Args:
        shuffle: True permutes all records; "blocks" suits compressed, remote and slow storage.
        seed: with the epoch and the data, it decides the order. Without one it is 0, and loaders that shuffle
            or sample the same data share one count of epochs, so one that is made anew gives a new order.
        shard_id, num_shards: this process's share of each step; by default its rank in `torch.distributed`
            or `jax.distributed`. `num_shards=1` reads every record on any rank.
        last_batch: "partial" splits the tail evenly, "drop" leaves it out, "pad" fills it with stand-ins.
        repeat: go on from epoch to epoch in one endless loop.
        sampler: given an epoch, returns its ids, the same each time.
        device: "cpu", "cuda" or "cuda:N".
        host: outputs that stay on the host when `device` is a GPU.
        threads: by default this process's share of the cores, at most 8.
        prefetch: batches to read ahead of the one in use.
        transform: `transform(batch, rng)` runs on the loader's threads, and the loop yields its result.
        block_bytes: the length of a run in block order, in uncompressed bytes.
    """

    # A loop in order may be an evaluation or a pass for statistics, which needs all records.
    _shards_ordered_loops = False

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
    ) -> None:
        if not isinstance(ds, Dataset):
            raise TypeError(f"Loader takes a tfrecord.Dataset, not {type(ds).__name__}")
        view = find_view(ds, "a Loader")
        if last_batch not in ("partial", "drop", "pad"):
            raise ValueError(f"last_batch must be 'partial', 'drop' or 'pad', not {last_batch!r}")
        shard_id = None if shard_id is None else at_least(0, "shard_id", shard_id)
        num_shards = None if num_shards is None else at_least(1, "num_shards", num_shards)
        if (shard_id or 0) >= (num_shards or 1):
            raise ValueError(f"shard_id must be less than num_shards={num_shards}, not {shard_id}")
        if not isinstance(seed, SupportsIndex | None):
            raise TypeError(f"seed must be an integer, the same on every shard, not {seed!r}")
        order = _choose_order(view, shuffle, sampler)
        if block_bytes is not None and order != "blocks":
            raise ValueError(
                'block_bytes sets the length of a run in block order, so it needs shuffle="blocks"'
            )
        if transform is not None and not callable(transform):
            raise TypeError("transform must be a function of a batch and a random generator")
        if transform is not None and str(device) != "cpu":
            raise ValueError("transform is for batches on the host; on a GPU, do that work in the loop")
        schedule = Schedule(
            view,
            Course(view, order),
            Steps(at_least(1, "batch_size", batch_size), shard_id or 0, num_shards or 1, last_batch),
            order,
            0 if seed is None else operator.index(seed),
            sampler,
            BlockRules(None if block_bytes is None else at_least(1, "block_bytes", block_bytes)),
        )
        threads = _count_default_threads() if threads is None else at_least(1, "threads", threads)
        depth = threads + at_least(0, "prefetch", prefetch)
        decoder = _make_decoder(view, str(device), [host] if isinstance(host, str) else list(host), depth + 2)
        shard = ShardRequest(shard_id, num_shards, self._shards_ordered_loops or order != "sequential")
        shares_epochs = order != "sequential" and seed is None
        data_name = digest_of(view.digest, view.features, *view.table().paths) if shares_epochs else None
        self._loop = Loop(schedule, bool(repeat), shard, data_name)
        self._epoch_setter = EpochSetter(self._loop)
        self._feed = Feed(view, self._loop, decoder, threads, depth, transform)

    def __tfrecord__(self) -> Feed:
        return self._feed

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._loop.batches(partial(self._feed.start, in_groups=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: object) -> None:
        """A subclass may keep attributes of its own under an option's name."""
        if (name in OPTIONS or name == "dataset") and type(self).__module__.startswith("tfrecord."):
            raise AttributeError(f"a Loader's {name} cannot be changed; make a new Loader")
        super().__setattr__(name, value)

    def stats(self) -> dict[str, float]:
        """The batches, records and framed bytes handed over, and the seconds that the consumer waited."""
        return dict(vars(self._feed.stats))

    def close(self) -> None:
        """Stops the threads and closes the files, without waiting for what was being prefetched."""
        self._feed.close()


OPTIONS = ({*Loader.__init__.__annotations__} - {"ds", "return"}) | {"pin_memory"}  # of any loader


def _choose_order(view: View, shuffle: object, sampler: Sampler | None) -> Order:
    if shuffle not in (False, True, "blocks"):
        raise ValueError(f"shuffle must be False, True or 'blocks', not {shuffle!r}")
    if sampler is not None:
        if not callable(sampler):
            raise TypeError("sampler must be a function from an epoch to its ids")
        if shuffle:
            raise ValueError("a sampler decides the order, so it cannot be combined with shuffle")
        if view.has_weights:
            raise ValueError(
                "a sampler decides which records come, so the mix's weights would have no effect; leave out "
                "the sampler, or mix without weights and let the sampler weigh the records"
            )
        return "sampler"
    if shuffle == "blocks":
        return "blocks"
    if shuffle and (kind := find_slow_storage(view)):
        warn(f'shuffle=True is slow on {kind} files; use shuffle="blocks"')
    return "shuffled" if shuffle else "sequential"


def _count_default_threads() -> int:
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = usable_cores() // max(1, int(processes) if processes.isdigit() else 1)
    return min(MAX_DEFAULT_THREADS, max(1, share))


def _make_decoder(view: View, device: str, host: list[str], batches_in_flight: int) -> Decoder:
    features = view.specs()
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

    return GpuDecoder(features, view, frozenset(host), int(cuda[1]) if cuda[1] else None, batches_in_flight)
