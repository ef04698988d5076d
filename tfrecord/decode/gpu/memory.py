"""Who may touch which memory, and until when.

One rule covers all of it: memory goes back to a pool only when the host knows that no stream will touch it.
`Work` keeps that rule for what it queues, and leases.py for what the caller queues.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Array, Shape
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.decode.gpu.cuda import Block, Device, Pool, cupy
from tfrecord.decode.gpu.leases import Lease, Retired

ALIGNMENT = 256  # as cudaMalloc's, which other libraries count on
CHUNK_SIZE = 16  # kChunkSize in cuda_kernels/threads.cuh
MIN_PINNED_SIZE = 64 << 10


class Resources:
    """What the threads of one decoder share with each other, and with the batches that they have made."""

    def __init__(self, device: Device, batches_in_flight: int) -> None:
        self.device, self.retired = device, Retired(device)
        self._batches_in_flight = batches_in_flight
        with device.visit():
            self.pool = Pool(device)
        self._staging = self._new_staging()

    def staging(self, size: int) -> Buffer:
        """In few sizes, so that the pool settles: freeing pinned memory stalls the whole device."""
        return self._staging.take(max(1 << (size - 1).bit_length(), MIN_PINNED_SIZE))[:size]

    def begin_work(self) -> tuple[Work, Callable[[], object]]:
        """Work on a stream of its own, and a function that waits for it, as dropping it also does."""
        work = Work(self, stream := self.device.take_stream())
        end = weakref.finalize(work, self._end_work, stream, (work.blocks, work.pinned))
        end.atexit = False
        return work, end

    @contextmanager
    def work(self) -> Iterator[Work]:
        """All that is queued in the block is done when it ends, however it ends."""
        with self.device.visit():
            work, end = self.begin_work()
            try:
                yield work
            finally:
                end()

    @contextmanager
    def work_on_callers_stream(self) -> Iterator[Work]:
        """For work that takes its turn with CuPy's own. Nothing waits for it."""
        with self.device.visit():
            self.retired.reclaim()
            work = Work(self, cupy.cuda.get_current_stream().ptr)
            try:
                yield work
            finally:
                self.retired.add((work.blocks, work.pinned))

    def trim(self) -> None:
        if not self.device.is_inherited:
            with self.device.visit():
                self.retired.reclaim(wait=True)  # freeing waits for the GPU in any case
                self.pool.free_idle()
        self._staging = self._new_staging()

    def _end_work(self, stream: int, memory: object) -> None:
        """It is given the memory only to keep that out of the pools until now."""
        if not self.device.is_inherited:
            with self.device.visit():
                self.device.mark(stream).wait()
                self.device.return_stream(stream)

    def _new_staging(self) -> BufferPool:
        return BufferPool(8 * self._batches_in_flight, self.device.pinned, min_size=0)


class Work:
    """One submission's turn on a stream. It keeps alive whatever that stream will touch."""

    def __init__(self, resources: Resources, stream: int) -> None:
        self._resources, self._device, self._stream = resources, resources.device, stream
        self._busy = False
        self.pinned: list[Buffer] = []
        self.blocks: list[Block] = []

    def scratch(self, size: int) -> int:
        return int(self._block(size).ptr)

    def lease(self, size: int) -> Lease:
        """A block for arrays of the caller's."""
        return Lease(self._resources, self._block(size), size)

    def output(self, dtype: np.dtype[Any], shape: Shape) -> tuple[int, Array]:
        """An array for the caller, and its address."""
        lease = self.lease(math.prod(shape) * dtype.itemsize)
        return lease.ptr, lease.array(dtype, shape)

    def send_buffer(self, pinned: Buffer) -> int:
        """Copies it to scratch memory that has the spare chunk which the kernels' loads need."""
        address = self.scratch(round_up(len(pinned), CHUNK_SIZE) + CHUNK_SIZE)
        self._copy_in(address, pinned)
        return address

    def send(self, arrays: Sequence[NDArray[Any]]) -> list[int]:
        """Copies arrays to scratch memory, all at once, and returns their addresses."""
        pinned, offsets = self._pack(arrays)
        address = self.send_buffer(pinned)
        return [address + offset for offset in offsets]

    def send_outputs(self, arrays: Sequence[NDArray[Any]]) -> list[Array]:
        """Copies arrays to the device for the caller, all at once."""
        pinned, offsets = self._pack(arrays)
        lease = self.lease(len(pinned))
        self._copy_in(lease.ptr, pinned)
        return [lease.array(each.dtype, each.shape, at) for each, at in zip(arrays, offsets, strict=True)]

    def receive(self, address: int, size: int) -> Buffer:
        """A buffer that holds these bytes after the next `wait`."""
        pinned = self._resources.staging(size)
        if size:
            self._hold(pinned)
            self._device.copy_out(self._stream, pinned, address)
        return pinned

    def launch(self, kernel: str, threads: int, *arguments: int) -> None:
        if threads:
            self._busy = True
            self._device.launch(self._stream, kernel, threads, arguments)

    def wait(self) -> None:
        if self._busy:
            self._device.mark(self._stream).wait()
            self._busy = False
        self.pinned.clear()

    def _block(self, size: int) -> Block:
        block = self._resources.pool.take(size)
        self.blocks.append(block)
        return block

    def _hold(self, pinned: Buffer) -> None:
        self._busy = True
        self.pinned.append(pinned)

    def _copy_in(self, address: int, pinned: Buffer) -> None:
        if len(pinned):
            self._hold(pinned)
            self._device.copy_in(self._stream, address, pinned)

    def _pack(self, arrays: Sequence[NDArray[Any]]) -> tuple[Buffer, list[int]]:
        *offsets, size = accumulate((round_up(array.nbytes, ALIGNMENT) for array in arrays), initial=0)
        pinned = self._resources.staging(size)
        for array, offset in zip(arrays, offsets, strict=True):
            np.ndarray(array.shape, array.dtype, pinned, offset)[...] = array
        return pinned, offsets


def round_up(size: int, unit: int) -> int:
    return size + -size % unit
