"""Which source a weighted mix draws from at each position. Checkpoints depend on this, so it never changes.

Positions run on from epoch to epoch. The parts are halved again and again, and at each fork a position goes
left whenever the left side's due, its share of the positions so far, passes a whole number.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers
from tfrecord.order.order import Layout

MAX_DENOMINATOR = 10**9
# The common denominator of a few hundred uneven shares. Past it, they are rounded to 18 digits. Stored states
# of mixes up to it depend on their exact shares.
MAX_COMMON = 10**4299
MIN_SCALE = 1 << 24


class Orderable(Protocol):
    digest: str  # the same for two only if each id means the same record in both
    content_splits: int

    @property
    def has_rows(self) -> bool: ...

    @property
    def origins(self) -> dict[str, str]:
        """Two that have other values under one key are versions of the same data. States store it."""

    def __len__(self) -> int: ...

    def layout(self) -> Layout: ...

    def blend(self) -> Blend | None: ...


class Ingredient(NamedTuple):
    """Records that a loader goes through again and again, at a rate of their own."""

    view: Orderable
    ids: range | Integers  # the ids of its records in the view that has the blend


class Blend(NamedTuple):
    """How an epoch draws on its parts."""

    parts: tuple[Blend | Ingredient, ...]
    shares: tuple[Fraction, ...]
    length: int  # of an epoch
    in_turn: bool = False  # in stored order, each part's share comes in one piece


def as_shares(name: str, given: Iterable[float], relative: bool = False) -> list[Fraction]:
    """Exact fractions that sum to one. Unless the numbers are `relative`, they must do that already."""
    if not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of numbers, such as [0.9, 0.1], not {given!r}")
    numbers = [float(each) for each in given]
    total, shown = sum(numbers), reprlib.repr(numbers)
    if relative and not (all(each >= 0 for each in numbers) and 0 < total < math.inf):
        raise ValueError(f"{name} must be finite, 0 or more and not all 0, but are {shown}")
    if not all(each >= 0 for each in numbers) or not math.isclose(total, 1, abs_tol=1e-6):
        if not relative:
            raise ValueError(f"{name} must be 0 or more and sum to 1, but {shown} sum to {total:.9g}")
        numbers = [each / total for each in numbers]
    counts = _as_counts((Fraction(each).limit_denominator(MAX_DENOMINATOR) for each in numbers), MAX_COMMON)
    counts = counts or [math.ceil(each * MAX_DENOMINATOR**2) for each in numbers]
    whole = sum(counts)
    return [Fraction(count, whole) for count in counts]


def _as_counts(shares: Iterable[Fraction | int], limit: float = math.inf) -> list[int] | None:
    """The numerators over a common denominator, or None if that is above the limit."""
    fractions, common = list(shares), 1
    for share in fractions:
        if (common := math.lcm(common, share.denominator)) > limit:
            return None
    return [share.numerator * (common // share.denominator) for share in fractions]


def record_count(part: Blend | Ingredient) -> int:
    return sum(map(record_count, part.parts)) if isinstance(part, Blend) else len(part.ids)


def in_turn(parts: Sequence[Blend | Ingredient]) -> Blend:
    """An epoch of each part."""
    lengths = [part.length if isinstance(part, Blend) else len(part.ids) for part in parts]
    total = sum(lengths)
    return Blend(tuple(parts), tuple(Fraction(each, total) for each in lengths), total, True)


class EvenFork:
    """Sends a share of the positions left, within two of its due in any stretch.

    A due that simply grew would repeat with a short period, and a shard that took every other position could
    see one source only. So an offset of less than one position rises and falls, out of step with any period.
    """

    def __init__(self, share: Fraction, depth: int) -> None:
        scale = -(-MIN_SCALE // share.denominator)
        self._left, self._whole = share.numerator * scale, share.denominator * scale
        pace = 400_000 + (depth + 1) * 309_017 % 500_000  # by the golden ratio, in millionths
        self._slope = min(self._left, self._whole - self._left) * pace // 1_000_000

    def left_before(self, position: int) -> int:
        return int(self._left_before(position, 0))

    def goes_left(self, begin: int, end: int) -> NDArray[np.bool_]:
        if self._whole * (end - begin + 4) < 1 << 62:
            counts = self._left_before(begin, np.arange(end - begin + 1), False)
        else:
            counts = self._estimate_left_before(begin, end - begin + 1)
        return np.asarray(counts[1:] != counts[:-1], bool)

    def _left_before(self, begin: int, steps: Any, from_zero: bool = True) -> Any:
        top = self._whole - 1
        offset = top - abs((begin * self._slope % (2 * top) + steps * self._slope) % (2 * top) - top)
        before, rest = divmod(begin * self._left, self._whole)
        return (rest + steps * self._left + offset) // self._whole + (before if from_zero else 0)

    def _estimate_left_before(self, begin: int, count: int) -> Integers:
        """The same counts where int64 would overflow: in floats, and exactly where those leave a doubt."""
        whole, top, steps = self._whole, self._whole - 1, np.arange(count)
        phase = (begin * self._slope % (2 * top) / top + steps * (self._slope / top)) % 2
        due = (
            begin * self._left % whole / whole
            + steps * (self._left / whole)
            + (1 - abs(phase - 1)) * (top / whole)
        )
        counts: Integers = due.astype(np.int64)
        for step in np.flatnonzero(abs(due - due.round()) < 1e-13 * (count + 10)).tolist():
            counts[step] = self._left_before(begin, step, False)
        return counts


class TurnFork:
    """Sends the first `left` of every `whole` positions left."""

    def __init__(self, left: int, whole: int) -> None:
        self._left, self._whole = left, whole

    def left_before(self, position: int) -> int:
        return position // self._whole * self._left + min(position % self._whole, self._left)

    def goes_left(self, begin: int, end: int) -> NDArray[np.bool_]:
        return (begin % self._whole + np.arange(end - begin)) % self._whole < self._left


class Forks:
    """A tree of forks, whose leaves are the sources in order."""

    def __init__(self, fork: EvenFork | TurnFork | None = None, *sides: Forks) -> None:
        self._fork, self._sides = fork, sides

    @classmethod
    def of(cls, part: Blend | Ingredient, keep_turns: bool, depth: int = 0) -> Forks:
        if isinstance(part, Ingredient):
            return cls()
        period = part.length if keep_turns and part.in_turn else None
        sides = [cls.of(each, keep_turns, depth + 8) for each in part.parts]
        return cls.over(sides, part.shares, period, depth)

    @classmethod
    def over(
        cls, sides: Sequence[Forks], shares: Sequence[Fraction | int], period: int | None, depth: int = 0
    ) -> Forks:
        """With a `period`, the sides take turns within it."""
        counts = _as_counts(shares) or []
        before = [0, *accumulate(counts)]

        def join(first: int, last: int, depth: int) -> Forks:
            if last - first == 1:
                return sides[first]
            middle = (first + last) // 2
            left, whole = before[middle] - before[first], before[last] - before[first]
            fork = (
                TurnFork(left * period // before[-1], whole * period // before[-1])
                if period
                else EvenFork(Fraction(left, whole or 1), depth)
            )
            return cls(fork, join(first, middle, depth + 1), join(middle, last, depth + 1))

        return join(0, len(sides), depth)

    def draws(self, begin: int, end: int) -> list[range]:
        """For each source, which of its own draws fall on these positions."""
        if self._fork is None:
            return [range(begin, end)]
        first, last = self._fork.left_before(begin), self._fork.left_before(end)
        return self._sides[0].draws(first, last) + self._sides[1].draws(begin - first, end - last)

    def merge(self, begin: int, end: int, drawn: Iterator[Integers]) -> Integers:
        """What these positions give, from each source's ids for its `draws`."""
        if self._fork is None:
            return next(drawn)
        first, last = self._fork.left_before(begin), self._fork.left_before(end)
        ids, goes_left = np.empty(end - begin, np.int64), self._fork.goes_left(begin, end)
        ids[goes_left] = self._sides[0].merge(first, last, drawn)
        ids[~goes_left] = self._sides[1].merge(begin - first, end - last, drawn)
        return ids


def ingredients(part: Blend | Ingredient) -> list[Ingredient]:
    if isinstance(part, Ingredient):
        return [part]
    return [each for inner in part.parts for each in ingredients(inner)]


def passes(draws: range, length: int) -> Iterator[tuple[int, range]]:
    """The number of each pass over a source of this length that these draws touch, and their part of it."""
    for number in range(draws.start // length, -(-draws.stop // length)) if draws else ():
        yield number, range(max(draws.start - number * length, 0), min(draws.stop - number * length, length))
