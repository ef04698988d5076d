"""Which draws each epoch takes from each source, and how block order deals them to the shards.

A source's draws are numbered on from pass to pass. A data set that is no weighted mix is a single source,
whose passes are the epochs. Each source can go on where it stands after a state of other shards, weights or
sources. Checkpoints depend on all of this, so it never changes. It reads no layout.
"""

from __future__ import annotations

import copy
import json
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.base.messages import log_event
from tfrecord.order import order
from tfrecord.order.blend import Forks, Ingredient, Orderable, ingredients, passes
from tfrecord.order.order import Order, Position, Steps, key_for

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


Marks = tuple[Bookmark, ...]


@dataclass(frozen=True)
class Deal:
    """The draws of an epoch's positions from `begin` on.

    In block order, each shard takes a span of each pass that they touch, and draws on its sources evenly.
    """

    marks: Marks  # at `begin`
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
        return self._count_own(self._dealt[-1], shard_id) - self._count_own(self.length - consumed, shard_id)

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

    def find_marks(self, consumed: int) -> Marks:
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
        if not self.is_mix:
            return count * seat // self.num_shards
        rounds, extra = divmod(dealt + count, self.num_shards)
        earlier_rounds, earlier_extra = divmod(dealt, self.num_shards)
        return (rounds - earlier_rounds) * seat + np.minimum(extra, seat) - np.minimum(earlier_extra, seat)

    def _count_own(self, count: int, shard_id: int) -> int:
        return len(Steps(1, shard_id, self.num_shards, "partial").share(count))

    @cached_property
    def _dealt(self) -> list[int]:
        return list(accumulate(self.counts, initial=0))

    @cached_property
    def _seats(self) -> dict[int, int]:
        """A mix is dealt to seats in turn. The first get any extra draws, so the longer shards take those."""
        shards = list(range(self.num_shards))
        if self.is_mix:
            shards.sort(key=lambda each: -self._count_own(self._dealt[-1], each))
        return {shard_id: seat for seat, shard_id in enumerate(shards)}


class Course:
    """The weights say which draws fall on each position. A shift for each source lets it go on elsewhere."""

    def __init__(self, view: Orderable, order: Order) -> None:
        self._view, self._order, self.blend = view, order, view.blend()
        self.length = self.blend.length if self.blend else len(view)
        self._whole = self.blend or Ingredient(view, range(len(view)))
        self.sources = ingredients(self._whole)
        self._shifts = [0] * len(self.sources)
        self._resting: Marks = ()  # of sources that were dropped, and may come back
        self._start = Position(-1)  # of a loaded state
        self._deals: list[Deal] = []  # of that state's epoch: as it was saved, and on other shards

    @cached_property
    def forks(self) -> Forks:
        return Forks.of(self._whole, keep_turns=self._order == "sequential")

    @cached_property
    def marks(self) -> Marks:
        return tuple(
            Bookmark(view.digest, len(ids), number if self.blend else None)
            for number, (view, ids) in enumerate(self.sources)
        )

    @cached_property
    def origins(self) -> list[dict[str, str]]:
        return [view.origins for view, _ in self.sources]

    def find_draws(self, epoch: int, start: int, stop: int) -> list[range]:
        """For each source, the draws that fall on these positions."""
        draws = self.forks.draws(epoch * self.length + start, epoch * self.length + stop)
        return [range(own.start + by, own.stop + by) for own, by in zip(draws, self._shifts, strict=True)]

    def deal(self, epoch: int, num_shards: int, version: int) -> Deal:
        if epoch != self._start.epoch:
            draws = self.find_draws(epoch, 0, self.length)
            marks = tuple(mark.move_to(own.start) for mark, own in zip(self.marks, draws, strict=True))
            return Deal(marks, tuple(map(len, draws)), 0, bool(self.blend), num_shards, version)
        saved = self._deals[0]
        if self._order != "blocks" or num_shards == saved.num_shards:
            return saved
        if self._deals[-1].num_shards != num_shards:
            marks = saved.find_marks(self._start.consumed)
            self._deals[1:] = [self._deal_rest(self._start, marks, num_shards, version)]
        return self._deals[-1]

    def rewind(self, position: Position) -> Course:
        """Before the place of a loaded state, its epoch is dealt as a whole."""
        if position[:2] >= self._start[:2]:
            return self
        rewound = copy.copy(self)
        rewound._start = Position(-1)  # noqa: SLF001
        return rewound

    def save(self, deal: Deal, at: Position) -> dict[str, Any]:
        """Enough to tell where each source stands, without the weights."""
        marks = [mark._asdict() | {"left": list(map(list, mark.left))} for mark in deal.marks + self._resting]
        saved = {"sources": marks, "counts": list(deal.counts), "begin": deal.begin, "is_mix": deal.is_mix}
        if self.blend:
            saved["origins"] = self.origins
        if self._order == "blocks":
            return saved
        reached = self.find_draws(at.epoch, 0, self.length if at.rest else at.consumed)
        owed = [
            [source, own.start]
            for place in at.rest
            for source, own in enumerate(self.find_draws(at.epoch, place, place + 1))
            if own
        ]
        return saved | {"reached": [own.stop for own in reached], "owed": owed}

    def load(self, state: Mapping[str, Any], at: Position) -> tuple[Course, Position] | None:
        """The course from a state on, and its place there. None if the state has none of these sources."""
        course, is_same_data = Course(self._view, self._order), state.get("data") == self._view.digest
        shards, version = state.get("num_shards") or 1, state.get("block_order") or 0
        saved = json.loads(state.get("progress") or "null")
        if saved is None and is_same_data:
            saved = course.save(course.deal(at.epoch, shards, version), at)
        elif saved is None:
            saved = _describe_single_source(state, at)
        marks = tuple(
            Bookmark(**each | {"left": tuple(Piece(*piece) for piece in each["left"])})
            for each in saved["sources"]
        )
        count = len(saved["counts"])
        deal = Deal(marks[:count], tuple(saved["counts"]), saved["begin"], saved["is_mix"], shards, version)
        matches = _match(course.marks, marks)
        if is_same_data and matches == list(range(count)):
            course._take_over(marks, matches)
            ends = [mark.drawn + own for mark, own in zip(deal.marks, deal.counts, strict=True)]
            course._start_from(at, course.length, ends, deal)
            return course, at
        if not self.blend or all(each is None for each in matches):
            return None
        course._refuse_changed(saved.get("origins", []), matches)

        now = deal.find_marks(at.consumed) if self._order == "blocks" else _find_marks(deal.marks, saved)
        course._take_over(now + marks[count:], matches)
        at = Position(at.epoch, self.length if at.consumed == deal.length else min(at.consumed, self.length))
        course._start_from(at, at.consumed, [mark.drawn for mark in course.marks])
        course._deals = [course._deal_rest(at, course.marks, shards, version)]
        log_event(
            f"the state is of another mix: {len(matches) - matches.count(None)} sources go on where they "
            f"were, {matches.count(None)} are new, and {len(course._resting)} are left out"
        )
        return course, at

    def _refuse_changed(self, saved: list[dict[str, str]], matches: list[int | None]) -> None:
        """A source whose data has changed would pass for a new one, and repeat what has been read of it."""
        gone = {key: value for at in {*range(len(saved))} - {*matches} for key, value in saved[at].items()}
        for number, (own, match) in enumerate(zip(self.origins, matches, strict=True)):
            if match is None and any(gone.get(key, value) != value for key, value in own.items()):
                raise ValueError(
                    f"the state does not fit this loader (data): source {number} of those that have a weight "
                    "has changed, so it cannot go on where it was. It has other files, or rows of other "
                    "lengths or bytes, as after an exclusion. Open it as it was, and give any new files to a "
                    "source of their own. To begin it afresh, first load the state with its weight at 0, "
                    "and take that loader's state"
                )

    def _take_over(self, saved: Marks, matches: list[int | None]) -> None:
        first_new = 1 + max(mark.number or 0 for mark in saved)
        self.marks = tuple(
            own._replace(number=first_new + number) if match is None else saved[match]
            for number, (own, match) in enumerate(zip(self.marks, matches, strict=True))
        )
        self._resting = tuple(saved[each] for each in sorted({*range(len(saved))} - {*matches}))

    def _start_from(self, at: Position, place: int, drawn: list[int], *deals: Deal) -> None:
        """Shifts the sources so that they have been `drawn` on so often at a place in the state's epoch."""
        unshifted = self.find_draws(at.epoch, 0, place)
        self._shifts = [count - own.stop for count, own in zip(drawn, unshifted, strict=True)]
        self._start, self._deals = at, list(deals)

    def _deal_rest(self, at: Position, marks: Marks, num_shards: int, version: int) -> Deal:
        draws = self.find_draws(at.epoch, 0, self.length)
        counts = tuple(own.stop - mark.drawn for mark, own in zip(marks, draws, strict=True))
        return Deal(marks, counts, at.consumed, bool(self.blend), num_shards, version)


def _describe_single_source(state: Mapping[str, Any], at: Position) -> dict[str, Any]:
    """What `Course.save` would have given. A state leaves that out if it has nothing to add."""
    records = state["records"]
    mark = Bookmark(state["data"], records, None, at.epoch * records)
    return {
        "sources": [mark._asdict()],
        "counts": [records],
        "begin": 0,
        "is_mix": False,
        "reached": [mark.drawn + (records if at.rest else at.consumed)],
        "owed": [[0, mark.drawn + place] for place in at.rest],
    }


def _find_marks(marks: Marks, saved: Mapping[str, Any]) -> Marks:
    """Outside block order, only a last step that was evened out leaves draws behind."""
    owed: dict[int, list[Piece]] = defaultdict(list)
    for source, draw in sorted(saved["owed"]):
        owed[source] += marks[source].move_to(draw).list_next(1)
    return tuple(
        mark.move_to(reached).put_back(owed[source])
        for source, (mark, reached) in enumerate(zip(marks, saved["reached"], strict=True))
    )


def _match(own: Marks, saved: Marks) -> list[int | None]:
    """Each source's place among the saved ones. Those with the same data are paired in order."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for number, mark in enumerate(saved):
        places[mark.data].append(number)
    return [places[mark.data].popleft() if places[mark.data] else None for mark in own]
