"""The columns of a `Dataset` that has no features."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from tfrecord import _native
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import log_event, some_of
from tfrecord.format.records import Records
from tfrecord.inspection.sample import REMOTE_SAMPLE_RECORDS, SAMPLE_BYTES, SAMPLE_RECORDS, Sample
from tfrecord.inspection.seen import Detail, Origin
from tfrecord.inspection.suggestions import Style, suggest
from tfrecord.read.bulk import parts_of
from tfrecord.read.views import View
from tfrecord.schema.spec import Spec
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Table

MAX_WARNINGS = 10


def inferred_features(reader: View) -> dict[str, Spec]:
    """Specs without defaults, so that whatever is absent is null."""
    return suggest(_sample(reader), Style.NULLABLE).complete_specs("the records have no one Arrow schema")


def _sample(reader: View) -> Sample:
    """It is drawn at random, since even steps could miss every other record of a set that alternates."""
    budget = REMOTE_SAMPLE_RECORDS if reader.table().remote else SAMPLE_RECORDS
    count = min(len(reader), budget, max(2, int(SAMPLE_BYTES / max(1, reader.mean_size))))
    ids = np.sort(np.random.default_rng(0).choice(len(reader), count, replace=False))
    sample = Sample(Detail.CONTENTS)
    with closing(reader.reader(threads=usable_cores())) as fetcher:
        for part in parts_of(fetcher, ids):
            sample.add({Origin("", row): each for row, each in enumerate(fetcher.fetch(part, None).batch)})
    return sample


class LeftOutKeys:
    """Warns of each key that the records have and the inferred columns lack."""

    def __init__(self, table: Table) -> None:
        self._known = {
            half: [key for own, key in table.keys if own == half] for half in (CONTEXT, FEATURE_LISTS)
        }
        self._warnings_left = MAX_WARNINGS if table.keys or not table.views_payload else 0

    def look(self, records: Records) -> None:
        for half, known in self._known.items():
            if self._warnings_left and (
                keys := _native.other_keys(records.buffer, records.starts, records.sizes, half, known)
            ):
                known += keys
                self._warnings_left -= 1
                names = some_of([repr(key.decode(errors="replace")) for key in keys], 5)
                log_event(
                    f"Arrow's columns lack {names}: the sample that they were inferred from had no such key, "
                    "or had it in several kinds; give the Dataset features"
                )
