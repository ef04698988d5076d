"""What a `Loader` is inside, and what an adapter for another library needs of one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfrecord.decode.decoder import Batch, Decoder, DeviceDecoder
from tfrecord.feed.cursor import Cursor, Delivery, Run
from tfrecord.feed.prefetch import Prefetcher
from tfrecord.feed.submissions import Submitter
from tfrecord.feed.windows import with_windows
from tfrecord.order.order import key_for
from tfrecord.order.schedule import Position
from tfrecord.read.fetch import Fetcher
from tfrecord.read.reader import Reader
from tfrecord.schema.spec import output_types


@dataclass
class Stats:
    batches: int = 0
    records: int = 0
    bytes: int = 0
    wait_seconds: float = 0.0


Transform = Callable[[Batch, np.random.Generator], Any]


class Feed:
    def __init__(
        self,
        reader: Reader,
        cursor: Cursor,
        decoder: Decoder,
        threads: int,
        depth: int,
        transform: Transform | None,
    ) -> None:
        self.reader, self.cursor, self.decoder, self.transform = reader, cursor, decoder, transform
        self._threads, self._depth = threads, depth
        self._idle: list[Fetcher] = []  # the last epoch's, which keeps its maps
        self.stats = Stats()

    @property
    def batch_size(self) -> int:
        return self.cursor.schedule.steps.batch_size

    def start(self, position: Position) -> Run:
        """The batches from this position on. It leaves the cursor where it is."""
        on_device = self.decoder if isinstance(self.decoder, DeviceDecoder) else None
        if on_device:
            on_device.begin_loop()
        schedule, idle = self.cursor.schedule, [self._idle.pop() for _ in self._idle[:1]]
        if idle and idle[0].process == os.getpid():
            fetcher = idle[0]
        else:
            fetcher = self.reader.fetcher(self.decoder, self._threads, for_epochs=True)
        steps = schedule.from_position(position, self.cursor.repeat)
        if fetcher.catalog.compressed and schedule.order != "blocks":
            steps = with_windows(steps, fetcher, self._threads)
        if on_device:
            submitter = Submitter(steps, fetcher, on_device, self._threads, self._depth)
            return _HandOver(submitter, fetcher, self.stats, self._idle)
        views_records = any(
            each.item == "bytes" for each in output_types(self.reader.features or {}).values()
        )
        finish = self.transform and partial(
            _transform, self.transform, schedule.seed, schedule.steps.shard_id
        )
        prefetcher = Prefetcher(steps, fetcher, self._threads, self._depth, not views_records, finish)
        return _HandOver(prefetcher, fetcher, self.stats, self._idle)

    def close(self) -> None:
        self.cursor.close()
        self._idle.clear()
        self.decoder.close()


def _transform(transform: Transform, seed: int, shard_id: int, batch: Batch, at: Position) -> Any:
    return transform(batch, np.random.default_rng(key_for("transform", seed, *at, shard_id)))


class _HandOver:
    """The part of each step that takes place on the consumer's thread."""

    def __init__(
        self, prefetcher: Prefetcher | Submitter, fetcher: Fetcher, stats: Stats, idle: list[Fetcher]
    ) -> None:
        self._prefetcher, self._fetcher, self._stats, self._idle = prefetcher, fetcher, stats, idle
        self._epoch_ended = False

    def next(self) -> Delivery | None:
        stats, began = self._stats, time.perf_counter()
        finished = self._prefetcher.next()
        stats.wait_seconds += time.perf_counter() - began
        if finished is None:
            return None
        batch = self._fetcher.decoder.hand_over(finished.batch)
        self._epoch_ended = finished.then.consumed == 0
        stats.batches += 1
        stats.records += finished.records
        stats.bytes += finished.bytes
        return Delivery(batch, finished.then)

    def close(self) -> None:
        self._prefetcher.close()
        if self._epoch_ended:
            self._epoch_ended = False
            self._fetcher.gatherer.rest()
            self._idle[:] = [self._fetcher]
        else:
            self._fetcher.close()
