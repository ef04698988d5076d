"""The forms that the columns of a batch may take, brought down to an array, a `Ragged` or a list."""

from __future__ import annotations

import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.format.encoding import FeatureColumn, plain_numbers, refusal, to_array
from tfrecord.schema.arguments import kind_of
from tfrecord.schema.batches import Sparse
from tfrecord.schema.ragged import Ragged, Strings


def is_arrow(value: object) -> bool:
    has_interface = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return has_interface or type(value).__module__ == "pyarrow.lib"  # whose chunked arrays lack it before 16


def as_columns(batch: Mapping[str, Any]) -> dict[str, Sparse]:
    """All of them have as many rows."""
    columns = {}
    for name, values in batch.items():
        try:
            if values is not None:
                columns[name] = _column(values)
        except (TypeError, ValueError) as error:
            raise refusal(error, name, None) from None
    by_length = {column.length: name for name, column in columns.items()}
    if len(by_length) > 1:
        lengths = " and ".join(f"{name!r} has {length}" for length, name in by_length.items())
        raise ValueError(f"each column needs as many rows, but {lengths}")
    return columns


def _column(values: Any) -> Sparse:
    if isinstance(values, list | tuple | range):
        return Sparse(list(values))
    if isinstance(values, np.ma.MaskedArray) and values.ndim:
        # A row that is wholly masked is absent. One that is partly masked is refused when it is stored.
        absent: Any = np.ma.getmaskarray(values).all(axis=tuple(range(1, values.ndim))) & (values.size > 0)
        kept = values[~absent]
        return Sparse(list(kept) if np.ma.is_masked(kept) else _column(kept.data).values, ~absent)
    if isinstance(values, Strings):
        return Sparse(values)
    if isinstance(values, Ragged):
        flat, bounds, shapes = values.__tfrecord__()
        flat = to_array(flat)
        if flat.dtype == np.uint8 and len(values) and isinstance(values[:1].tolist()[0], bytes):
            return Sparse(Strings(flat, bounds[:-1], np.diff(bounds)))  # as from PyTorch's loader
        return Sparse(Ragged(flat, np.asarray(bounds, np.int64), shapes))
    if is_arrow(values) and find_spec("pyarrow"):
        from tfrecord.arrow.importing import from_arrow

        return from_arrow(values)
    if not hasattr(values, "__array__") or (array := to_array(values)).ndim == 0:
        raise TypeError(f"a column is a list or an array with a row for each record, not {values!r:.40}")
    return Sparse(array if kind_of(array.dtype) in "biufc" else list(array))


def feature_column(key: str, column: Sparse) -> FeatureColumn | None:
    """What the native encoder takes, or None if the column must go row by row."""
    values, places, counts = column.values, None, None
    each: int | Integers  # the number of values in each row that is present
    if isinstance(values, Strings):
        places, each, values = (values.places, values.lengths), 1, values.buffer
    elif isinstance(values, Ragged):
        flat, bounds, _ = values.__tfrecord__()
        counts = each = np.diff(bounds) * math.prod(flat.shape[1:])
        values = flat[bounds[0] : bounds[-1]].reshape(-1, 1)  # so that it counts as an array in each row
    elif isinstance(values, np.ndarray):
        each = math.prod(values.shape[1:])
    else:
        return None
    if values.dtype.kind not in "biuf":
        return None
    if column.present is not None:
        counts = np.full(column.length, -1)
        counts[column.present] = each
    return FeatureColumn(key, plain_numbers(values), places, counts)
