"""The spec that joins several keys in one output."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord.base.arrays import first_true
from tfrecord.base.public import public
from tfrecord.format.encoding import to_array
from tfrecord.schema.arguments import as_default, as_number_dtype, as_plain
from tfrecord.schema.feature import Site
from tfrecord.schema.numbers import Fixed, VarLen, stored_numbers
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.raw import Raw
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import Stored, Storer, as_listed, in_shape
from tfrecord.schema.strings import Hash
from tfrecord.schema.table import Assemble, Decoded, Dense, Table

Part = Fixed | VarLen | Hash | Raw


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
