"""Decodes a batch whose rows come from sources with different specs for the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, group_rows
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.records import Records
from tfrecord.schema.batches import concatenate, take_rows
from tfrecord.schema.output import OutputType
from tfrecord.schema.spec import Features, Spec
from tfrecord.schema.table import Assemble, Decoded, Misfit, Table

SourceOf = Callable[[Integers], Integers]  # from ids to the numbers of their sources
Merge = Callable[[list[Any], Integers], Any]  # joins one output of several batches, and takes these rows


def _merge(parts: list[Any], rows: Integers) -> Any:
    return take_rows(concatenate(parts), rows)


def joined_specs(sources: Sequence[Features], source_of: SourceOf, merge: Merge = _merge) -> Features:
    """Specs that read each row as its own source does. Those that all sources share stay as they are."""
    first = sources[0]
    differing = [name for name in first if any(each[name] != first[name] for each in sources[1:])]
    if not differing:
        return first
    variants = Variants([{name: each[name] for name in differing} for each in sources], source_of, merge)
    return {name: Variant(spec, variants) if name in differing else spec for name, spec in first.items()}


class Variants:
    def __init__(self, sources: Sequence[Features], source_of: SourceOf, merge: Merge) -> None:
        self._get_decoder = cache(lambda number, limit: CpuDecoder(sources[number], max_claimed=limit))
        self._names, self._source_of, self._merge = list(sources[0]), source_of, merge

    def decode(self, records: Records, max_claimed: int | None) -> dict[str, Any]:
        numbers = self._source_of(records.ids)
        parts = []
        for number, rows in group_rows(numbers) if len(numbers) else [(0, numbers)]:
            some = records.take(rows)
            if (part := self._get_decoder(number, max_claimed).decode(some)) is None:
                # The second read, by the source's own decoder, finds out what is wrong.
                raise Misfit(int(rows[np.flatnonzero(some.status)[0]]), 0, "")
            parts.append(part)
        back = numbers.argsort(kind="stable").argsort()
        return {name: self._merge([part[name] for part in parts], back) for name in self._names}


class Variant(Spec):
    def __init__(self, example: Spec, variants: Variants) -> None:
        self._example, self._variants = example, variants

    @property
    def output_type(self) -> OutputType:
        return self._example.output_type

    def compile(self, table: Table, name: str) -> Assemble:
        table.views_payload = True

        def assemble(decoded: Decoded) -> Any:
            shared = {} if decoded.shared is None else decoded.shared
            if self._variants not in shared:
                shared[self._variants] = self._variants.decode(decoded.records, decoded.max_claimed)
            return shared[self._variants][name]

        return assemble
