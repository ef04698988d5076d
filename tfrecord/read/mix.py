"""Several readers' records, one reader after the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.errors import Damage
from tfrecord.order.blend import in_turn, record_count
from tfrecord.order.order import digest_of
from tfrecord.order.source import Blend, Ingredient, Layout
from tfrecord.read.backing import Backing
from tfrecord.read.reader import Reader


class Mix(Reader):
    def __init__(
        self, sources: Sequence[Reader], shares: Sequence[Fraction] | None, length: int | None
    ) -> None:
        """With `shares`, a loader draws on the sources at those rates, for `length` records an epoch."""
        self._sources, self._shares, self._length = sources, shares, length
        self._firsts = offsets_of(np.array(list(map(len, sources)), np.int64))
        self.features = sources[0].features
        self.digest = digest_of("mix", *(each.digest for each in sources), *(shares or ()), length)
        self.has_weights = shares is not None or any(source.has_weights for source in sources)
        self.keeps_ids = all(source.keeps_ids for source in sources)
        self._opened: tuple[Backing, list[int]] | None = None

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def backing(self) -> Backing:
        return self._open()[0]

    def addresses(self, ids: Integers) -> Integers:
        if self.keeps_ids:
            return ids
        first_addresses = self._open()[1]
        return self._by_source(ids, lambda n, own: self._sources[n].addresses(own) + first_addresses[n])

    def opened_ids(self, ids: Integers) -> Integers:
        return self._by_source(ids, lambda number, own: self._sources[number].opened_ids(own))

    def layout(self) -> Layout:
        layouts = [source.layout() for source in self._sources]
        records, sizes, compressed = (
            np.concatenate(column) for column in zip(*(each[:3] for each in layouts), strict=True)
        )

        def ids_in(number: int, places: Integers) -> Integers:
            ids_of = layouts[number].ids
            return (ids_of(places) if ids_of else places) + int(self._firsts[number])

        in_order = not any(each.ids for each in layouts)
        return Layout(records, sizes, compressed, None if in_order else partial(self._by_source, work=ids_in))

    def blend(self) -> Blend | None:
        blends = [source.blend() for source in self._sources]
        if self._shares is None and not any(blends):
            return None
        parts = [
            _shifted(blend or Ingredient(source, range(len(source))), first)
            for source, blend, first in zip(self._sources, blends, self._firsts.tolist(), strict=False)
        ]
        if self._shares is None:
            return in_turn([part for part in parts if record_count(part)])
        drawn, shares = zip(
            *((part, share) for part, share in zip(parts, self._shares, strict=True) if share), strict=True
        )
        return Blend(drawn, shares, self._length or len(self))

    def state(self) -> dict[str, Any]:
        shares = None if self._shares is None else [share.as_integer_ratio() for share in self._shares]
        return {
            "sources": [source.state() for source in self._sources],
            "shares": shares,
            "length": self._length,
        }

    @property
    def damage(self) -> list[Damage]:
        return list(dict.fromkeys(damage for source in self._sources for damage in source.damage))

    @property
    def file_count(self) -> int:
        return sum(source.file_count for source in self._sources)

    def _open(self) -> tuple[Backing, list[int]]:
        """With the address at which each source's own backing starts."""
        if self._opened is None:
            backings = [source.backing() for source in self._sources]
            joined = Backing([each for backing in backings for each in backing.sets])
            self._opened = joined, list(accumulate((len(each.catalog) for each in backings), initial=0))
        return self._opened

    def _by_source(self, ids: Integers, work: Callable[[int, Integers], Integers]) -> Integers:
        """Gives each source's number, and its share of the ids as it counts them, to `work`."""
        numbers = np.searchsorted(self._firsts, ids, "right") - 1
        results = np.empty(len(ids), np.int64)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            rows = numbers == number
            results[rows] = work(number, ids[rows] - self._firsts[number])
        return results


def _shifted(part: Blend | Ingredient, first: int) -> Blend | Ingredient:
    if isinstance(part, Blend):
        return part._replace(parts=tuple(_shifted(each, first) for each in part.parts))
    ids = part.ids
    return Ingredient(
        part.reader, range(ids.start + first, ids.stop + first) if isinstance(ids, range) else ids + first
    )
