"""Specs that describe a row of a batch, and read no key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord.base.public import public
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE
from tfrecord.schema.output import BYTES, OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import NOT_STORED, Stored, Storer
from tfrecord.schema.table import Assemble, Decoded, Table


@public
@dataclass(frozen=True, repr=False)
class Payload(Spec):
    """The whole payload, Example or not.

    A `Writer` edits it: an output that differs from it replaces or adds its key, None removes the key, and
    all other keys stay.
    """

    output_type = BYTES

    def compile(self, table: Table, name: str) -> Assemble:
        table.views_payload = True

        def assemble(decoded: Decoded) -> Ragged:
            records = decoded.records
            return Strings(records.buffer, records.starts + HEADER_SIZE, records.sizes - FRAMING_SIZE)

        return assemble

    def storer(self, name: str) -> Storer:
        return NOT_STORED  # a Writer starts from it; see write/editing.py


@public
@dataclass(frozen=True, repr=False)
class RecordId(Spec):
    """The id of the record whose data is in this row."""

    output_type = OutputType(np.dtype(np.int64))

    def compile(self, table: Table, name: str) -> Assemble:
        return lambda decoded: decoded.records.ids.copy()

    def storer(self, name: str) -> Storer:
        return NOT_STORED


@public
@dataclass(frozen=True, repr=False)
class Mask(Spec):
    """False for a stand-in: padding, or a record in place of a damaged or excluded one."""

    output_type = OutputType(np.dtype(bool))

    def compile(self, table: Table, name: str) -> Assemble:
        return lambda decoded: decoded.records.mask.copy()

    def storer(self, name: str) -> Storer:
        def note(value: Any, record: Stored) -> None:
            record.is_stand_in |= not value

        return Storer(note, lambda batch: {} if np.all(batch) else None)
