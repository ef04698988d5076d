"""The calls to CUDA. Copies, launches and waits are made without the GIL.

CuPy's own streams, events and memory are not used, because they are freed on whichever thread drops them. If
that thread has no context, CUDA then opens one on GPU 0, which costs hundreds of MB there.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from tfrecord.base.buffers import Buffer
from tfrecord.base.messages import install_command
from tfrecord.base.process import Owner
from tfrecord.decode.gpu import sources
from tfrecord.errors import TFRecordError

try:
    import cupy as cupy
    from cupy.cuda import driver, runtime
except ImportError as error:
    raise ImportError(
        f"device='cuda' needs CuPy: {install_command('cuda13')}, or [cuda12] for a CUDA 12 driver"
    ) from error

BLOCK_SIZE = 128  # kBlockSize in cuda_kernels/threads.cuh
MAX_ARGUMENTS = 16
HIGH_PRIORITY = -1  # a batch's short kernels need not wait for all the blocks of a training step
RELAXED_CAPTURE_MODE = 2
SUCCESS, NOT_INITIALIZED, NOT_SUPPORTED, CAPTURE_UNSUPPORTED = 0, 3, 801, 900

Block = Any  # CuPy's MemoryPointer. Its memory goes back to its pool the moment that it is dropped.

_AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after its parent used it; make the GPU loader in a "
    "process started with 'spawn', or use it in the parent, where its threads need no DataLoader workers"
)


def find_device(number: int | None) -> Device:
    """The GPU with this number, or the calling thread's current one."""
    try:
        count = runtime.getDeviceCount()
        number = runtime.getDevice() if number is None else number
    except runtime.CUDARuntimeError as error:
        if error.status == NOT_INITIALIZED:
            raise TFRecordError(f"CUDA could not start ({error}). {_AFTER_FORK}") from error
        raise TFRecordError(f"device='cuda' found no usable GPU ({error}); use device='cpu'") from error
    if number >= count:
        raise TFRecordError(f"there is no cuda:{number}: this process sees {count} GPUs")
    return _device(number)


class Device:
    """One GPU, for the life of the process. Call its methods inside `visit`, unless they need none."""

    def __init__(self, number: int) -> None:
        self.id, self._owner = number, Owner()
        # For what CuPy does not wrap. These calls are too short to let go of the GIL for.
        self._driver = ctypes.PyDLL("libcuda.so.1")
        self._wait_for_context = ctypes.CDLL("libcuda.so.1").cuCtxSynchronize  # without the GIL
        # Only graph capture needs this one, so a driver without it is no reason to fail.
        self._exchange_capture_mode = getattr(self._driver, "cuThreadExchangeStreamCaptureMode", lambda _: 0)
        self._context = ctypes.c_void_p()
        driver.check_status(self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), number))
        self._idle_streams: deque[int] = deque()
        self._idle_events: deque[int] = deque()
        self._arguments = _Arguments()
        self._kernels: dict[str, Any] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked copy, in which the context is dead."""
        return not self._owner.is_this_process

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise TFRecordError(_AFTER_FORK)

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Makes this GPU current, and afterwards leaves the thread as it was, even if it had no context.

        The thread's calls meanwhile do not spoil a graph that another thread is capturing.
        """
        self.refuse_if_inherited()
        mode = ctypes.byref(ctypes.c_int(RELAXED_CAPTURE_MODE))
        driver.check_status(self._driver.cuCtxPushCurrent_v2(self._context))
        self._exchange_capture_mode(mode)
        try:
            yield
        finally:
            self._exchange_capture_mode(mode)
            self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def load_kernels(self) -> None:
        """On a thread of its own, because CuPy changes the device that a thread without a context reports."""
        if not self._kernels:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._load_kernels).result()

    def pinned(self, size: int) -> Buffer:
        """Host memory that copies can use without the CPU. It needs no `visit`."""
        with self.visit():
            address = runtime.hostAlloc(size, runtime.hostAllocPortable)
        return np.asarray(Allocation(address, size, partial(self._free, runtime.freeHost)))

    def allocate(self, size: int) -> Allocation:
        return Allocation(runtime.malloc(size), size, partial(self._free, runtime.free))

    def take_stream(self) -> int:
        """A stream that is independent of the default one."""
        try:
            return self._idle_streams.pop()
        except IndexError:
            return int(runtime.streamCreateWithPriority(runtime.streamNonBlocking, HIGH_PRIORITY))

    def return_stream(self, stream: int) -> None:
        self._idle_streams.append(stream)

    @cached_property
    def hand_off_stream(self) -> Any:
        """A CuPy stream for another library to copy batches on. It outlives whatever that library keeps."""
        return cupy.cuda.Stream(non_blocking=True, priority=HIGH_PRIORITY)

    def mark(self, stream: int) -> Event:
        """An event after all that the stream holds now."""
        runtime.eventRecord(handle := self._take_event(), stream)
        return Event(handle, self._idle_events)

    def mark_all_streams(self) -> Event:
        """An event after all that any stream of this GPU holds now. It spoils a capture that is under way.

        A driver before CUDA 12.5 has no such event. This then waits, and gives an event that has passed.
        """
        event = Event(handle := self._take_event(), self._idle_events)
        status = self._record_in_context(handle)
        if status not in (SUCCESS, CAPTURE_UNSUPPORTED):
            status = self._wait_for_context()
        if status == CAPTURE_UNSUPPORTED:
            raise TFRecordError(
                "a GPU loader was used while a CUDA graph was being captured; take the batch first, and let "
                "no other thread take one until the capture has ended"
            )
        driver.check_status(status)
        return event

    def copy_in(self, stream: int, address: int, pinned: Buffer) -> None:
        runtime.memcpyAsync(address, pinned.ctypes.data, pinned.nbytes, runtime.memcpyHostToDevice, stream)

    def copy_out(self, stream: int, pinned: Buffer, address: int) -> None:
        runtime.memcpyAsync(pinned.ctypes.data, address, pinned.nbytes, runtime.memcpyDeviceToHost, stream)

    def launch(self, stream: int, kernel: str, threads: int, arguments: tuple[int, ...]) -> None:
        self._arguments.values[: len(arguments)] = arguments
        shape = -(-threads // BLOCK_SIZE), 1, 1, BLOCK_SIZE, 1, 1
        driver.launchKernel(self._kernels[kernel].ptr, *shape, 0, stream, self._arguments.address, 0)

    def _record_in_context(self, event: int) -> int:
        record = getattr(self._driver, "cuCtxRecordEvent", None)
        return int(record(self._context, ctypes.c_void_p(event))) if record else NOT_SUPPORTED

    def _take_event(self) -> int:
        try:
            return self._idle_events.pop()
        except IndexError:
            return int(runtime.eventCreateWithFlags(runtime.eventBlockingSync | runtime.eventDisableTiming))

    def _load_kernels(self) -> None:
        program = sources.program()
        try:
            with self.visit():
                module = cupy.RawModule(code=program, options=sources.OPTIONS)  # CuPy keeps it on disk
                names = sources.kernel_names(program)
                self._kernels = {name: module.get_function(name).kernel for name in names}
        except Exception as error:  # CuPy's have no common base
            raise TFRecordError(
                f"the kernels could not be built for cuda:{self.id}; they need compute capability 7.5 or "
                f"later, and the NVRTC that comes with the extra 'cuda12' or 'cuda13': {error}"
            ) from error

    def _free(self, free: Callable[[int], None], address: int) -> None:
        if not self.is_inherited:
            with self.visit():
                free(address)


_device = cache(Device)


class Event:
    __slots__ = ("_handle", "_idle")

    def __init__(self, handle: int, idle: deque[int]) -> None:
        self._handle, self._idle = handle, idle

    def __del__(self) -> None:
        self._idle.append(self._handle)

    def has_passed(self) -> bool:
        return bool(runtime.eventQuery(self._handle) == 0)

    def wait(self) -> None:
        """It sleeps rather than spins."""
        runtime.eventSynchronize(self._handle)


class Allocation:
    """Device or pinned memory, which is freed when this dies, or on request."""

    def __init__(self, address: int, size: int, free: Callable[[int], None]) -> None:
        self.address = address
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }
        self.free = weakref.finalize(self, free, address)
        self.free.atexit = False


class Pool:
    """Not CuPy's default pool, whose memory may still be in use on a stream when it is handed out again.

    Whoever uses a block must also keep the pool, which takes all its memory along when it dies.
    """

    def __init__(self, device: Device) -> None:
        allocations: weakref.WeakSet[Allocation] = weakref.WeakSet()

        def allocate(size: int) -> Block:
            allocations.add(owner := device.allocate(size))
            return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(owner.address, size, owner, device.id), 0)

        self._pool = cupy.cuda.MemoryPool(allocate)
        # CuPy's pool never lets go of an allocation that is split when it dies.
        weakref.finalize(self, lambda: [each.free() for each in list(allocations)]).atexit = False

    def take(self, size: int) -> Block:
        return self._pool.malloc(max(size, 1))  # no bytes would get a null address

    def free_idle(self) -> None:
        self._pool.free_all_blocks()


class _Arguments(threading.local):
    """A thread's arguments for a launch, in the driver's form: a pointer to each 64-bit value."""

    def __init__(self) -> None:
        self.values: Any = (ctypes.c_uint64 * MAX_ARGUMENTS)()
        self._pointers = ctypes.addressof(self.values) + 8 * np.arange(MAX_ARGUMENTS, dtype=np.uint64)
        self.address = self._pointers.ctypes.data
