"""The columns of a `Dataset` that has no features."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from tfrecord import _native
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import log_event, some_of
from tfrecord.format.records import Records
from tfrecord.inspection.sample import REMOTE_SAMPLE_RECORDS, SAMPLE_BYTES, SAMPLE_RECORDS, Sample
from tfrecord.inspection.seen import Detail, Origin, Seen
from tfrecord.read.bulk import parts_of
from tfrecord.read.reader import Reader
from tfrecord.schema.feature import FeatureSpec
from tfrecord.schema.nested import List, Sequence
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.rows import Payload
from tfrecord.schema.spec import Spec
from tfrecord.schema.strings import Bytes, Text
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Table

MAX_WARNINGS = 10


def inferred_features(reader: Reader) -> dict[str, Spec]:
    """Specs without defaults, so that whatever is absent is null."""
    sample = _sample(reader)
    if sample.payload == "other":
        return {"payload": Payload()}
    specs: dict[str, Spec] = {}
    for key, seen in sorted(sample.context.keys.items()):
        if spec := _spec(seen, may_be_scalar=True):
            specs[key] = spec
    for key, seen in sorted(sample.feature_lists.keys.items()):
        name = key
        while name in specs or (name != key and name in sample.feature_lists.keys):
            name += "/steps"
        if step := _spec(seen, may_be_scalar=not seen.without_kind):
            specs[name] = Sequence(step, key=key)
    return specs


def _sample(reader: Reader) -> Sample:
    """It is drawn at random, since even steps could miss every other record of a set that alternates."""
    budget = REMOTE_SAMPLE_RECORDS if reader.backing().catalog.remote else SAMPLE_RECORDS
    count = min(len(reader), budget, max(2, int(SAMPLE_BYTES / max(1, reader.mean_size))))
    ids = np.sort(np.random.default_rng(0).choice(len(reader), count, replace=False))
    sample, unused = Sample(Detail.CONTENTS), Origin("", 0)
    with closing(reader.fetcher(threads=usable_cores())) as fetcher:
        for part in parts_of(fetcher, ids):
            for payload in fetcher.fetch(part, None).batch:
                sample.add(payload, unused)
    return sample


def _spec(seen: Seen, may_be_scalar: bool) -> FeatureSpec | None:
    """A list may have any length, since the sample does not show every record."""
    if len(seen.kinds) != 1:
        return None
    is_scalar = may_be_scalar and seen.lengths.only == 1
    if seen.kinds == {"bytes_list"}:
        string = Text() if seen.strings.are_text else Bytes()
        return string if is_scalar else List(string)
    dtype = "int64" if seen.kinds == {"int64_list"} else "float32"
    return Fixed(dtype) if is_scalar else VarLen(dtype)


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
