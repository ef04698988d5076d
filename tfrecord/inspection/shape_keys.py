"""Finds the keys that may hold the shape of a raw tensor, by their names and by the tensor's size."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any

from tfrecord.schema.tensor import MAX_RANK

ShapeKeys = str | tuple[str, ...]  # as a `Raw` takes them: the key of the whole shape, or one for each axis

MAX_ITEM_SIZE = 8

_WHOLE = re.compile(r"shape|dims|dimensions", re.IGNORECASE)
_PLANES = (("height", "width"), ("rows", "cols"), ("rows", "columns"))
_DEPTHS = ("channels", "depth", "num_channels")


@dataclass
class ItemSizes:
    """For each key of byte strings, the shapes that have fitted every string, with the item size of each."""

    of_key: dict[str, dict[ShapeKeys, int]] = field(default_factory=dict)

    def is_open(self, key: str) -> bool:
        """Whether some shape may still fit all its strings."""
        return self.of_key.get(key) != {}

    def add(self, key: str, string_sizes: Iterable[int], elements: Mapping[ShapeKeys, int]) -> None:
        """`elements` is what `element_counts` gives for the record that has these strings."""
        for size in string_sizes:
            if size or all(elements.values()):  # an empty tensor fits any item size
                fitting = {keys: size // n for keys, n in elements.items() if n and size and size % n == 0}
                self._keep(key, fitting)

    def merge(self, other: ItemSizes) -> None:
        for key, fitting in other.of_key.items():
            self._keep(key, fitting)

    def likeliest(self, key: str) -> tuple[ShapeKeys, int] | None:
        """The shape whose name is nearest to the key's, and its item size. None if two are as likely."""

        def likelihood(fit: tuple[ShapeKeys, int]) -> tuple[int, int]:
            first, axes = (fit[0], 0) if isinstance(fit[0], str) else (fit[0][0], len(fit[0]))
            return sum(map(key.startswith, accumulate(first))), axes

        fits = [fit for fit in self.of_key.get(key, {}).items() if fit[1] <= MAX_ITEM_SIZE]
        ranked = sorted(fits, key=likelihood, reverse=True)
        is_tie = len(ranked) > 1 and likelihood(ranked[0]) == likelihood(ranked[1])
        return None if is_tie or not ranked else ranked[0]

    def _keep(self, key: str, fitting: dict[ShapeKeys, int]) -> None:
        known = self.of_key.get(key, fitting)
        self.of_key[key] = {keys: size for keys, size in known.items() if fitting.get(keys) == size}


def element_counts(features: Mapping[str, Any]) -> dict[ShapeKeys, int]:
    """How many elements a tensor has, by each shape that a record's context may hold."""
    counts = {}
    for keys in _candidates(frozenset(features)):
        if isinstance(keys, str):
            axes = features[keys].int64_list.value
        else:
            lists = [features[key].int64_list.value for key in keys]
            axes = [each[0] if len(each) == 1 else -1 for each in lists]
        if 0 < len(axes) <= MAX_RANK and min(axes) >= 0:
            counts[keys] = math.prod(axes)
    return counts


@lru_cache(16)
def _candidates(keys: frozenset[str]) -> list[ShapeKeys]:
    found: list[ShapeKeys] = [key for key in sorted(keys) if _WHOLE.search(key)]
    for key in sorted(keys):
        for height, width in _PLANES:
            if height in key and (plane := (key, key.replace(height, width)))[1] in keys:
                depths = (key.replace(height, depth) for depth in _DEPTHS)
                found += [plane, *((*plane, depth) for depth in depths if depth in keys)]
    return found
