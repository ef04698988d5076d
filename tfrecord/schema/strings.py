"""Specs that read a byte string as it is, as text, as its hash, or as its place in a list of names."""

from __future__ import annotations

import operator
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, cast

import numpy as np

from tfrecord import _native
from tfrecord.base.arguments import at_least
from tfrecord.base.arrays import Integers, first_true
from tfrecord.base.messages import printable
from tfrecord.base.public import public
from tfrecord.base.text import decode_text
from tfrecord.base.urls import as_path
from tfrecord.schema.arguments import as_default, as_plain
from tfrecord.schema.feature import DEFAULT_PLACE, Compiled, Items, Site, StringSpec, stored_key
from tfrecord.schema.numbers import NumberSpec
from tfrecord.schema.output import BYTES, TEXT, OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.storing import StoreFeature, as_numbers, as_string, in_shape
from tfrecord.schema.table import Column, Content, Decoded, Table
from tfrecord.storage import Storage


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


@public
@dataclass(frozen=True, repr=False)
class Lookup(StringSpec):
    """Exactly one string, as its place in `names`. Another string is a `FeatureError`, or the id `unknown`.

    `names` is a list of str, or the path of a text file with a name on each line, which is read at once.
    """

    names: Iterable[str] | str | os.PathLike[str]
    _: KW_ONLY
    unknown: int | None = None
    key: str | None = None

    output_type = OutputType(np.dtype(np.int64))

    def __post_init__(self) -> None:
        if isinstance(self.names, set | frozenset):
            raise TypeError("a set has another order in each process; give Lookup sorted(names)")
        if isinstance(self.names, str | os.PathLike):
            source = as_path(self.names)
            names = _read_names(source)
        else:
            source, names = "Lookup's list", list(self.names)
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(printable(f"{source} must have one or more names, each a str"))
        if len(set(names)) < len(names):
            ((name, _),) = Counter(names).most_common(1)
            raise ValueError(printable(f"{source} has {name!r} more than once, so its id is in doubt"))
        self._set(names=tuple(map(str, names)))
        if self.unknown is not None:
            self._set(unknown=int(as_default(operator.index(self.unknown), np.int64, ())))

    def compile_at(self, table: Table, site: Site) -> Compiled:
        items, names = Items(table, site, site.string_column(Content.STRINGS)), _index(self._names)

        def assemble(decoded: Decoded) -> Integers:
            strings = decoded.records.buffer, *items.places(decoded)
            ids: Integers = names.find(*strings).view(np.int64)
            if self.unknown is not None:
                ids[ids < 0] = self.unknown
            elif (item := first_true(ids < 0)) is not None:
                text = bytes(Strings(*strings)[item][:100]).decode(errors="backslashreplace")
                problem = f"is {text!r}, which is not among the names; add it, or give unknown="
                raise items.misfit(decoded, item, problem)
            return ids

        return Compiled(items, assemble)

    def feature_storer(self) -> StoreFeature:
        names = self._names

        def store(value: Any, _: object) -> bytes:
            number = int(in_shape(as_numbers(value, self.output_type.dtype), ()))
            if not 0 <= number < len(names):
                raise ValueError(f"the id {number} has no name to be stored as; use Text to keep any string")
            return names[number].encode()

        return store

    @property
    def _names(self) -> tuple[str, ...]:
        return cast("tuple[str, ...]", self.names)


@lru_cache(8)  # a spec is compiled for each decoder, and a vocabulary may be large
def _index(names: tuple[str, ...]) -> _native.Names:
    return _native.Names([name.encode() for name in names])


def _read_names(path: str) -> list[str]:
    """Spaces around a name, and empty lines at the end, are not part of the list."""
    with Storage(None).open(path) as file:
        text = decode_text(file.read(0, file.size), path)
    names = [line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")]
    if "" in names:
        problem = f"line {names.index('') + 1} is empty, so the later ids are in doubt; remove or fill it"
        raise ValueError(printable(f"{path}: {problem}"))
    return names
