"""Outputs that are stored under the same key, or beside a whole payload, must agree.

They may differ and still agree, as a list does with its first few, or a tensor with its compressed bytes. So
what is stored is one of their own values from which each of them reads back what it was given.
"""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.encoding import encode
from tfrecord.format.records import Records
from tfrecord.schema.halves import allowing_either_half
from tfrecord.schema.spec import Features
from tfrecord.schema.storing import Stored, Storer
from tfrecord.schema.table import Content, Table

HALVES = ("context", "feature_lists")


class Overlap:
    def __init__(self, features: Features, storers: dict[str, Storer]) -> None:
        tables = {name: Table() for name in features}
        for name, spec in features.items():
            spec.compile(tables[name], name)
        places = {
            name: {
                (column.section, column.key) for column in table.columns if column.content != Content.COUNT
            }
            for name, table in tables.items()
        }
        users = Counter(chain.from_iterable(places.values()))
        self.keys = {key for _, key in users}
        self.has_payload = any(table.views_payload for table in tables.values())
        self.names = {n for n in features if self.has_payload or any(users[each] > 1 for each in places[n])}
        readers = allowing_either_half(features)
        self._decoders = {name: CpuDecoder({name: readers[name]}) for name in self.names}
        self._storers = storers

    def merge(self, parts: dict[str, Stored], record: Stored) -> None:
        """Adds what each of these outputs would store if it were alone."""
        for name, part in parts.items():
            record.is_stand_in |= part.is_stand_in
            if part.payload is not None and record.payload is None:
                record.payload = part.payload
                self._check_payload(name, parts)
        for half in HALVES if record.payload is None else ():
            owners: dict[str, dict[str, Stored]] = {}
            for name, part in parts.items():
                for key in getattr(part, half):
                    owners.setdefault(key, {})[name] = part
            getattr(record, half).update({key: self._agreed(half, key, own) for key, own in owners.items()})

    def _check_payload(self, owner: str, parts: dict[str, Stored]) -> None:
        for name, part in parts.items():
            has_value = part.context or part.feature_lists or part.payload is not None
            if name != owner and has_value and not self._reads_back(name, part, parts[owner]):
                raise ValueError(
                    f"{name!r} is not what the payload {owner!r} holds, and only one can be stored; "
                    f"to store the other values, leave {owner!r} out of the record"
                )

    def _agreed(self, half: str, key: str, parts: dict[str, Stored]) -> Any:
        def having(value: Any, part: Stored) -> Stored:
            changed = Stored(dict(part.context), dict(part.feature_lists))
            getattr(changed, half)[key] = value
            return changed

        values = [getattr(part, half)[key] for part in parts.values()]
        if len(values) == 1 or len({framed(having(value, Stored())) for value in values}) == 1:
            return values[0]
        for value in [*values, None]:  # each may have read its own default from an absent key
            if all(self._reads_back(name, part, having(value, part)) for name, part in parts.items()):
                return value
        names = " and ".join(map(repr, parts))
        raise ValueError(f"{names} are stored under the key {key!r}, and do not agree; give only one of them")

    def _reads_back(self, name: str, own: Stored, other: Stored) -> bool:
        """Whether the output reads the same from both."""
        return (read := self._read(name, other)) is not None and read == self._read(name, own)

    def _read(self, name: str, stored: Stored) -> bytes | None:
        """What the output reads from it, in a form that can be compared; or None if it fails."""
        buffer = np.frombuffer(framed(stored), np.uint8)
        zero, size = np.zeros(1, np.int64), np.array([len(buffer)])
        batch = self._decoders[name].decode(
            Records(buffer, zero, size, np.zeros(1, np.uint32), zero, np.ones(1, bool))
        )
        if batch is None:
            return None
        self._storers[name].record(batch[name][0], again := Stored())
        return framed(again)


def framed(record: Stored) -> bytes:
    if record.payload is not None:
        return _native.frame([record.payload])
    return bytes(encode(1, [record.context], [record.feature_lists]).framed)
