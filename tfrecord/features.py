"""Feature specs. Each one adds its columns to the table, and says how they become its output."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfrecord.ragged import Array, Ragged, Strings
from tfrecord.records import FRAMING_SIZE, HEADER_SIZE, MAX_PAYLOAD_SIZE, Code, Integers, offsets_of
from tfrecord.table import DTYPES, Assemble, Column, Content, Decoded, Dense, Lists, Rule, Table

Shape = tuple[int, ...]


class Spec(ABC):
    @abstractmethod
    def _compile(self, table: Table, name: str) -> Assemble: ...

    def _set(self, **values: object) -> None:
        vars(self).update(values)  # the dataclasses are frozen

    def __repr__(self) -> str:
        """Source code that makes this spec, given the names that `tfrecord` exports."""
        arguments = []
        for each in fields(self):  # type: ignore[arg-type]
            value = getattr(self, each.name)
            if value is not each.default and value != each.default:
                shown = repr(value.name if isinstance(value, np.dtype) else value)
                arguments.append(f"{each.name}={shown}" if each.default is None else shown)
        return f"{type(self).__name__}({', '.join(arguments)})"


Features = Mapping[str, Spec]


@dataclass(frozen=True, repr=False)
class Fixed(Spec):
    """Exactly as many numbers as `shape` holds."""

    dtype: DTypeLike
    shape: Shape = ()
    default: Any = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(dtype=_number_dtype(self.dtype), shape=_shape(self.shape), default=_plain(self.default))
        self._column("")

    def _column(self, name: str) -> Column:
        return _numbers(_key(self, name), self.dtype, Rule.EXACTLY, self.shape, self.default)

    def _compile(self, table: Table, name: str) -> Assemble:
        output = table.add_dense(Dense(np.dtype(self.dtype), self.shape), [self._column(name)])
        return lambda decoded: decoded.dense[output]


@dataclass(frozen=True, repr=False)
class VarLen(Spec):
    """Any number of numbers, in a `shape` with one -1."""

    dtype: DTypeLike
    shape: Shape = (-1,)
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        self._set(dtype=_number_dtype(self.dtype), shape=_shape(self.shape, most_unknown=1))
        if -1 not in self.shape:
            raise ValueError(f"VarLen needs a -1 in its shape, as in {(-1, *self.shape)}; or use Fixed")

    def _column(self, name: str) -> Column:
        return _numbers(_key(self, name), self.dtype, Rule.MULTIPLE, self.shape, None)

    def _rows(self, decoded: Decoded, lists: Lists) -> Ragged:
        return _ragged(lists.values.view(self.dtype), lists.lengths, self.shape)

    def _compile(self, table: Table, name: str) -> Assemble:
        output = table.add_ragged(self._column(name))
        return lambda decoded: self._rows(decoded, decoded.ragged[output])


@dataclass(frozen=True, repr=False)
class Stack(Spec):
    """One number from each key, side by side. `default` is one value, or one for each key."""

    keys: Iterable[str]
    dtype: DTypeLike
    default: Any = None

    def __post_init__(self) -> None:
        keys = () if isinstance(self.keys, str) else tuple(self.keys)
        if not keys or not all(isinstance(key, str) for key in keys):
            raise ValueError(f"Stack needs a list of keys, not {self.keys!r}")
        self._set(keys=keys, dtype=_number_dtype(self.dtype), default=_plain(self.default))
        self._columns()

    def _columns(self) -> list[Column]:
        keys = list(self.keys)
        defaults = (
            [None] * len(keys) if self.default is None else _default(self.default, self.dtype, (len(keys),))
        )
        return [
            _numbers(key, self.dtype, Rule.EXACTLY, (), each)
            for key, each in zip(keys, defaults, strict=True)
        ]

    def _compile(self, table: Table, name: str) -> Assemble:
        columns = self._columns()
        output = table.add_dense(Dense(np.dtype(self.dtype), (len(columns),)), columns)
        return lambda decoded: decoded.dense[output]


@dataclass(frozen=True, repr=False)
class Bytes(Spec):
    """Exactly one byte string."""

    default: bytes | str | None = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.default, bytes | str | None):
            raise TypeError(f"the default of Bytes must be bytes or str, not {type(self.default).__name__}")

    def _column(self, name: str) -> Column:
        marker = None if self.default is None else np.array([-1, 0], np.int64).tobytes()
        return Column(_key(self, name), Content.STRINGS, Rule.EXACTLY, 1, default=marker)

    def _rows(self, decoded: Decoded, lists: Lists) -> Ragged:
        starts, sizes = lists.values.view(np.int64).reshape(-1, 2).T
        absent = starts < 0
        strings = Strings(decoded.records.buffer, np.maximum(starts, 0), sizes)
        if not self.default or not absent.any():
            return strings
        default = np.frombuffer(
            self.default.encode() if isinstance(self.default, str) else self.default, np.uint8
        )
        rows = [default if is_absent else row for row, is_absent in zip(strings, absent, strict=True)]
        return Ragged(np.concatenate(rows), offsets_of(np.where(absent, len(default), sizes)))

    def _compile(self, table: Table, name: str) -> Assemble:
        output = table.add_ragged(self._column(name))
        return lambda decoded: self._rows(decoded, decoded.ragged[output])


@dataclass(frozen=True, repr=False)
class BytesList(Spec):
    """Any number of byte strings, or the first `count`."""

    count: int | None = None
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and operator.index(self.count) < 1:
            raise ValueError(f"count must be at least 1, not {self.count}")

    def _compile(self, table: Table, name: str) -> Assemble:
        rule = Rule.MULTIPLE if self.count is None else Rule.AT_LEAST
        output = table.add_ragged(Column(_key(self, name), Content.STRINGS, rule, self.count or 1))
        strings = Bytes()
        return lambda decoded: _nested(
            strings._rows(decoded, decoded.ragged[output]), decoded.ragged[output].lengths
        )


@dataclass(frozen=True, repr=False)
class Raw(Spec):
    """One byte string as a little-endian tensor. `shape` may hold one -1, or be an int64 feature's key."""

    dtype: DTypeLike
    shape: Shape | str
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        dtype = _dtype(self.dtype)
        if dtype.kind not in "biufc" or not dtype.isnative:
            raise TypeError(f"Raw needs a little-endian numeric dtype, not {dtype}")
        shape = self.shape if isinstance(self.shape, str) else _shape(self.shape, most_unknown=1)
        self._set(dtype=dtype, shape=shape)

    def _compile(self, table: Table, name: str) -> Assemble:
        dtype, shape, key = np.dtype(self.dtype), self.shape, _key(self, name)
        if isinstance(shape, str):
            return self._compile_with_stored_shape(table, key, shape)
        size = abs(math.prod(shape)) * dtype.itemsize
        if -1 not in shape:
            dense = table.add_dense(Dense(dtype, shape), [Column(key, Content.RAW, Rule.EXACTLY, size)])
            return lambda decoded: decoded.dense[dense]
        output = table.add_ragged(Column(key, Content.RAW, Rule.MULTIPLE, size))

        def assemble(decoded: Decoded) -> Ragged:
            values, sizes, _ = decoded.ragged[output]
            return _ragged(values.view(dtype), sizes // dtype.itemsize, shape)

        return assemble

    def _compile_with_stored_shape(self, table: Table, key: str, shape_key: str) -> Assemble:
        dtype = np.dtype(self.dtype)
        shape_output = table.add_ragged(replace(VarLen(np.int64)._column(shape_key), for_host=True))
        misfit = len(table.columns) << 8 | Code.WRONG_COUNT
        expectation = f"one string of {dtype.name} values in the shape that {shape_key!r} gives"
        output = table.add_ragged(Column(key, Content.RAW, Rule.MULTIPLE, 1, expectation=expectation))

        def assemble(decoded: Decoded) -> Ragged | None:
            values, sizes, _ = decoded.ragged[output]
            axes, ranks, _ = decoded.ragged[shape_output]
            axes = axes.view(np.int64).tolist()
            shapes = [tuple(axes[begin:end]) for begin, end in pairwise(offsets_of(ranks).tolist())]
            fits = [_holds(shape, dtype, size) for shape, size in zip(shapes, sizes.tolist(), strict=True)]
            if not all(fits):
                decoded.records.status[~np.array(fits)] = misfit
                return None
            return Ragged(values.view(dtype), offsets_of(sizes // dtype.itemsize), shapes)

        return assemble


@dataclass(frozen=True, repr=False)
class Sequence(Spec):
    """A feature list of a SequenceExample, each step of which `spec` reads."""

    spec: Fixed | VarLen | Bytes
    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Fixed | VarLen | Bytes):
            raise TypeError(f"Sequence takes Fixed, VarLen or Bytes, not {self.spec!r}")

    def _compile(self, table: Table, name: str) -> Assemble:
        spec = self.spec
        output = table.add_ragged(replace(spec._column(_key(self, name)), sequence=True))

        def assemble(decoded: Decoded) -> Ragged | list[list[Array]]:
            lists = decoded.ragged[output]
            if isinstance(spec, Fixed):
                return Ragged(lists.values.view(spec.dtype).reshape(-1, *spec.shape), offsets_of(lists.steps))
            return _nested(spec._rows(decoded, lists), lists.steps)

        return assemble


@dataclass(frozen=True, repr=False)
class Payload(Spec):
    """The whole payload, Example or not."""

    def _compile(self, table: Table, name: str) -> Assemble:
        def assemble(decoded: Decoded) -> Ragged:
            records = decoded.records
            return Strings(records.buffer, records.starts + HEADER_SIZE, records.sizes - FRAMING_SIZE)

        return assemble


@dataclass(frozen=True, repr=False)
class RecordId(Spec):
    """The id of the record whose data is in this row."""

    def _compile(self, table: Table, name: str) -> Assemble:
        return lambda decoded: decoded.records.ids.copy()


@dataclass(frozen=True, repr=False)
class Mask(Spec):
    """False for a stand-in: padding, or a record in place of a damaged or excluded one."""

    def _compile(self, table: Table, name: str) -> Assemble:
        return lambda decoded: decoded.records.mask.copy()


def _key(spec: Fixed | VarLen | Bytes | BytesList | Raw | Sequence, name: str) -> str:
    if not isinstance(spec.key, str | None):
        raise TypeError(f"a key must be a str, not {spec.key!r}")
    return name if spec.key is None else spec.key


def _dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if dtype is None:  # which numpy would take for float64
        raise TypeError("a dtype is needed, such as 'int64' or 'float32'")
    return np.dtype(dtype)


def _number_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if (dtype := _dtype(dtype)) not in DTYPES:
        raise TypeError(f"{dtype} is not a bool, integer or float dtype; for byte strings use Bytes or Raw")
    return dtype


def _shape(shape: int | Iterable[int], most_unknown: int = 0) -> Shape:
    axes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if axes.count(-1) > most_unknown or any(axis < 1 and axis != -1 for axis in axes):
        allowed = "but for one -1" if most_unknown else "(VarLen takes a -1)"
        raise ValueError(f"a shape's axes must be positive {allowed}, not {axes}")
    if abs(math.prod(axes)) > MAX_PAYLOAD_SIZE:
        raise ValueError(f"no record can hold the shape {axes}")
    return axes


def _plain(default: Any) -> Any:
    """Python numbers and lists, which compare and print as a spec's fields should."""
    return None if default is None else np.asarray(default).tolist()


def _default(default: Any, dtype: DTypeLike, shape: Shape) -> Array:
    given = np.asarray(default)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"the default {default!r} is not a number of type {np.dtype(dtype)}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = given.astype(dtype)
    if cast.dtype.kind != "f" and cast.tolist() != given.tolist():
        raise ValueError(f"the default {default!r} does not fit {cast.dtype}")
    try:
        return cast.reshape(shape) if cast.size == math.prod(shape) else np.broadcast_to(cast, shape)
    except ValueError:
        raise ValueError(f"a default of shape {cast.shape} does not fit the shape {shape}") from None


def _numbers(key: str, dtype: DTypeLike, rule: Rule, shape: Shape, default: Any) -> Column:
    dtype = np.dtype(dtype)
    content = Content.FLOATS if dtype.kind == "f" else Content.INTEGERS
    ready = None if default is None else _default(default, dtype, shape).tobytes()
    return Column(key, content, rule, abs(math.prod(shape)), dtype, ready)


def _holds(shape: Shape, dtype: np.dtype[Any], size: int) -> bool:
    possible = (
        len(shape) <= 32 and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) <= MAX_PAYLOAD_SIZE
    )
    return possible and math.prod(shape) * dtype.itemsize == size


def _ragged(values: Array, counts: Integers, shape: Shape) -> Ragged:
    """Rows of `counts` elements each, in a shape with one -1."""
    unknown = counts // -math.prod(shape)
    if shape[0] == -1:
        return Ragged(values.reshape(shape), offsets_of(unknown))
    shapes = [tuple(length if axis == -1 else axis for axis in shape) for length in unknown.tolist()]
    return Ragged(values, offsets_of(counts), shapes)


def _nested(items: Ragged, counts: Integers) -> list[list[Array]]:
    flat = list(items)
    return [flat[begin:end] for begin, end in pairwise(offsets_of(counts).tolist())]
