"""Looks at the records behind a view, for what its Arrow schema needs to know.

It looks at all the files that were opened, so that every selection of a `Dataset` gets the same schema.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing, suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import printable
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.explain import nearest_key
from tfrecord.decode.survey import StoredKey, survey
from tfrecord.errors import TFRecordError
from tfrecord.format.records import Code, Records
from tfrecord.inspection.payloads import parse
from tfrecord.inspection.sample import REMOTE_SAMPLE_RECORDS, SAMPLE_BYTES, SAMPLE_RECORDS, Sample
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import Style, refuse_unreadable, suggest
from tfrecord.read.bulk import PART_SIZE, parts_of
from tfrecord.read.file_sets import FileSets
from tfrecord.read.views import View
from tfrecord.schema.output import OutputType
from tfrecord.schema.rows import Payload
from tfrecord.schema.spec import Features, allowing_either_half
from tfrecord.schema.storing import MAX_EXACT_FLOAT
from tfrecord.schema.table import CONTEXT

MAX_SURVEYED = 64 << 20  # the bytes of local records up to which every one is looked at
PARSED_RECORDS = 9  # of each part, to tell Examples from other payloads


class Columns(NamedTuple):
    features: Features
    with_gaps: list[str]  # the integer columns that have nulls, or that a null would make pandas round
    may_lack_keys: bool  # the features were inferred from only some of the records
    unreadable: Sequence[str] = ()  # a remark on each key that no spec reads


_known: WeakKeyDictionary[FileSets, dict[frozenset[str] | None, Columns]] = WeakKeyDictionary()


def find_columns(view: View, names: Iterable[str] | None) -> Columns:
    """The columns with these names, or all the columns."""
    if names is None:
        columns = _look_at(view, None)
        refuse_unreadable(printable(view.table().paths[0]), list(columns.unreadable))
        return columns
    names = names if isinstance(names, str) else list(names)
    if isinstance(names, str) or not names or len(set(names)) < len(names):
        raise ValueError(f"columns must be a list of one or more different names, not {names!r}")
    features, with_gaps, _, unreadable = _look_at(view, frozenset(map(str, names)))
    if not features.keys() >= set(names):
        features, with_gaps, _, unreadable = _look_at(view, None)
    if (name := next((each for each in names if each not in features), None)) is not None:
        nearest = nearest_key(str(name), features, min_similarity=0)
        remarks = "".join(f"; {remark}" for remark in unreadable)
        hint = "" if nearest is None else f", and the nearest is {nearest!r}"
        raise ValueError(f"there is no column {name!r}{hint}{remarks}")
    return Columns(
        {name: features[name] for name in names}, [each for each in with_gaps if each in names], False
    )


def _look_at(view: View, names: frozenset[str] | None) -> Columns:
    """With names, other columns may be missing. A column is the same whichever others are asked for."""
    known = _known.setdefault(view.files, {})
    if (columns := known.get(None) or known.get(names)) is None:
        whole, features = view.whole(), view.features
        columns = known[names] = (
            _infer(whole, names) if features is None else _examine(whole, features, names)
        )
    return columns


def _infer(whole: View, names: frozenset[str] | None) -> Columns:
    """The specs have no defaults, so that whatever is absent is null."""
    sample, table = Sample(Detail.CONTENTS), whole.table()
    is_small = not table.remote and table.data_sizes.sum() <= MAX_SURVEYED
    # A feature list's column may be its key with "/steps" after it, once or more.
    keys = names and {name[: end.start()] for name in names for end in re.finditer("(?=(/steps)*$)", name)}
    large = set[str]()
    for records in _read(whole, range(len(whole)) if is_small else _draw(whole)):
        rows = np.unique(np.linspace(0, len(records) - 1, PARSED_RECORDS, dtype=np.int64))
        if 2 * sum(parse(bytes(records.payload(row))) is None for row in rows) > len(rows):
            sample.payloads["other"] += len(records)
            continue
        sample.payloads["example"] += len(records)
        for section in sample.halves:
            for key, stored in _survey(records, section, keys).items():
                sample.add_layout(section, key, stored, records.buffer)
                large.update([key] if _has_large_integers(stored) else [])
    if sample.payload in ("other", None):
        is_sure = len(whole) and not (names and sample.payloads["other"] <= sample.examples)
        return Columns({"payload": Payload()} if is_sure else {}, [], False)
    features, unreadable = suggest(sample, Style.NULLABLE)
    with_gaps = [
        key
        for key, seen in sample.context.keys.items()
        if key in features
        and _is_integer(features[key].output_type)
        and (key in large or seen.records - seen.without_kind < sample.examples)
    ]
    # A damaged record was left out too, and a second read may yet mend it.
    return Columns(
        allowing_either_half(features), sorted(with_gaps), sample.examples < len(whole), unreadable
    )


def _examine(whole: View, features: Features, wanted: frozenset[str] | None) -> Columns:
    """The first records of each source are cheap to reach, and show gaps and large ids well enough."""
    names = [
        name for name in features.keys() & (wanted or features) if _is_integer(features[name].output_type)
    ]
    count = max(1, min(REMOTE_SAMPLE_RECORDS, int(PART_SIZE / max(1, whole.mean_size))))
    with_gaps: set[str] = set()
    for opened, first in zip(whole.files.sets, whole.files.first_addresses.tolist(), strict=False):
        keys = {name: set((opened.specs or {})[name].optional_keys(name)) for name in names}
        if not any(keys.values()):
            continue
        with suppress(OSError, TFRecordError):  # the stream raises it, if it comes to these records
            for records in _read(whole, range(first, first + min(count, opened.length))):
                plain = {
                    key
                    for key, stored in _survey(records, CONTEXT, set().union(*keys.values())).items()
                    if stored.records - stored.without_kind == len(records)
                    and not _has_large_integers(stored)
                }
                with_gaps.update(name for name in names if keys[name] - plain)
    return Columns(features, sorted(with_gaps), False)


def _is_integer(output: OutputType) -> bool:
    return output.is_numeric and output.shape == () and output.dtype.kind in "iu"


def _survey(records: Records, section: int, keys: Set[str] | None) -> dict[str, StoredKey]:
    return survey(records.buffer, records.starts, records.sizes, section, ["bytes_list", "int64_list"], keys)


def _has_large_integers(stored: StoredKey) -> bool:
    """Whether a float64 would round one of the key's integers."""
    numbers = stored.integers
    return numbers is not None and max(-int(numbers.min()), int(numbers.max())) > MAX_EXACT_FLOAT


def _draw(whole: View) -> Integers:
    """At random, since even steps could miss every other record of a set that alternates."""
    budget = REMOTE_SAMPLE_RECORDS if whole.table().remote else SAMPLE_RECORDS
    count = min(len(whole), budget, max(2, int(SAMPLE_BYTES / max(1, whole.mean_size))))
    return np.sort(np.random.default_rng(0).choice(len(whole), count, replace=False))


def _read(whole: View, ids: Integers | range) -> Iterator[Records]:
    """Leaves damaged records out. They are reported if the stream itself comes to them."""
    with closing(whole.reader(CpuDecoder(None), usable_cores())) as reader:
        for part in parts_of(reader, ids):
            records = reader.gather(reader.wanted(part))
            if len(sound := np.flatnonzero(records.status == Code.OK)):
                yield records.take(sound)
