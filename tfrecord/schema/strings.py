"""Specs that read a byte string as it is, as text, or as its hash."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.base.arguments import at_least
from tfrecord.base.public import public
from tfrecord.schema.arguments import as_default, as_plain
from tfrecord.schema.feature import DEFAULT_PLACE, Compiled, Items, Site, StringSpec, stored_key
from tfrecord.schema.numbers import NumberSpec
from tfrecord.schema.output import BYTES, TEXT, OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.storing import StoreFeature, as_string
from tfrecord.schema.table import Column, Content, Decoded, Table


@public
@dataclass(frozen=True, repr=False)
class Bytes(StringSpec):
    """Exactly one byte string."""

    default: bytes | str | None = None
    _: KW_ONLY
    key: str | None = None

    output_type = BYTES

    def __post_init__(self) -> None:
        if not isinstance(self.default, bytes | str | None):
            raise TypeError(f"the default of Bytes must be bytes or str, not {type(self.default).__name__}")

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items = _strings(table, site, self.default)
        default = self.default.encode() if isinstance(self.default, str) else self.default

        def assemble(decoded: Decoded) -> Ragged:
            starts, sizes = items.places(decoded)
            strings = Strings(decoded.records.buffer, np.maximum(starts, 0), sizes)
            if not default or not (absent := starts < 0).any():
                return strings
            present, bounds, _ = strings.__tfrecord__()
            joined = np.concatenate([present, np.frombuffer(default, np.uint8)])
            return Strings(
                joined, np.where(absent, len(present), bounds[:-1]), np.where(absent, len(default), sizes)
            )

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        return lambda value, _: as_string(value)

    def stored_batch(self, batch: Any) -> Any:
        return batch if isinstance(batch, Strings) else None


@public
@dataclass(frozen=True, repr=False)
class Text(StringSpec):
    """Exactly one UTF-8 string, as a `str`."""

    default: str | None = None
    _: KW_ONLY
    key: str | None = None

    output_type = TEXT

    def __post_init__(self) -> None:
        if not isinstance(self.default, str | None):
            raise TypeError(f"the default of Text must be a str, not {type(self.default).__name__}")

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items = _strings(table, site, self.default)

        def assemble(decoded: Decoded) -> list[str]:
            starts, sizes = items.places(decoded)
            texts = _native.decode_text(decoded.records.buffer, np.maximum(starts, 0), sizes)
            if len(texts) < len(starts):
                raise items.misfit(decoded, len(texts), "is not UTF-8; read it with Bytes")
            if self.default:
                for absent in np.flatnonzero(starts < 0).tolist():
                    texts[absent] = self.default
            return texts

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        def store(value: Any, _: object) -> bytes:
            string = as_string(value)
            if not isinstance(value, str):
                string.decode()  # which raises unless it is UTF-8
            return string

        return store

    def stored_batch(self, batch: Any) -> Any:
        if not isinstance(batch, Strings):
            return None
        texts = _native.decode_text(batch.buffer, batch.places, batch.lengths)
        return batch if len(texts) == len(batch) else None


@public
@dataclass(frozen=True, repr=False)
class Hash(NumberSpec, StringSpec):
    """Exactly one string, as its plain CRC32C modulo `buckets`. `default` is the bucket of an absent key."""

    buckets: int
    default: int | None = None
    _: KW_ONLY
    key: str | None = None

    output_type = OutputType(np.dtype(np.int64))

    def __post_init__(self) -> None:
        self._set(buckets=at_least(1, "buckets", self.buckets), default=as_plain(self.default))
        self.column(Site(stored_key(self.key, "")))

    def column(self, site: Site) -> Column:
        dtype, buckets = self.output_type.dtype, min(self.buckets, 1 << 32)  # a CRC is less than that
        default = None if self.default is None else as_default(self.default, dtype, ()).tobytes()
        return site.string_column(Content.HASHES, default, dtype=dtype, parameter=buckets)

    def feature_storer(self) -> StoreFeature:
        raise ValueError("a Hash cannot be stored, since a bucket does not give its string back; use Text")


def _strings(table: Table, site: Site, default: object) -> Items:
    return Items(table, site, site.string_column(Content.STRINGS, None if default is None else DEFAULT_PLACE))
