"""Reads a sample of a file's records, and notes what they hold."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import offsets_of
from tfrecord.base.buffers import Buffer
from tfrecord.decode.survey import StoredKey, survey
from tfrecord.errors import Damage, DamageError, TFRecordError
from tfrecord.format.framing import FRAMING_SIZE, unframe
from tfrecord.index.entry import FileIndex
from tfrecord.inspection.payloads import opens_event_file, parse
from tfrecord.inspection.pictures import Pictures
from tfrecord.inspection.seen import Detail, Origin, Seen
from tfrecord.inspection.shape_keys import ItemSizes, ShapeKeys, element_counts
from tfrecord.inspection.statistics import Numbers
from tfrecord.read.one_file import OneFile
from tfrecord.scan.forward import Chunk, read_forward
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.ragged import Strings
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS
from tfrecord.storage import Storage, is_url

SAMPLE_RECORDS = 2000
SAMPLE_BYTES = 256 << 20
REMOTE_SAMPLE_RECORDS = 200  # each costs a request
PART_BYTES = 4 << 20  # of payloads that are held at once

_KEPT_KINDS = {
    Detail.KINDS: (),
    Detail.CONTENTS: ("bytes_list",),
    **dict.fromkeys([Detail.STATISTICS, Detail.PICTURES], ("bytes_list", "float_list", "int64_list")),
}


@dataclass
class Half:
    """The keys of the contexts, or of the feature lists. An Example has only a context."""

    keys: dict[str, Seen] = field(default_factory=dict)
    item_sizes: ItemSizes = field(default_factory=ItemSizes)

    def seen(self, key: str) -> Seen:
        return self.keys.get(key) or self.keys.setdefault(key, Seen())

    def merge(self, other: Half) -> None:
        for key, seen in other.keys.items():
            self.seen(key).merge(seen)
        self.item_sizes.merge(other.item_sizes)


@dataclass
class Sample:
    detail: Detail
    population: int = 0  # the records that it was taken from
    payloads: Counter[str] = field(default_factory=Counter)
    sizes: Numbers = field(default_factory=Numbers)
    context: Half = field(default_factory=Half)
    feature_lists: Half = field(default_factory=Half)
    others: Seen = field(default_factory=Seen)  # the payloads that are no Examples, as byte strings
    has_events: bool = False
    pictures: Pictures = field(default_factory=Pictures)
    damage: list[Damage] = field(default_factory=list)  # that only the sample met

    @property
    def halves(self) -> dict[int, Half]:
        return {CONTEXT: self.context, FEATURE_LISTS: self.feature_lists}

    @property
    def examples(self) -> int:
        return self.payloads["example"] + self.payloads["sequence_example"]

    @property
    def payload(self) -> str | None:
        if not self.payloads:
            return None
        if self.payloads["other"] > self.examples or not (self.context.keys or self.feature_lists.keys):
            return "other"
        return "sequence_example" if self.feature_lists.keys else "example"

    def raw_layout(self, half: Half, key: str) -> tuple[ShapeKeys, int] | None:
        """The shape keys and the item size, if the key's strings seem to be raw tensors."""
        strings, layout = half.keys[key].strings, half.item_sizes.likeliest(key)
        if layout is None or strings.images or strings.are_text or strings.are_tensors:
            return None
        is_whole = isinstance(layout[0], str)
        for shape_key in [layout[0]] if isinstance(layout[0], str) else layout[0]:
            seen = self.context.keys[shape_key]
            is_axis = seen.lengths.only == 1 and seen.records - seen.without_kind == self.examples
            if seen.kinds != {"int64_list"} or not (is_whole or is_axis):
                return None
        return layout

    def add(self, payloads: dict[Origin, bytes]) -> None:
        self.sizes.add(list(map(len, payloads.values())))
        origins, examples = [], []
        for origin, payload in payloads.items():
            if (example := parse(payload)) is None:
                self.payloads["other"] += 1
                self.has_events |= opens_event_file(payload)
                if self.detail >= Detail.CONTENTS:
                    self.others.add_strings([payload], self.detail, [origin])
                continue
            self.payloads["sequence_example" if example.feature_lists.feature_list else "example"] += 1
            if self.detail >= Detail.PICTURES:
                self.pictures.add(example, origin)
            origins.append(origin)
            examples.append(payload)
        self._add_keys(examples, origins)

    def add_layout(self, section: int, key: str, stored: StoredKey, buffer: Buffer) -> None:
        """Takes a quick look at a key of many Examples: its kinds and lengths, and whether it is text."""
        (seen := self.halves[section].seen(key)).add(stored._replace(integers=None))
        if stored.strings is None:
            return
        starts, sizes, _ = stored.strings.T.copy()
        if (room := SAMPLE_RECORDS - seen.strings.contents.total()) > 0:
            seen.add_strings(Strings(buffer, starts[:room], sizes[:room]).tolist(), self.detail, ())
        if seen.strings.are_utf8 and room < len(starts):
            seen.strings.are_utf8 = len(_native.decode_text(buffer, starts, sizes)) == len(starts)

    def _add_keys(self, examples: list[bytes], origins: list[Origin]) -> None:
        """A key at a time for all the records, so that a wide table takes no step in Python for a value."""
        data, sizes = (
            _native.frame(list(examples)),
            np.array(list(map(len, examples)), np.int64) + FRAMING_SIZE,
        )
        framed = np.frombuffer(data, np.uint8), offsets_of(sizes)[:-1], sizes
        elements_in = cache(lambda row: element_counts(parse(examples[row]).context.feature))
        for section, half in self.halves.items():
            for key, stored in survey(*framed, section, _KEPT_KINDS[self.detail]).items():
                (seen := half.seen(key)).add(stored)
                if stored.strings is None:
                    continue
                places = stored.strings.tolist()
                strings = [data[start : start + size] for start, size, _ in places]
                seen.add_strings(strings, self.detail, (origins[row] for _, _, row in places))
                for row, own in groupby(places, itemgetter(2)):
                    if not half.item_sizes.is_open(key):
                        break
                    half.item_sizes.add(key, {size for _, size, _ in own}, elements_in(row))

    def merge(self, other: Sample) -> None:
        self.population += other.population
        self.payloads += other.payloads
        self.sizes.merge(other.sizes)
        self.context.merge(other.context)
        self.feature_lists.merge(other.feature_lists)
        self.others.merge(other.others)
        self.has_events |= other.has_events
        self.pictures.merge(other.pictures)


def sample_file(
    path: str, files: int, storage: Storage, options: ScanOptions, detail: Detail
) -> tuple[FileIndex, Sample]:
    """Reads this file's share of the sample, spread evenly from its first record to its last."""
    with closing(OneFile(path, storage, options)) as file:
        index = file.index
        sample = Sample(detail, index.records)
        affordable = SAMPLE_BYTES * index.records // max(1, index.data_size)
        budget = min(affordable, REMOTE_SAMPLE_RECORDS if is_url(path) else SAMPLE_RECORDS)
        count = min(index.records, max(2, budget // files))
        part, size = dict[Origin, bytes](), 0
        for step in range(count):
            record = step * (index.records - 1) // max(1, count - 1)
            try:
                part[Origin(path, record)] = payload = file.payload(record)
                size += len(payload)
            except DamageError as error:
                if error.damage and error.damage not in index.damage:
                    sample.damage.append(error.damage)
            except TFRecordError:
                sample.payloads["other"] += 1  # too large to be an Example
            if size > PART_BYTES or step == count - 1:
                sample.add(part)
                part, size = {}, 0
    return index, sample


def sample_other_keys(
    path: str, storage: Storage, detail: Detail, known: dict[int, frozenset[str]]
) -> Sample:
    """Reads a whole file, and takes the first record of each key that is not known in its section."""
    sample, keys = Sample(detail), {section: set(each) for section, each in known.items()}
    with storage.open(path) as file:
        for chunk in (each for each in read_forward(file) if isinstance(each, Chunk)):
            framed = np.asarray(chunk.data), chunk.bounds[:-1], np.diff(chunk.bounds)
            payloads = {}
            for section, seen in keys.items():
                for key, stored in survey(*framed, section).items():
                    if key not in seen and stored.kinds:
                        seen.add(key)
                        record = chunk.part(stored.first_row, stored.first_row + 1).data
                        payloads[Origin(path, chunk.first + stored.first_row)] = unframe(bytes(record))
            if payloads:
                sample.add(payloads)
    return sample
