"""Specs for the layouts that only TFDS writes. They are not exported, but a pickled Dataset names them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, Shape, first_true, offsets_of
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.schema.batches import group_items, split_list
from tfrecord.schema.feature import Compiled, FeatureSpec, Items, Site, stored_key
from tfrecord.schema.nested import List
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import Stored, StoreFeature, Storer, as_items, as_numbers, in_shape
from tfrecord.schema.table import Assemble, Decoded, Table
from tfrecord.schema.tensor import Raw


@dataclass(frozen=True, repr=False)
class Unsigned(FeatureSpec):
    """uint64 values, which are stored as the int64 with the same bits."""

    signed: Fixed | VarLen
    key: str | None = None

    @property
    def output_type(self) -> OutputType:
        return replace(self.signed.output_type, dtype=np.dtype(np.uint64))

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items, read = self.signed.compile_at(table, site)

        def assemble(decoded: Decoded) -> Any:
            if not isinstance(signed := read(decoded), Ragged):
                return signed.view(np.uint64)
            values, bounds, shapes = signed.__tfrecord__()
            return Ragged(values.view(np.uint64), bounds, shapes)

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        store, dtype = self.signed.feature_storer(), self.output_type.dtype
        return lambda value, record: store(as_numbers(value, dtype).view(np.int64), record)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return self.signed.optional_keys(stored_key(self.key, name))


@dataclass(frozen=True, repr=False)
class OptionalRaw(FeatureSpec):
    """A `Raw` of a fixed shape, which is filled with `default` where its key is absent."""

    raw: Raw
    default: Any
    key: str | None = None

    @property
    def output_type(self) -> OutputType:
        return self.raw.output_type

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items, read = List(self.raw).compile_at(table, site)

        def assemble(decoded: Decoded) -> Any:
            stored = read(decoded)
            if (row := first_true(stored.lengths > 1)) is not None:
                raise items.row_misfit(
                    row, f"has {stored.lengths[row]} strings, but the spec needs at most 1"
                )
            return stored.padded(self.default, 1)[:, 0]

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        return self.raw.feature_storer()


@dataclass(frozen=True, repr=False)
class ShapedList(FeatureSpec):
    """A list of tensors with several open axes. Their shapes lie end to end under `shape_key`."""

    flat: Raw  # reads one of them, on a single axis
    shape: Shape
    shape_key: str
    key: str | None = None

    @property
    def output_type(self) -> OutputType:
        return replace(self.flat.output_type, shape=self.shape).repeated(None)

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items, read = List(self.flat).compile_at(table, site)
        _, read_shapes = VarLen(np.int64, (-1, len(self.shape))).compile_at(table, Site(self.shape_key))

        def assemble(decoded: Decoded) -> list[list[Any]]:
            counts, stored = items.lists(decoded).lengths, read_shapes(decoded)
            if (row := first_true(stored.lengths != counts)) is not None:
                problem = (
                    f"has {counts[row]} strings, but {self.shape_key!r} has {stored.lengths[row]} shapes"
                )
                raise items.row_misfit(row, problem)
            tensors = list(chain.from_iterable(read(decoded)))
            for number, shape in enumerate(map(tuple, stored.values.tolist())):
                if not self._fits(shape, size := tensors[number].size):
                    problem = (
                        f"has {size} values, but its shape is stored as {shape} and declared as {self.shape}"
                    )
                    raise items.misfit(decoded, number, problem)
                tensors[number] = tensors[number].reshape(shape)
            return split_list(tensors, counts)

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        store_flat, dtype = List(self.flat).feature_storer(), self.output_type.dtype

        def store(value: Any, record: Stored) -> Any:
            tensors = [in_shape(as_numbers(item, dtype), self.shape) for item in as_items(value)]
            record.context[self.shape_key] = np.array([tensor.shape for tensor in tensors], np.int64)
            return store_flat([tensor.reshape(-1) for tensor in tensors], record)

        return store

    def _fits(self, shape: Shape, size: int) -> bool:
        declared = all(axis >= 0 and own in (axis, -1) for axis, own in zip(shape, self.shape, strict=True))
        return declared and math.prod(shape) == size and math.prod(filter(None, shape)) <= MAX_PAYLOAD_SIZE


@dataclass(frozen=True, repr=False)
class Nested(Spec):
    """Lists within lists, whose items are stored as one flat list.

    `lengths` has the declared length at each depth, from the outermost in, or -1. The lists at depth 1 and
    on have their lengths stored under `length_keys`, as far as those go.
    """

    flat: FeatureSpec  # reads all of a record's items, as a `Ragged` or as lists
    lengths: Shape
    length_keys: tuple[str, ...]
    key: str

    @property
    def output_type(self) -> OutputType:
        return self._type_at(0)

    def compile(self, table: Table, name: str) -> Assemble:
        items, read = self.flat.compile_at(table, Site(self.key))
        stored = [VarLen(np.int64).compile_at(table, Site(key)) for key in self.length_keys]

        def assemble(decoded: Decoded) -> Any:
            flat = read(decoded)
            if isinstance(flat, Ragged):
                values, counts = flat.values, flat.lengths
            else:
                values, counts = list(chain.from_iterable(flat)), items.lists(decoded).lengths
            # `counts` has how many of `values` each record has, and each round makes lists of them.
            for depth in reversed(range(len(self.lengths))):
                if 0 < depth <= len(stored):
                    lengths, counts = self._stored_lengths(stored[depth - 1], decoded, depth, counts)
                else:
                    lengths, counts = self._implied_lengths(items, depth, counts)
                count = self._count_at(depth)
                values = group_items(values, lengths, self._type_at(depth + 1), count, None)
            return values

        return assemble

    def storer(self, name: str) -> Storer:
        store_flat = self.flat.feature_storer()

        def store(value: Any, record: Stored) -> None:
            items = [value]
            for depth, declared in enumerate(self.lengths):
                lists = list(map(as_items, items))
                lengths, is_stored = list(map(len, lists)), 0 < depth <= len(self.length_keys)
                needed = {declared} if declared != -1 else set(lengths if is_stored else lengths[:1])
                if not needed.issuperset(lengths):
                    raise ValueError(f"its lists do not have the lengths {self.lengths}")
                if is_stored:
                    record.context[self.length_keys[depth - 1]] = np.array(lengths, np.int64)
                items = list(chain.from_iterable(lists))
            record.context[self.key] = store_flat(items, record)

        return Storer(store)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return (self.key,)

    def _count_at(self, depth: int) -> int | None:
        return None if self.lengths[depth] == -1 else self.lengths[depth]

    def _type_at(self, depth: int) -> OutputType:
        if depth < len(self.lengths):
            return self._type_at(depth + 1).repeated(self._count_at(depth))
        return self.flat.output_type.unrepeated()

    def _stored_lengths(
        self, stored: Compiled, decoded: Decoded, depth: int, counts: Integers
    ) -> tuple[Integers, Integers]:
        """The length of each list at this depth, and how many such lists each record has."""
        lengths, count = stored.assemble(decoded), self._count_at(depth)
        values, rows = lengths.values, np.arange(len(counts)).repeat(lengths.lengths)
        # With these bounds, the sums cannot overflow.
        sound = (values >= 0) & (values <= counts[rows]) if count is None else values == count
        unsound = np.diff(offsets_of(values * sound)[lengths.offsets]) != counts
        unsound[rows[~sound]] = True
        if (row := first_true(unsound)) is not None:
            each = f" of {count} each" if count else ""
            raise stored.items.row_misfit(
                row, f"does not divide the record's {counts[row]} items into lists{each}"
            )
        return values, lengths.lengths

    def _implied_lengths(self, items: Items, depth: int, counts: Integers) -> tuple[Integers, Integers]:
        """The same, where either this depth's length is fixed, or those of all that lie outside it are."""
        outer, count = self.lengths[:depth], self._count_at(depth)
        lists = counts // (count or 1) if -1 in outer else np.full(len(counts), math.prod(outer))
        lengths = counts // lists if count is None else np.full(len(counts), count)
        if (row := first_true(lists * lengths != counts)) is not None:
            raise items.row_misfit(row, f"has a number of items that does not fit the shape {self.lengths}")
        return lengths.repeat(lists), lists
