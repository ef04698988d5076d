"""Turns blocks into a dict for each record, with one native decode for each block.

The native decoder needs a spec for each key. What a description leaves open is inferred from a block's first
record. A record that does not fit goes through protobuf, which then gives its values or its error.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.compat.example_pb2 import Example, SequenceExample
from tfrecord.compat.messages import KINDS, Description, extract_feature_dict, kind_named, type_names
from tfrecord.compat.stream import Block
from tfrecord.compat.strings import bytes_value
from tfrecord.decode.cpu import native_decoder
from tfrecord.decode.survey import survey
from tfrecord.format.records import Code
from tfrecord.inspection.suggestions import suggest_list
from tfrecord.schema.feature import Site
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Column, Content, Lists, Rule, Table

_INT64 = np.dtype(np.int64)


class Expected(NamedTuple):
    """What the records are expected to hold in their context, or in their feature lists."""

    section: int
    kinds: tuple[tuple[str, frozenset[str]], ...]  # each key, and the kinds that it is stored as
    is_complete: bool  # a record with more keys does not fit


def read_rows(blocks: Iterable[Block], *descriptions: Description) -> Iterator[Any]:
    """With one description, a dict for each Example. With two, a pair of dicts for each SequenceExample."""
    wanted = [type_names(each) for each in descriptions]
    decoder = None
    for block in blocks:
        if decoder is None:
            sections = zip(wanted, (CONTEXT, FEATURE_LISTS), strict=False)
            decoder = _get_decoder(tuple(_expect(names, section, block) for names, section in sections))
        rows, misfits = decoder.decode(block)
        done = 0
        for misfit, payload in zip(
            misfits.tolist(), block.payloads(misfits) if len(misfits) else (), strict=True
        ):
            yield from islice(rows, misfit - done)
            yield _parse(payload, wanted, block.path, block.offset + int(block.starts[misfit]))
            done = misfit + 1
        yield from rows
        if 2 * len(misfits) > len(block.starts):
            decoder = None  # its first record was not typical


class BlockDecoder:
    def __init__(self, layouts: tuple[Expected, ...]) -> None:
        self._layouts, table = layouts, Table()
        for layout in layouts:
            for key, kinds in layout.kinds:
                suggest_list(kinds).compile_at(table, Site(key, sequence=layout.section == FEATURE_LISTS))
        self._columns = list(table.columns)
        # The lists above read an absent key as an empty one. A count has no default, so it fails the record.
        for column in self._columns:
            table.add_ragged(replace(column, content=Content.COUNT, rule=Rule.EXACTLY, dtype=_INT64))
        self._native = native_decoder(table)

    def decode(self, block: Block) -> tuple[Iterator[Any], Integers]:
        """The values of the records that fit, made as they are taken, and the rows of those that do not."""
        framed = block.buffer, block.starts, block.sizes
        status, key_counts = np.zeros(len(block.starts), np.uint32), np.empty_like(block.starts)
        for section, kinds, is_complete in self._layouts:
            if is_complete:
                _native.count_keys(*framed, section, key_counts)
                status[key_counts != len(kinds)] = Code.WRONG_COUNT
        # The outputs hold only once a pass has failed no record, and each pass leaves out those that have.
        while True:
            rows = np.flatnonzero(status == Code.OK)
            outputs = [
                Lists(values, lengths.view(np.int64), steps.view(np.int64))
                for values, lengths, steps in self._native.decode(*framed, status, [])[: len(self._columns)]
            ]
            for column, lists in zip(self._columns, outputs, strict=True):
                if column.sequence and len(lists.steps) == len(rows):
                    status[rows[lists.steps == 0]] = Code.MISSING  # or empty, which protobuf can tell
            if np.count_nonzero(status) + len(rows) == len(status):
                break
        columns = map(_make_values, self._columns, outputs, repeat(block))
        halves = [_make_dicts(each, islice(columns, len(each.kinds)), len(rows)) for each in self._layouts]
        return halves[0] if len(halves) == 1 else zip(*halves, strict=True), np.flatnonzero(status)


_get_decoder = lru_cache(16)(BlockDecoder)  # some data sets have a file for each record


def _expect(names: Mapping[str, str | None], section: int, block: Block) -> Expected:
    stored: dict[str, frozenset[str]] = {}
    if not names or None in names.values():
        first = survey(block.buffer, block.starts[:1], block.sizes[:1], section)
        stored = {key: each.kinds for key, each in first.items()}
    kinds = tuple(
        (key, stored.get(key, frozenset()) if typename is None else frozenset([kind_named(typename, key)]))
        for key, typename in (names or dict.fromkeys(sorted(stored))).items()
    )
    return Expected(section, kinds, not names)


def _make_dicts(layout: Expected, columns: Iterable[Iterator[Any]], count: int) -> Iterator[dict[str, Any]]:
    keys = [key for key, _ in layout.kinds]
    rows = zip(*columns, strict=True) if keys else repeat((), count)
    return map(dict, map(zip, repeat(keys), rows))


def _make_values(column: Column, lists: Lists, block: Block) -> Iterator[Any]:
    """Each is a copy, so that a record which is kept does not keep its block."""
    values: Iterator[Any]
    if column.content == Content.STRINGS:
        starts, sizes = lists.values.view(np.int64).reshape(-1, 2).T
        values = block.strings(starts, sizes)
        if np.count_nonzero(lists.lengths != 1):
            values = map(bytes_value, _group(values, lists.lengths))
    else:
        numbers, lengths = lists.values.view(column.dtype), lists.lengths
        if len(lengths) and not np.count_nonzero(lengths != lengths[0]):
            views = numbers.reshape(len(lengths), lengths[0])
        else:
            bounds = offsets_of(lengths).tolist()
            views = map(numbers.__getitem__, map(slice, bounds, bounds[1:]))
        values = map(np.ndarray.copy, views)
    return _group(values, lists.steps) if column.sequence else values


def _group(items: Iterator[Any], counts: Integers) -> Iterator[list[Any]]:
    return map(list, map(islice, repeat(items), counts.tolist()))


def _parse(payload: memoryview, wanted: list[Mapping[str, str | None]], path: str, offset: int) -> Any:
    try:
        if len(wanted) == 1:
            return extract_feature_dict(Example.FromString(payload).features, wanted[0], KINDS)
        message = SequenceExample.FromString(payload)
        return tuple(
            map(extract_feature_dict, (message.context, message.feature_lists), wanted, repeat(KINDS))
        )
    except (KeyError, TypeError, DecodeError) as error:
        raise type(error)(f"{path}: the record at offset {offset}: {error.args[0]}") from None
