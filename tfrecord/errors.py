"""Damage as a value, and the errors that carry it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfrecord.base.messages import place, printable

DamageKind = Literal[
    "length_crc",
    "data_crc",
    "truncated",
    "compression",
    "not_tfrecord",
    "index_mismatch",
    "bad_example",
    "bad_image",
    "missing",
]


@dataclass(frozen=True)
class Damage:
    """Bytes `offset` up to `end` of `path`, which count as record number `record`, cannot be trusted."""

    path: str
    kind: DamageKind
    offset: int
    end: int
    record: int
    message: str

    def __str__(self) -> str:
        return printable(f"{place(self.path, self.record, self.offset)}: {self.kind}: {self.message}")


# Every error can be built from its message alone, because PyTorch's workers rebuild errors that way.


class TFRecordError(Exception):
    """The base of this package's errors."""


class DamageError(TFRecordError):
    """A file, or its index, is damaged. `damage` says where and how."""

    def __init__(self, message: str | Damage) -> None:
        super().__init__(str(message))
        self.damage = message if isinstance(message, Damage) else None


class FeatureError(TFRecordError):
    """A feature is missing, or has the wrong kind, count or range."""

    def __init__(
        self,
        message: str,
        path: str | None = None,
        offset: int | None = None,
        record: int | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path
        self.offset = offset
        self.record = record
        self.key = key
