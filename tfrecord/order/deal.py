"""Where each source stands, and how block order deals an epoch's draws to the shards. It reads no layout.

A source's draws are numbered on from pass to pass. A data set that is no weighted mix is a single source,
whose passes are the epochs. Checkpoints depend on all of this, so it never changes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.order import order
from tfrecord.order.blend import Forks, passes
from tfrecord.order.order import Steps, key_for

MIN_WINDOW_BYTES, MAX_FULL_WINDOWS = 8 << 20, 16  # of a source in a mix; more sources share that much


class Piece(NamedTuple):
    """Draws from `start` up to `stop`, all in one pass.

    Once block order has mixed a span of draws, any part of it must be read through that span's windows.
    """

    start: int
    stop: int
    span_start: int = 0
    span_stop: int = 0
    window_bytes: int = 0  # 0 until it has been mixed


class Pieces:
    """Pieces end to end."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = list(pieces)
        self._offsets = list(accumulate((each.stop - each.start for each in self._pieces), initial=0))
        self.size = self._offsets[-1]

    def cut(self, start: int, stop: int | None = None) -> Iterator[Piece]:
        stop = self.size if stop is None else min(stop, self.size)
        number = bisect_right(self._offsets, start) - 1
        while start < stop:
            piece, offset = self._pieces[number], self._offsets[number]
            end = min(stop, self._offsets[number + 1])
            yield piece._replace(start=piece.start + start - offset, stop=piece.start + end - offset)
            start, number = end, number + 1


class Bookmark(NamedTuple):
    """Where a source stands."""

    data: str  # its digest
    records: int
    number: int | None  # which it keeps when other sources come and go; None for a data set on its own
    drawn: int = 0
    left: tuple[Piece, ...] = ()  # what earlier shards left behind, which takes the place of the next draws

    def key_of_pass(self, seed: int, number: int) -> int:
        return key_for(seed, number) if self.number is None else key_for(seed, "source", self.number, number)

    def list_next(self, count: int) -> Iterator[Piece]:
        left = Pieces(self.left)
        yield from left.cut(0, count)
        for number, part in passes(range(self.drawn + left.size, self.drawn + count), self.records):
            yield Piece(number * self.records + part.start, number * self.records + part.stop)

    def move_to(self, drawn: int) -> Bookmark:
        keeps = self.left and drawn >= self.drawn
        return self._replace(drawn=drawn, left=(*Pieces(self.left).cut(drawn - self.drawn),) if keeps else ())

    def put_back(self, pieces: list[Piece]) -> Bookmark:
        return self._replace(drawn=self.drawn - Pieces(pieces).size, left=(*pieces, *self.left))


@dataclass(frozen=True)
class Deal:
    """The draws of an epoch's positions from `begin` on.

    In block order, each shard takes a span of each pass that they touch, and draws on its sources evenly.
    """

    marks: tuple[Bookmark, ...]  # at `begin`
    counts: tuple[int, ...]  # of draws from each source
    begin: int
    is_mix: bool
    num_shards: int
    version: int  # of the `BlockRules`

    @cached_property
    def length(self) -> int:
        """Of the whole epoch."""
        return self.begin + self._dealt[-1]

    def count_taken(self, shard_id: int, consumed: int) -> int:
        return len(self._share(self._dealt[-1], shard_id)) - len(
            self._share(self.length - consumed, shard_id)
        )

    def make_forks(self, shard_id: int) -> Forks:
        """Which source each of a shard's own positions draws on."""
        seat = self._seats[shard_id]
        counts = [
            self._count_below(seat + 1, dealt, count) - self._count_below(seat, dealt, count)
            for dealt, count in zip(self._dealt, self.counts, strict=False)
        ]
        return Forks.over([Forks()] * len(counts), list(map(int, counts)), None)

    def list_pieces(self, source: int, shard_id: int, skip: int) -> Iterator[Piece]:
        """A shard's draws from a source, without the first ones."""
        seat = self._seats[shard_id]
        for dealt, lot in self._list_lots(source):
            start, stop = (int(self._count_below(each, dealt, lot.size)) for each in (seat, seat + 1))
            if skip < stop - start:
                yield from self._mix(source, lot.cut(start, stop)).cut(skip)
            skip = max(0, skip - (stop - start))

    def find_marks(self, consumed: int) -> tuple[Bookmark, ...]:
        """Where the sources stand in block order, once the shards together have come so far."""
        if consumed == self.length:
            return tuple(
                mark.move_to(mark.drawn + n) for mark, n in zip(self.marks, self.counts, strict=True)
            )
        taken = np.zeros((len(self.marks), self.num_shards), np.int64)
        for shard_id, seat in self._seats.items():
            draws = self.make_forks(shard_id).draws(0, self.count_taken(shard_id, consumed))
            taken[:, seat] = list(map(len, draws))
        return tuple(map(self._find_mark, range(len(taken)), taken))

    def _find_mark(self, source: int, taken: Integers) -> Bookmark:
        mark, passed = self.marks[source], 0
        left: list[Piece] = []
        for dealt, lot in self._list_lots(source):
            if not taken.any():
                break
            bounds = self._count_below(np.arange(self.num_shards + 1), dealt, lot.size)
            used = np.minimum(taken, np.diff(bounds))
            for seat in np.flatnonzero(used < np.diff(bounds)).tolist():
                left += self._mix(source, lot.cut(*bounds[seat : seat + 2].tolist())).cut(int(used[seat]))
            taken, passed = taken - used, passed + lot.size
        return mark.move_to(mark.drawn + passed).put_back(left)

    def _list_lots(self, source: int) -> Iterator[tuple[int, Pieces]]:
        """The source's draws of each pass, with the number of draws that were dealt before them."""
        mark, dealt = self.marks[source], self._dealt[source]
        for _, pieces in groupby(
            mark.list_next(self.counts[source]), lambda each: each.start // mark.records
        ):
            yield dealt, (lot := Pieces(pieces))
            dealt += lot.size

    def _mix(self, source: int, pieces: Iterable[Piece]) -> Pieces:
        sources = len(self.marks)
        full_windows = sources if self.version == 1 else min(sources, MAX_FULL_WINDOWS)
        least = min(MIN_WINDOW_BYTES, order.WINDOW_BYTES) * full_windows // sources
        size = max(1, least, order.WINDOW_BYTES * self.counts[source] // self._dealt[-1])
        return Pieces(each if each.window_bytes else Piece(*each[:2], *each[:2], size) for each in pieces)

    def _count_below(self, seat: Any, dealt: int, count: int) -> Any:
        """How many of `count` draws go to the seats before this one, or before each of an array's."""
        shards = self.num_shards
        if not self.is_mix:
            return count * seat // shards
        (rounds, extra), (earlier_rounds, earlier_extra) = (
            divmod(dealt + count, shards),
            divmod(dealt, shards),
        )
        return (rounds - earlier_rounds) * seat + np.minimum(extra, seat) - np.minimum(earlier_extra, seat)

    def _share(self, count: int, shard_id: int) -> range:
        return Steps(1, shard_id, self.num_shards, "partial").share(count)

    @cached_property
    def _dealt(self) -> list[int]:
        return list(accumulate(self.counts, initial=0))

    @cached_property
    def _seats(self) -> dict[int, int]:
        """A mix is dealt to seats in turn. The first get any extra draws, so the longer shards take those."""
        shards = list(range(self.num_shards))
        if self.is_mix:
            shards.sort(key=lambda each: -len(self._share(self._dealt[-1], each)))
        return {shard_id: seat for seat, shard_id in enumerate(shards)}
