"""What a sample shows of one key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from importlib.util import find_spec
from itertools import tee
from typing import Any, NamedTuple

from tfrecord.base.arrays import Shape
from tfrecord.decode.survey import StoredKey
from tfrecord.inspection.payloads import IMAGE_FORMATS, StoredTensor, as_tensor, image_format
from tfrecord.inspection.statistics import Extent, Numbers, Words

_CONTROL = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")


class Detail(IntEnum):
    """How closely to look. Each level includes those before it."""

    KINDS = 0
    CONTENTS = 1  # of byte strings
    STATISTICS = 2
    PICTURES = 3  # keeps a few records that have images


class Origin(NamedTuple):
    path: str
    record: int


@dataclass
class Tensors:
    """The dtypes and shapes of some TensorProtos."""

    dtypes: set[str] = field(default_factory=set)
    shapes: set[Shape] = field(default_factory=set)

    @property
    def shape(self) -> Shape | None:
        """The shape that all fit, with -1 for an axis that varies or is empty. None if the ranks differ."""
        if len(set(map(len, self.shapes))) != 1:
            return None
        axes = zip(*self.shapes, strict=True)
        return tuple(axis[0] or -1 if len(set(axis)) == 1 else -1 for axis in axes)


@dataclass
class StringContents:
    """What some byte strings hold: an image format, "TensorProto", "text", "binary" or "empty"."""

    contents: Counter[str] = field(default_factory=Counter)
    are_utf8: bool = True
    first_non_image: Origin | None = None
    turned: int = 0  # images that DALI's decoder turns by their EXIF tag, from Detail.STATISTICS on
    first_turned: Origin | None = None
    tensors: Tensors = field(default_factory=Tensors)

    @property
    def images(self) -> int:
        return sum(self.contents[name] for name in IMAGE_FORMATS)

    @property
    def non_images(self) -> int:
        """The strings that are no image, if they are among images."""
        return self.contents.total() - self.images if self.images else 0

    @property
    def are_text(self) -> bool:
        """Small numbers pass for UTF-8, but few real texts have a control character."""
        return self.are_utf8 and 2 * self.contents["text"] > self.contents.total() - self.contents["empty"]

    @property
    def are_words(self) -> bool:
        """Whether the strings themselves are the values, and no encoding of images or tensors."""
        return bool(self.contents) and not self.images and not self.are_tensors

    @property
    def are_tensors(self) -> bool:
        return self.contents.keys() == {"TensorProto"}

    def add(self, string: bytes, count: int) -> StoredTensor | None:
        image, tensor = image_format(string), as_tensor(string)
        is_utf8 = not image and _is_utf8(string)
        self.are_utf8 &= is_utf8
        if tensor:
            self.tensors.dtypes.add(tensor.dtype)
            self.tensors.shapes.add(tensor.shape)
        plain = "empty" if not string else "text" if is_utf8 and not _CONTROL.search(string) else "binary"
        self.contents[image or ("TensorProto" if tensor else plain)] += count
        return tensor

    def count_turned(self, strings: list[bytes], origins: Iterable[Origin]) -> None:
        if self.images and find_spec("PIL"):
            from tfrecord.inspection.image_faults import is_turned

            turned = [origin for each, origin in zip(strings, origins, strict=False) if is_turned(each)]
            self.turned += len(turned)
            self.first_turned = self.first_turned or next(iter(turned), None)

    def merge(self, other: StringContents) -> None:
        self.contents += other.contents
        self.are_utf8 &= other.are_utf8
        self.first_non_image = self.first_non_image or other.first_non_image
        self.turned += other.turned
        self.first_turned = self.first_turned or other.first_turned
        self.tensors.dtypes |= other.tensors.dtypes
        self.tensors.shapes |= other.tensors.shapes


@dataclass
class Seen:
    records: int = 0
    without_kind: int = 0  # records, or steps
    kinds: set[str] = field(default_factory=set)
    lengths: Extent = field(default_factory=Extent)
    steps: Extent = field(default_factory=Extent)
    # From Detail.CONTENTS on:
    string_sizes: Extent = field(default_factory=Extent)
    strings: StringContents = field(default_factory=StringContents)
    # From Detail.STATISTICS on:
    numbers: Numbers = field(default_factory=Numbers)  # also those in TensorProtos
    sizes: Numbers = field(default_factory=Numbers)  # of the strings
    words: Words = field(default_factory=Words)

    def add(self, stored: StoredKey) -> None:
        """All but its strings."""
        self.records += stored.records
        self.without_kind += stored.without_kind
        self.kinds |= stored.kinds
        self.lengths.add(stored.lengths)
        self.steps.add(stored.steps)
        for numbers in (stored.integers, stored.floats):
            if numbers is not None:
                self.numbers.add(numbers)

    def add_strings(self, strings: list[bytes], detail: Detail, origins: Iterable[Origin]) -> None:
        origins, for_turned = tee(origins)
        if self.strings.first_non_image is None:
            others = (
                origin for each, origin in zip(strings, origins, strict=False) if not image_format(each)
            )
            self.strings.first_non_image = next(others, None)
        counts = Counter(strings)
        self.string_sizes.add(map(len, counts))
        for string, count in counts.items():
            tensor = self.strings.add(string, count)
            if detail >= Detail.STATISTICS and tensor and tensor.values is not None:
                self.numbers.add(_as_real_numbers(tensor.values).repeat(count))
        if detail >= Detail.STATISTICS:
            self.sizes.add(list(map(len, strings)))
            self.words.add(counts)
            self.strings.count_turned(strings, for_turned)

    def merge(self, other: Seen) -> None:
        self.records += other.records
        self.without_kind += other.without_kind
        self.kinds |= other.kinds
        self.lengths.add(other.lengths.bounds)
        self.steps.add(other.steps.bounds)
        self.numbers.merge(other.numbers)
        if other.string_sizes.bounds:
            self.string_sizes.add(other.string_sizes.bounds)
            self.strings.merge(other.strings)
            self.sizes.merge(other.sizes)
            self.words.merge(other.words)


def _is_utf8(string: bytes) -> bool:
    try:
        string.decode()
    except UnicodeDecodeError:
        return False
    return True


def _as_real_numbers(values: Any) -> Any:
    return (
        values[:0].real if values.dtype.kind == "c" else values.view("u1") if values.dtype == bool else values
    )
