"""Memory that the caller holds. Any stream may still be reading it once it is dropped."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING, Any

from tfrecord.base.arrays import Array
from tfrecord.base.buffers import Buffer
from tfrecord.decode.gpu.cuda import Block, Device, Event, cupy

if TYPE_CHECKING:
    from tfrecord.decode.gpu.memory import Resources


class Lease(cupy.cuda.BaseMemory):  # type: ignore[misc]
    """A block that arrays view."""

    def __init__(self, resources: Resources, block: Block, size: int) -> None:
        self.ptr, self.size, self.device_id = block.ptr, size, resources.device.id
        self.resources, self._block = resources, block

    def __del__(self) -> None:
        self.resources.retired.add(self._block)

    def array(self, dtype: Any, shape: tuple[int, ...], offset: int = 0) -> Array:
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(self, offset))


class PinnedLease:
    """Pinned memory that host outputs view. The caller's copy from it may run long after the call returns."""

    def __init__(self, retired: Retired, pinned: Buffer) -> None:
        self._retired, self.buffer = retired, pinned
        self.__array_interface__ = pinned.__array_interface__  # so the lease dies with the last view of it

    def __del__(self) -> None:
        self._retired.add(self.buffer)


class Retired:
    """Keeps dropped memory out of its pool until every stream of the GPU has done what it held by then."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._dropped: deque[object] = deque()
        self._waiting: deque[tuple[Event, list[object]]] = deque()
        self._lock = threading.RLock()  # on Python 3.14, a Ctrl-C can leave the loop's thread holding it

    def add(self, memory: object) -> None:
        """Finalizers call this on any thread, so it makes no CUDA call and takes no lock."""
        self._dropped.append(memory)

    def reclaim(self, wait: bool = False) -> None:
        """Only the caller's own calls may lead here, because one during a graph's capture spoils it."""
        with self._lock:
            if count := len(self._dropped):
                event = self._device.mark_all_streams()  # first, so that a failure releases nothing
                self._waiting.append((event, [self._dropped.popleft() for _ in range(count)]))
            if wait and self._waiting:
                self._waiting[-1][0].wait()
            while self._waiting and self._waiting[0][0].has_passed():
                self._waiting.popleft()
