"""One shard's way through one epoch, for each kind of order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, as_array
from tfrecord.order.blend import Forks, Ingredient
from tfrecord.order.course import Bookmark, Course, Deal, Piece
from tfrecord.order.order import BlockRules, Window, mix_blocks, permute
from tfrecord.order.picks import picks_of

NO_IDS = np.zeros(0, np.int64)
POSITIONS_AHEAD = 8192


class Draw(NamedTuple):
    """A step's ids. They may be made on any thread."""

    ids: Callable[[], Integers]
    windows: tuple[Window, ...] = ()  # that hold them, if they are to be read a window at a time
    upcoming: tuple[Window, ...] = ()  # that later steps will need


class Positions(NamedTuple):
    """A shard's places in an epoch, for some neighbouring steps: `first`, and as many after each `stride`."""

    first: range
    steps: int = 1
    stride: int = 0

    @property
    def size(self) -> int:
        return len(self.first) * self.steps

    def list_ranges(self) -> list[range]:
        start, length = self.first.start, len(self.first)
        if self.steps == 1 or self.stride == length:
            return [range(start, start + self.size)]
        return [range(at, at + length) for at in range(start, start + self.steps * self.stride, self.stride)]

    def as_array(self) -> Integers:
        if self.steps == 1 or self.stride == len(self.first):
            return np.arange(self.first.start, self.first.start + self.size)
        return (np.arange(self.steps)[:, None] * self.stride + as_array(self.first)).ravel()


# Gives the draw for some positions of the epoch. It is asked for this shard's part of each step, in order.
Epoch = Callable[[Positions], Draw]


def list_ids(positions: Positions, length: int, key: int | None) -> Integers:
    """In stored order, or permuted by a key."""
    ids = positions.as_array()
    if key is not None:
        _native.permute(ids, length, key)
    return ids


def blended_epoch(course: Course, epoch: int, seed: int | None, step_length: int) -> Epoch:
    """Each source is in stored order, or with a seed is permuted anew for each pass."""
    forks, marks, names = course.forks, course.marks, [picks_of(source.ids) for source in course.sources]

    def draw_from(source: int, draws: range) -> Integers:
        if not draws:
            return NO_IDS
        mark, parts = marks[source], []
        for piece in mark.move_to(draws.start).list_next(len(draws)):
            number, first = divmod(piece.start, mark.records)
            key = None if seed is None else mark.key_of_pass(seed, number)
            parts.append(permute(first, first + piece.stop - piece.start, mark.records, key))
        return names[source](np.concatenate(parts))

    def ids(positions: range) -> Integers:
        draws, first = course.find_draws(epoch, positions.start, positions.stop), epoch * course.length
        drawn = map(draw_from, range(len(draws)), draws)
        return forks.merge(first + positions.start, first + positions.stop, drawn)

    return _draw_in_stretches(ids, course.length, POSITIONS_AHEAD // step_length * step_length)


def _draw_in_stretches(ids: Callable[[range], Integers], length: int, ahead: int) -> Epoch:
    """Makes the ids of several steps at once, since a few thousand cost little more than one."""
    stretch, made = range(0), cache(partial(ids, range(0)))

    def plan(positions: range) -> Callable[[], Integers]:
        nonlocal stretch, made
        if positions.start < stretch.start or positions.stop > stretch.stop:
            stretch = range(positions.start, min(positions.stop + ahead, length))
            made = cache(partial(ids, stretch))
        return partial(part_of, made, positions.start - stretch.start, len(positions))

    return lambda positions: Draw(partial(_join, list(map(plan, positions.list_ranges()))))


def part_of(made: Callable[[], Integers], first: int, count: int) -> Integers:
    return made()[first : first + count]


def _join(parts: list[Callable[[], Integers]]) -> Integers:
    return np.concatenate([part() for part in parts])


class Walk:
    """Takes ids from a series of windows, and looks one window ahead."""

    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows, self._taken = windows, 0
        self.ahead = deque(islice(windows, 2))

    def take(self, count: int, used: list[Window]) -> Integers:
        parts = [NO_IDS]
        while count:
            used.append(window := self.ahead[0])
            parts.append(window.ids[self._taken : self._taken + count])
            self._taken, count = self._taken + len(parts[-1]), count - len(parts[-1])
            if self._taken == len(window.ids):
                self._taken = 0
                self.ahead.popleft()
                self.ahead.extend(islice(self._windows, 1))
        return np.concatenate(parts)


def block_epoch(
    sources: list[Ingredient], deal: Deal, shard_id: int, seed: int, rules: BlockRules, consumed: int
) -> Epoch:
    """Block order, from some position on. A source has no window until it is first drawn on."""
    position, forks = deal.count_taken(shard_id, consumed), deal.make_forks(shard_id)
    skipped, walks = forks.draws(0, position), dict[int, Walk]()
    choose = _draw_in_stretches(partial(_list_sources, forks), deal.length, POSITIONS_AHEAD)

    def take(number: int, count: int, used: list[Window]) -> Integers:
        if number not in walks:
            pieces = deal.list_pieces(number, shard_id, len(skipped[number]))
            walks[number] = Walk(_list_windows(sources[number], deal.marks[number], pieces, seed, rules))
        return walks[number].take(count, used)

    def draw(positions: Positions) -> Draw:
        nonlocal position
        used: list[Window] = []
        if len(sources) == 1:
            ids = take(0, positions.size, used)
        else:
            begin, position = position, position + positions.size
            chosen = choose(Positions(range(begin, position))).ids()
            counts, ids = np.bincount(chosen), np.empty_like(chosen)
            drawn = [take(number, int(counts[number]), used) for number in np.flatnonzero(counts).tolist()]
            ids[chosen.argsort(kind="stable")] = np.concatenate([NO_IDS, *drawn])
        return Draw(ids.copy, tuple(used), tuple(chain.from_iterable(walk.ahead for walk in walks.values())))

    return draw


def _list_sources(forks: Forks, positions: range) -> Integers:
    draws = forks.draws(positions.start, positions.stop)
    numbers = (np.full(len(own), source) for source, own in enumerate(draws))
    return forks.merge(positions.start, positions.stop, numbers)


def _list_windows(
    source: Ingredient, mark: Bookmark, pieces: Iterator[Piece], seed: int, rules: BlockRules
) -> Iterator[Window]:
    layout, names = source.view.layout(), picks_of(source.ids)
    for piece in pieces:
        number, first = divmod(piece.span_start, mark.records)
        key, span = mark.key_of_pass(seed, number), range(first, first + piece.span_stop - piece.span_start)
        part = range(piece.start - piece.span_start, piece.stop - piece.span_start)
        for places in mix_blocks(layout, key, rules, span, piece.window_bytes, part):
            yield Window(names(layout.ids(places) if layout.ids else places))
