"""Edits the payload that a record's `Payload` output holds, by the record's other outputs.

An output is compared with what its spec reads from the payload. Only the keys that then differ are stored
again, so an output that was merely read never cuts, rounds, pads or fills in anything.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.format.encoding import refusal, to_array
from tfrecord.format.example import message_type
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.format.records import Records
from tfrecord.schema.storing import ANY_SHAPE, Stored, Storer
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS
from tfrecord.write.overlap import Overlap, Slot, as_records, by_place, frame_value, half_of


class Changes(NamedTuple):
    stored: Stored  # the keys to replace or add
    removed: set[Slot]


class Editor:
    def __init__(self, storers: dict[str, Storer], overlap: Overlap) -> None:
        self._storers, self._overlap = storers, overlap

    def read(self, payloads: list[bytes], names: set[str]) -> list[dict[str, Any]]:
        """What these outputs read from each payload. One that cannot read it is left out."""
        found: list[dict[str, Any]] = [{} for _ in payloads]
        records = as_records(_native.frame([*payloads]), [len(each) + FRAMING_SIZE for each in payloads])
        for name in names:
            if self._overlap.value_places.get(name):
                self._read_output(name, records.take(records.ids), found)
        return found

    def find_changes(self, record: dict[str, Any], held: dict[str, Any], row: int | None) -> Changes:
        """`held` is what `read` gave for its payload."""
        changes, parts = Changes(Stored(), set()), dict[str, Stored]()
        editors: dict[Slot, list[str]] = {}
        for name, value in record.items():
            places = self._overlap.value_places.get(name, {Slot(CONTEXT, name)})
            if value is None:
                changes.removed.update(places)
            elif name not in held or not _is_same(value, held[name]):
                parts[name] = part = self._store(name, value, row)
                changes.stored.is_stand_in |= part.is_stand_in
                changes.removed.update(places.difference(by_place(part)))
                for place in self._compare(name, part, held[name]) if name in held else by_place(part):
                    editors.setdefault(place, []).append(name)
        # An output that keeps its value still needs the keys of its shape to stay as they are.
        for name, value in record.items():
            for place in self._overlap.shape_places.get(name, ()) if value is not None else ():
                if place in changes.removed:
                    raise refusal(
                        ValueError(f"its shape needs the key {place.key!r}, so keep that"), name, row
                    )
                if place in editors:
                    parts[name] = parts.get(name) or self._store(name, value, row)
                    editors[place].append(name)
        for place, names in editors.items():
            owners = {name: parts[name] for name in self._storers if name in names}
            try:
                half_of(changes.stored, place)[place.key] = self._overlap.choose_value(place, owners)
            except ValueError as error:
                raise refusal(error, place.key, row) from None
        return changes

    def _read_output(self, name: str, records: Records, found: list[dict[str, Any]]) -> None:
        if (batch := self._overlap.decoder_of(name).decode(records)) is not None:
            for row, value in zip(records.ids.tolist(), batch[name], strict=True):
                found[row][name] = value
            return
        # Decoding may mark only the first row that fails, and halving keeps the retries cheap.
        for rows in np.array_split(np.flatnonzero(records.status == 0), 2):
            if len(rows):
                self._read_output(name, records.take(rows), found)

    def _store(self, name: str, value: Any, row: int | None) -> Stored:
        try:
            self._storers[name].record(value, part := Stored())
        except (TypeError, ValueError, OverflowError) as error:
            raise refusal(error, name, row) from None
        return part

    def _compare(self, name: str, part: Stored, held: Any) -> list[Slot]:
        """The keys that the new value stores otherwise than the one that was read would."""
        try:
            old = _without_blanks(self._store(name, held, None))
        except ValueError:  # as for the `unknown` of a Lookup
            old = {}
        return [
            place
            for place, value in _without_blanks(part).items()
            if place not in old or frame_value(place, value) != frame_value(place, old[place])
        ]


def apply_changes(payload: bytes, removed: set[Slot], patch: bytes) -> bytes:
    """`patch` is an Example with the keys to set. Protobuf keeps any field that it does not know."""
    from google.protobuf.message import DecodeError

    try:
        example = message_type("SequenceExample").FromString(payload)
    except DecodeError:
        raise ValueError(
            "it is no Example, so it has no keys to edit; to store it under a key, give it the spec Bytes()"
        ) from None
    halves, is_changed = _open_halves(example), False
    for section, key in removed:
        if key in halves[section]:
            del halves[section][key]
            is_changed = True
    for section, new in _open_halves(example.FromString(patch)).items():
        is_changed |= any(halves[section].get(key) != new[key] for key in new)
    example.MergeFromString(patch)
    return example.SerializeToString(deterministic=True) if is_changed else payload


def _open_halves(example: Any) -> dict[int, Any]:
    return {CONTEXT: example.context.feature, FEATURE_LISTS: example.feature_lists.feature_list}


def _without_blanks(record: Stored) -> dict[Slot, Any]:
    return {place: value for place, value in by_place(record).items() if value is not ANY_SHAPE}


def _is_same(value: Any, held: Any) -> bool:
    """A quick look. It may miss a value in another form, which then proves to be stored alike."""
    if isinstance(held, list):
        return isinstance(value, list) and len(value) == len(held) and all(map(_is_same, value, held))
    if isinstance(held, str):
        return isinstance(value, str) and value == held
    if isinstance(value, bytes):
        return bool(held.dtype == np.uint8 and held.ndim == 1 and value == held.tobytes())
    try:
        given = to_array(value)
    except (TypeError, ValueError):
        return False
    return bool(given.dtype == held.dtype and given.shape == held.shape and given.tobytes() == held.tobytes())
