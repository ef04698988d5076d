"""Arrow's columns, as the arrays, `Ragged`s and lists that a `Writer` takes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord.arrow.metadata import restore_feature_lists
from tfrecord.base.arrays import offsets_of
from tfrecord.format.encoding import NO_STRINGS
from tfrecord.schema.batches import Sparse, split_list
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.storing import as_numbers

_FLOAT64 = np.dtype(np.float64)
_STRINGS = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view"}


def as_table(batch: Any) -> pa.Table:
    """The columns of an Arrow batch or table, or of a frame. A named index of pandas is among them."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(batch, pandas.DataFrame):
        table = restore_feature_lists(pa.Table.from_pandas(batch, preserve_index=True), batch.attrs)
    else:
        table = pa.table(batch)
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"each column needs a name of its own, but these have {table.column_names}")
    return table.select([name for name in table.column_names if not name.startswith("__index_level_")])


def from_arrow(column: Any) -> Sparse:
    """`column` is anything that Arrow's C interface gives one array for, or a stream of them."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column) if hasattr(column, "__arrow_c_array__") else pa.chunked_array(column)
    if isinstance(column, pa.ChunkedArray):
        wide = column.cast(_widen(column.type))  # or the chunks might not fit one array
        column = wide.chunk(0) if wide.num_chunks == 1 else wide.combine_chunks()
    return _import_array(column)


def _widen(kind: pa.DataType) -> pa.DataType:
    """Gives all strings one type, and all lists 64-bit offsets."""
    if str(kind) in _STRINGS or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_widen(kind.value_type), kind.list_size)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return pa.large_list(_widen(kind.value_type)) if is_list else kind


def _import_array(array: pa.Array) -> Sparse:
    if isinstance(array, pa.ExtensionArray):
        return _import_extension(array)
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary.cast(_widen(array.type.value_type)).take(array.indices)
    if pa.types.is_null(array.type):
        return Sparse([None] * len(array))
    array = array.cast(_widen(array.type))
    if array.null_count == 0:
        return Sparse(_import_values(array))
    return Sparse(_import_values(array.drop_null()), array.is_valid().to_numpy(zero_copy_only=False))


def _import_extension(array: pa.ExtensionArray) -> Sparse:
    """A tensor's values may be stored with their axes in another order."""
    kind, stored = array.type, _import_array(array.storage)
    order = getattr(kind, "permutation", None) or []
    if order == sorted(order) or not len(stored.values):
        return stored
    if order != np.argsort(order).tolist():  # pyarrow writes the inverse of what Arrow's format says
        raise ValueError(
            f"libraries disagree on what the permutation {order} of its tensors means; "
            "make the column from np.ascontiguousarray(tensors), or pass the array itself"
        )
    tensors = np.reshape(stored.values, (-1, *kind.shape))
    return stored._replace(values=tensors.transpose(0, *np.add(order, 1)))


def _import_values(array: pa.Array) -> Any:
    """The array itself has no nulls, though its lists may hold some."""
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_large_binary(kind):
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets or b"", np.int64)[array.offset :][: len(array) + 1]
        return Strings(np.frombuffer(data or b"", np.uint8), bounds[:-1], np.diff(bounds))
    if "list" in str(kind).partition("<")[0]:
        return _import_lists(array)
    fields = [field.name for field in kind] if pa.types.is_struct(kind) else []
    if fields == ["real", "imag"]:
        parts = [
            as_numbers(_import_array(part).rows() if part.null_count else part, _FLOAT64)
            for part in array.flatten()
        ]
        return np.stack(parts, axis=1).view(np.complex128)[:, 0]
    if fields == ["data", "shape"]:
        values, shapes = (_import_array(part).rows() for part in array.flatten())
        return list(map(np.reshape, values, shapes))
    cure = "flatten it" if pa.types.is_nested(kind) else "cast it to an integer, a float or a string"
    raise TypeError(f"an Example cannot hold Arrow's {kind}; {cure}")


def _import_lists(array: pa.Array) -> Any:
    lengths = pc.list_value_length(array).to_numpy().astype(np.int64)
    items = _import_array(array.flatten())
    if items.present is None and isinstance(items.values, np.ndarray):
        if len(lengths) and lengths.min() == lengths.max():
            return items.values.reshape(len(lengths), lengths[0], *items.values.shape[1:])
        return Ragged(items.values, offsets_of(lengths))
    rows = split_list(items.rows(), lengths)
    return [row or NO_STRINGS for row in rows] if isinstance(items.values, Strings) else rows
