"""A `Dataset` as a stream of Arrow's record batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tfrecord.arrow.inference import find_columns
from tfrecord.arrow.metadata import annotate
from tfrecord.arrow.nullable import NoOtherKeys, Nullable
from tfrecord.base.arrays import group_rows
from tfrecord.base.machine import usable_cores
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.records import Records
from tfrecord.read.bulk import MAX_CLAIMED, MAX_PART_RECORDS, PART_SIZE, read_in_parts
from tfrecord.read.views import View
from tfrecord.schema.spec import Features, Spec


def record_batches(view: View, columns: Iterable[str] | None = None) -> pa.RecordBatchReader:
    features, with_gaps, may_lack_keys, _ = find_columns(view, columns)

    def make_nullable(own: Features | None) -> Features:
        specs: dict[str, Spec] = {name: Nullable((own or features)[name]) for name in features}
        if may_lack_keys:
            last = list(specs)[-1]
            specs[last] = NoOtherKeys(specs[last])
        return specs

    view = view.with_specs(make_nullable)
    decoder = BatchDecoder(view)
    reader = view.reader(decoder, usable_cores())
    schema = annotate(decoder.decode(reader.gather(np.zeros(0, np.int64))).schema, features, with_gaps)
    # Zeros stand in for an absent array, however small its record is.
    row_size = sum(spec.output_type.row_size or 0 for spec in features.values())
    max_records = min(MAX_PART_RECORDS, max(1, PART_SIZE // max(1, row_size)))

    def batches() -> Iterator[pa.RecordBatch]:
        with closing(reader):
            for batch, _ in read_in_parts(view, reader, PART_SIZE, max_records):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


class BatchDecoder(CpuDecoder):
    """Makes a record batch, with each row read by the specs of its own source."""

    def __init__(self, view: View) -> None:
        super().__init__(None)
        own = [each.features for each in view.files.sets]
        distinct = [specs for number, specs in enumerate(own) if own.index(specs) == number]
        self._decoders = [CpuDecoder(specs, max_claimed=MAX_CLAIMED) for specs in distinct]
        self._view, self._decoder_numbers = view, np.array(list(map(distinct.index, own)))

    def decode(self, records: Records) -> pa.RecordBatch:
        if len(self._decoders) == 1 or len(records) == 0:
            return _decode(self._decoders[0], records)
        numbers = self._decoder_numbers[self._view.files.numbers_of(self._view.addresses(records.ids))]
        parts = []
        for number, rows in group_rows(numbers):
            if (part := _decode(self._decoders[number], some := records.take(rows))) is None:
                records.status[rows] = some.status
                return None
            parts.append(part)
        back = numbers.argsort(kind="stable").argsort()
        return pa.Table.from_batches(parts).take(back).combine_chunks().to_batches()[0]


def _decode(decoder: CpuDecoder, records: Records) -> pa.RecordBatch:
    return None if (columns := decoder.decode(records)) is None else pa.RecordBatch.from_pydict(columns)
