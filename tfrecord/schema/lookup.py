"""The spec that reads a string as its place in a list of names."""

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
from tfrecord.base.arrays import Integers, first_true
from tfrecord.base.messages import printable
from tfrecord.base.public import public
from tfrecord.base.text import decode_text
from tfrecord.base.urls import as_path
from tfrecord.schema.arguments import as_default
from tfrecord.schema.feature import Compiled, Items, Site, StringSpec
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Strings
from tfrecord.schema.storing import StoreFeature, as_numbers, in_shape
from tfrecord.schema.table import Content, Decoded, Table
from tfrecord.storage import Storage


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
