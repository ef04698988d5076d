"""A `Dataset` as a stream of Arrow's record batches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tfrecord.arrow.inference import LeftOutKeys, inferred_features
from tfrecord.arrow.nullable import Nullable
from tfrecord.base.arrays import distinct
from tfrecord.base.machine import usable_cores
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.records import Records
from tfrecord.read.bulk import MAX_PART_RECORDS, PART_SIZE, read_in_parts
from tfrecord.read.views import View
from tfrecord.schema.halves import allowing_either_half


def record_batches(reader: View) -> pa.RecordBatchReader:
    features = reader.features
    if features is None:
        features = allowing_either_half(inferred_features(reader))
    view = reader.with_specs(lambda own: {name: Nullable((own or features)[name]) for name in features})
    decoder = BatchDecoder(view, is_inferred=reader.features is None)
    fetcher = view.reader(decoder, usable_cores())
    # Zeros stand in for an absent array, however small its record is.
    row_size = sum(spec.output_type.row_size or 0 for spec in features.values())
    max_records = min(MAX_PART_RECORDS, max(1, PART_SIZE // max(1, row_size)))

    def batches() -> Iterator[pa.RecordBatch]:
        with closing(fetcher):
            yield from (part.batch for part in read_in_parts(view, fetcher, PART_SIZE, max_records))

    empty = decoder.decode(fetcher.gather(np.zeros(0, np.int64)))
    return pa.RecordBatchReader.from_batches(empty.schema, batches())


class BatchDecoder(CpuDecoder):
    """Makes a record batch, with each row read by the specs of its own source."""

    def __init__(self, view: View, is_inferred: bool) -> None:
        super().__init__(None)
        self._view, specs = view, [each.features for each in view.files.sets]
        unlike = [each for number, each in enumerate(specs) if specs.index(each) == number]
        self._decoders = [CpuDecoder(each, max_claimed=4 * PART_SIZE) for each in unlike]
        self._decoder_numbers = np.array(list(map(unlike.index, specs)))
        self._left_out = LeftOutKeys(self._decoders[0].plan.table) if is_inferred else None

    def decode(self, records: Records) -> pa.RecordBatch:
        if len(self._decoders) == 1 or len(records) == 0:
            return self._batch(self._decoders[0], records)
        numbers = self._decoder_numbers[self._view.files.numbers_of(self._view.addresses(records.ids))]
        parts = []
        for number in distinct(numbers).tolist():
            some = records.take(rows := np.flatnonzero(numbers == number))
            if (part := self._batch(self._decoders[number], some)) is None:
                records.status[rows] = some.status
                return None
            parts.append(part)
        back = numbers.argsort(kind="stable").argsort()
        return pa.Table.from_batches(parts).take(back).combine_chunks().to_batches()[0]

    def _batch(self, decoder: CpuDecoder, records: Records) -> pa.RecordBatch:
        if (columns := decoder.decode(records)) is None:
            return None
        if self._left_out:
            self._left_out.look(records)
        return pa.RecordBatch.from_pydict(columns)
