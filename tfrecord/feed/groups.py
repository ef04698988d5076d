"""Small batches are read and decoded as one, so that Python's cost is paid once for them all."""

from __future__ import annotations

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

GROUP_BYTES = 16 << 20  # of records and dense outputs, going by the mean record size
ROW_COST = 64  # about the bytes that a row's id, place and status take


class Grouping:
    """Decides how many steps make a group, and keeps a group within twice its size."""

    def __init__(self, view: View, batch_size: int, groups_in_flight: int) -> None:
        specs = view.specs()
        self.decoder = CpuDecoder(specs, groups_in_flight, max_claimed=2 * GROUP_BYTES)
        dense = sum(each.row_size or 0 for each in output_types(specs or {}).values())
        self._max_steps = max(1, int(GROUP_BYTES / batch_size / (view.mean_size + dense + ROW_COST)))
        self._steps = 1

    def list_sizes(self) -> Iterator[int]:
        """A run's first step is alone, and a loader's groups grow slowly, so that no batch comes late."""
        return chain([1], iter(self._grow, None))

    def start_small(self) -> None:
        self._steps = 1

    def allocate(self, size: int) -> Buffer:
        if size > 2 * GROUP_BYTES:
            raise Oversized
        return self.decoder.allocate(size)

    def _grow(self) -> int:
        steps, self._steps = self._steps, min(2 * self._steps, self._max_steps)
        return steps


def split_batch(batch: Batch, rows: int) -> Iterator[Batch]:
    """Batches of so many rows each, which view this one. For dense outputs it runs no Python code for one."""
    if not isinstance(batch, dict):
        return _split_output(batch, rows)
    outputs = zip(*(_split_output(output, rows) for output in batch.values()), strict=True)
    return map(dict, map(zip, repeat(tuple(batch)), outputs))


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
