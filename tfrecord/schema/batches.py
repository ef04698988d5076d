"""Builds the forms that a batch's outputs take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Array, Integers, Shape, offsets_of
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.table import Pad


class Sparse(NamedTuple):
    """One output of a batch, which some of the records may lack."""

    values: Any  # an array, a `Ragged` or a list, with only the rows that are present
    present: NDArray[np.bool_] | None = None

    @property
    def length(self) -> int:
        return len(self.values if self.present is None else self.present)

    def rows(self) -> list[Any]:
        """None for an absent one, and `bytes` for a byte string."""
        rows = self.values.tolist() if isinstance(self.values, Strings) else list(self.values)
        if self.present is None:
            return rows
        each = iter(rows)
        return [next(each) if is_present else None for is_present in self.present.tolist()]


def shape_rows(values: Array, axes: Integers, shape: Shape) -> Any:
    """Flat values as rows with these axes, one row of axes each. `shape` says which of them may vary."""
    if -1 not in shape:
        return values.reshape(len(axes), *shape)
    if -1 not in shape[1:]:
        return Ragged(values.reshape(shape), offsets_of(axes[:, 0]))
    return Ragged(values, offsets_of(axes.prod(axis=1)), list(map(tuple, axes.tolist())))


def shape_values(values: Array, counts: Integers, shape: Shape) -> Any:
    """Flat values as rows of `counts` elements each, in a shape with at most one -1."""
    if -1 not in shape:
        return values.reshape(-1, *shape)
    if len(shape) == 1:
        return Ragged(values, offsets_of(counts))
    unknown = counts // -math.prod(shape)
    if shape[0] == -1:
        return Ragged(values.reshape(shape), offsets_of(unknown))
    return shape_rows(values, np.where(np.equal(shape, -1), unknown[:, None], shape), shape)


def shapes_of(axes: Integers, ranks: Integers) -> list[Shape]:
    """Shapes whose axes lie end to end."""
    if len(ranks) and ranks.min() == ranks.max():
        return list(map(tuple, axes.reshape(len(ranks), ranks[0]).tolist()))
    return list(map(tuple, split_list(axes.tolist(), ranks)))


def split_list(items: list[Any], counts: Integers) -> list[list[Any]]:
    return [items[begin:end] for begin, end in pairwise(offsets_of(counts).tolist())]


def group_items(
    items: Any, counts: Integers, item_type: OutputType, count: int | None, pad: Pad | None
) -> Any:
    """A batch of `item_type.repeated(count)`, whose rows take so many of the items each."""
    if not item_type.is_dense:
        rows = split_list(list(items), counts)
        for row in (row for row in rows if len(row) < (count or 0)):
            row += [row[-1] if row and pad == "edge" else item_type.blank()] * ((count or 0) - len(row))
        return rows
    if count is None:
        return Ragged(items, offsets_of(counts))
    if len(items) == count * len(counts):
        return items.reshape(len(counts), count, *items.shape[1:])
    padded = Ragged(items, offsets_of(counts)).padded(length=count)
    if pad == "edge":
        short, missing = np.nonzero((np.arange(count) >= counts[:, None]) & (counts[:, None] > 0))
        padded[short, missing] = padded[short, counts[short] - 1]
    return padded


def take_rows(output: Any, rows: Integers) -> Any:
    """These rows of one output of a batch."""
    return list(map(output.__getitem__, rows.tolist())) if isinstance(output, list) else output[rows]


def concatenate(outputs: Sequence[Any]) -> Any:
    """The same output of several batches, as one."""
    if len(outputs) == 1:
        return outputs[0]
    if isinstance(outputs[0], list):
        return list(chain.from_iterable(outputs))
    if not isinstance(outputs[0], Ragged):
        return np.concatenate(outputs)
    lengths = np.concatenate([each.lengths for each in outputs])
    if isinstance(outputs[0], Strings) and all(each.buffer is outputs[0].buffer for each in outputs):
        return Strings(outputs[0].buffer, np.concatenate([each.places for each in outputs]), lengths)
    parts = [each.__tfrecord__() for each in outputs]
    values, bounds = np.concatenate([part.values for part in parts]), offsets_of(lengths)
    if isinstance(outputs[0], Strings):
        return Strings(values, bounds[:-1], lengths)
    return Ragged(values, bounds, [shape for part in parts for shape in part.shapes or ()] or None)


def detach(output: Any, output_type: OutputType) -> Any:
    """The same values, without the buffer of records that byte strings view."""
    if output_type.item != "bytes":
        return output
    if isinstance(output, Strings):
        return Strings(output.values, output.offsets[:-1], output.lengths)
    return [detach(item, output_type) for item in output] if isinstance(output, list) else output.copy()
