"""Rows as a view. They pose as a set of files whose records are bundles, so all other views build on them."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among, distinct, offsets_of
from tfrecord.base.messages import printable
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.errors import Damage, TFRecordError
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.order.order import digest_of
from tfrecord.order.picks import ListedPicks
from tfrecord.read.file_sets import FileSet
from tfrecord.read.omissions import Omissions
from tfrecord.read.rows.cuts import Recipe
from tfrecord.read.rows.lengths import find_lengths, find_ruled
from tfrecord.read.rows.outputs import Cutting, describe_rows, select_stored
from tfrecord.read.table import RecordTable
from tfrecord.read.views import Mix, Selection, States, View, Whole
from tfrecord.schema.spec import Features

SAMPLED_ROWS = 256  # for the size of a bundle


class RowTable(RecordTable):
    """Counts rows where `stored` counts records. A row belongs to the file of its first record."""

    def __init__(self, stored: RecordTable, rows: Integers, sizes: Integers) -> None:
        super().__init__(stored.paths, stored.parts)
        self.stored, self.first_ids, self.data_sizes = stored, offsets_of(rows), sizes
        self.entries["records"], self.entries["data_size"] = rows, sizes

    @classmethod
    def join(cls, tables: Sequence[RecordTable]) -> RecordTable:
        stored = RecordTable.join([each.stored if isinstance(each, RowTable) else each for each in tables])
        entries = np.concatenate([each.entries for each in tables])
        return cls(stored, entries["records"].copy(), entries["data_size"].copy())


class RowSet(FileSet):
    """The rows of a view. Once unpickled, it finds the lengths again at the first read."""

    has_rows = True

    def __init__(self, source: View, recipe: Recipe, known: tuple[Integers, int, str] | None = None) -> None:
        """`known` has the ids that were left out, the length and the digest, if the rows are unpickled."""
        self.source, self.recipe = source, recipe
        stored = source.specs(select_stored(source.features or {})) or {}
        cutting = Cutting(recipe, stored, find_ruled(source, recipe))
        public, specs = describe_rows(source.features or {}, cutting)
        paths = [path for each in source.files.sets for path in each.paths]
        # The source has the policy for damage. These are only the rows that needed a record which it skips.
        omissions = Omissions(True, 0, np.zeros(0, np.int64))
        super().__init__(paths, None, source.files.sets[0].storage, specs, None, omissions)
        self.features = public
        self.left_out: Integers | None
        self.left_out, self.length, self.digest = known or (None, 0, "")
        if known is None:
            self.table()

    @property
    def damage(self) -> list[Damage]:
        return self.source.damage

    @cached_property
    def origins(self) -> dict[str, str]:
        """The same records give other rows once one of them is left out."""
        return self.source.origins | {digest_of(self.source.digest, *self.recipe.arguments): self.digest}

    def table(self) -> RecordTable:
        """`cut` is there once this has been called."""
        if self._table is not None:
            return self._table
        source, recipe, stored = self.source, self.recipe, self.source.table()
        lengths, left_out, self._marks = find_lengths(source, recipe, self.left_out)
        self.cut = cut = recipe.cut(lengths)
        size, steps = self._estimate_row_size(), hashlib.blake2b(lengths.data).hexdigest()
        if (digest := digest_of(source.digest, *recipe.arguments, steps, size)) != (self.digest or digest):
            path = printable(self.paths[0])
            raise TFRecordError(f"the data at {path} has changed since these rows were made")
        self.left_out, self.length, self.digest = left_out, cut.length, digest
        if source.in_stored_order:
            bounds = offsets_of(source.layout().records)
        else:
            bounds = np.linspace(0, len(source), len(stored.paths) + 1).round().astype(np.int64)
        rows = np.diff(cut.count_rows_before(bounds))
        self._adopt(table := RowTable(stored, rows, rows * size))
        return table

    def with_features(self, features: Features) -> FileSet:
        self.table()
        other = copy.copy(self)
        other.features = other.specs = features
        other.decoder = CpuDecoder(features)
        return other

    def find_first_records(self, rows: Integers) -> Integers:
        """Their ids in the source."""
        self.table()
        return self.cut.find_first_records(rows)

    def plan_bundles(self, rows: Integers) -> _native.Bundler:
        """Its reads count files as the source's table does."""
        pieces = self.cut.find_pieces(rows)
        addresses = self.source.addresses(pieces.records)
        files, offsets, sizes, _, _, status = self.source.table().locate(addresses)
        if np.count_nonzero(status):  # the index has gone bad; the piece will fail its checks
            offsets[status != 0], sizes[status != 0] = 0, FRAMING_SIZE
        return _native.Bundler(self._marks, np.array([*pieces, addresses, files, offsets, sizes]))

    def _estimate_row_size(self) -> int:
        """Block order depends on it. As a power of two, it seldom changes with the features."""
        sample = np.linspace(0, self.cut.length - 1, min(self.cut.length, SAMPLED_ROWS)).astype(np.int64)
        total = int(self.plan_bundles(sample).sizes().view(np.int64).sum())
        return 1 << (total // max(1, len(sample))).bit_length()


class Rows(Whole):
    def __init__(self, rows: RowSet) -> None:
        super().__init__(rows)
        self._rows, source = rows, rows.source
        self.depth, self.content_splits = source.depth + 1, source.content_splits
        self.in_stored_order = source.in_stored_order

    @classmethod
    def restore(cls, source: View, state: Any) -> Rows:
        known = state["left_out"], state["length"], state["digest"]
        return cls(RowSet(source, Recipe(**state["recipe"]), known))

    def opened_ids(self, ids: Integers) -> Integers:
        return self._rows.source.opened_ids(self._rows.find_first_records(ids))

    def _make_state(self, states: States) -> dict[str, Any]:
        rows = self._rows
        own = {"left_out": rows.left_out, "length": rows.length, "digest": rows.digest}
        return {"rows_of": rows.source.state(states), "recipe": rows.recipe._asdict(), **own}


def make_rows(source: View, verb: str, check: Callable[[Features], Recipe]) -> Rows:
    if source.has_weights:
        raise ValueError(
            f"{verb} would lose this mix's weights. Call it on each source, and mix the results, as in "
            f"mix([each.{verb}(...) for each in sources], weights). The weights are then shares of the rows"
        )
    if source.has_rows:
        raise ValueError(f"{verb} needs records, and this Dataset has packed rows or windows already")
    return Rows(RowSet(source, check(source.features or {})))


def split_rows(view: View, split_records: Callable[[View], list[View]]) -> list[View]:
    """Splits the records behind the rows, and gives each row to the part that has its record."""
    sources = [each.source if isinstance(each, RowSet) else Whole(each) for each in view.files.sets]
    if any(isinstance(each, RowSet) and each.recipe.packs for each in view.files.sets):
        raise ValueError(
            "packed rows cannot be split, since a record would lie in two parts. Split first, as in "
            "[part.pack(length) for part in ds.split(shares)]"
        )
    joined, addresses = Mix(sources), view.addresses(np.arange(len(view)))
    first_ids, ids = offsets_of(np.array(list(map(len, sources)))), np.empty_like(addresses)
    for number, at, own in view.files.group(addresses):
        opened = view.files.sets[number]
        ids[at] = first_ids[number] + (opened.find_first_records(own) if isinstance(opened, RowSet) else own)
    owners = joined.addresses(ids)
    records = Selection(joined.whole(), ListedPicks(distinct(owners)))
    records.content_splits = view.content_splits
    parts: list[View] = []
    for part in split_records(records):
        chosen = np.flatnonzero(are_among(owners, part.addresses(np.arange(len(part)))))
        parts.append(
            Selection(view, ListedPicks(chosen), by_content=part.content_splits > view.content_splits)
        )
    return parts
