"""Small batches are read and decoded as one, so that Python's cost is paid once for them all."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

from tfrecord.base.buffers import Buffer
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch
from tfrecord.read.views import View
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.spec import output_types
from tfrecord.schema.table import Oversized

# A group costs about 0.2 ms with the GIL held. At these sizes, that is a small share of its work.
RECORD_BYTES = 12 << 20  # going by the mean record size
GROUP_BYTES = 40 << 20  # with the dense outputs
# A group that lasts its loop longer only holds memory, or keeps its first batch waiting.
GROUP_SECONDS = 0.1
ROW_COST = 64  # about the bytes that a row's id, place and status take


class Grouping:
    """Decides how many steps make a group. It goes by how fast the loop has lately taken them."""

    def __init__(self, view: View, batch_size: int, groups_in_flight: int) -> None:
        specs, record = view.specs(), view.mean_size + ROW_COST
        self.decoder = CpuDecoder(specs, groups_in_flight, max_claimed=RECORD_BYTES)
        dense = sum(each.row_size or 0 for each in output_types(specs or {}).values())
        rows = min(RECORD_BYTES / record, GROUP_BYTES / (record + dense))
        self._size, self._max_size = 1, max(1, int(rows / batch_size))
        self._steps_taken = self._seconds = self._noted_at = 0.0

    def begin_run(self) -> Iterator[int]:
        """The size of each group in turn. The first step is alone, so that its batch comes soon."""
        self._noted_at = time.perf_counter()
        return chain([1], iter(lambda: self._size, None))

    def note_taken(self, steps: int) -> None:
        before, self._noted_at = self._noted_at, time.perf_counter()
        self._steps_taken += steps
        self._seconds += self._noted_at - before
        if self._seconds > 1:  # older steps fade
            self._steps_taken, self._seconds = self._steps_taken / self._seconds, 1
        wanted = int(self._steps_taken * GROUP_SECONDS / max(self._seconds, GROUP_SECONDS / 4))
        # Few different sizes, so that the groups can reuse each other's buffers.
        self._size = min(1 << max(0, wanted.bit_length() - 1), self._max_size)

    def allocate(self, size: int) -> Buffer:
        if size > 2 * RECORD_BYTES:
            raise Oversized
        return self.decoder.allocate(size)


def split_batch(batch: Batch, count: int, rows: int) -> Iterator[Batch]:
    """Batches that view this one. For dense outputs it runs no Python code for one."""
    if not isinstance(batch, dict):
        return _split_output(batch, rows)
    outputs = zip(*(_split_output(output, rows) for output in batch.values()), strict=True)
    return map(dict, map(zip, repeat(tuple(batch)), outputs if batch else repeat((), count)))


def _split_output(output: Any, rows: int) -> Iterator[Any]:
    if isinstance(output, np.ndarray):
        return iter(output.reshape(len(output) // rows, rows, *output.shape[1:]))
    if isinstance(output, list):
        return map(list, zip(*[iter(output)] * rows, strict=True))
    if isinstance(output, Strings):
        places, sizes = output.places.reshape(-1, rows), output.lengths.reshape(-1, rows)
        return map(Strings, repeat(output.buffer), places, sizes)
    values, bounds, shapes = output.__tfrecord__()
    offsets = np.zeros((len(output) // rows, rows + 1), np.int64)
    np.subtract(bounds[1:].reshape(-1, rows), bounds[:-1:rows, None], out=offsets[:, 1:])
    cuts = bounds[::rows].tolist()
    parts = map(values.__getitem__, map(slice, cuts, cuts[1:]))
    return map(Ragged, parts, offsets, _split_output(shapes, rows) if shapes else repeat(None))
