"""Summaries of many values, in bounded memory. Those of two samples can be merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrecord.base.arrays import Array

MAX_DISTINCT = 1 << 16  # values that are counted exactly
KEPT_DISTINCT = 1 << 14  # of more than that
MAX_COUNTED_SIZE = 256  # a longer string is not counted among the commonest
MAX_WAITING = 4096  # numbers, before the first are counted


@dataclass
class Extent:
    """The least and the greatest of some numbers."""

    bounds: tuple[Any, ...] = ()

    def add(self, numbers: Iterable[float]) -> None:
        if known := [*self.bounds, *numbers]:
            self.bounds = min(known), max(known)

    @property
    def only(self) -> Any:
        """The number that they all are, or None."""
        return self.bounds[0] if len(set(self.bounds)) == 1 else None

    def __str__(self) -> str:
        return "-".join(f"{bound:,}" for bound in sorted(set(self.bounds)))


@dataclass(frozen=True, eq=False)
class Distribution:
    values: Array  # sorted and distinct
    counts: Array
    bounds: tuple[Any, ...]  # empty if there is no number but NaN
    nans: int
    error: float  # no count is further off than this

    def join(self, other: Distribution) -> Distribution:
        if self is NO_NUMBERS or other is NO_NUMBERS:
            return other if self is NO_NUMBERS else self
        values, places = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts]))
        extent = Extent(self.bounds)
        extent.add(other.bounds)
        joined = Distribution(values, counts, extent.bounds, self.nans + other.nans, self.error + other.error)
        return joined.thin()

    def thin(self) -> Distribution:
        if len(self.values) <= MAX_DISTINCT:
            return self
        ranks = np.cumsum(self.counts)
        step = float(ranks[-1]) / KEPT_DISTINCT
        quantiles = np.searchsorted(ranks, (np.arange(KEPT_DISTINCT) + 0.5) * step)
        kept, hits = np.unique(quantiles, return_counts=True)
        return replace(self, values=self.values[kept], counts=hits * step, error=self.error + step)

    def commonest(self, limit: int) -> list[tuple[Any, int]]:
        """Only the numbers that surely occur more than once, unless all fit within the limit."""
        order = np.argsort(-self.counts, kind="stable")[:limit]
        if len(self.values) > limit:
            order = order[self.counts[order] > 1 + 2 * self.error]
        return list(zip(self.values[order].tolist(), map(round, self.counts[order].tolist()), strict=True))


NO_NUMBERS = Distribution(np.zeros(0), np.zeros(0), (), 0, 0)


@dataclass
class Numbers:
    """How often each number occurs. The range and the count of NaNs are always exact.

    Of very many distinct numbers, evenly spaced quantiles stand for the rest, so the counts are estimates.
    """

    counted: Distribution = NO_NUMBERS
    waiting: list[Array] = field(default_factory=list)  # to be counted
    waiting_count: int = 0

    def add(self, numbers: Any) -> None:
        if len(numbers):
            self.waiting.append(np.asarray(numbers))
            self.waiting_count += len(numbers)
        # Counting sorts the known values too, so it waits for several times as many.
        if self.waiting_count > MAX_WAITING + 16 * len(self.counted.values):
            self.summary()

    def merge(self, other: Numbers) -> None:
        self.counted = self.counted.join(other.counted)
        for numbers in other.waiting:
            self.add(numbers)

    def summary(self) -> Distribution:
        if self.waiting:
            numbers = np.concatenate(self.waiting)
            is_nan = np.isnan(numbers)
            values, counts = np.unique(numbers[~is_nan], return_counts=True)
            bounds = (*values[:1].tolist(), *values[-1:].tolist())
            new = Distribution(values, counts, bounds, int(np.count_nonzero(is_nan)), 0)
            self.counted = self.counted.join(new.thin())
        self.waiting, self.waiting_count = [], 0
        return self.counted


@dataclass
class Words:
    """How often each short string occurs. Of very many distinct ones, the rarest are forgotten."""

    counts: Counter[bytes] = field(default_factory=Counter)
    is_exact: bool = True

    def add(self, counts: Mapping[bytes, int]) -> None:
        for string, count in counts.items():
            if len(string) <= MAX_COUNTED_SIZE:
                self.counts[string] += count
        if len(self.counts) > MAX_DISTINCT:
            self.counts, self.is_exact = Counter(dict(self.counts.most_common(KEPT_DISTINCT))), False

    def merge(self, other: Words) -> None:
        self.is_exact &= other.is_exact
        self.add(other.counts)

    def commonest(self, limit: int) -> list[tuple[bytes, int]]:
        """Only the strings that occur more than once, unless all fit within the limit."""
        return [each for each in self.counts.most_common(limit) if each[1] > 1 or len(self.counts) <= limit]
