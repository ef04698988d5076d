"""Outputs that are stored under the same key must agree.

They may differ and still agree, as a list does with its first few, or a tensor with its compressed bytes. So
what is stored is one of their own values from which each of them reads back what it was given.
"""

from __future__ import annotations

from collections import Counter
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.encoding import encode
from tfrecord.format.records import Records
from tfrecord.schema.spec import Features, allowing_either_half
from tfrecord.schema.storing import Stored, Storer
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Content, Table


class Slot(NamedTuple):
    """A key in one half of a record."""

    section: int
    key: str


class Overlap:
    def __init__(self, features: Features, storers: dict[str, Storer]) -> None:
        self.value_places: dict[str, set[Slot]] = {}  # by output
        self.shape_places: dict[str, set[Slot]] = {}
        users = Counter[Slot]()
        for name, spec in features.items():
            spec.compile(table := Table(), name)
            values, shapes = set[Slot](), set[Slot]()
            self.value_places[name], self.shape_places[name] = values, shapes
            for column in table.columns:
                if column.content != Content.COUNT:
                    (shapes if column.for_host else values).add(Slot(column.section, column.key))
            users.update(values | shapes)
        self.keys = {place.key for place in users}
        self.names = {
            name
            for name in features
            if any(users[place] > 1 for place in chain(self.value_places[name], self.shape_places[name]))
        }
        readers = allowing_either_half(features)
        self.decoder_of = cache(lambda name: CpuDecoder({name: readers[name]}))
        self._storers = storers

    def merge(self, parts: dict[str, Stored], record: Stored) -> None:
        """Adds what each of these outputs would store if it were alone."""
        owners: dict[Slot, dict[str, Stored]] = {}
        for name, part in parts.items():
            for place in by_place(part):
                owners.setdefault(place, {})[name] = part
        for place, own in owners.items():
            half_of(record, place)[place.key] = self.choose_value(place, own)

    def choose_value(self, place: Slot, parts: dict[str, Stored]) -> Any:
        def having(value: Any, part: Stored) -> Stored:
            changed = Stored(dict(part.context), dict(part.feature_lists))
            half_of(changed, place)[place.key] = value
            return changed

        values = [half_of(part, place)[place.key] for part in parts.values()]
        if len(values) == 1 or len({frame_value(place, value) for value in values}) == 1:
            return values[0]
        for value in [*values, None]:  # each may have read its own default from an absent key
            if all(self._reads_back(name, part, having(value, part)) for name, part in parts.items()):
                return value
        names = " and ".join(map(repr, parts))
        raise ValueError(
            f"{names} are stored under the key {place.key!r}, and do not agree; give only one of them"
        )

    def _reads_back(self, name: str, own: Stored, other: Stored) -> bool:
        """Whether the output reads the same from both."""
        return (read := self._read(name, other)) is not None and read == self._read(name, own)

    def _read(self, name: str, stored: Stored) -> bytes | None:
        """What the output reads from it, in a form that can be compared; or None if it fails."""
        framed = _frame(stored)
        if (batch := self.decoder_of(name).decode(as_records(framed, [len(framed)]))) is None:
            return None
        self._storers[name].record(batch[name][0], again := Stored())
        return _frame(again)


def half_of(record: Stored, place: Slot) -> dict[str, Any]:
    return record.context if place.section == CONTEXT else record.feature_lists


def by_place(record: Stored) -> dict[Slot, Any]:
    halves: dict[int, dict[str, Any]] = {CONTEXT: record.context, FEATURE_LISTS: record.feature_lists}
    return {Slot(section, key): value for section, half in halves.items() for key, value in half.items()}


def frame_value(place: Slot, value: Any) -> bytes:
    """A record with this key alone. Values that are stored alike give the same bytes."""
    half_of(record := Stored(), place)[place.key] = value
    return _frame(record)


def as_records(framed: bytes, sizes: list[int]) -> Records:
    lengths = np.array(sizes, np.int64)
    status, ids, real = np.zeros(len(sizes), np.uint32), np.arange(len(sizes)), np.ones(len(sizes), bool)
    return Records(np.frombuffer(framed, np.uint8), lengths.cumsum() - lengths, lengths, status, ids, real)


def _frame(record: Stored) -> bytes:
    return bytes(encode(1, [record.context], [record.feature_lists]).framed)
