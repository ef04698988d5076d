"""Specs that read a byte string as a tensor: its plain memory, or TensorFlow's TensorProto."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, Shape, first_true, offsets_of
from tfrecord.base.buffers import Buffer
from tfrecord.base.public import public
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.inflate.deflate import WINDOW_BITS
from tfrecord.schema.arguments import as_dtype, as_shape, kind_of
from tfrecord.schema.batches import shape_rows, shape_values, shapes_of
from tfrecord.schema.feature import DEFAULT_PLACE, Compiled, Items, Site, StringSpec, stored_key
from tfrecord.schema.numbers import VarLen
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.storing import Stored, StoreFeature, as_numbers, in_shape
from tfrecord.schema.table import Assemble, Column, Content, Decoded, Dense, Rule, Table

MAX_RANK = 32  # numpy's
MAX_DEFLATE_RATIO = 1032  # no stream inflates to more than this many times its size

_NAMES = """
    float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16
    quint16 uint16 complex128 float16 resource variant uint32 uint64
"""
TENSOR_DTYPES = dict(enumerate(_NAMES.split(), start=1))  # by TensorFlow's number for each
_NUMBERS = {name: number for number, name in TENSOR_DTYPES.items()}


@public
@dataclass(frozen=True, repr=False)
class Raw(StringSpec):
    """One byte string as a little-endian tensor, inflated first if `compression` is "zlib".

    An axis of `shape` is a number, the key of an int64 feature, or, once, -1. The whole shape may be a key.
    """

    dtype: DTypeLike
    shape: tuple[int | str, ...] | str
    _: KW_ONLY
    compression: Literal["zlib"] | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        dtype = as_dtype(self.dtype)
        if kind_of(dtype) not in "biufc" or not dtype.isnative:
            raise TypeError(f"Raw needs a little-endian numeric dtype, not {dtype}")
        if self.compression not in (None, "zlib"):
            raise ValueError(f"compression must be None or 'zlib', not {self.compression!r}")
        self._set(dtype=dtype)
        if not isinstance(self.shape, str):
            axes = list(self.shape) if isinstance(self.shape, Iterable) else [self.shape]
            numbers = iter(as_shape((axis for axis in axes if not isinstance(axis, str)), max_unknown=1))
            self._set(shape=tuple(axis if isinstance(axis, str) else next(numbers) for axis in axes))
        if (self.output_type.row_size or 0) > MAX_PAYLOAD_SIZE:
            raise ValueError(f"no record can hold {dtype} values in the shape {self.shape}")

    @property
    def output_type(self) -> OutputType:
        if isinstance(self.shape, str):
            return OutputType(np.dtype(self.dtype), None)
        return OutputType(
            np.dtype(self.dtype), tuple(-1 if isinstance(axis, str) else axis for axis in self.shape)
        )

    @property
    def runs_on_device(self) -> bool:
        return self.compression is None and self.dtype != np.bool_  # the host checks the bytes of bools

    @property
    def shape_keys(self) -> tuple[str, ...]:
        axes = [self.shape] if isinstance(self.shape, str) else self.shape
        return tuple(axis for axis in axes if isinstance(axis, str))

    def feature_storer(self) -> StoreFeature:
        output = self.output_type

        def store(value: Any, record: Stored) -> bytes:
            array = in_shape(as_numbers(value, output.dtype), output.shape)
            if isinstance(self.shape, str):
                record.set_shape_key(self.shape, array.shape)
            else:
                for axis, length in zip(self.shape, array.shape, strict=True):
                    if isinstance(axis, str):
                        record.set_shape_key(axis, (length,))
            return (
                _native.deflate(array.tobytes(), WINDOW_BITS["zlib"]) if self.compression else array.tobytes()
            )

        return store

    def compile(self, table: Table, name: str) -> Assemble:
        output = self.output_type
        if not self.runs_on_device or output.row_size is None or output.shape is None:
            return super().compile(table, name)
        column = Column(stored_key(self.key, name), Content.RAW, Rule.EXACTLY, output.row_size)
        return table.dense_output(Dense(output.dtype, output.shape), [column])

    def compile_at(self, table: Table, site: Site) -> Compiled:
        output, shape = self.output_type, self.output_type.shape
        if self.compression or self.shape_keys or shape is None or (site.strings and not output.is_dense):
            reader = _CheckedRaw(self, table, site)
            return Compiled(reader.items, reader.assemble)

        # The decoder itself checks each string's size.
        size = abs(math.prod(shape)) * output.dtype.itemsize
        if site.strings:
            column = site.string_column(Content.ITEMS, parameter=size)
        else:
            column = site.column(Content.RAW, Rule.EXACTLY if output.is_dense else Rule.MULTIPLE, size)
        items = Items(table, site, column)

        def assemble(decoded: Decoded) -> Any:
            values, sizes, _ = items.lists(decoded)
            if output.dtype == np.bool_:
                _check_bools(items, decoded, values, np.full(sizes.sum(), size) if site.strings else sizes)
            return shape_values(values.view(output.dtype), sizes // output.dtype.itemsize, shape)

        return Compiled(items, assemble)


def _check_bools(items: Items, decoded: Decoded, values: Buffer, sizes: Integers) -> None:
    """`sizes` has the bytes of each item."""
    if values.max(initial=0) > 1:
        place = int((values > 1).argmax())
        problem = f"has the byte {values[place]}, which does not fit bool; read it as uint8"
        raise items.misfit(decoded, int(np.searchsorted(sizes.cumsum(), place, "right")), problem)


class _CheckedRaw:
    """Reads a `Raw` whose size the decoder cannot check: it is inflated, or its shape varies by item."""

    def __init__(self, spec: Raw, table: Table, site: Site) -> None:
        self._spec, self._dtype = spec, np.dtype(spec.dtype)
        self._is_open = not isinstance(spec.shape, str) and -1 in spec.shape
        self._copied = not (spec.compression or site.strings)  # by the decoder, on either processor

        def on_host(key: str) -> Items:
            return Items(table, Site(key), replace(VarLen(np.int64).column(Site(key)), for_host=True))

        self._shape_keys = {key: on_host(key) for key in spec.shape_keys}
        if self._copied:
            column = site.column(Content.RAW, Rule.MULTIPLE, 1)
        else:
            column = site.string_column(Content.STRINGS, DEFAULT_PLACE if self._is_open else None)
        self.items = Items(table, site, column)

    def assemble(self, decoded: Decoded) -> Any:
        items, rows = self.items, self.items.rows(decoded)
        shapes, claimed = self._claimed(decoded, rows)
        if self._copied:
            values, sizes, _ = items.lists(decoded)
        elif self._spec.compression:
            values, sizes = self._inflated(decoded, rows, shapes, claimed)
        else:
            starts, sizes = items.places(decoded)
            values = Strings(decoded.records.buffer, np.maximum(starts, 0), sizes).values

        fits = sizes % np.maximum(claimed, 1) == 0 if self._is_open else sizes == claimed
        if (item := first_true(~fits | (claimed < 0) | ((claimed == 0) & (sizes > 0)))) is not None:
            raise items.misfit(decoded, item, f"has {sizes[item]} bytes, but {self._needs(shapes[item])}")
        if self._dtype == np.bool_:
            _check_bools(items, decoded, values, sizes)
        values, shape = values.view(self._dtype), self._spec.output_type.shape
        if shape is None:
            return Ragged(values, offsets_of(sizes // self._dtype.itemsize), shapes)
        if self._is_open:
            shapes[:, self._spec.shape.index(-1)] = sizes // np.maximum(claimed, 1)  # type: ignore[arg-type]
        return shape_rows(values, shapes, shape)

    def _claimed(self, decoded: Decoded, rows: Integers) -> tuple[Any, Integers]:
        """Each item's shape, with 1 for a -1, and its size in bytes, or -1 if it is impossible."""
        if isinstance(self._spec.shape, str):
            axes, ranks, _ = self._shape_keys[self._spec.shape].lists(decoded)
            shapes = shapes_of(axes.view(np.int64), ranks)
            claimed = np.array([self._size_of(shape) for shape in shapes], np.int64)
            return list(map(shapes.__getitem__, rows.tolist())), claimed[rows]
        axes = np.empty((len(decoded.records), len(self._spec.shape)), np.int64)
        for number, axis in enumerate(self._spec.shape):
            axes[:, number] = self._stored_axis(decoded, axis) if isinstance(axis, str) else abs(axis)
        possible = (axes >= 0).all(axis=1) & (np.maximum(axes, 1.0).prod(axis=1) <= MAX_PAYLOAD_SIZE)
        return axes[rows], np.where(possible, axes.prod(axis=1) * self._dtype.itemsize, -1)[rows]

    def _stored_axis(self, decoded: Decoded, key: str) -> Integers:
        values, lengths, _ = self._shape_keys[key].lists(decoded)
        if (row := first_true(lengths != 1)) is not None:
            problem = f"has {lengths[row]} values, but an axis of a Raw's shape needs exactly 1"
            raise self._shape_keys[key].row_misfit(row, problem)
        return cast("Integers", values.view(np.int64))

    def _size_of(self, shape: Shape) -> int:
        sound = len(shape) <= MAX_RANK and min(shape, default=0) >= 0
        possible = sound and math.prod(filter(None, shape)) <= MAX_PAYLOAD_SIZE
        return math.prod(shape) * self._dtype.itemsize if possible else -1

    def _inflated(
        self, decoded: Decoded, rows: Integers, shapes: Any, claimed: Integers
    ) -> tuple[Buffer, Integers]:
        items, buffer = self.items, decoded.records.buffer
        starts, stored = items.places(decoded)
        present = np.flatnonzero(starts >= 0)
        strings = buffer, starts[present], stored[present]
        sizes = claimed
        if self._is_open:
            sizes = np.zeros(len(starts), np.int64)
            found = _native.inflated_sizes(*strings, rows[present]).view(np.int64)
            sizes[present[: len(found)]] = found
        items.refuse_too_large(decoded, np.maximum(sizes, 0))
        item = first_true((sizes < 0) | (sizes > MAX_DEFLATE_RATIO * stored))
        if item is None:
            values = np.empty(sizes.sum(), np.uint8)
            failed = _native.inflate_strings(*strings, values, sizes[present])
            if failed < 0:
                return values, sizes
            item = int(present[failed])
        one = slice(item, item + 1)
        (size,) = _native.inflated_sizes(buffer, starts[one], stored[one], rows[one]).view(np.int64)
        if size < 0:
            raise items.misfit(
                decoded, item, "is no whole zlib stream; read it without compression, or as Bytes"
            )
        inflated = "more than 2 GiB" if size > MAX_PAYLOAD_SIZE else f"{size} bytes"
        raise items.misfit(decoded, item, f"inflates to {inflated}, but {self._needs(shapes[item])}")

    def _needs(self, shape: Iterable[int]) -> str:
        needs, declared = (
            f"the spec needs one string of {self._dtype.name} values in the shape",
            self._spec.shape,
        )
        if isinstance(declared, str):
            return f"{needs} that {declared!r} gives, here {tuple(shape)}"
        axes = tuple(
            int(axis) if isinstance(own, str) else own for axis, own in zip(shape, declared, strict=True)
        )
        return f"{needs} {declared}" + (f", here {axes}" if axes != declared else "")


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
