"""Decodes a batch whose rows come from sources with different specs for the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, group_rows
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.schema.batches import concatenate, take_rows
from tfrecord.schema.spec import Features, Wrapper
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
    get_decoder = cache(
        lambda number, limit: CpuDecoder({name: sources[number][name] for name in differing}, 1, limit)
    )

    def decode(whole: Decoded) -> dict[str, Any]:
        numbers = source_of(whole.records.ids)
        parts = []
        for number, rows in group_rows(numbers) if len(numbers) else [(0, numbers)]:
            some = whole.records.take(rows)
            if (part := get_decoder(number, whole.max_claimed).decode(some)) is None:
                # The second read, by the source's own decoder, finds out what is wrong.
                raise Misfit(int(rows[np.flatnonzero(some.status)[0]]), 0, "")
            parts.append(part)
        back = numbers.argsort(kind="stable").argsort()
        return {name: merge([part[name] for part in parts], back) for name in differing}

    return {name: Variant(spec, decode) if name in differing else spec for name, spec in first.items()}


@dataclass(frozen=True, repr=False)
class Variant(Wrapper):
    decode: Callable[[Decoded], dict[str, Any]]

    def compile(self, table: Table, name: str) -> Assemble:
        return table.joint_output(name, self.decode, self.decode)
