"""`Ragged` on a GPU, with the kernels of cuda_kernels/rows.cuh."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from tfrecord.base.arrays import Array, Integers, Shape, offsets_of
from tfrecord.decode.gpu.cuda import cupy, find_device
from tfrecord.decode.gpu.leases import Lease
from tfrecord.decode.gpu.memory import Resources
from tfrecord.schema.ragged import Ragged, Rows


class DeviceRagged(Ragged):
    """The bounds stay on the host too, so only `tolist` and arguments on the GPU wait for a stream."""

    def __getitem__(self, row: SupportsIndex | Rows) -> Any:
        return super().__getitem__(_to_host(row))

    @cached_property
    def offsets(self) -> Array:
        return self._send(self._bounds)

    @cached_property
    def lengths(self) -> Array:
        return self._send(np.diff(self._bounds))

    def tolist(self) -> list[Any]:
        values = self._values
        with self._resources().work_on_callers_stream() as work:
            on_host = work.receive(values.data.ptr, values.nbytes)
            work.wait()
        return Ragged(on_host.view(values.dtype).reshape(values.shape), self._bounds, self._shapes).tolist()

    def padded(self, fill: Any = 0, length: int | None = None) -> Array:
        return super().padded(_to_host(fill), _to_host(length))

    def _padded(self, fill: Any, shape: Shape) -> Array:
        if self._shapes:
            axes, room = np.array([each or (1,) for each in self._shapes], np.int64), shape[1:] or (1,)
        else:  # only the first axis varies, so a row may as well be flat
            axes, room = np.diff(self._bounds)[:, None] * self._step, (math.prod(shape[1:]),)
        tables = self._starts() * self._step, axes, np.array(room), np.full((), fill, self._values.dtype)
        return self._rearrange("pad_rows", shape, tables, len(room))

    def _take(self, rows: Integers) -> Ragged:
        if len(rows) and (np.diff(rows) == 1).all():
            return super()._take(rows)  # a view
        bounds = offsets_of(np.diff(self._bounds)[rows])
        shape = int(bounds[-1]), *self._values.shape[1:]
        tables = self._starts()[rows] * self._step, bounds * self._step
        values = self._rearrange("take_rows", shape, tables, len(rows))
        return self._like(values, bounds, self._shapes and [self._shapes[row] for row in rows.tolist()])

    def _like(self, values: Array, bounds: Integers, shapes: list[Shape] | None) -> Ragged:
        return DeviceRagged(values, bounds, shapes)

    @property
    def _step(self) -> int:
        """The elements from one offset to the next."""
        return math.prod(self._values.shape[1:])

    def _rearrange(self, kernel: str, shape: Shape, tables: tuple[Array, ...], count: int) -> Array:
        values, size, resources = self._values, math.prod(shape), self._resources()
        with resources.work_on_callers_stream() as work:
            resources.device.load_kernels()
            address, array = work.output(values.dtype, shape)
            work.launch(
                kernel, size, values.data.ptr, values.itemsize, address, size, *work.send(tables), count
            )
        return array

    def _send(self, integers: Integers) -> Array:
        with self._resources().work() as work:
            return work.send_outputs([integers])[0]

    def _resources(self) -> Resources:
        """Its loader's, unless it has been copied or unpickled."""
        memory = self._values.data.mem
        return memory.resources if isinstance(memory, Lease) else Resources(find_device(memory.device_id), 1)


def _to_host(argument: Any) -> Any:
    """An argument that was computed from a batch, such as a mask or the longest length, is on the GPU."""
    return argument.get() if isinstance(argument, cupy.ndarray) else argument


def on_device(ragged: Ragged, values: Array) -> DeviceRagged:
    """The rows of `ragged`, whose values are these."""
    _, bounds, shapes = ragged.__tfrecord__()
    return DeviceRagged(values, bounds, shapes)
