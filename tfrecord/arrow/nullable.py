"""Reads any spec as an Arrow column, in which an absent key without a default is null."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord.arrow.exporting import as_arrow
from tfrecord.base.arrays import offsets_of
from tfrecord.decode.survey import survey
from tfrecord.schema.numbers import count_column
from tfrecord.schema.ragged import Strings
from tfrecord.schema.spec import Wrapper
from tfrecord.schema.table import (
    CONTEXT,
    FEATURE_LISTS,
    Assemble,
    Column,
    Content,
    Decoded,
    Dense,
    Lists,
    Misfit,
    Table,
)


@dataclass(frozen=True, repr=False)
class Nullable(Wrapper):
    """The decoder puts zeros for an absent key, and a count of the key's values says where it did."""

    def compile(self, table: Table, name: str) -> Assemble:
        keys, kind, first = self.spec.optional_keys(name), self.output_type, len(table.ragged)
        table.fills_absent = bool(keys)
        assemble = self.spec.compile(table, name)
        table.fills_absent = False
        if not keys:
            return lambda decoded: as_arrow(assemble(decoded), kind)

        ragged = dict(enumerate(table.ragged[first:], first))
        sequences = [number for number, column in ragged.items() if column.sequence]
        reads_zeros = all(column.content != Content.STRINGS for column in ragged.values())
        columns = [replace(count_column(key, -1), only_context=not sequences) for key in keys]
        counts = table.dense_output(Dense(np.dtype(np.int64), (len(keys),)), columns)

        def column(decoded: Decoded) -> pa.Array:
            has_key = counts(decoded) >= 0
            for number in sequences:  # the count is the context's, if that has the key too
                has_key[:, 0] |= decoded.ragged[number].steps > 0
            if has_key.all():
                return as_arrow(assemble(decoded), kind)
            if len(keys) > 1 and kind.is_dense and reads_zeros:  # the keys are its last axis
                return as_arrow(assemble(decoded), kind, has_key)
            present = has_key.any(axis=1)
            if not ragged:
                return as_arrow(assemble(decoded), kind).take(
                    pa.array(np.arange(len(present)), mask=~present)
                )
            # Zeros are no sound tensor or zlib stream, so the spec must not see those rows.
            rows, lists = np.flatnonzero(present), list(decoded.ragged)
            for number, each in ragged.items():
                lists[number] = _keep_present(lists[number], each, present)
            try:
                output = assemble(Decoded(decoded.records.take(rows), [], lists, {}, decoded.max_claimed))
            except Misfit as misfit:
                misfit.row = int(rows[misfit.row])
                raise
            return as_arrow(output, kind).take(pa.array(present.cumsum() - 1, mask=~present))

        return column


@dataclass(frozen=True, repr=False)
class NoOtherKeys(Wrapper):
    """Wraps the last of a table's specs, and fails a record that has values which none of them reads."""

    def compile(self, table: Table, name: str) -> Assemble:
        assemble = self.spec.compile(table, name)
        known = {(column.section, column.key) for column in table.columns if column.content != Content.COUNT}

        def column(decoded: Decoded) -> pa.Array:
            records = decoded.records
            for section in (CONTEXT, FEATURE_LISTS):
                for key, stored in survey(records.buffer, records.starts, records.sizes, section).items():
                    if stored.kinds and (section, key) not in known:
                        problem = (
                            f"it has the key {key!r}, and the sample that Arrow's columns came from does "
                            "not; give the Dataset features, or name the columns that you want"
                        )
                        raise Misfit(stored.first_row, 0, problem)
            return assemble(decoded)

        return column


def _keep_present(lists: Lists, column: Column, present: NDArray[np.bool_]) -> Lists:
    values, lengths, steps = lists
    if column.sequence:  # an absent key has no steps
        return Lists(values, lengths, steps[present])
    if lengths[~present].any():
        sizes = lengths * column.value_size
        values = Strings(values, offsets_of(sizes)[:-1][present], sizes[present]).values
    return Lists(values, lengths[present], steps)
