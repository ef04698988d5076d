"""Which outputs come out on the GPU, and which processor decodes them."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from tfrecord import _native
from tfrecord.errors import TFRecordError
from tfrecord.features import Fixed, Mask, Raw, RecordId, Sequence, Spec, Stack, VarLen
from tfrecord.gather import Gatherer
from tfrecord.records import FRAMING_SIZE, HEADER_SIZE
from tfrecord.table import Table

if TYPE_CHECKING:
    from tfrecord.dataset import Dataset

SMALL_RECORD = 4 << 10  # below this, parsing costs the host more than the bytes cost the bus
LEAST_SHARE = 0.25  # of a larger record that the kernels must want, for it to be worth sending
SAMPLES = 4


def has_kernel(spec: Spec) -> bool:
    return isinstance(spec, Fixed | VarLen | Stack | Raw) or (
        isinstance(spec, Sequence) and isinstance(spec.spec, Fixed)
    )


def is_numeric(spec: Spec) -> bool:
    return has_kernel(spec) or isinstance(spec, RecordId | Mask)


def worth_sending(ds: Dataset, table: Table) -> bool:
    """Whether the records should cross the bus, for the sake of the keys in `table`."""
    if not table.keys:
        return False
    catalog = ds._catalog
    if len(catalog) == 0 or catalog.data_sizes.sum() < SMALL_RECORD * len(catalog):
        return True
    try:
        with closing(Gatherer(catalog)) as gatherer:  # the first records are cheap to reach in any storage
            records = gatherer.gather(np.arange(min(SAMPLES, len(catalog))))
    except (OSError, TFRecordError):  # the loop will meet it again, and raise it in its turn
        return True
    intact = np.flatnonzero(records.status == 0).tolist()
    wanted = 0
    for row in intact:
        payload = records.framed(row)[HEADER_SIZE : HEADER_SIZE - FRAMING_SIZE]
        stored = {section: _native.describe(payload, section) for section in {each for each, _ in table.keys}}
        for section, key in table.keys:
            wanted += sum(len(key) + sum(map(len, runs)) for _, runs in stored[section].get(key, []))
    return bool(wanted >= LEAST_SHARE * records.sizes[intact].sum())
