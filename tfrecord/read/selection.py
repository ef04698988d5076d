"""Some of a reader's records, under ids of their own."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.errors import Damage
from tfrecord.order.blend import in_turn, record_count
from tfrecord.order.order import digest_of, key_for
from tfrecord.order.picks import Picks, SubsetPicks, picks_of
from tfrecord.order.source import Blend, Ingredient, Layout
from tfrecord.read.backing import Backing
from tfrecord.read.reader import Reader, thinned


class Selection(Reader):
    def __init__(self, whole: Reader, picks: Picks, was_opened: bool = False) -> None:
        """With `was_opened`, the user has never seen the whole, as with a slice of a TFDS split."""
        self._was_opened = was_opened
        self._whole, self._picks, self.features = whole, picks, whole.features
        self.has_weights = whole.has_weights
        self.digest = digest_of("selection", whole.digest, picks.identity())

    def __len__(self) -> int:
        return len(self._picks)

    def backing(self) -> Backing:
        return self._whole.backing()

    def addresses(self, ids: Integers) -> Integers:
        return self._whole.addresses(self._picks(ids))

    def opened_ids(self, ids: Integers) -> Integers:
        return ids if self._was_opened else self._whole.opened_ids(self._picks(ids))

    def layout(self) -> Layout:
        whole = self._whole.layout() if self._picks.ascends else None
        if whole is None or whole.ids:
            return self.layout_by_address()
        return thinned(whole, np.diff(self._picks.count_below(offsets_of(whole.records))))

    def blend(self) -> Blend | None:
        """The weights hold among whichever sources have a record here."""
        whole = self._whole.blend()
        return whole and self._restricted(whole)

    def state(self) -> dict[str, Any]:
        return {"whole": self._whole.state(), "picks": self._picks.state(), "was_opened": self._was_opened}

    @property
    def damage(self) -> list[Damage]:
        return self._whole.damage

    @property
    def file_count(self) -> int:
        return self._whole.file_count

    def _restricted(self, blend: Blend) -> Blend | None:
        kept: list[tuple[Blend | Ingredient, Fraction]] = []
        for part, share in zip(blend.parts, blend.shares, strict=True):
            if isinstance(part, Blend):
                kept += [(inner, share)] if (inner := self._restricted(part)) else []
            elif len(ids := self._picks.positions_of(part.ids)):
                kept.append((Ingredient(Selection(self, picks_of(ids)), ids), share))
        if not kept:
            return None
        parts, shares = zip(*kept, strict=True)
        if blend.in_turn:
            return in_turn(parts)
        length = round(Fraction(blend.length * sum(map(record_count, parts)), record_count(blend)))
        return Blend(parts, tuple(share / sum(shares) for share in shares), max(1, length))


def split(whole: Reader, shares: Sequence[Fraction], seed: int) -> list[Reader]:
    """Disjoint parts that cover the reader, each in its order."""
    bounds = [round(len(whole) * share) for share in accumulate(shares, initial=Fraction(0))]

    def halves(reader: Reader, first: int, last: int) -> list[Reader]:
        if last - first == 1:
            return [reader]
        middle = (first + last) // 2
        choice = len(reader), bounds[middle] - bounds[first], key_for(seed, "split", first, last)
        left, right = (Selection(reader, SubsetPicks(*choice, complement)) for complement in (False, True))
        return halves(left, first, middle) + halves(right, middle, last)

    return halves(whole, 0, len(shares))
