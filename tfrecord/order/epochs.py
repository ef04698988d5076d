"""One shard's way through one epoch, for each kind of order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import accumulate, islice, pairwise, starmap
from typing import NamedTuple

import numpy as np

from tfrecord.base.arrays import Integers, as_array
from tfrecord.order import order
from tfrecord.order.blend import Forks, ingredients, passes
from tfrecord.order.order import BlockOrder, BlockRules, Runs, Steps, Window, key_for, permuted
from tfrecord.order.picks import picks_of
from tfrecord.order.source import Blend, Ingredient, Layout

MIN_WINDOW_BYTES, MAX_FULL_WINDOWS = 8 << 20, 16  # of a source in a mix; more sources share that much
POSITIONS_AHEAD = 8192


class Draw(NamedTuple):
    """A step's ids. They may be made on any thread."""

    ids: Callable[[], Integers]
    windows: tuple[Window, ...] = ()  # that hold them, if they are to be read a window at a time
    upcoming: tuple[Window, ...] = ()  # that later steps will need


# Gives the draw for some positions of the epoch. It is asked for this shard's part of each step, in order.
Epoch = Callable[[range], Draw]


def plain_epoch(length: int, key: int | None) -> Epoch:
    """In stored order, or permuted by a key."""
    return lambda positions: Draw(partial(_in_order, positions, length, key))


def _in_order(positions: range, length: int, key: int | None) -> Integers:
    return as_array(positions) if key is None else permuted(positions.start, positions.stop, length, key)


def blended_epoch(blend: Blend, epoch: int, seed: int | None, step_length: int) -> Epoch:
    """Each source is in stored order, or with a seed is permuted anew for each pass."""
    forks, sources = Forks.of(blend, keep_turns=seed is None), ingredients(blend)
    names = [picks_of(source.ids) for source in sources]

    def drawn(number: int, draws: range) -> Integers:
        length = len(names[number])
        parts = [
            _in_order(part, length, None if seed is None else key_for(seed, "source", number, each))
            for each, part in passes(draws, length)
        ]
        return names[number](np.concatenate([np.zeros(0, np.int64), *parts]))

    def ids(positions: range) -> Integers:
        begin, end = (epoch * blend.length + each for each in (positions.start, positions.stop))
        return forks.merge(begin, end, starmap(drawn, enumerate(forks.draws(begin, end))))

    return _in_stretches(ids, blend.length, POSITIONS_AHEAD // step_length * step_length)


def _in_stretches(ids: Callable[[range], Integers], length: int, ahead: int) -> Epoch:
    """Makes the ids of several steps at once, since a few thousand cost little more than one."""
    stretch, made = range(0), cache(partial(ids, range(0)))

    def draw(positions: range) -> Draw:
        nonlocal stretch, made
        if positions.start < stretch.start or positions.stop > stretch.stop:
            stretch = range(positions.start, min(positions.stop + ahead, length))
            made = cache(partial(ids, stretch))
        return Draw(partial(_part_of, made, positions.start - stretch.start, len(positions)))

    return draw


def _part_of(made: Callable[[], Integers], first: int, count: int) -> Integers:
    return made()[first : first + count].copy()


class Walk:
    """Takes ids from a series of windows, and looks one window ahead."""

    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows, self._taken = windows, 0
        self.ahead = deque(islice(windows, 2))

    def take(self, count: int, used: list[Window]) -> Integers:
        parts = [np.zeros(0, np.int64)]
        while count:
            used.append(window := self.ahead[0])
            parts.append(window.ids[self._taken : self._taken + count])
            self._taken, count = self._taken + len(parts[-1]), count - len(parts[-1])
            if self._taken == len(window.ids):
                self._taken = 0
                self.ahead.popleft()
                self.ahead.extend(islice(self._windows, 1))
        return np.concatenate(parts)


def _windows(
    blocks: BlockOrder, position: int, *id_maps: Callable[[Integers], Integers] | None
) -> Iterator[Window]:
    """From this position on, without the ids before it."""
    while position < blocks.length:
        window = blocks.window_at(position)
        ids = reduce(
            lambda ids, id_map: id_map(ids), filter(None, id_maps), window.ids[position - window.begin :]
        )
        yield Window(position, ids)
        position = window.end


def block_epoch(layout: Layout, steps: Steps, key: int, rules: BlockRules, taken: int) -> Epoch:
    """From the id on that follows the `taken` first ones of this shard."""
    blocks = BlockOrder(Runs.of(layout, key, rules), steps.share(int(layout.records.sum())), key)
    walk = Walk(_windows(blocks, taken, layout.ids))

    def draw(positions: range) -> Draw:
        used: list[Window] = []
        return Draw(walk.take(len(positions), used).copy, tuple(used), tuple(walk.ahead))

    return draw


class BlendedBlocks:
    """Block order for a weighted mix.

    The epoch has the same draws from each source as in any other order. Each shard takes a span of each pass
    that they touch, and draws on its spans evenly.
    """

    def __init__(
        self, blend: Blend, steps: Steps, epoch: int, seed: int, rules: BlockRules, taken: int
    ) -> None:
        self._steps, self._seed, self._rules = steps, seed, rules
        self._position, self._length = taken, blend.length
        # Draws are dealt to seats in turn. If they do not divide evenly, the extra ones go to the first
        # seats, so the shards with the longer epoch take those.
        lengths = [len(steps.share(blend.length, each)) for each in range(steps.num_shards)]
        self._seat = sorted(range(steps.num_shards), key=lambda each: -lengths[each]).index(steps.shard_id)

        draws = Forks.of(blend, keep_turns=False).draws(epoch * blend.length, (epoch + 1) * blend.length)
        full_windows = len(draws) if rules.version == 1 else min(len(draws), MAX_FULL_WINDOWS)
        self._min_window_bytes = max(
            1, min(MIN_WINDOW_BYTES, order.WINDOW_BYTES) * full_windows // len(draws)
        )
        dealt = list(accumulate(map(len, draws), initial=0))
        counts = [Fraction(len(self._span(first, last))) for first, last in pairwise(dealt)]
        self._forks = Forks.over([Forks()] * len(draws), counts, None)
        skipped = self._forks.draws(0, self._position)
        self._walks = [
            Walk(self._source_windows(number, source, draws[number], dealt[number], len(skipped[number])))
            for number, source in enumerate(ingredients(blend))
        ]

    def __call__(self, positions: range) -> Draw:
        begin, self._position = self._position, self._position + len(positions)
        used: list[Window] = []
        draws = self._forks.draws(begin, self._position)
        drawn = [walk.take(len(each), used) for walk, each in zip(self._walks, draws, strict=True)]
        ahead = tuple(window for walk in self._walks for window in walk.ahead)
        return Draw(partial(self._forks.merge, begin, self._position, iter(drawn)), tuple(used), ahead)

    def _span(self, first: int, last: int) -> range:
        """This shard's part of the epoch's draws from `first` up to `last`, counted from `first`."""
        shards = self._steps.num_shards

        def below(seat: int) -> int:
            return sum(
                sign * (at // shards * seat + min(at % shards, seat)) for sign, at in ((1, last), (-1, first))
            )

        return range(below(self._seat), below(self._seat + 1))

    def _source_windows(
        self, number: int, source: Ingredient, draws: range, dealt: int, skip: int
    ) -> Iterator[Window]:
        layout, names = source.reader.layout(), picks_of(source.ids)
        window_bytes = max(self._min_window_bytes, order.WINDOW_BYTES * len(draws) // self._length)
        for each, part in passes(draws, len(names)):
            span, dealt = self._span(dealt, dealt + len(part)), dealt + len(part)
            if skip < len(span):
                key = key_for(self._seed, "source", number, each)
                blocks = BlockOrder(
                    Runs.of(layout, key, self._rules), part[span.start : span.stop], key, window_bytes
                )
                yield from _windows(blocks, skip, layout.ids, names)
            skip = max(0, skip - len(span))
