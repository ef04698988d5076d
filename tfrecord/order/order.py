"""Which ids each shard reads at each step. All of it is a pure function of the seed, the epoch and the data.

Checkpoints store only a position in these orders, so no release may change them.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of, ranges_of
from tfrecord.order.source import Layout

LastBatch = Literal["partial", "drop", "pad"]

RUN_BYTES = 2 << 20
MIN_RUNS = 1024  # a small data set gets shorter runs, or there would be nothing to permute
WINDOW_BYTES = 64 << 20


def key_for(*parts: object) -> int:
    """Hashed together, so that seed 1 at epoch 0 is not seed 0 at epoch 1."""
    return int.from_bytes(
        hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little"
    )


def digest_of(*parts: object) -> str:
    return f"{key_for(*parts):016x}"


def permuted(begin: int, end: int, size: int, key: int) -> Integers:
    """Items `begin` up to `end` of a permutation of range(size)."""
    positions = np.arange(begin, end, dtype=np.int64)
    _native.permute(positions, size, key)
    return positions


@dataclass(frozen=True)
class Steps:
    """Cuts an epoch into steps. A position counts the ids that all shards together have consumed."""

    batch_size: int
    shard_id: int
    num_shards: int
    last_batch: LastBatch

    def count(self, remaining: int) -> int:
        full, tail = divmod(remaining, self.batch_size * self.num_shards)
        return full + (tail > 0 and self.last_batch != "drop")

    def after(self, position: int, total: int) -> int:
        return min(total, position + self.batch_size * self.num_shards)

    def share(self, count: int) -> range:
        """This shard's part of `count` ids."""
        return range(count * self.shard_id // self.num_shards, count * (self.shard_id + 1) // self.num_shards)

    def rows(self, ids: int) -> int:
        return self.batch_size if self.last_batch == "pad" else max(1, ids)


@dataclass(frozen=True, eq=False)
class Window:
    """Ids that are read together, in the order of their use, from the shard's `begin`th on."""

    begin: int
    ids: Integers

    @property
    def end(self) -> int:
        return self.begin + len(self.ids)


class Runs(NamedTuple):
    """A data set cut into runs of neighbouring records, and the runs permuted."""

    firsts: Integers  # of each, as a place in the layout
    positions: Integers  # where each starts in the permuted order, and then the number of records
    record_sizes: Integers

    @classmethod
    def of(cls, layout: Layout, key: int, run_bytes: int | None) -> Runs:
        """Without `run_bytes`, a compressed file is one run."""
        records = layout.records
        record_sizes = layout.sizes // np.maximum(records, 1) + 1
        if run_bytes is None:
            lengths = np.clip(RUN_BYTES // record_sizes, 1, max(1, int(records.sum()) // MIN_RUNS))
            lengths = np.where(layout.compressed, np.maximum(records, 1), lengths)
        else:
            lengths = np.maximum(min(run_bytes, 1 << 62) // np.maximum(record_sizes - 1, 1), 1)
        first_runs = offsets_of(-(-records // lengths))

        runs = permuted(0, int(first_runs[-1]), int(first_runs[-1]), key)
        files = np.searchsorted(first_runs, runs, "right") - 1
        within = (runs - first_runs[files]) * lengths[files]
        positions = offsets_of(np.minimum(lengths[files], records[files] - within))
        return cls(offsets_of(records)[files] + within, positions, record_sizes[files])


class BlockOrder:
    """A span of the permuted runs, mixed a window at a time. Its ids are places in the layout.

    Neighbouring runs of the span form a group. A group of short runs is one window. Long runs, such as whole
    compressed files, would not fit in memory, so their group is many windows, each with the next slice of
    every long run: the files are interleaved and still only read forward.
    """

    def __init__(self, runs: Runs, span: range, key: int, window_bytes: int | None = None) -> None:
        self._key, self._window_bytes = key, window_bytes or WINDOW_BYTES
        positions = runs.positions
        clipped = np.clip(positions, span.start, span.stop)
        mine = np.flatnonzero(np.diff(clipped))
        self._lengths = np.diff(clipped)[mine]
        self._firsts = (runs.firsts + clipped[:-1] - positions[:-1])[mine]
        self._bytes = self._lengths * runs.record_sizes[mine]

        groups = offsets_of(np.minimum(self._bytes, RUN_BYTES))[:-1] // self._window_bytes
        self._group_runs = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(groups))
        self._group_begins = offsets_of(self._lengths)[self._group_runs]
        self.length = len(span)

    def window_at(self, position: int) -> Window:
        group = int(np.searchsorted(self._group_begins, position, "right")) - 1
        runs = slice(self._group_runs[group], self._group_runs[group + 1])
        firsts, lengths, sizes = self._firsts[runs], self._lengths[runs], self._bytes[runs]
        slices = max(1, (int(sizes.sum()) + self._window_bytes // 2) // self._window_bytes)
        is_long, turn = sizes > RUN_BYTES, np.arange(len(sizes)) % slices

        def taken_before(number: int) -> Integers:
            return np.where(is_long, lengths * number // slices, lengths * (turn < number))

        begin = int(self._group_begins[group])
        low, high = 0, slices  # bisects for the slice that holds the position
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if begin + taken_before(middle).sum() <= position else (low, middle)

        before = taken_before(low)
        counts = taken_before(high) - before
        ids = ranges_of(firsts + before, counts)
        mixed = permuted(0, len(ids), len(ids), key_for(self._key, int(ids[0])))
        return Window(begin + int(before.sum()), ids[mixed])
