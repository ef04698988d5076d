"""Ways to pick some of a reader's ids. Each maps a position among the picked to an id."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among


class Picks(ABC):
    ascends: bool  # no id is less than the one before

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __call__(self, positions: Integers) -> Integers: ...

    @abstractmethod
    def state(self) -> Any:
        """What `picks_of` takes."""

    def identity(self) -> str:
        return repr(self.state())

    def count_below(self, ids: Integers) -> Integers:
        """For picks that ascend: how many are less than each of these ids."""
        low, high = np.zeros(len(ids), np.int64), np.full(len(ids), len(self))
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            is_below = self(middle) < ids[open_]
            low[open_[is_below]], high[open_[~is_below]] = middle[is_below] + 1, middle[~is_below]
        return low

    def positions_of(self, ids: range | Integers) -> range | Integers:
        """The positions at which one of these ids is picked."""
        if self.ascends and isinstance(ids, range):
            return range(*self.count_below(np.array([ids.start, ids.stop])).tolist())
        picked = self(np.arange(len(self)))
        inside = (
            (ids.start <= picked) & (picked < ids.stop) if isinstance(ids, range) else are_among(picked, ids)
        )
        return np.flatnonzero(inside)


class RangePicks(Picks):
    def __init__(self, ids: range) -> None:
        self._ids = ids if len(ids) > 1 else range(ids.start, ids.start + len(ids))
        self.ascends = self._ids.step > 0

    def __len__(self) -> int:
        return len(self._ids)

    def __call__(self, positions: Integers) -> Integers:
        return positions * self._ids.step + self._ids.start

    def state(self) -> range:
        ids = self._ids
        return range(ids.start, ids.start + len(ids) * ids.step, ids.step)


class ListedPicks(Picks):
    def __init__(self, ids: Integers) -> None:
        self._ids, self.ascends = ids, bool(np.all(ids[1:] >= ids[:-1]))

    def __len__(self) -> int:
        return len(self._ids)

    def __call__(self, positions: Integers) -> Integers:
        return self._ids[positions]

    def state(self) -> Integers:
        return self._ids

    def identity(self) -> str:
        return hashlib.blake2b(np.ascontiguousarray(self._ids).data).hexdigest()


class SubsetPicks(Picks):
    """A random `count` of `size` ids, or all the others; see csrc/subset.h."""

    ascends = True

    def __init__(self, size: int, count: int, key: int, complement: bool) -> None:
        self._arguments = size, count, key, complement
        self._length = size - count if complement else count

    def __len__(self) -> int:
        return self._length

    def __call__(self, positions: Integers) -> Integers:
        ids = positions.astype(np.int64)
        _native.choose_members(ids, *self._arguments)
        return ids

    def state(self) -> tuple[int, int, int, bool]:
        return self._arguments


def picks_of(state: range | Integers | tuple[int, int, int, bool]) -> Picks:
    if isinstance(state, tuple):
        return SubsetPicks(*state)
    return RangePicks(state) if isinstance(state, range) else ListedPicks(state)
