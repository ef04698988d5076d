"""Warns of a key that no record seems to have. Read as empty or as a default, it would go unnoticed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.messages import log_event
from tfrecord.decode.cpu import native_decoder
from tfrecord.decode.explain import nearest_key
from tfrecord.errors import TFRecordError
from tfrecord.format.records import Code, Records
from tfrecord.index.catalog import Catalog
from tfrecord.schema.numbers import count_column
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Dense, Table

MAX_RECORDS = 1000
MAX_BYTES = 256 << 20
READ_BYTES = 8 << 20


class KeyWatch:
    """Looks at the first batch. Only if that lacks a key does it read the first records of the data set."""

    def __init__(self, table: Table) -> None:
        self._unseen = list(dict.fromkeys(column.key for column in table.columns if column.may_be_absent))

    def __bool__(self) -> bool:
        """Whether it has yet to look."""
        return bool(self._unseen)

    def look(self, batch: Records, catalog: Catalog, gather: Callable[[Integers], Records]) -> None:
        if not self._unseen or len(batch) == 0:
            return
        unseen, self._unseen = self._unseen, []
        unseen, looked_at = _absent(unseen, batch), 0
        try:
            for ids in _first_ids(catalog) if unseen else ():
                records = gather(ids)
                unseen, looked_at = _absent(unseen, records), looked_at + len(ids)
                if not unseen:
                    return
        except (OSError, TFRecordError):  # which is raised when those records are asked for
            return
        for key in unseen:
            nearest = nearest_key(key, _keys_in(batch), min_similarity=0)
            hint = f"; the nearest stored key is {nearest!r}" if nearest is not None else ""
            log_event(
                f"the key {key!r} is in none of the first {looked_at} records, from {catalog.paths[0]} on, "
                f"so it reads as empty or as its default{hint}"
            )


def _first_ids(catalog: Catalog) -> list[Integers]:
    ids = np.arange(min(MAX_RECORDS, len(catalog)))
    starts = catalog.locate(ids).starts
    ids = ids[starts < MAX_BYTES]
    return np.split(ids, np.flatnonzero(np.diff(starts[: len(ids)] // READ_BYTES)) + 1)


def _absent(keys: list[str], records: Records) -> list[str]:
    table, dtype = Table(), np.dtype(np.int64)
    table.dense_output(Dense(dtype, (len(keys),)), [count_column(key, -1) for key in keys])
    counts, status = np.empty((len(records), len(keys)), dtype), records.status.copy()
    native_decoder(table).decode(records.buffer, records.starts, records.sizes, status, [counts])
    present = (counts[status == Code.OK] >= 0).any(axis=0)
    return [key for key, seen in zip(keys, present, strict=True) if not seen]


def _keys_in(records: Records) -> set[str]:
    payloads = map(records.payload, range(min(len(records), 16)))
    described = (
        _native.describe(payload, section) for payload in payloads for section in (CONTEXT, FEATURE_LISTS)
    )
    return {key.decode(errors="replace") for keys in described for key in keys}
