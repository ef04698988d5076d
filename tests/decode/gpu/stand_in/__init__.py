"""A stand-in for the CUDA runtime and driver, under the real CuPy and DALI. machine.h says how it behaves."""

import atexit
import ctypes
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from tests.decode.gpu.stand_in import build
from tests.decode.gpu.stand_in.redirect import redirect_runtime
from tfrecord.decode.gpu import sources

LANE_ORDERS = 3  # forwards, backwards and shuffled


class Call(NamedTuple):
    """A call that needs a device's context, and so would open it."""

    name: str
    device: int
    stream: int
    size: int  # the bytes of a copy or an allocation, or the blocks of a launch
    holds_gil: int
    what: str  # a kernel's name, or the way of a copy: "in", "out" or "across"


@cache
def install():
    """From now on, this process has two GPUs. DALI looks for a driver only once, in its first pipeline."""
    return StandIn()


class StandIn:
    def __init__(self):
        self._library = ctypes.CDLL(build.library())
        self._library.take_calls.restype = self._library.take_faults.restype = ctypes.c_char_p
        # DALI's other ways to get memory, and its look at the hardware, would need much more of a driver.
        os.environ.update(DALI_USE_VMM="0", DALI_DISABLE_NVML="1")
        import cupy  # noqa: F401

        with suppress(ImportError):
            import nvidia.dali  # noqa: F401
        redirect_runtime(self._library)

        self._memory = ctypes.CDLL(None).memfd_create(b"device", 0)  # Conda's Python lacks os.memfd_create
        self._runner, self._lane_order = None, 0
        atexit.register(self._stop_runner)

    def start(self):
        """Makes it ready to run kernels, which tests of other things need not wait for."""
        if not self._runner:
            self.use_runner()
        return self

    def use_runner(self, program=None):
        """From now on, kernels run in a new process of this runner, or of the usual one."""
        self._stop_runner()
        self._socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._library.attach(self._memory, self._socket.fileno())
        with theirs:
            self._runner = subprocess.Popen(
                [program or build.runner(sources.program()), str(self._memory)],
                stdin=theirs,
                stdout=theirs,
                stderr=self._errors,
                pass_fds=[self._memory],
                start_new_session=True,  # out of reach of a test's Ctrl-C
            )
        with self._socket.makefile() as answers:
            for kernel in answers.readline().split():
                name, arguments = kernel.split("=")
                self._library.add_kernel(name.encode(), int(arguments))

    def calls(self):
        """Those since the last time."""
        lines = (line.split(" ") for line in self._library.take_calls().decode().splitlines())
        return [Call(name, *map(int, numbers), what) for name, *numbers, what in lines]

    def faults(self):
        """Runs all that is queued, and tells what has gone wrong since the last time."""
        while self._library.finish_all():
            pass
        faults = self._library.take_faults().decode()
        if "a kernel failed" in faults:
            self._errors.seek(0)
            faults += self._errors.read(3000)
            self.use_runner()
        return faults

    def allocated(self):
        """The bytes of device and pinned memory."""
        count = ctypes.c_size_t()
        self._library.count_allocated(ctypes.byref(count))
        return count.value

    def change_lane_order(self):
        self._lane_order = (self._lane_order + 1) % LANE_ORDERS
        self._library.set_lane_order(self._lane_order)

    def flip_a_bit_on_the_bus(self, offset):
        self._library.set_byte_to_flip(offset)

    @contextmanager
    def hidden(self):
        """Meanwhile there seems to be no GPU."""
        self._library.set_hidden(1)
        try:
            yield
        finally:
            self._library.set_hidden(0)

    @contextmanager
    def timing(self):
        """Meanwhile kernels and copies do nothing, and every record passes. Outputs must be dense."""
        self._library.set_timing(1)
        try:
            yield
        finally:
            self._library.set_timing(0)

    def _stop_runner(self):
        if self._runner:
            self._socket.close()
            self._errors.close()
            self._runner.kill()
            self._runner.wait()
