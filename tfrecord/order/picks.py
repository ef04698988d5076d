"""Ways to pick some of a view's ids. Each maps a position among the picked to an id."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among, offsets_of

_BITS_IN_BYTE = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class Picks(ABC):
    state: Any  # what `picks_of` takes
    length: int
    ascends = True  # no id is less than the one before

    def __len__(self) -> int:
        return self.length

    @abstractmethod
    def __call__(self, positions: Integers) -> Integers: ...

    def identity(self) -> str:
        return repr(self.state)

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
    state: range

    def __init__(self, ids: range) -> None:
        step = ids.step if len(ids) > 1 else 1  # the same ids must have the same identity
        self.state = range(ids.start, ids.start + len(ids) * step, step)
        self.length, self.ascends = len(ids), step > 0

    def __call__(self, positions: Integers) -> Integers:
        return positions * self.state.step + self.state.start


class ListedPicks(Picks):
    state: Integers

    def __init__(self, ids: Integers) -> None:
        self.state, self.length, self.ascends = ids, len(ids), bool(np.all(ids[1:] >= ids[:-1]))

    def __call__(self, positions: Integers) -> Integers:
        return self.state[positions]

    def identity(self) -> str:
        return hashlib.blake2b(np.ascontiguousarray(self.state).data).hexdigest()


class SubsetPicks(Picks):
    """A random `count` of `size` ids, or all the others; see csrc/subset.h."""

    def __init__(self, size: int, count: int, key: int, complement: bool) -> None:
        self.state = size, count, key, complement
        self.length = size - count if complement else count

    def __call__(self, positions: Integers) -> Integers:
        ids = positions.astype(np.int64)
        _native.choose_members(ids, *self.state)
        return ids


class MaskPicks(Picks):
    """The ids whose bits are set. With the ranks that find the nth of them, it takes 1.125 bits an id."""

    BLOCK_BYTES = 64  # for each rank; see csrc/python/bind_ids.cpp

    @classmethod
    def allocate(cls, ids: int) -> NDArray[np.uint8]:
        return np.zeros(-(-ids // (8 * cls.BLOCK_BYTES)) * cls.BLOCK_BYTES, np.uint8)

    def __init__(self, mask: bytes) -> None:
        self.state, self._words = mask, np.frombuffer(mask, np.uint64)
        blocks = np.frombuffer(mask, np.uint8).reshape(-1, self.BLOCK_BYTES)
        self._ranks = offsets_of(_BITS_IN_BYTE[blocks].sum(axis=1, dtype=np.int64))
        self.length = int(self._ranks[-1])

    def __call__(self, positions: Integers) -> Integers:
        ids = positions.astype(np.int64)
        _native.find_set_bits(ids, self._words, self._ranks)
        return ids

    def identity(self) -> str:
        return hashlib.blake2b(self.state, person=b"mask").hexdigest()


def picks_of(state: range | Integers | tuple[int, int, int, bool] | bytes) -> Picks:
    if isinstance(state, tuple):
        return SubsetPicks(*state)
    if isinstance(state, bytes):
        return MaskPicks(state)
    return RangePicks(state) if isinstance(state, range) else ListedPicks(state)


def compose(inner: Picks, outer: Picks) -> Picks | None:
    """What `outer` picks among the picks of `inner`, unless that would take an array that neither has."""
    if type(inner) is type(outer) is RangePicks:
        first, picked = inner.state, outer.state
        start, step = first.start + picked.start * first.step, first.step * picked.step
        return RangePicks(range(start, start + len(picked) * step, step))
    if isinstance(inner, ListedPicks) and isinstance(outer, RangePicks):  # a view of the same array
        return ListedPicks(inner.state[outer.state.start :: outer.state.step][: len(outer)])
    if isinstance(inner, ListedPicks) or isinstance(outer, ListedPicks):
        return ListedPicks(inner(outer(np.arange(len(outer)))))
    return None
