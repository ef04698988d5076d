"""Specs that read an int64_list or a float_list, or count a list."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfrecord.base.arrays import Shape
from tfrecord.base.public import public
from tfrecord.schema.arguments import as_default, as_number_dtype, as_plain, as_shape
from tfrecord.schema.batches import shape_values
from tfrecord.schema.feature import Compiled, FeatureSpec, Items, Site, stored_key
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import NOT_STORED, StoreFeature, Storer, as_listed, fits, in_shape
from tfrecord.schema.table import Assemble, Column, Content, Decoded, Dense, Rule, Table


class NumberSpec(FeatureSpec):
    """The decoder itself writes these numbers, on either processor, so assembling only shapes them."""

    runs_on_device = True

    def column(self, site: Site) -> Column:
        output, default = self.output_type, getattr(self, "default", None)
        dtype, shape = output.dtype, output.shape or ()
        content = Content.FLOATS if dtype.kind == "f" else Content.INTEGERS
        rule = Rule.EXACTLY if output.is_dense else Rule.MULTIPLE
        ready = None if default is None else as_default(default, dtype, shape).tobytes()
        return site.column(content, rule, abs(math.prod(shape)), dtype=dtype, default=ready)

    def compile(self, table: Table, name: str) -> Assemble:
        if not (output := self.output_type).is_dense:
            return super().compile(table, name)
        column = self.column(Site(stored_key(self.key, name)))
        return table.dense_output(Dense(output.dtype, output.shape or ()), [column])

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items = Items(table, site, self.column(site))
        dtype, shape = self.output_type.dtype, self.output_type.shape or ()

        def assemble(decoded: Decoded) -> Any:
            values, lengths, _ = items.lists(decoded)
            return shape_values(values.view(dtype), lengths, shape)

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        output = self.output_type
        return lambda value, _: in_shape(as_listed(value, output.dtype), output.shape)

    def stored_batch(self, batch: Any) -> Any:
        return stored_numbers(batch, self.output_type)


@public
@dataclass(frozen=True, repr=False)
class Fixed(NumberSpec):
    """Exactly as many numbers as `shape` holds."""

    dtype: DTypeLike
    shape: Shape = ()
    default: Any = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(
            dtype=as_number_dtype(self.dtype), shape=as_shape(self.shape), default=as_plain(self.default)
        )
        self.column(Site(stored_key(self.key, "")))

    @property
    def output_type(self) -> OutputType:
        return OutputType(np.dtype(self.dtype), self.shape, stays_array=True)

    def feature_storer(self) -> StoreFeature:
        dtype, store = np.dtype(self.dtype), super().feature_storer()
        if self.shape or (dtype.kind not in "iu" and dtype != np.float32):
            return store
        # A table's records are Python's numbers, and most of those need no look from numpy.
        kind = float if dtype.kind == "f" else int
        low, high = (-3e38, 3e38) if kind is float else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
        return lambda value, record: (
            value if type(value) is kind and low <= value <= high else store(value, record)
        )


@public
@dataclass(frozen=True, repr=False)
class VarLen(NumberSpec):
    """Any number of numbers, in a `shape` with one -1."""

    dtype: DTypeLike
    shape: Shape = (-1,)
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(dtype=as_number_dtype(self.dtype), shape=as_shape(self.shape, max_unknown=1))
        if -1 not in self.shape:
            raise ValueError(f"VarLen needs a -1 in its shape, as in {(-1, *self.shape)}; or use Fixed")

    @property
    def output_type(self) -> OutputType:
        return OutputType(np.dtype(self.dtype), self.shape)


@public
@dataclass(frozen=True, repr=False)
class Length(Spec):
    """How many values, strings or steps a key has, or 0 if it is absent."""

    _: KW_ONLY
    key: str | None = None

    output_type = OutputType(np.dtype(np.int64))
    runs_on_device = True

    def compile(self, table: Table, name: str) -> Assemble:
        column = count_column(stored_key(self.key, name), 0)
        return table.dense_output(Dense(column.dtype, ()), [column])

    def storer(self, name: str) -> Storer:
        return NOT_STORED


def count_column(key: str, if_absent: int) -> Column:
    """Counts the key's values, or its steps if only the feature lists have it."""
    return Column(key, Content.COUNT, Rule.EXACTLY, 1, np.dtype(np.int64), np.int64(if_absent).tobytes())


def stored_numbers(batch: Any, output: OutputType) -> Any:
    """The batch as an array or a `Ragged` of the output's dtype, or None unless its rows have its shape."""
    shape = output.shape or ()
    if isinstance(batch, np.ndarray):
        return as_listed(batch, output.dtype) if fits(batch.shape[1:], shape) else None
    if not isinstance(batch, Ragged) or isinstance(batch, Strings):
        return None
    values, bounds, shapes = batch.__tfrecord__()
    if shapes or not shape or shape[0] != -1 or values.shape[1:] != shape[1:]:
        return None
    return Ragged(as_listed(values, output.dtype), bounds)
