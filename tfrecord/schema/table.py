"""The compiled feature table, which the CPU and the GPU decoder both follow. Mirrors csrc/table.h."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from tfrecord.base.arrays import Array, Integers
from tfrecord.format.records import Records

DTYPES = [np.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
COLUMN = struct.Struct("<QQQQIIIIBBB??3x")
NONE = 0xFFFFFFFF
CONTEXT, FEATURE_LISTS = 1, 2

Pad = Literal["zeros", "edge"]


class Content(IntEnum):
    INTEGERS = 0
    FLOATS = 1
    STRINGS = 2
    RAW = 3
    HASHES = 4
    ITEMS = 5
    COUNT = 6


class Rule(IntEnum):
    EXACTLY = 0
    MULTIPLE = 1
    AT_LEAST = 2
    UP_TO = 3


@dataclass(frozen=True)
class Column:
    """What to read from one key. For RAW, `count` is in bytes."""

    key: str
    content: Content
    rule: Rule
    count: int
    dtype: np.dtype[Any] = DTYPES[2]
    default: bytes | None = None
    sequence: bool = False
    max_steps: int | None = None
    parameter: int = 0  # the buckets of HASHES, or the size of ITEMS
    for_host: bool = False  # assembling reads the values, so a GPU decoder brings them back
    # A GPU decoder fills each list up to `count`, and the steps up to `max_steps`. Assembling then need not.
    pad_values: Pad | None = None
    pad_steps: Pad | None = None
    only_context: bool = False  # COUNT passes over a feature list that is read as one

    @property
    def section(self) -> int:
        return FEATURE_LISTS if self.sequence else CONTEXT

    @property
    def subject(self) -> str:
        return f"feature {'list ' if self.sequence else ''}{self.key!r}"

    @property
    def value_size(self) -> int:
        """The bytes that the decoder writes for each value."""
        sizes = {Content.STRINGS: 16, Content.RAW: 1, Content.ITEMS: self.parameter}
        return sizes.get(self.content, self.dtype.itemsize)

    @property
    def may_be_absent(self) -> bool:
        return self.default is not None or self.sequence or self.rule in (Rule.MULTIPLE, Rule.UP_TO)


class Dense(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one row

    @property
    def row_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Lists(NamedTuple):
    """A ragged column as a decoder leaves it."""

    values: Array  # bytes, on the decoder's device unless the column is `for_host`
    lengths: Integers  # of each list: a record's, or a step's
    steps: Integers  # of each record, in a sequence column


@dataclass(slots=True)
class Decoded:
    records: Records
    dense: list[Array]
    ragged: list[Lists]
    shared: dict[object, dict[str, Any]] = field(default_factory=dict)  # see `Table.joint_output`
    max_claimed: int | None = None  # the bytes that the strings of one output may inflate to


class Misfit(Exception):
    """A row's feature does not suit its spec, in a way that only assembling can see."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        super().__init__(problem)
        self.row, self.column = row, column


class Oversized(Exception):
    """The strings of several records would inflate to more than their decoder allows; decode fewer."""


# Makes one output of a batch, or raises Misfit.
Assemble = Callable[[Decoded], Any]


@dataclass
class Table:
    columns: list[Column] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)  # each column's place among the dense or the ragged
    dense: list[Dense] = field(default_factory=list)
    ragged: list[Column] = field(default_factory=list)
    keys: dict[tuple[int, bytes], int] = field(default_factory=dict)
    packed_columns: bytearray = field(default_factory=bytearray)
    defaults: bytearray = field(default_factory=bytearray)
    either_half: frozenset[str] = frozenset()  # keys that are read both from the context and as feature lists
    views_payload: bool = False  # an output needs every byte of the record
    fills_absent: bool = False  # while it is set, a column that needs its key gets zeros as a default

    def dense_output(self, output: Dense, columns: list[Column]) -> Assemble:
        """Adds columns that fill each row of one array in equal parts, and gives that array as it is."""
        number = len(self.dense)
        for position, column in enumerate(columns):
            self._add(column, number, output.row_size, position * output.row_size // len(columns))
        self.dense.append(output)
        return lambda decoded: decoded.dense[number]

    def joint_output(self, name: str, group: object, make: Callable[[Decoded], dict[str, Any]]) -> Assemble:
        """One of a group of outputs that are made together from whole records. The first makes them all."""
        self.views_payload = True

        def assemble(decoded: Decoded) -> Any:
            if group not in decoded.shared:
                decoded.shared[group] = make(decoded)
            return decoded.shared[group][name]

        return assemble

    def add_ragged(self, column: Column) -> int:
        """Returns the output's place in `Decoded.ragged`."""
        self._add(column, len(self.ragged), 0, 0)
        self.ragged.append(column)
        return len(self.ragged) - 1

    def _add(self, column: Column, output: int, row_size: int, row_offset: int) -> None:
        if self.fills_absent and not column.may_be_absent:
            column = replace(column, default=bytes(column.count * column.value_size))
        key = self.keys.setdefault((column.section, column.key.encode()), len(self.keys))
        default_offset = NONE if column.default is None else len(self.defaults)
        self.defaults += column.default or b""
        self.defaults += bytes(-len(self.defaults) % 8)
        self.packed_columns += COLUMN.pack(
            column.count,
            row_size,
            row_offset,
            column.parameter,
            key,
            output,
            default_offset,
            column.max_steps or NONE,
            column.content,
            DTYPES.index(column.dtype),
            column.rule,
            column.sequence,
            column.key in self.either_half and (column.content != Content.COUNT or column.only_context),
        )
        self.columns.append(column)
        self.outputs.append(output)
