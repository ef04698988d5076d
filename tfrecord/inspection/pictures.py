"""Keeps a few of a sample's images, with what labels them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfrecord.inspection.payloads import image_format
from tfrecord.inspection.seen import Origin
from tfrecord.inspection.statistics import MAX_COUNTED_SIZE

MAX_PICTURES = 24
MAX_IMAGE_KEYS = 3
MAX_LABELS = 4  # values of one key


class Picture(NamedTuple):
    origin: Origin
    images: dict[str, bytes]  # the first of each key
    # Each key's first integers or short strings. One beyond MAX_LABELS shows that the key has more.
    labels: dict[str, list[int | bytes]]


@dataclass
class Pictures:
    """Keeps the pictures whose origins have the least hashes: a fair choice, and the same in every run."""

    by_rank: dict[bytes, Picture] = field(default_factory=dict)

    def add(self, example: Any, origin: Origin) -> None:
        rank = hashlib.sha256(b"%d %s" % (origin.record, os.fsencode(os.path.basename(origin.path)))).digest()
        if len(self.by_rank) == MAX_PICTURES and rank > max(self.by_rank):
            return
        picture = Picture(origin, {}, {})
        for key, values in _first_values(example):
            if isinstance(values[0], bytes) and image_format(values[0]):
                if len(picture.images) < MAX_IMAGE_KEYS:
                    picture.images[key] = values[0]
            elif all(isinstance(each, int) or len(each) <= MAX_COUNTED_SIZE for each in values):
                picture.labels[key] = values
        if picture.images:
            self.merge(Pictures({rank: picture}))

    def merge(self, other: Pictures) -> None:
        self.by_rank = dict(sorted((self.by_rank | other.by_rank).items())[:MAX_PICTURES])


def _first_values(example: Any) -> Iterator[tuple[str, list[Any]]]:
    lists = example.feature_lists.feature_list
    features = {key: steps.feature[0] for key, steps in lists.items() if steps.feature}
    for key, feature in sorted({**features, **example.context.feature}.items()):
        if values := (feature.int64_list.value or feature.bytes_list.value)[: MAX_LABELS + 1]:
            yield key, values
