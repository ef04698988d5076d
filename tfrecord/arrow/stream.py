"""A `Dataset` as a stream of Arrow's record batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tfrecord.arrow.inference import find_columns
from tfrecord.arrow.metadata import annotate
from tfrecord.arrow.nullable import NoOtherKeys, Nullable
from tfrecord.base.arrays import Integers
from tfrecord.base.machine import usable_cores
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.variants import joined_specs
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
    sources = [each.features or {} for each in view.files.sets]
    specs = joined_specs(sources, lambda ids: view.files.numbers_of(view.addresses(ids)), _merge)
    decoder = CpuDecoder(specs, max_claimed=MAX_CLAIMED)
    reader = view.reader(decoder, usable_cores())
    empty = pa.RecordBatch.from_pydict(decoder.decode(reader.gather(np.zeros(0, np.int64))))
    schema = annotate(empty.schema, features, with_gaps)
    # An absent array is filled with zeros, however small its record is.
    row_size = sum(spec.output_type.row_size or 0 for spec in features.values())
    max_records = min(MAX_PART_RECORDS, max(1, PART_SIZE // max(1, row_size)))

    def batches() -> Iterator[pa.RecordBatch]:
        with closing(reader):
            for batch, _ in read_in_parts(view, reader, PART_SIZE, max_records):
                yield pa.RecordBatch.from_arrays(list(batch.values()), schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _merge(parts: list[pa.Array], rows: Integers) -> pa.Array:
    return pa.concat_arrays(parts).take(rows)
