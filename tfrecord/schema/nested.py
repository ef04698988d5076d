"""Specs that apply another spec many times in one record: to strings, to steps or to keys."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord.base.arguments import at_least
from tfrecord.base.arrays import Integers, first_true
from tfrecord.base.public import public
from tfrecord.format.encoding import NO_STRINGS, to_array
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.schema.arguments import as_default, as_number_dtype, as_plain
from tfrecord.schema.batches import group_items
from tfrecord.schema.feature import Compiled, FeatureSpec, Site, StringSpec, stored_key
from tfrecord.schema.numbers import Fixed, VarLen, stored_numbers
from tfrecord.schema.output import BYTES, OutputType
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import Stored, StoreFeature, Storer, as_items, as_listed, as_string, in_shape
from tfrecord.schema.strings import Bytes, Hash
from tfrecord.schema.table import Assemble, Decoded, Dense, Pad, Rule, Table
from tfrecord.schema.tensor import Raw

Part = Fixed | VarLen | Hash | Raw  # of a Stack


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


@public
@dataclass(frozen=True, repr=False)
class Stack(Spec):
    """Reads each key alike, and joins them on a new last axis. `default` is one value, or one for each key.

    `dtype` reads one number from each key. A `Fixed`, `VarLen`, `Hash` or `Raw` may take its place.
    """

    keys: Iterable[str]
    dtype: DTypeLike | Part
    default: Any = None

    def __post_init__(self) -> None:
        keys = () if isinstance(self.keys, str) else tuple(self.keys)
        if not keys or not all(isinstance(key, str) for key in keys):
            raise ValueError(f"Stack needs a list of keys, not {self.keys!r}")
        if not isinstance(self.dtype, Spec):
            self._set(dtype=as_number_dtype(self.dtype))
        elif not isinstance(self.dtype, Part) or self.dtype.key is not None:
            raise TypeError(
                f"Stack takes a dtype, or a Fixed, VarLen, Hash or Raw without a key, not {self.dtype!r}"
            )
        self._set(keys=keys, default=as_plain(self.default))
        self._parts()

    @property
    def output_type(self) -> OutputType:
        part = self._part().output_type
        return OutputType(part.dtype, None if part.shape is None else (*part.shape, len(tuple(self.keys))))

    @property
    def runs_on_device(self) -> bool:
        return self._is_one_number

    def compile(self, table: Table, name: str) -> Assemble:
        parts, part_type = self._parts(), self._part().output_type
        if self._is_one_number:
            columns = [part.column(Site(key)) for key, part in parts if not isinstance(part, Raw)]
            return table.dense_output(Dense(part_type.dtype, (len(columns),)), columns)
        compiled = [part.compile_at(table, Site(key)) for key, part in parts]
        if part_type.is_dense:
            return lambda decoded: np.stack([assemble(decoded) for _, assemble in compiled], axis=-1)

        def assemble(decoded: Decoded) -> Ragged:
            outputs = [read(decoded).__tfrecord__() for _, read in compiled]
            _, bounds, shapes = outputs[0]
            for (items, _), other in zip(compiled, outputs, strict=True):
                if (row := first_true(other.bounds[1:] != bounds[1:])) is not None:
                    own, wanted = (
                        each.values[each.bounds[row] : each.bounds[row + 1]].size
                        for each in (other, outputs[0])
                    )
                    problem = f"has {own} values and {parts[0][0]!r} has {wanted}"
                    raise items.row_misfit(row, f"{problem}, but a Stack needs as many from each key")
            values = np.stack([each.values for each in outputs], axis=-1)
            if shapes is None:
                return Ragged(values, bounds)
            return Ragged(values.reshape(-1), bounds * len(parts), [(*each, len(parts)) for each in shapes])

        return assemble

    def storer(self, name: str) -> Storer:
        keys, output, store_part = tuple(self.keys), self.output_type, self._part().feature_storer()
        if len(set(keys)) < len(keys):
            raise ValueError("a Stack that names a key twice cannot be stored")
        is_raw = isinstance(self.dtype, Raw)

        def store(value: Any, record: Stored) -> None:
            given = in_shape(to_array(value), output.shape)
            if given.shape[-1:] != (len(keys),):
                raise ValueError(f"it has the shape {given.shape}, but its last axis needs one for each key")
            if given.dtype != object and not is_raw:
                array = as_listed(given, output.dtype)
                record.context.update(
                    zip(keys, array.tolist() if array.ndim == 1 else _by_key(array), strict=True)
                )
                return
            for number, key in enumerate(keys):
                part = given[..., number]
                if part.dtype != object or any(item is not None for item in part.flat):  # None leaves it out
                    record.context[key] = store_part(part, record)

        def store_batch(batch: Any) -> dict[str, Any] | None:
            stored = None if is_raw else stored_numbers(batch, output)
            if isinstance(stored, Ragged):
                parts = [Ragged(part, stored.offsets) for part in _by_key(stored.values)]
                return dict(zip(keys, parts, strict=True))
            return None if stored is None else dict(zip(keys, _by_key(stored), strict=True))

        return Storer(store, store_batch)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return tuple(key for own, part in self._parts() for key in part.optional_keys(own))

    @property
    def _is_one_number(self) -> bool:
        """Whether the decoder itself can put each key's value in its place."""
        return not isinstance(self.dtype, Raw) and self._part().output_type.shape == ()

    def _part(self) -> Part:
        return self.dtype if isinstance(self.dtype, Part) else Fixed(self.dtype)

    def _parts(self) -> list[tuple[str, Part]]:
        keys, part = list(self.keys), self._part()
        if self.default is None:
            return [(key, part) for key in keys]
        if isinstance(part, VarLen):
            raise ValueError("a Stack of VarLen takes no default, since an absent key is an empty list")
        if isinstance(part, Raw):
            raise ValueError("a Stack of Raw takes no default")
        defaults = as_default(self.default, part.output_type.dtype, (len(keys),))
        return [(key, replace(part, default=each)) for key, each in zip(keys, defaults, strict=True)]


def _by_key(stacked: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(np.moveaxis(stacked, -1, 0))
