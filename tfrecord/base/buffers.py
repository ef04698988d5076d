"""Reuses memory that the caller has let go of, since fresh pages cost as much as the read that fills them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native

Buffer = NDArray[np.uint8]
Allocate = Callable[[int], Buffer]
BYTE = np.dtype(np.uint8)


def fresh(size: int) -> Buffer:
    return np.empty(size, np.uint8)


class BufferPool:
    """A block comes back when the last array that views it dies, so what is held is never overwritten."""

    def __init__(self, max_idle: int, allocate: Allocate = fresh, min_size: int = 64 << 10) -> None:
        # A deque's operations are atomic, so there is no lock.
        self._idle: deque[Buffer] = deque(maxlen=max_idle)
        self._allocate, self._min_size = allocate, min_size

    def take(self, size: int) -> Buffer:
        return self.take_array(size, (size,), BYTE)

    def take_array(self, size: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """`size` is the array's, in bytes."""
        if size < self._min_size:
            return np.ndarray(shape, dtype, self._allocate(size))
        lent: Any = _native.PooledBlock(self._find_block(size), self._idle.append)
        return np.ndarray(shape, dtype, lent)

    def _find_block(self, size: int) -> Buffer:
        for _ in range(len(self._idle)):
            try:
                block = self._idle.pop()  # the latest is the likeliest to be in the cache
            except IndexError:
                break
            if size <= len(block) <= 2 * size:
                return block
            self._idle.appendleft(block)
        return self._allocate(size + size // 16)  # the next batch may be a little larger
