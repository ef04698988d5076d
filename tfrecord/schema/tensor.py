"""The spec that reads TensorFlow's serialized tensors."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, Shape, first_true, offsets_of
from tfrecord.base.public import public
from tfrecord.schema.arguments import as_dtype, as_shape, kind_of
from tfrecord.schema.batches import shape_rows, shapes_of
from tfrecord.schema.feature import Compiled, Items, Site, StringSpec
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.storing import StoreFeature, as_numbers, in_shape
from tfrecord.schema.table import Content, Decoded, Table

_NAMES = """
    float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16
    quint16 uint16 complex128 float16 resource variant uint32 uint64
"""
TENSOR_DTYPES = dict(enumerate(_NAMES.split(), start=1))  # by TensorFlow's number for each
_NUMBERS = {name: number for number, name in TENSOR_DTYPES.items()}


@public
@dataclass(frozen=True, repr=False)
class Tensor(StringSpec):
    """A numeric or bool TensorProto, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write it.

    Without a `shape` it may have any. An axis of -1 may have any length.
    """

    dtype: DTypeLike
    shape: Shape | None = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        dtype = as_dtype(self.dtype)
        if kind_of(dtype) not in "biufc" or dtype.name not in _NUMBERS or not dtype.isnative:
            raise TypeError(
                f"Tensor needs a bool, integer, float or complex dtype of TensorFlow's, not {dtype}"
            )
        self._set(dtype=dtype, shape=None if self.shape is None else as_shape(self.shape, max_unknown=32))

    @property
    def output_type(self) -> OutputType:
        return OutputType(np.dtype(self.dtype), self.shape, stays_array=self.shape == ())

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items = Items(table, site, site.string_column(Content.STRINGS))
        dtype, shape = np.dtype(self.dtype), self.shape
        number = _NUMBERS[dtype.name]

        def assemble(decoded: Decoded) -> Any:
            strings = decoded.records.buffer, *items.places(decoded)
            dtypes, ranks, axes, counts = (each.view(np.int64) for each in _native.tensor_headers(*strings))
            if (item := first_true((dtypes != number) | ~self._fits(ranks, axes))) is not None:
                raise items.misfit(
                    decoded, item, self._mismatch(int(dtypes[item]), shapes_of(axes, ranks)[item])
                )
            sizes = counts * dtype.itemsize
            items.refuse_too_large(decoded, sizes)
            values = np.empty(sizes.sum(), np.uint8)
            if (item := _native.tensor_values(*strings, number, values, sizes)) >= 0:
                stored = shapes_of(axes, ranks)[item]
                raise items.misfit(
                    decoded, item, f"is a TensorProto whose values do not fit its shape {stored}"
                )
            if shape is None:
                return Ragged(values.view(dtype), offsets_of(counts), shapes_of(axes, ranks))
            return shape_rows(values.view(dtype), axes.reshape(len(ranks), len(shape)), shape)

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        dtype = np.dtype(self.dtype)
        return lambda value, _: _tensor_proto(in_shape(as_numbers(value, dtype), self.shape))

    def _fits(self, ranks: Integers, axes: Integers) -> NDArray[np.bool_]:
        if self.shape is None:
            return np.ones(len(ranks), bool)
        fits: NDArray[np.bool_] = ranks == len(self.shape)
        stored = axes[offsets_of(ranks)[:-1][fits, None] + np.arange(len(self.shape))]
        fits[fits.copy()] = (np.equal(stored, self.shape) | np.equal(self.shape, -1)).all(axis=1)
        return fits

    def _mismatch(self, number: int, shape: Shape) -> str:
        if number == 0:
            return "is no TensorProto of a known shape; see `tfrecord inspect`"
        wanted = np.dtype(self.dtype).name + ("" if self.shape is None else f" in the shape {self.shape}")
        stored = TENSOR_DTYPES.get(number, f"dtype {number}")
        return f"is a tensor of {stored} in the shape {shape}, not of {wanted}"


def _tensor_proto(array: NDArray[Any]) -> bytes:
    """The bytes that `tf.io.serialize_tensor` gives."""
    axes = [b"\x08" + _varint(axis) if axis else b"" for axis in array.shape]
    shape = b"".join(b"\x12" + _varint(len(axis)) + axis for axis in axes)
    header = b"\x08" + _varint(_NUMBERS[array.dtype.name]) + b"\x12" + _varint(len(shape)) + shape
    return header + b"\x22" + _varint(array.nbytes) + array.tobytes() if array.size else header


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
