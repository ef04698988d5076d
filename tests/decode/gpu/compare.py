"""Holds the GPU decoder to the CPU's answers."""

from types import SimpleNamespace

import numpy as np

from tests.support import files
from tfrecord import Ragged, _native
from tfrecord.base.arrays import offsets_of
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.records import Records


def plain(output):
    """Values that compare bit for bit, wherever the output is."""
    if isinstance(output, dict):
        return [(name, plain(each)) for name, each in output.items()]
    if isinstance(output, list):
        return list(map(plain, output))
    if isinstance(output, Ragged):
        return plain([output.values, output.offsets, output.lengths, *output])
    if isinstance(output, str):
        return output
    array = output if isinstance(output, np.ndarray) else output.get()
    return array.dtype, array.shape, array.tobytes()


def is_on_device(output):
    return not isinstance(output.values if isinstance(output, Ragged) else output, np.ndarray | list)


class Decoders:
    """Both decoders, without files. On the stand-in, each batch runs with its lanes in another order."""

    def __init__(self, stand_in, features, host=()):
        from tfrecord.decode.gpu.decoder import GpuDecoder  # tests without CuPy use the rest of this file

        tiny_records = SimpleNamespace(mean_size=0)  # so that every batch goes to the kernels
        self.gpu = GpuDecoder(features, tiny_records, frozenset(host), None, 2)
        self.cpu = CpuDecoder(features)
        self.outputs = None  # of the GPU's last batch
        self._stand_in = stand_in

    def agree(self, payloads, orders=1):
        return self.agree_on_frames([files.frame(each) for each in payloads], orders)

    def agree_on_frames(self, frames, orders=1):
        sizes = np.array([len(each) for each in frames], np.int64)
        buffer = self.gpu.allocate(int(sizes.sum()))
        buffer[:] = np.frombuffer(b"".join(frames), np.uint8)
        return self.agree_on_rows(buffer, offsets_of(sizes)[:-1], sizes, orders=orders)

    def agree_on_rows(self, buffer, starts, sizes, status=None, orders=1):
        """Returns the statuses. Where some rows fail, the others must also agree in a batch of their own."""
        rows = len(starts)
        status = np.zeros(rows, np.uint32) if status is None else status

        def records():
            return Records(buffer, starts, sizes, status.copy(), np.arange(rows) * 7, np.arange(rows) % 3 > 0)

        on_cpu = records()
        _native.check(buffer, starts, sizes, on_cpu.status)
        expected = self.cpu.decode(on_cpu)
        for _ in range(orders):
            if self._stand_in:
                self._stand_in.change_lane_order()
            on_gpu = records() if self.gpu.checks_crcs else _checked(records())
            batch = self.gpu.decode(on_gpu)
            assert np.array_equal(on_gpu.status, on_cpu.status), (
                f"statuses differ: {on_gpu.status}, {on_cpu.status}"
            )
            assert (batch is None) == (expected is None)
            if batch is not None:
                outputs = self.outputs = self.gpu.hand_over(batch)
                assert {name for name in outputs if is_on_device(outputs[name])} == self.gpu.device_outputs
                assert list(outputs) == list(expected)
                wrong = [name for name in outputs if plain(outputs[name]) != plain(expected[name])]
                assert not wrong, f"outputs differ: {wrong}"
        sound = on_cpu.status == 0
        if expected is None and sound.any():
            self.agree_on_rows(buffer, starts[sound], sizes[sound], orders=orders)
        return on_cpu.status


def _checked(records):
    _native.check(records.buffer, records.starts, records.sizes, records.status)
    return records
