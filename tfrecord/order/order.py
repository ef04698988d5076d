"""Which ids each shard reads at each step. All of it is a pure function of the seed, the epoch and the data.

Checkpoints store only a position in these orders, so an order that was released must stay within reach.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Array, Integers, offsets_of, ranges_of

LastBatch = Literal["partial", "drop", "pad"]
Order = Literal["sequential", "shuffled", "blocks", "sampler"]

RUN_BYTES = 2 << 20
MIN_RUNS = 1024  # a small data set gets shorter runs, or there would be nothing to permute
# Each cut in a compressed file costs up to 2 MiB of inflating, so there are few, and runs are long.
COMPRESSED_RUNS, MIN_COMPRESSED_RUN_BYTES = 64, 8 << 20
WINDOW_BYTES = 64 << 20


def key_for(*parts: object) -> int:
    """Hashed together, so that seed 1 at epoch 0 is not seed 0 at epoch 1."""
    return int.from_bytes(
        hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little"
    )


def digest_of(*parts: object) -> str:
    return f"{key_for(*parts):016x}"


def permute(begin: int, end: int, size: int, key: int | None) -> Integers:
    """Items `begin` up to `end` of a permutation of range(size). Without a key, nothing is moved."""
    positions = np.arange(begin, end, dtype=np.int64)
    if key is not None:
        _native.permute(positions, size, key)
    return positions


class Position(NamedTuple):
    epoch: int
    consumed: int = 0  # ids, by all shards together
    rest: tuple[int, ...] = ()  # the places in the epoch that remain, if they are not simply its last ones


@dataclass(frozen=True)
class Steps:
    """Cuts an epoch into steps, and each step into a batch for each shard."""

    batch_size: int
    shard_id: int
    num_shards: int
    last_batch: LastBatch
    # The last step fills the shards in turn, and gives all equally many rows. A gather of the shards' batches
    # then has its stand-ins at the end, where accelerate cuts them off.
    for_gather: bool = False

    @property
    def size(self) -> int:
        """The ids of a full step."""
        return self.batch_size * self.num_shards

    def count(self, remaining: int) -> int:
        full, tail = divmod(remaining, self.size)
        return full + (tail > 0 and self.last_batch != "drop")

    def share(self, count: int, shard_id: int | None = None) -> range:
        """A shard's even part of `count` ids, by default this shard's."""
        shard_id = self.shard_id if shard_id is None else shard_id
        return range(count * shard_id // self.num_shards, count * (shard_id + 1) // self.num_shards)

    def rows(self, count: int) -> int:
        """Of this shard's batch in a step of `count` ids, if stand-ins take the place of what is missing."""
        if self.last_batch == "pad":
            return self.batch_size
        return -(-count // self.num_shards) if self.for_gather else max(1, len(self.share(count)))

    def cut(self, left: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """Takes a step from an epoch's remaining positions. Returns this shard's, and those left after it.

        If the last step would have no id for some shards, each of those holds one back in the step before.
        """
        step, after = left[: self.size], left[self.size :]
        if self.for_gather:
            rows = self.rows(len(step))
            return step[self.shard_id * rows :][:rows], after
        share = self.share(len(step))
        own = step[share.start : share.stop]
        if not (0 < len(after) < self.num_shards and self.batch_size > 1 and self.last_batch == "partial"):
            return own, after
        shares = [self.share(len(after), each) for each in range(self.num_shards)]
        ends = step[self.batch_size - 1 :: self.batch_size]
        last_step = tuple(after[each.start] if each else end for each, end in zip(shares, ends, strict=True))
        return own if shares[self.shard_id] else own[:-1], last_step


class BlockRules(NamedTuple):
    """How block order cuts runs and sizes windows."""

    run_bytes: int | None = None
    # Version 1 left compressed files whole, and gave each of a mix's sources 8 MiB. Its states still resume.
    version: int = 2


class Layout(NamedTuple):
    """How records lie in storage, with an item for each file."""

    records: Integers
    sizes: Integers  # uncompressed
    compressed: Integers  # nonzero if so
    # Gives the ids of the records at some places, unless each id is its place.
    ids: Callable[[Integers], Integers] | None = None


@dataclass(frozen=True, eq=False)
class Window:
    """Ids that are read together, in the order of their use."""

    ids: Integers


def mix_blocks(
    layout: Layout, key: int, rules: BlockRules, span: range, window_bytes: int, part: range
) -> Iterator[Integers]:
    """Mixes a span of the permuted runs a window at a time, and yields one part of that, as places.

    Neighbouring runs of the span form a group. A group of short runs is one window. Long runs, such as those
    of compressed files, would not fit in memory, so their group is many windows, each with the next slice of
    every long run: the runs are interleaved and still only read forward.
    """
    firsts, lengths, sizes = _cut_runs(layout, key, rules, span)
    short_bytes = min(RUN_BYTES, window_bytes)
    groups = offsets_of(np.minimum(sizes, short_bytes))[:-1] // window_bytes
    begins, position = offsets_of(lengths), part.start
    while position < part.stop:
        group = groups[begins.searchsorted(position, "right") - 1]
        runs = slice(*groups.searchsorted([group, group + 1]))
        begin = int(begins[runs.start])
        slices = max(1, (int(sizes[runs].sum()) + window_bytes // 2) // window_bytes)
        before, counts = _find_slice(lengths[runs], sizes[runs] > short_bytes, slices, position - begin)
        places, begin = ranges_of(firsts[runs] + before, counts), begin + int(before.sum())
        places = places[permute(0, len(places), len(places), key_for(key, int(places[0])))]
        yield places[position - begin : part.stop - begin]
        position = begin + len(places)


def _cut_runs(layout: Layout, key: int, rules: BlockRules, span: range) -> tuple[Integers, ...]:
    """Cuts the files into runs and permutes them. Each in the span has a first place, records and bytes."""
    records, run_bytes = layout.records, rules.run_bytes
    record_sizes = layout.sizes // np.maximum(records, 1) + 1
    if run_bytes is None:
        lengths = np.clip(RUN_BYTES // record_sizes, 1, max(1, int(records.sum()) // MIN_RUNS))
        cuts = layout.sizes // max(MIN_COMPRESSED_RUN_BYTES, int(layout.sizes.sum()) // COMPRESSED_RUNS)
        pieces = np.maximum(cuts, 1) if rules.version > 1 else 1
        lengths = np.where(layout.compressed, np.maximum(-(-records // pieces), 1), lengths)
    else:
        lengths = np.maximum(min(run_bytes, 1 << 62) // np.maximum(record_sizes - 1, 1), 1)
    first_runs = offsets_of(-(-records // lengths))

    runs = permute(0, int(first_runs[-1]), int(first_runs[-1]), key)
    files = np.searchsorted(first_runs, runs, "right") - 1
    within = (runs - first_runs[files]) * lengths[files]
    positions = offsets_of(np.minimum(lengths[files], records[files] - within))
    clipped = np.clip(positions, span.start, span.stop)
    firsts, counts = offsets_of(records)[files] + within + (clipped - positions)[:-1], np.diff(clipped)
    return tuple(each[counts > 0] for each in (firsts, counts, counts * record_sizes[files]))


def _find_slice(lengths: Integers, is_long: Array, slices: int, position: int) -> tuple[Integers, Integers]:
    """Where in each of a group's runs the slice with this position begins, and how many records it takes."""
    turn = np.arange(len(lengths)) % slices

    def taken_before(number: int) -> Integers:
        return np.where(is_long, lengths * number // slices, lengths * (turn < number))

    end = bisect_right(range(slices), position, lo=1, key=lambda number: taken_before(number).sum())
    before = taken_before(end - 1)
    return before, taken_before(end) - before
