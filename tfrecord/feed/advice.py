"""Warnings about settings that are legitimate, but usually a mistake."""

from __future__ import annotations

import os
import warnings

import numpy as np

from tfrecord.feed.cursor import Cursor
from tfrecord.feed.ranks import rank_count, worker_count
from tfrecord.feed.windows import is_scattered
from tfrecord.inflate.seek import MIN_SPAN_WITH_WINDOW
from tfrecord.order import order
from tfrecord.order.schedule import Ids, Sampler
from tfrecord.read.reader import Reader

MAX_PASSES = 8  # over compressed data in a shuffled epoch, which makes one for each window
MAX_TIMES_BEGUN = 2  # of one epoch: a look at its first batch, and then the loop


def slow_for_random_access(reader: Reader) -> str | None:
    """The kind of file that makes reading this data in random order slow, if there is one."""
    catalog = reader.backing().catalog
    compressed = np.flatnonzero(catalog.entries["codec"])
    is_large = catalog.data_sizes[compressed].sum() > MAX_PASSES * order.WINDOW_BYTES
    wastes_most = is_large and reader.mean_size * MAX_PASSES < MIN_SPAN_WITH_WINDOW
    if wastes_most or any(catalog.file(at).indexed().lacks_seek_points for at in compressed.tolist()):
        return "compressed"
    return "remote" if catalog.remote else None


def watched(sampler: Sampler, reader: Reader) -> Sampler:
    """The same sampler, which warns once if its first ids jump about where that is slow."""
    unchecked = [reader]

    def sample(epoch: int) -> Ids:
        ids = sampler(epoch)
        if (
            unchecked
            and (kind := slow_for_random_access(unchecked.pop()))
            and is_scattered(np.asarray(ids[:1000]))
        ):
            message = (
                f'a sampler that jumps about is slow on {kind} files; select or mix, and use shuffle="blocks"'
            )
            warnings.warn(message, stacklevel=2)
        return ids

    return sample


class LoopAdvice:
    """Warns of loops that see the same records again and again, once for each way of doing that."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._warned: set[int] = set()

    def __call__(self, cursor: Cursor) -> None:
        for number, check in enumerate((self._same_on_ranks, self._same_in_workers, self._same_epoch)):
            if number not in self._warned and (message := check(cursor)):
                self._warned.add(number)
                warnings.warn(message, stacklevel=3)

    def _same_on_ranks(self, cursor: Cursor) -> str | None:
        if cursor.knows_shard or (ranks := rank_count()) < 2:
            return None
        return (
            f"{ranks} ranks are running, but the loader has not been given shard_id and num_shards, so each "
            "gets the same records. Give it both, or num_shards=1 if that is meant; a tfrecord.torch.Loader "
            "takes them from torch.distributed, once that is initialized"
        )

    def _same_in_workers(self, cursor: Cursor) -> str | None:
        workers = worker_count()
        is_workers_own = self._process == os.getpid()
        if workers < 2 or (is_workers_own and cursor.schedule.steps.num_shards >= workers * rank_count()):
            return None
        return (
            f"each of the DataLoader's {workers} workers loops over this loader, so each record comes "
            f"{workers} times. A loader has threads of its own: use it in place of the DataLoader, or with "
            "num_workers=0"
        )

    def _same_epoch(self, cursor: Cursor) -> str | None:
        if cursor.times_begun <= MAX_TIMES_BEGUN or cursor.schedule.order not in ("shuffled", "blocks"):
            return None
        return (
            f"epoch {cursor.position.epoch} is begun for the third time, with the same records in the same "
            "order, since no loop has finished it. Call set_epoch before each loop, or take every batch from "
            "one iterator with repeat=True"
        )
