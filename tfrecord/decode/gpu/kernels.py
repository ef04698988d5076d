"""One submission through the kernels of cuda_kernels/decode.cu."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Array, Integers
from tfrecord.decode.gpu.layout import Chosen, DeviceTable
from tfrecord.decode.gpu.memory import ALIGNMENT, Work, round_up
from tfrecord.format.records import Records
from tfrecord.schema.table import NONE, Column, Content, Lists, Table

WARP_SIZE = 32
PIECE_SIZE = 16 << 10  # kPieceSize in cuda_kernels/crc.cuh
ROW_SIZE = 24
MESSAGE_SIZE = 24
ROW_STATUS_SIZE = 8
ROW_PASSED = np.array([0, NONE], np.uint32).tobytes()
SLICE_SIZE = 8 << 10  # of a long list, for one warp to copy
ENOUGH_WARPS = 1 << 15  # to fill any GPU

_BYTE = np.dtype(np.uint8)


def scratch_per_row(table: Table) -> int:
    """The bytes that the kernels need for a record, beside itself and its outputs."""
    return ROW_SIZE + MESSAGE_SIZE * len(table.keys) + ROW_STATUS_SIZE + 16 * len(table.ragged)


class Decoding:
    """Making one queues the copy, the checks, the dense outputs and the counting of the ragged ones.

    The steps are as `DeviceDecoder.submit` takes them. Each output has one block for all of them, in which a
    step's part is aligned as an allocation of its own would be.
    """

    def __init__(self, work: Work, table: Table, resident: DeviceTable, steps: list[Records]) -> None:
        self._work, self._table, self._resident = work, table, resident
        self._counts = list(map(len, steps))
        self._rows, self._step_rows = rows, step_rows = sum(self._counts), self._counts[0]
        starts = np.concatenate([each.starts for each in steps])
        sizes = np.concatenate([each.sizes for each in steps])
        if np.count_nonzero(status := np.concatenate([each.status for each in steps])):
            sizes[status != 0] = 0
        begin, end = (int(starts.min()), int((starts + sizes).max())) if rows else (0, 0)
        buffer = work.send_buffer(steps[0].buffer[begin:end])

        self._largest = int(sizes.max(initial=0))
        row_table = np.zeros((rows + 1, 3), np.int64)  # struct Row
        row_table[:-1, 0], row_table[:-1, 1] = starts - begin, sizes
        np.add.accumulate((sizes + (PIECE_SIZE - 1)) // PIECE_SIZE, out=row_table[1:, 2])
        pieces = int(row_table[-1, 2])

        self._dense = []
        for dense in table.dense:
            stride = round_up(step_rows * dense.row_size, ALIGNMENT)
            lease = work.lease((len(steps) - 1) * stride + self._counts[-1] * dense.row_size)
            self._dense.append((dense, lease, stride))
        # Each is a struct DenseOutput.
        outputs = np.array([(lease.ptr, step_rows, stride) for _, lease, stride in self._dense], np.uint64)
        row_table_address, outputs_address = work.send([row_table, outputs])

        sums = work.scratch(4 * pieces)
        self._found = work.scratch(MESSAGE_SIZE * len(table.keys) * rows)
        report_size = (ROW_STATUS_SIZE + 8 * len(table.ragged)) * rows
        self._statuses = work.scratch(report_size)
        lengths = self._statuses + ROW_STATUS_SIZE * rows

        batch = buffer, row_table_address, rows, sums
        work.launch("sum_pieces", pieces * WARP_SIZE, *batch)
        work.launch("locate", rows, *batch, resident.keys, self._found, self._statuses)
        scalars = self._reading_arguments(resident.scalars, outputs_address)
        work.launch("read_scalars", resident.scalars.size * rows, *scalars)
        self._read_lists(resident.lists, outputs_address, lengths=lengths)
        self._report = work.receive(self._statuses, report_size)

    def passes(self, step: int) -> bool:
        """After a wait, whether every record of that step did."""
        return self._row_statuses(step).tobytes() == ROW_PASSED * self._counts[step]

    def statuses(self, step: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """After a wait, the status of each record as a whole, and of its first column that failed."""
        record, column = self._row_statuses(step).view(np.uint32).reshape(-1, 2).T
        return record, np.where(column == NONE, np.uint32(0), column)

    def dense(self, step: int) -> list[Array]:
        rows = self._counts[step]
        return [
            lease.array(dense.dtype, (rows, *dense.shape), step * stride)
            for dense, lease, stride in self._dense
        ]

    def write_ragged(self, steps: list[int]) -> list[list[Lists]]:
        """Queues the second pass, for these steps, in which no record failed."""
        work, columns = self._work, self._table.ragged
        if not columns or not steps:
            return [[] for _ in steps]
        # These arrays are [column][step][row of the step], with the last step filled up.
        shape = len(columns), len(self._counts), self._step_rows
        counted = np.zeros((shape[0], shape[1] * shape[2]), np.int64)
        counted[:, : self._rows] = (
            self._report[ROW_STATUS_SIZE * self._rows :].view(np.int64).reshape(shape[0], self._rows)
        )
        is_wanted = np.zeros((shape[1], 1), bool)
        is_wanted[steps] = True
        lengths = counted.reshape(shape) * is_wanted
        sizes = lengths * np.array(list(map(_value_size, columns)))[:, None, None]
        step_sizes = sizes.sum(axis=2)
        rooms = step_sizes + -step_sizes % ALIGNMENT
        step_offsets = rooms.cumsum(axis=1) - rooms
        totals = step_offsets[:, -1] + step_sizes[:, -1]

        # What assembling reads on the host shares one block, so that one copy brings it all back.
        host_rooms = rooms.sum(axis=1) * [column.for_host for column in columns]
        host_offsets, host_size = host_rooms.cumsum() - host_rooms, int(host_rooms.sum())
        host_block = work.scratch(host_size)
        leases = [
            None if each.for_host else work.lease(int(size))
            for each, size in zip(columns, totals, strict=True)
        ]
        blocks = [
            lease.ptr if lease else host_block + at for lease, at in zip(leases, host_offsets, strict=True)
        ]
        places = (np.array(blocks)[:, None] + step_offsets)[:, :, None] + sizes.cumsum(axis=2) - sizes
        (places_address,) = work.send([(places * is_wanted).reshape(counted.shape)[:, : self._rows]])
        self._read_lists(self._resident.ragged, 0, places=places_address)
        on_host = work.receive(host_block, host_size)

        def lists(number: int, step: int) -> Lists:
            lease, offset, size = (
                leases[number],
                int(step_offsets[number, step]),
                int(step_sizes[number, step]),
            )
            values = (
                lease.array(_BYTE, (size,), offset)
                if lease
                else on_host[host_offsets[number] + offset :][:size]
            )
            return _lists(columns[number], values, lengths[number, step, : self._counts[step]])

        return [[lists(number, step) for number in range(len(columns))] for step in steps]

    def _row_statuses(self, step: int) -> NDArray[np.uint8]:
        first = step * self._step_rows
        return self._report[ROW_STATUS_SIZE * first : ROW_STATUS_SIZE * (first + self._counts[step])]

    def _reading_arguments(self, chosen: Chosen, outputs: int) -> tuple[int, ...]:
        resident = self._resident
        return resident.columns, resident.defaults, *chosen, self._rows, self._found, self._statuses, outputs

    def _read_lists(self, chosen: Chosen, outputs: int, lengths: int = 0, places: int = 0) -> None:
        lists = chosen.size * self._rows
        slices = max(1, min(self._largest // SLICE_SIZE, ENOUGH_WARPS // max(1, lists)))
        arguments = *self._reading_arguments(chosen, outputs), slices, lengths, places
        self._work.launch("read_lists", lists * slices * WARP_SIZE, *arguments)


def _lists(column: Column, values: Array, lengths: Integers) -> Lists:
    """From the number of values that each record has."""
    if not column.sequence:
        return Lists(values, lengths, lengths[:0])
    steps = lengths // column.count  # every step of a feature list has the column's count
    return Lists(values, np.broadcast_to(np.int64(column.count), int(steps.sum())), steps)


def _value_size(column: Column) -> int:
    """As value_size in csrc/numbers.h."""
    return column.parameter if column.content == Content.ITEMS else column.dtype.itemsize
