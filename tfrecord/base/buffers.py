"""Reuses memory that the caller has let go of, since fresh pages cost as much as the read that fills them."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Buffer = NDArray[np.uint8]
Allocate = Callable[[int], Buffer]


def fresh(size: int) -> Buffer:
    return np.empty(size, np.uint8)


class Loan:
    """`np.asarray(loan)` views the buffer. The loan dies with that array and the last of its views."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.__array_interface__ = buffer, buffer.__array_interface__


class _Return(weakref.ref):  # type: ignore[type-arg]
    """Its callback is a deque's `append`. One written in Python could swallow a Ctrl-C."""

    block: Buffer


class _PooledLoan(Loan):
    # Python calls an object's weak references before it drops the attributes. For arrays, that order depends
    # on NumPy's version, so the reference must not be to an array.
    on_death: _Return


class BufferPool:
    """A block comes back when the last array that views it dies, so what is held is never overwritten."""

    def __init__(self, max_idle: int, allocate: Allocate = fresh, min_size: int = 64 << 10) -> None:
        # A deque's operations are atomic, so there is no lock.
        self._idle: deque[_Return] = deque(maxlen=max_idle)
        self._allocate, self._min_size = allocate, min_size

    def take(self, size: int) -> Buffer:
        if size < self._min_size:
            return self._allocate(size)
        block = self._reuse(size)
        if block is None:
            block = self._allocate(size + size // 16)  # the next batch may be a little larger
        loan = _PooledLoan(block[:size])
        loan.on_death = _Return(loan, self._idle.append)
        loan.on_death.block = block
        return np.asarray(loan)

    def _reuse(self, size: int) -> Buffer | None:
        for _ in range(len(self._idle)):
            try:
                idle = self._idle.pop()  # the latest is the likeliest to be in the cache
            except IndexError:
                break
            if size <= len(idle.block) <= 2 * size:
                return idle.block
            self._idle.appendleft(idle)
        return None
