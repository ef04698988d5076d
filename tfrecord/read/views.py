"""What a `Dataset` is inside: a map from ids to addresses, which reads nothing."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers, group_rows, offsets_of
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Decoder
from tfrecord.decode.variants import joined_specs
from tfrecord.errors import Damage, TFRecordError
from tfrecord.format.records import Records
from tfrecord.order.blend import Blend, Ingredient, in_turn, record_count
from tfrecord.order.order import Layout, digest_of
from tfrecord.order.picks import ListedPicks, Picks, compose, picks_of
from tfrecord.read.file_sets import FileSet, FileSets
from tfrecord.read.reader import Reader
from tfrecord.read.table import RecordTable
from tfrecord.schema.spec import Features

MAX_DEPTH = 100  # of views within views, through which a read and a pickle recurse
MAX_SOURCES = 1 << 16

States = dict[object, dict[str, Any]]  # of the views so far, so that one that is used twice is stored once


class View(ABC):
    """Records by id, from 0 up to its length: a whole set of files, a selection, a mix, or rows of pieces."""

    files: FileSets
    digest: str  # the same for two views only if each id means the same record in both
    depth = 0
    content_splits = 0  # how many splits by content or by an output lie above it
    has_weights = False  # a view with weights has a blend
    in_stored_order = True  # no address is less than the one before

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def slots(self, ids: Integers) -> Integers:
        """See `FileSets`."""

    @abstractmethod
    def opened_ids(self, ids: Integers) -> Integers:
        """What these records are called in the data set that the user opened."""

    @abstractmethod
    def layout(self) -> Layout:
        """With an item for each file of each use of a set."""

    @abstractmethod
    def _make_state(self, states: States) -> dict[str, Any]: ...

    def blend(self) -> Blend | None:
        """None if an epoch simply has each record once."""
        return None

    def state(self, states: States) -> dict[str, Any]:
        """What `restore` takes: plain values and public classes only, since users store it."""
        if self not in states:
            states[self] = self._make_state(states)
        return states[self]

    def addresses(self, ids: Integers) -> Integers:
        return self.files.addresses_of(self.slots(ids))

    def table(self) -> RecordTable:
        return self.files.table()

    @cached_property
    def features(self) -> Features | None:
        return self.files.sets[0].features

    @property
    def has_rows(self) -> bool:
        """Whether it draws on packed rows or windows."""
        return self.files.has_rows

    @property
    def origins(self) -> dict[str, str]:
        return self.files.sets[0].origins | self.files.sets[-1].origins

    @property
    def damage(self) -> list[Damage]:
        """What this process has skipped so far."""
        return list(dict.fromkeys(damage for each in self.files.sets for damage in each.damage))

    @property
    def mean_size(self) -> float:
        """Of a framed record in the files."""
        return self.table().mean_size

    def specs(self, names: Iterable[str] | None = None) -> Features | None:
        """What a decoder compiles for these outputs, or for all. In a mix, sources may differ in that."""
        if self.features is None:
            return None
        names = list(self.features if names is None else names)
        own = [{name: (each.specs or {})[name] for name in names} for each in self.files.sets]
        return joined_specs(own, lambda ids: self.files.numbers_of(self.addresses(ids)))

    def reader(self, decoder: Decoder | None = None, threads: int = 1, for_epochs: bool = False) -> Reader:
        """Reads by id for the threads of this process, with open files of its own."""
        arguments = self.files, self.addresses, len(self), decoder or CpuDecoder(self.specs())
        if self.has_rows:
            from tfrecord.read.rows.reader import RowReader

            return RowReader(*arguments, threads, for_epochs)
        return Reader(*arguments, threads, for_epochs)

    def first_records(self, count: int) -> Records | None:
        """A sample that is cheap to reach in any storage. An error is left for the loop to raise."""
        try:
            with closing(self.reader()) as reader:
                return reader.gather(np.arange(min(count, len(self))))
        except (OSError, TFRecordError):
            return None

    def whole(self) -> View:
        """Every record of the files behind this view, once."""
        return Mix(list(map(Whole, self.files.sets)))

    def with_specs(self, respecify: Callable[[Features | None], Features]) -> View:
        """The same ids, for reading only, under other specs, which may fill in any absent key."""
        return self.with_sets([each.with_features(respecify(each.specs)) for each in self.files.sets])

    def with_sets(self, sets: Sequence[FileSet]) -> View:
        """The same ids, for reading only, with each set replaced by one of the same records."""
        other, replaced = copy.copy(self), dict(zip(self.files.sets, sets, strict=True))
        other.files = FileSets([replaced[each] for each in self.files.uses], self.table())
        other.features = sets[0].features
        return other


class Whole(View):
    def __init__(self, opened: FileSet) -> None:
        self._opened, self.files, self.digest = opened, FileSets([opened]), opened.digest

    def __len__(self) -> int:
        return self._opened.length

    def slots(self, ids: Integers) -> Integers:
        return ids

    def opened_ids(self, ids: Integers) -> Integers:
        return ids

    addresses = slots

    def layout(self) -> Layout:
        return _layout_of([self._opened])

    def _make_state(self, states: States) -> dict[str, Any]:
        return self._opened.state()


class Selection(View):
    """Some of a view's records, under ids of their own."""

    base: View
    picks: Picks
    was_opened: bool

    def __init__(self, whole: View, picks: Picks, was_opened: bool = False, by_content: bool = False) -> None:
        """With `was_opened`, the user has never seen the whole, as with a slice of a TFDS split."""
        self.digest = digest_of("selection", whole.digest, picks.identity())
        self.content_splits = whole.content_splits + by_content
        while isinstance(whole, Selection) and not (whole.has_weights or whole.was_opened):
            if (folded := compose(whole.picks, picks)) is None:
                break
            whole, picks = whole.base, folded
        self.base, self.picks, self.was_opened = whole, picks, was_opened
        self.files, self.depth, self.has_weights = whole.files, whole.depth + 1, whole.has_weights
        self.in_stored_order = whole.in_stored_order and picks.ascends

    def __len__(self) -> int:
        return len(self.picks)

    def slots(self, ids: Integers) -> Integers:
        return self.base.slots(self.picks(ids))

    def opened_ids(self, ids: Integers) -> Integers:
        return ids if self.was_opened else self.base.opened_ids(self.picks(ids))

    def layout(self) -> Layout:
        if self.picks.ascends and not (whole := self.base.layout()).ids:
            return _thin(whole, np.diff(self.picks.count_below(offsets_of(whole.records))))
        whole, slots = _layout_of(self.files.uses), self.slots(np.arange(len(self)))
        order = slots.argsort(kind="stable")
        records = np.diff(slots[order].searchsorted(offsets_of(whole.records)))
        return _thin(whole, records)._replace(ids=order.take)

    def blend(self) -> Blend | None:
        """The weights hold among whichever sources have a record here."""
        whole = self.base.blend()
        return whole and self._restrict(whole)

    def _restrict(self, blend: Blend) -> Blend | None:
        kept: list[tuple[Blend | Ingredient, Fraction]] = []
        for part, share in zip(blend.parts, blend.shares, strict=True):
            if isinstance(part, Blend):
                kept += [(inner, share)] if (inner := self._restrict(part)) else []
            elif len(ids := self.picks.positions_of(part.ids)):
                kept.append((Ingredient(Selection(self, picks_of(ids)), ids), share))
        if not kept:
            return None
        parts, shares = zip(*kept, strict=True)
        if blend.in_turn:
            return in_turn(parts)
        length = round(Fraction(blend.length * sum(map(record_count, parts)), record_count(blend)))
        total = sum(shares)
        return Blend(parts, tuple(share / total for share in shares), max(1, length))

    def _make_state(self, states: States) -> dict[str, Any]:
        own = {"picks": self.picks.state, "was_opened": self.was_opened, "digest": self.digest}
        return {"whole": self.base.state(states), **own, "content_splits": self.content_splits}


def _layout_of(uses: Sequence[FileSet]) -> Layout:
    entries = np.concatenate([each.table().entries for each in uses])
    return Layout(entries["records"], entries["data_size"], entries["codec"])


def _thin(layout: Layout, records: Integers) -> Layout:
    """With so many of each file's records."""
    return Layout(records, layout.sizes // np.maximum(layout.records, 1) * records, layout.compressed)


class Mix(View):
    """Several views' records, one view after the other."""

    def __init__(
        self, sources: Sequence[View], shares: Sequence[Fraction] | None = None, length: int | None = None
    ) -> None:
        """With `shares`, a loader draws on the sources at those rates, for `length` records an epoch.

        Whatever walks the sources of its sources waits until it is needed, or a loop of mixes were quadratic.
        """
        self.use_count: int = sum(
            each.use_count if isinstance(each, Mix) else len(each.files.uses) for each in sources
        )
        if self.use_count > MAX_SOURCES:
            raise ValueError(
                f"a mix may have {MAX_SOURCES:,} sources, with those of its sources, not {self.use_count:,}"
            )
        self.digest = digest_of("mix", *(each.digest for each in sources), *(shares or ()), length)
        self.content_splits = max(source.content_splits for source in sources)
        self.has_weights = shares is not None or any(source.has_weights for source in sources)
        self.depth = max(each.depth + (self.has_weights or not isinstance(each, Mix)) for each in sources)
        self.features, self._count = sources[0].features, sum(map(len, sources))
        self.given, self._shares, self._length = sources, shares, length

    @cached_property
    def sources(self) -> Sequence[View]:
        """Without weights, a mix of mixes is one mix."""
        flat, waiting = [], [*reversed(self.given)]
        while waiting:
            if isinstance(each := waiting.pop(), Mix) and not self.has_weights:
                waiting += reversed(each.given)
            else:
                flat.append(each)
        self.given = flat
        return flat

    @cached_property
    def files(self) -> FileSets:  # type: ignore[override]
        return FileSets([use for source in self.sources for use in source.files.uses])

    @cached_property
    def in_stored_order(self) -> bool:  # type: ignore[override]
        return not self.files.repeat and all(source.in_stored_order for source in self.sources)

    @cached_property
    def _first_ids(self) -> Integers:
        return offsets_of(np.array(list(map(len, self.sources)), np.int64))

    @cached_property
    def _first_slots(self) -> Integers:
        return offsets_of(np.array([source.files.first_slots[-1] for source in self.sources]))

    @cached_property
    def _ids_are_slots(self) -> bool:
        return all(isinstance(source, Whole) for source in self.sources)

    def __len__(self) -> int:
        return self._count

    def slots(self, ids: Integers) -> Integers:
        if self._ids_are_slots:
            return ids
        return self._by_source(ids, lambda n, own: self.sources[n].slots(own) + self._first_slots[n])

    def opened_ids(self, ids: Integers) -> Integers:
        return self._by_source(ids, lambda number, own: self.sources[number].opened_ids(own))

    def layout(self) -> Layout:
        layouts = [source.layout() for source in self.sources]
        records, sizes, compressed = map(np.concatenate, zip(*(each[:3] for each in layouts), strict=True))

        def ids_in(number: int, places: Integers) -> Integers:
            ids_of = layouts[number].ids
            return (ids_of(places) if ids_of else places) + int(self._first_ids[number])

        in_order = not any(each.ids for each in layouts)
        return Layout(records, sizes, compressed, None if in_order else partial(self._by_source, work=ids_in))

    def blend(self) -> Blend | None:
        blends = [source.blend() for source in self.sources]
        if self._shares is None and not any(blends):
            return None
        parts = [
            _shift(blend or Ingredient(source, range(len(source))), first)
            for source, blend, first in zip(self.sources, blends, self._first_ids.tolist(), strict=False)
        ]
        if self._shares is None:
            return in_turn([part for part in parts if record_count(part)])
        drawn, shares = zip(*(pair for pair in zip(parts, self._shares, strict=True) if pair[1]), strict=True)
        return Blend(drawn, shares, self._length or len(self))

    def _make_state(self, states: States) -> dict[str, Any]:
        shares = None if self._shares is None else [share.as_integer_ratio() for share in self._shares]
        sources = [source.state(states) for source in self.sources]
        return {"sources": sources, "shares": shares, "length": self._length, "digest": self.digest}

    def _by_source(self, ids: Integers, work: Callable[[int, Integers], Integers]) -> Integers:
        """Gives each source's number, and its share of the ids as it counts them, to `work`."""
        results = np.empty(len(ids), np.int64)
        for number, rows in group_rows(self._first_ids.searchsorted(ids, "right") - 1):
            results[rows] = work(number, ids[rows] - self._first_ids[number])
        return results


def _shift(part: Blend | Ingredient, first: int) -> Blend | Ingredient:
    if isinstance(part, Blend):
        return part._replace(parts=tuple(_shift(each, first) for each in part.parts))
    ids = part.ids
    return part._replace(
        ids=range(ids.start + first, ids.stop + first) if isinstance(ids, range) else ids + first
    )


def limit_depth(view: View) -> View:
    """A view that has grown too deep becomes one list of slots, unless that would lose something."""
    if view.depth <= MAX_DEPTH:
        return view
    if not (view.has_weights or view.has_rows):
        ids, wholes = np.arange(len(view)), {each: Whole(each) for each in view.files.sets}
        flat = Selection(Mix([wholes[each] for each in view.files.uses]), ListedPicks(view.slots(ids)))
        flat.digest, flat.content_splits = view.digest, view.content_splits
        if np.array_equal(flat.opened_ids(ids), view.opened_ids(ids)):  # not so for a slice of a TFDS split
            return flat
    raise ValueError(
        f"selections and mixes of this data may be nested {MAX_DEPTH} deep; give all the sources to one mix, "
        "or select a part's ids from the Dataset that was opened"
    )


def restore(state: Mapping[str, Any], views: dict[int, View]) -> View:
    """`views` has those made so far, by the identity of their states."""
    if id(state) in views:
        return views[id(state)]
    view: View
    if "picks" in state:
        view = Selection(restore(state["whole"], views), picks_of(state["picks"]), state["was_opened"])
    elif "sources" in state:
        shares = state["shares"] and [Fraction(*share) for share in state["shares"]]
        view = Mix([restore(each, views) for each in state["sources"]], shares, state["length"])
    elif "rows_of" in state:
        from tfrecord.read.rows.view import Rows

        view = Rows.restore(restore(state["rows_of"], views), state)
    else:
        view = Whole(FileSet.restore(state))
    # Both tell of the views that were folded into this one. The releases before folding stored neither.
    view.digest = state.get("digest", view.digest)
    view.content_splits = state.get("content_splits", view.content_splits)
    return views.setdefault(id(state), view)
