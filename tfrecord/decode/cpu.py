"""Framed records to a batch, on the CPU."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import starmap

import numpy as np

from tfrecord import _native
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.decode.decoder import Batch
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE
from tfrecord.format.records import Bypass, Records
from tfrecord.schema.spec import Features, Plan
from tfrecord.schema.table import Content, Decoded, Lists, Rule, Table

MIN_BYPASSED = 64 << 10  # a bypass costs two more system calls for each record


class CpuDecoder:
    checks_crcs = False  # gathering does, while the bytes are in the cache
    device_id: int | None = None
    device_outputs: frozenset[str] = frozenset()

    def __init__(
        self, features: Features | None, batches_in_flight: int = 1, max_claimed: int | None = None
    ) -> None:
        """With `max_claimed`, `decode` raises `Oversized` before an output inflates to more bytes."""
        self._max_claimed = max_claimed
        self._wants_payloads = features is None
        self.plan = Plan({} if features is None else features)
        self._bypassable = _bypassable(self.plan.table)
        self._batches_in_flight = batches_in_flight
        self.close()

    def allocate(self, size: int) -> Buffer:
        return self._buffers.take(size)

    def bypass(self, rows: int) -> Bypass | None:
        if self._bypassable is None or rows == 0:
            return None
        _, pool, row_size, _, _ = self._outputs[self._bypassable]
        return Bypass(pool.take(rows * row_size).reshape(rows, row_size), np.empty(rows, np.int64))

    def decode(self, records: Records) -> Batch:
        if self._wants_payloads:
            return None if records.status.any() else _payloads(records)
        if records.bypass:
            if (batch := self._decode(replace(records, status=records.status.copy()))) is not None:
                return batch
            records.fill_holes()  # a hole may have been in the wrong place
        return self._decode(records)

    def _decode(self, records: Records) -> Batch:
        rows, bypass = len(records.starts), records.bypass
        dense = [
            np.ndarray((rows, *shape), dtype, bypass.output)
            if bypass and number == self._bypassable
            else pool.take_array(rows * row_size, (rows, *shape), dtype)
            for number, pool, row_size, dtype, shape in self._outputs
        ]
        framed = records.buffer, records.starts, records.sizes, records.status
        ragged = self._native.decode(*framed, dense, self._bypassable or 0, bypass.holes if bypass else None)
        return self.plan.assemble(
            Decoded(records, dense, list(starmap(Lists, ragged)), {}, self._max_claimed)
        )

    def hand_over(self, batch: Batch) -> Batch:
        return batch

    def close(self) -> None:
        self._native = native_decoder(self.plan.table, self._batches_in_flight)
        self._buffers = BufferPool(self._batches_in_flight)
        self._outputs = [
            (number, BufferPool(self._batches_in_flight), output.row_size, *output)
            for number, output in enumerate(self.plan.table.dense)
        ]


def native_decoder(table: Table, max_idle: int = 0) -> _native.Decoder:
    """It keeps the memory of up to `max_idle` dropped batches for each ragged output."""
    return _native.Decoder(list(table.keys), bytes(table.packed_columns), bytes(table.defaults), max_idle)


def _bypassable(table: Table) -> int | None:
    """The dense output that is one large string, of which no other output needs a byte."""
    if table.views_payload:
        return None
    readers = Counter(column.key for column in table.columns)
    candidates = [
        (column.count, output)
        for column, output in zip(table.columns, table.outputs, strict=True)
        if (column.content, column.rule) == (Content.RAW, Rule.EXACTLY)
        and column.count >= MIN_BYPASSED
        and readers[column.key] == 1
    ]
    return max(candidates)[1] if candidates else None


def _payloads(records: Records) -> list[bytes]:
    data, begins = records.buffer.data, records.starts + HEADER_SIZE
    ends = begins + records.sizes - FRAMING_SIZE
    return [data[begin:end].tobytes() for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)]
