"""What `inspect` has found, in the words that the terminal and the page share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tfrecord.base.messages import TURNED, plural
from tfrecord.inspection.payloads import IMAGE_FORMATS
from tfrecord.inspection.sample import Half, Sample
from tfrecord.inspection.seen import Origin, Seen, StringContents
from tfrecord.inspection.statistics import Extent
from tfrecord.inspection.suggestions import Style, Suggestions, suggest
from tfrecord.storage import Storage
from tfrecord.survey import Outcome
from tfrecord.tfds.connectors import read_class_names
from tfrecord.tfds.folder import TfdsFolder

_PAYLOADS = {"example": "Examples", "sequence_example": "SequenceExamples", "other": "not Examples"}
_DTYPES_OF_SIZE = {2: "float16, int16 or uint16", 4: "float32 or int32", 8: "float64 or int64"}


@dataclass(frozen=True)
class Key:
    name: str
    seen: Seen
    share: str  # of the sampled records
    remarks: list[str]
    cautions: list[str]
    class_names: list[str]

    @property
    def kind(self) -> str:
        return " or ".join(sorted(self.seen.kinds)) or "no kind"

    def commonest(self, limit: int) -> list[tuple[str, str, float]]:
        """Each value, how often it occurs, and that as a share of the first one's count."""
        numbers, words = self.seen.numbers.summary(), self.seen.words
        if self.seen.strings.are_words:
            is_text = self.seen.strings.are_text
            found = [
                (repr(word.decode() if is_text else word), count) for word, count in words.commonest(limit)
            ]
            mark = "" if words.is_exact else "~"
        else:
            found = [(self.name_of(value), count) for value, count in numbers.commonest(limit)]
            mark = "~" if numbers.error else ""
        return [(value, f"{mark}{count:,}", count / found[0][1]) for value, count in found]

    def name_of(self, number: float) -> str:
        is_class = isinstance(number, int) and 0 <= number < len(self.class_names)
        name = self.class_names[int(number)] if is_class else str(number)
        return number_text(number) if name == str(number) else f"{number} {name}"


@dataclass
class Findings:
    sample: Sample
    folder: TfdsFolder | None
    storage: Storage
    outcomes: list[Outcome] = field(default_factory=list)  # of each file, without its product
    amounts: Counter[str] = field(default_factory=Counter)
    codecs: set[str] = field(default_factory=set)  # of the files that could be read
    first_ids: dict[str, int] = field(default_factory=dict)

    def add(self, outcome: Outcome, sample: Sample, amounts: Counter[str]) -> None:
        self.first_ids.setdefault(outcome.report.path, self.sample.population)
        self.sample.merge(sample)
        self.outcomes.append(replace(outcome, product=None))
        self.amounts += amounts + Counter(records=outcome.report.records)
        self.codecs |= set() if outcome.product is None else {outcome.report.compression}

    def start_of(self, path: str) -> tuple[str | None, int | None]:
        """A file's TFDS split, and the id of its first record there."""
        return self.folder.starts.get(path, (None, None)) if self.folder else (None, None)

    def id_of(self, origin: Origin) -> str:
        """As a `Dataset` on the same paths counts, or as `tfds.load` of the record's split does."""
        split, first = self.start_of(origin.path)
        if first is not None:
            return f"{split}[{first + origin.record}]"
        return f"id {self.first_ids[origin.path] + origin.record}"

    def summary(self) -> Iterator[str]:
        amounts, sample = self.amounts, self.sample
        inflated = "" if self.codecs == {"none"} else f" ({amounts['data']:,} inflated)"
        yield (
            f"{plural(len(self.outcomes), 'file')}, {plural(amounts['records'], 'record')}, "
            f"{plural(amounts['stored'], 'byte')}{inflated}, compression: {', '.join(sorted(self.codecs))}"
        )
        if self.folder:
            splits = (name if n is None else f"{name} ({n:,})" for name, n in self.folder.splits.items())
            yield f"the TensorFlow Datasets folder of {self.folder.name}, with the splits {', '.join(splits)}"
        if sample.payload is None:
            return
        if sample.payload != "other":
            others = sample.payloads["other"]
            more = f", but for {others:,} that are not" if others else ""
        elif sample.has_events:
            more = ", but the Events of a TensorBoard log"
        else:
            more = f", but {_tensors(sample.others.strings)}" if sample.others.strings.are_tensors else ""
        sizes = Extent(sample.sizes.summary().bounds)
        sampled = plural(sample.payloads.total(), "record")
        yield f"sampled {sampled} of {sizes} bytes: {_PAYLOADS[sample.payload]}{more}"

    def keys(self) -> list[Key]:
        sample = self.sample
        halves = () if sample.payload == "other" else (sample.context, sample.feature_lists)
        return [self._key(half, name) for half in halves for name in sorted(half.keys)]

    def source(self) -> Iterator[str]:
        """Python that makes the suggested specs."""
        folder = self.folder.path if self.folder else ""
        yield "features = {"
        for name, spec in self.suggestions.specs.items():
            is_exported = type(spec).__module__ == "tfrecord"
            own = f"tfrecord.tfds.info({folder!r}).features[{name!r}]"
            yield f"    {name!r}: {spec.source('tfrecord.') if is_exported else own},"
        yield from (f"    # {remark}" for remark in self.suggestions.remarks)
        yield "}"
        if self.folder and self.folder.leaves:
            split = next(iter(self.folder.splits))
            yield f"# tfrecord.tfds.load({folder!r}, {split!r}) reads a split with these"

    @cached_property
    def suggestions(self) -> Suggestions:
        return suggest(self.sample, Style.DECODED, self.folder.specs(self.sample) if self.folder else None)

    @cached_property
    def class_names(self) -> dict[str, list[str]]:
        """By stored key."""
        named = read_class_names(self.folder.leaves, self.folder.path, self.storage) if self.folder else {}
        return named | {f"{name}/ragged_flat_values": names for name, names in named.items()}

    def _key(self, half: Half, name: str) -> Key:
        seen = half.keys[name]
        records = seen.records - (seen.without_kind if half is self.sample.context else 0)
        share = f"{100 * records // self.sample.examples}%"  # rounded down, so that 100% means all
        remarks = [
            amount(seen.steps, "step") if seen.steps.bounds else "",
            " or ".join(name for name in IMAGE_FORMATS if seen.strings.contents[name]),
            "text" if seen.strings.are_text else "",
            _tensors(seen.strings) if seen.strings.are_tensors else "",
            f"{amount(seen.string_sizes, 'byte')} each" if seen.string_sizes.bounds else "",
        ]
        cautions = list(self._cautions(half, name))
        return Key(name, seen, share, list(filter(None, remarks)), cautions, self.class_names.get(name, []))

    def _cautions(self, half: Half, name: str) -> Iterator[str]:
        strings = half.keys[name].strings
        if strings.non_images and (first := strings.first_non_image):
            yield (
                f"{strings.non_images:,} of {strings.contents.total():,} sampled values "
                f"{'is' if strings.non_images == 1 else 'are'} no image, first in {self.id_of(first)} "
                f"(record {first.record} of {first.path})"
            )
        if first := strings.first_turned:
            verb = "has" if strings.turned == 1 else "have"
            yield (
                f"{strings.turned:,} of {strings.images:,} sampled images, first in {self.id_of(first)} "
                f"(record {first.record} of {first.path}), {verb} {TURNED}"
            )
        layout = None if self.folder and self.folder.leaves else self.sample.raw_layout(half, name)
        if layout and layout[1] in _DTYPES_OF_SIZE:
            yield (
                f"it has {layout[1]} bytes for each element of {layout[0]!r}; if those are "
                f"{_DTYPES_OF_SIZE[layout[1]]}, read it with Raw(dtype, {layout[0]!r})"
            )


def plain_number(number: float) -> float | str:
    """With the fewest digits that give a float32 again. JSON has no number for infinity."""
    if isinstance(number, int):
        return number
    if math.isinf(number):
        return str(number)
    with np.errstate(over="ignore"):
        return float(str(np.float32(number))) if float(np.float32(number)) == number else number


def number_text(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.6g}"


def span_text(bounds: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(map(number_text, bounds)))


def amount(extent: Extent, noun: str) -> str:
    return f"{extent} {noun}{'' if extent.only == 1 else 's'}"


def shorten(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else text[: max_characters - 3] + "..."


def _tensors(strings: StringContents) -> str:
    dtypes, shape = " or ".join(sorted(strings.tensors.dtypes)), strings.tensors.shape
    return f"TensorProtos of {dtypes}" + ("" if shape is None else f" {shape}")
