"""Reads more records than should be in memory at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, are_among, as_array, offsets_of
from tfrecord.base.machine import usable_cores
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch
from tfrecord.errors import TFRecordError
from tfrecord.format.records import Records
from tfrecord.read.reader import Reader
from tfrecord.read.views import View
from tfrecord.schema.batches import concatenate, detach, take_rows
from tfrecord.schema.output import OutputType
from tfrecord.schema.ragged import Ragged, Strings
from tfrecord.schema.rows import Mask
from tfrecord.schema.spec import output_types
from tfrecord.schema.stand_ins import mark_stand_ins
from tfrecord.schema.table import Oversized

MAX_AT_ONCE = 64 << 20  # of records
MAX_CLAIMED = 32 << 20  # the bytes that one output of a part may inflate to
PART_SIZE = 8 << 20
MAX_PART_RECORDS = 1 << 16


Part = tuple[Batch, Integers]  # with the ids of its rows: those asked for, without the omitted ones


def parts_of(
    reader: Reader, ids: Integers | range, size: int = PART_SIZE, max_records: int = MAX_PART_RECORDS
) -> Iterator[Integers]:
    """These ids in order, in parts whose records take about `size` bytes."""
    for first in range(0, len(ids), max_records):
        some = as_array(ids[first : first + max_records])
        starts = offsets_of(reader.sizes(some))[:-1]
        yield from np.split(some, np.flatnonzero(np.diff(starts // size)) + 1)


def read_in_parts(
    view: View, reader: Reader, size: int = PART_SIZE, max_records: int = MAX_PART_RECORDS
) -> Iterator[Part]:
    """Every record in order, in batches that are not empty. The records before one that fails come first.

    A part is halved if its decoder finds it `Oversized`.
    """
    # Out of stored order, each gather inflates much of every compressed file, so there should be few.
    jumps = reader.table.compressed and not view.in_stored_order
    gather_size, gather_records = (MAX_AT_ONCE, 4 * MAX_PART_RECORDS) if jumps else (size, max_records)

    def gather(ids: Integers) -> Iterator[Part]:
        try:
            gathered = reader.gather(reader.wanted(ids))
        except TFRecordError:
            if len(ids) == 1:
                raise
            gathered = None
        if gathered is None:
            for half in np.array_split(ids, 2):
                yield from gather(half)
        elif jumps:
            first = 0
            for part in parts_of(reader, gathered.ids, size, max_records):
                yield from decode(gathered.take(np.arange(first, first := first + len(part))))
        else:
            yield from decode(gathered)

    def decode(gathered: Records) -> Iterator[Part]:
        try:
            records, batch = reader.decode(gathered, gathered.ids, None)
        except (Oversized, TFRecordError):
            if len(gathered) <= 1:
                raise
        else:
            if len(records):
                yield batch, records.ids
            return
        for half in np.array_split(np.arange(len(gathered)), 2):
            yield from decode(gathered.take(half))

    for ids in parts_of(reader, range(len(view)), gather_size, gather_records):
        yield from gather(ids)


def read_batch(view: View, reader: Reader, ids: Integers) -> Batch:
    """An omitted record is left out, unless a `Mask` asks for a stand-in."""
    features = view.features
    masks = [name for name, spec in (features or {}).items() if isinstance(spec, Mask)]
    size = len(ids) if masks else None
    if len(ids) <= MAX_PART_RECORDS and (len(ids) <= 1 or reader.sizes(ids).sum() <= MAX_AT_ONCE):
        return reader.fetch(ids, size).batch
    types = None if features is None else output_types(features)
    outputs, real = _read_outputs(reader, ids, view.addresses(ids).argsort(kind="stable"), types)
    if not masks or real.all():
        return outputs[""] if types is None else outputs
    if not real.any():
        return reader.fetch(ids, size).batch
    rows = np.where(real, real.cumsum() - 1, 0)
    batch = {
        name: real.copy() if name in masks else take_rows(output, rows) for name, output in outputs.items()
    }
    return mark_stand_ins(batch, real)


def read_column(view: View, name: str) -> Any:
    """One output, with a row for each id. That of an omitted record is masked or empty."""
    spec = (view.features or {})[name]
    order = None if view.in_stored_order else view.addresses(np.arange(len(view))).argsort(kind="stable")
    with closing(view.reader(CpuDecoder(view.specs([name])), usable_cores())) as reader:
        outputs, real = _read_outputs(reader, range(len(view)), order, {name: spec.output_type})
    if isinstance(spec, Mask):
        return real
    return outputs[name] if real.all() else _spread(outputs[name], real, spec.output_type)


def _read_outputs(
    reader: Reader, ids: Integers | range, order: Integers | None, types: Mapping[str, OutputType] | None
) -> tuple[dict[str, Any], NDArray[np.bool_]]:
    """The outputs of the records that are not omitted, and which ids those are. Payloads are the output "".

    It reads them in this `order`, and its memory grows only with the outputs.
    """
    parts: list[dict[str, Any]] = []
    kept: list[NDArray[np.bool_]] = []
    ordered = ids if order is None else as_array(ids)[order]
    for part in parts_of(reader, ordered) if len(ids) else [as_array(ids)]:
        records, batch = reader.fetch(part, None)
        parts.append(
            {"": batch} if types is None else {name: detach(batch[name], types[name]) for name in types}
        )
        kept.append(np.ones(len(part), bool) if len(records) == len(part) else are_among(part, records.ids))
    outputs = {name: concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    real = np.concatenate(kept)
    if order is None:
        return outputs, real
    back = order[real].argsort()
    real[order] = real.copy()
    return {name: take_rows(outputs.pop(name), back) for name in list(outputs)}, real


def _spread(output: Any, real: NDArray[np.bool_], output_type: OutputType) -> Any:
    """Puts the output's rows where `real` is True."""

    def spread_items(items: list[Any], make_blank: Any) -> list[Any]:
        each = iter(items)
        return [next(each) if is_real else make_blank() for is_real in real.tolist()]

    if isinstance(output, list):
        return spread_items(output, output_type.blank)
    if not isinstance(output, Ragged):
        masked = np.ma.masked_array(np.zeros((len(real), *output.shape[1:]), output.dtype), True)
        masked[real] = output
        return masked
    values, bounds, shapes = output.__tfrecord__()
    lengths = np.zeros(len(real), np.int64)
    lengths[real] = np.diff(bounds)
    if isinstance(output, Strings):
        return Strings(values, offsets_of(lengths)[:-1], lengths)
    return Ragged(
        values, offsets_of(lengths), shapes and spread_items(shapes, lambda: output_type.blank().shape)
    )
