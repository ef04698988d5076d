"""Framed records to a batch, on the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tfrecord import _native
from tfrecord.buffers import Buffer, BufferPool
from tfrecord.features import Features, Payload, Spec
from tfrecord.records import FRAMING_SIZE, HEADER_SIZE, Bypass, Records
from tfrecord.table import Content, Decoded, Lists, Rule, Table

LEAST_BYPASSED = 64 << 10  # a bypass costs two more system calls for each record

Batch = Any  # a dict of outputs, or a list of payloads where there are no features


class Decoder(Protocol):
    """The last stage, on either processor. Several threads use one decoder at once."""

    @property
    def checks_crcs(self) -> bool:
        """Whether `decode` checks the framing and the CRCs, so that gathering need not."""

    def allocate(self, size: int) -> Buffer:
        """A buffer to gather records into."""

    def decode(self, records: Records) -> Batch:
        """Gives each row that fails a status, and then returns None. The same rows may come again."""

    def hand_over(self, batch: Batch) -> Batch:
        """Makes a decoded batch ready for the thread that calls this."""

    def close(self) -> None:
        """Lets go of idle memory. The decoder stays usable."""


class Plan:
    """Features, compiled: the table to decode by, and how its columns become the outputs."""

    def __init__(self, features: Features) -> None:
        if not isinstance(features, Mapping):
            raise TypeError(f"features must map names to specs, not be a {type(features).__name__}")
        self.table = Table()
        self._outputs = {}
        for name, spec in features.items():
            if not isinstance(name, str) or not isinstance(spec, Spec):
                raise TypeError(
                    f"features must map names to specs such as Fixed('int64'), not {name!r}: {spec!r}"
                )
            self._outputs[name] = spec._compile(self.table, name)

    def assemble(self, decoded: Decoded) -> dict[str, Any] | None:
        status = decoded.records.status
        if np.count_nonzero(status):  # several times as fast as any()
            return None
        batch = {name: assemble(decoded) for name, assemble in self._outputs.items()}
        return None if np.count_nonzero(status) else batch


class CpuDecoder:
    checks_crcs = False  # gathering does, while the bytes are in the cache

    def __init__(self, features: Features | None, batches_in_flight: int = 1) -> None:
        self._wants_payloads = features is None
        self.plan = Plan({} if features is None else features)
        table = self.plan.table
        self._native = _native.Decoder(list(table.keys), bytes(table.packed_columns), bytes(table.defaults))
        self._bypassable = _bypassable(features or {}, table)
        self._batches_in_flight = batches_in_flight
        self.close()

    def allocate(self, size: int) -> Buffer:
        return self._buffers.take(size)

    def bypass(self, rows: int) -> Bypass | None:
        if self._bypassable is None or rows == 0:
            return None
        return Bypass(self._output_bytes(self._bypassable, rows), np.empty(rows, np.int64))

    def decode(self, records: Records) -> Batch:
        if self._wants_payloads:
            return None if records.status.any() else _payloads(records)
        if records.bypass:
            if (batch := self._decode(replace(records, status=records.status.copy()))) is not None:
                return batch
            records.fill_holes()  # a hole may have been in the wrong place
        return self._decode(records)

    def _output_bytes(self, output: int, rows: int) -> Buffer:
        row_size = self.plan.table.dense[output].row_size
        return self._outputs[output].take(rows * row_size).reshape(rows, row_size)

    def _decode(self, records: Records) -> Batch:
        rows, bypass = len(records), records.bypass
        dense = [
            (bypass.output if bypass and number == self._bypassable else self._output_bytes(number, rows))
            .view(output.dtype)
            .reshape(rows, *output.shape)
            for number, output in enumerate(self.plan.table.dense)
        ]
        framed = records.buffer, records.starts, records.sizes, records.status
        ragged = self._native.decode(*framed, dense, self._bypassable or 0, bypass.holes if bypass else None)
        lists = [
            Lists(values, lengths.view(np.int64), steps.view(np.int64)) for values, lengths, steps in ragged
        ]
        return self.plan.assemble(Decoded(records, dense, lists))

    def hand_over(self, batch: Batch) -> Batch:
        return batch

    def close(self) -> None:
        self._buffers = BufferPool(self._batches_in_flight)
        self._outputs = [BufferPool(self._batches_in_flight) for _ in self.plan.table.dense]


def _bypassable(features: Features, table: Table) -> int | None:
    """The dense output that is one large string, of which no other output needs a byte."""
    if any(isinstance(spec, Payload) for spec in features.values()):
        return None
    readers = Counter(column.key for column in table.columns)
    candidates = [
        (column.count, output)
        for column, output in zip(table.columns, table.outputs, strict=True)
        if (column.content, column.rule) == (Content.RAW, Rule.EXACTLY)
        and column.count >= LEAST_BYPASSED
        and readers[column.key] == 1
    ]
    return max(candidates)[1] if candidates else None


def _payloads(records: Records) -> list[bytes]:
    data, begins = records.buffer.data, records.starts + HEADER_SIZE
    ends = begins + records.sizes - FRAMING_SIZE
    return [data[begin:end].tobytes() for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)]
