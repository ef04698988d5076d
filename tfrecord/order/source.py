"""What an order needs to know of the records that it arranges."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple, Protocol

from tfrecord.base.arrays import Integers


class Orderable(Protocol):
    digest: str  # the same for two only if each id means the same record in both
    has_weights: bool

    @property
    def splits_by_content(self) -> bool: ...

    @property
    def has_rows(self) -> bool: ...

    @property
    def origins(self) -> dict[str, str]:
        """Two that have other values under one key are versions of the same data. States store it."""

    def __len__(self) -> int: ...

    def layout(self) -> Layout: ...

    def blend(self) -> Blend | None: ...


class Layout(NamedTuple):
    """How records lie in storage, with an item for each file."""

    records: Integers
    sizes: Integers  # uncompressed
    compressed: Integers  # nonzero if so
    # Gives the ids of the records at some places, unless each id is its place.
    ids: Callable[[Integers], Integers] | None = None


class Ingredient(NamedTuple):
    """Records that a loader goes through again and again, at a rate of their own."""

    view: Orderable
    ids: range | Integers  # the ids of its records in the view that has the blend


class Blend(NamedTuple):
    """How an epoch draws on its parts."""

    parts: tuple[Blend | Ingredient, ...]
    shares: tuple[Fraction, ...]
    length: int  # of an epoch
    in_turn: bool = False  # in stored order, each part's share comes in one piece
