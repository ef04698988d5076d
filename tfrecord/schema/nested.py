"""Specs that apply another spec many times in one record."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from tfrecord.base.arguments import at_least
from tfrecord.base.arrays import Integers, first_true
from tfrecord.base.public import public
from tfrecord.format.encoding import NO_STRINGS
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.schema.arguments import as_default
from tfrecord.schema.batches import group_items
from tfrecord.schema.feature import Compiled, FeatureSpec, Site, StringSpec, stored_key
from tfrecord.schema.output import BYTES, OutputType
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import Stored, StoreFeature, Storer, as_items, as_string
from tfrecord.schema.strings import Bytes
from tfrecord.schema.table import Assemble, Decoded, Pad, Rule, Table


@dataclass(frozen=True, repr=False)
class _Repeated(Spec):
    spec: FeatureSpec
    count: int | None = None
    _: KW_ONLY
    pad: Pad | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            self._set(count=at_least(1, "count", self.count))
        if self.pad not in (None, "zeros", "edge"):
            raise ValueError(f"pad must be 'zeros', 'edge' or None, not {self.pad!r}")
        if self.pad and self.count is None:
            raise ValueError("pad fills up to a count, so give one")
        if max(self.count or 0, self.output_type.row_size or 0) > MAX_PAYLOAD_SIZE:
            raise ValueError(f"no record can hold {self.count} of {self.spec!r}")

    @property
    def output_type(self) -> OutputType:
        return self.spec.output_type.repeated(self.count)

    @property
    def runs_on_device(self) -> bool:
        pads_as_kernels_do = self._default_row() is None
        return self.spec.runs_on_device and self.output_type.is_numeric and pads_as_kernels_do

    def _group(self, items: Any, counts: Integers) -> Any:
        rows = group_items(items, counts, self.spec.output_type, self.count, self.pad)
        if self.pad == "edge":
            for empty in np.flatnonzero(counts == 0).tolist():
                rows[empty] = self._default_row() or rows[empty]
        return rows

    def _default_row(self) -> list[Any] | None:
        """What `pad="edge"` gives where there is no item to repeat, if the spec has a default."""
        spec, item_type = self.spec, self.spec.output_type
        item = spec._default_row() if isinstance(spec, List) else getattr(spec, "default", None)  # noqa: SLF001
        if self.pad != "edge" or item is None:
            return None
        if isinstance(spec, Bytes):
            item = np.frombuffer(bytearray(as_string(item)), np.uint8)
        elif item_type.is_dense:
            item = as_default(item, item_type.dtype, item_type.shape or ())
        return [item] * (self.count or 0)

    def _items_storer(self) -> Callable[[Any, Stored], list[Any]]:
        store, item_type = self.spec.feature_storer(), self.spec.output_type
        # Padding has not the shape that the keys give, so it is left for reading to put back.
        drops_padding = self.pad and self.spec.shape_keys

        def store_items(value: Any, record: Stored) -> list[Any]:
            items = as_items(value)
            if self.count and not self.pad and len(items) < self.count:
                raise ValueError(f"it has {len(items)} items, but the spec needs {self.count} (or a pad)")
            if drops_padding and (self.pad == "zeros" or all(map(item_type.is_blank, items))):
                while items and item_type.is_blank(items[-1]):
                    items.pop()
            return [store(item, record) for item in items]

        return store_items


@public
@dataclass(frozen=True, repr=False)
class List(_Repeated, FeatureSpec):
    """Each string of a bytes_list, read by `spec`.

    `count` takes the first so many. Fewer is an error, unless `pad` is "zeros", or "edge" for the last again.
    With no item at all, "edge" repeats the default of `spec`, or else gives zeros.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.spec, StringSpec):
            raise TypeError(
                f"List takes Bytes, Text, Hash, Lookup, Raw or Tensor, not {self.spec!r}; numbers need VarLen"
            )
        self._set(key=self.spec.key if self.spec.key is not None else self.key)
        super().__post_init__()

    def compile_at(self, table: Table, site: Site) -> Compiled:
        rule = Rule.MULTIPLE if self.count is None else Rule.UP_TO if self.pad else Rule.AT_LEAST
        site = replace(site, strings=(rule, self.count or 1), pad_strings=self.pad)
        items, strings = self.spec.compile_at(table, site)
        return Compiled(items, lambda decoded: self._group(strings(decoded), items.lists(decoded).lengths))

    @property
    def shape_keys(self) -> tuple[str, ...]:
        return self.spec.shape_keys

    def feature_storer(self) -> StoreFeature:
        store = self._items_storer()
        return lambda value, record: store(value, record) or NO_STRINGS


@public
@dataclass(frozen=True, repr=False)
class BytesList(FeatureSpec):
    """Any number of byte strings, or the first `count`. It is `List(Bytes(), count)`."""

    count: int | None = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and operator.index(self.count) < 1:
            raise ValueError(f"count must be at least 1, not {self.count}")

    @property
    def output_type(self) -> OutputType:
        return BYTES.repeated(self.count)

    def compile_at(self, table: Table, site: Site) -> Compiled:
        return self._as_list().compile_at(table, site)

    def feature_storer(self) -> StoreFeature:
        return self._as_list().feature_storer()

    def _as_list(self) -> List:
        return List(Bytes(), self.count and operator.index(self.count))


@public
@dataclass(frozen=True, repr=False)
class Sequence(_Repeated):
    """Each step of a SequenceExample's feature list, read by `spec`. `count` and `pad` are as in `List`."""

    def __post_init__(self) -> None:
        if not isinstance(self.spec, FeatureSpec):
            raise TypeError(
                f"Sequence takes Fixed, VarLen, a spec of one string, or a List, not {self.spec!r}"
            )
        super().__post_init__()

    def compile(self, table: Table, name: str) -> Assemble:
        site = Site(self._key(name), sequence=True, max_steps=self.count, pad_steps=self.pad)
        items, steps = self.spec.compile_at(table, site)

        def assemble(decoded: Decoded) -> Any:
            counts = items.lists(decoded).steps
            if self.count and not self.pad and (row := first_true(counts < self.count)) is not None:
                problem = (
                    f"has {counts[row]} steps, but the spec needs at least {self.count} (or give it a pad)"
                )
                raise items.row_misfit(row, problem)
            return self._group(steps(decoded), counts)

        return assemble

    def storer(self, name: str) -> Storer:
        key, store_steps, shape_keys = self._key(name), self._items_storer(), self.spec.shape_keys

        def store(value: Any, record: Stored) -> None:
            record.feature_lists[key] = store_steps(value, record)
            record.need_shape_keys(shape_keys)

        return Storer(store)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return (self._key(name),)

    def _key(self, name: str) -> str:
        return stored_key(self.spec.key, stored_key(self.key, name))
