"""What the specs that read one stored Feature share, so that `List` and `Sequence` can hold any of them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, first_true, offsets_of
from tfrecord.format.framing import MAX_PAYLOAD_SIZE
from tfrecord.schema.spec import Spec
from tfrecord.schema.storing import Stored, StoreFeature, Storer
from tfrecord.schema.table import (
    Assemble,
    Column,
    Content,
    Decoded,
    Lists,
    Misfit,
    Oversized,
    Pad,
    Rule,
    Table,
)

DEFAULT_PLACE = np.array([-1, 0], np.int64).tobytes()  # what a STRINGS column gives for an absent key


@dataclass(frozen=True)
class Site:
    """Where a spec's items lie in a record. By default there is one, the key's own Feature."""

    key: str
    sequence: bool = False  # each step of a feature list is such a Feature
    max_steps: int | None = None
    strings: tuple[Rule, int] | None = None  # each of so many strings in the Feature is an item
    pad_strings: Pad | None = None
    pad_steps: Pad | None = None

    def column(self, content: Content, rule: Rule, count: int, **more: Any) -> Column:
        more |= {"sequence": self.sequence, "max_steps": self.max_steps, "pad_steps": self.pad_steps}
        return Column(self.key, content, rule, count, **more)

    def string_column(self, content: Content, default: bytes | None = None, **more: Any) -> Column:
        """A column with one value for each item. Only a lone string has a default."""
        if self.strings:
            return self.column(content, *self.strings, pad_values=self.pad_strings, **more)
        return self.column(content, Rule.EXACTLY, 1, default=default, **more)


class Items:
    """A ragged column, seen as the items of a site."""

    def __init__(self, table: Table, site: Site, column: Column) -> None:
        self._in_list, self._column = site.strings is not None, column
        self._column_number = len(table.columns)
        self._ragged = table.add_ragged(column)

    def lists(self, decoded: Decoded) -> Lists:
        return decoded.ragged[self._ragged]

    def places(self, decoded: Decoded) -> tuple[Integers, Integers]:
        """Where each string of a STRINGS column starts, or -1 for a default, and its size."""
        starts, sizes = self.lists(decoded).values.view(np.int64).reshape(-1, 2).T.copy()
        return starts, sizes

    def rows_of_features(self, decoded: Decoded) -> Integers:
        rows = np.arange(len(decoded.records))
        return rows.repeat(self.lists(decoded).steps) if self._column.sequence else rows

    def rows(self, decoded: Decoded) -> Integers:
        """The row of the batch that each item belongs to."""
        rows = self.rows_of_features(decoded)
        return rows.repeat(self.lists(decoded).lengths) if self._in_list else rows

    def misfit(self, decoded: Decoded, item: int, problem: str) -> Misfit:
        """`problem` goes on from the item's name."""
        subject, feature = self._column.subject, int(item)
        if self._in_list:
            bounds = offsets_of(self.lists(decoded).lengths)
            feature = int(np.searchsorted(bounds, item, "right")) - 1
        rows = self.rows_of_features(decoded)
        if self._column.sequence:
            subject = f"step {feature - np.searchsorted(rows, rows[feature])} of {subject}"
        if self._in_list:
            subject = f"string {item - bounds[feature]} of {subject}"
        return Misfit(int(rows[feature]), self._column_number, f"{subject} {problem}")

    def row_misfit(self, row: int, problem: str) -> Misfit:
        return Misfit(int(row), self._column_number, f"{self._column.subject} {problem}")

    def refuse_too_large(self, decoded: Decoded, sizes: NDArray[Any]) -> None:
        """Nothing may be allocated for items that claim more than a record can hold."""
        totals = np.bincount(self.rows(decoded)[: len(sizes)], sizes)
        if (row := first_true(totals > MAX_PAYLOAD_SIZE)) is not None:
            raise self.row_misfit(
                row, "claims more than the 2 GiB that a record may hold; exclude the record"
            )
        if (
            decoded.max_claimed is not None
            and len(decoded.records) > 1
            and totals.sum() > decoded.max_claimed
        ):
            raise Oversized


class Compiled(NamedTuple):
    items: Items
    assemble: Assemble  # gives a batch with a row for each item


class FeatureSpec(Spec):
    """Reads one stored Feature, which may be a key's own or a step of a feature list."""

    key: str | None

    @abstractmethod
    def compile_at(self, table: Table, site: Site) -> Compiled: ...

    def compile(self, table: Table, name: str) -> Assemble:
        return self.compile_at(table, Site(stored_key(self.key, name))).assemble

    @property
    def shape_keys(self) -> tuple[str, ...]:
        """The other keys that it reads its shape from."""
        return ()

    def feature_storer(self) -> StoreFeature:
        raise self._cannot_store()

    def stored_batch(self, batch: Any) -> Any:
        """The batch as an array or a `Ragged` with a Feature in each row, or None if that is not quick."""
        return None

    def storer(self, name: str) -> Storer:
        key, store, shape_keys = stored_key(self.key, name), self.feature_storer(), self.shape_keys

        def store_record(value: Any, record: Stored) -> None:
            record.context[key] = store(value, record)
            if shape_keys:
                record.need_shape_keys(shape_keys)

        def store_batch(batch: Any) -> dict[str, Any] | None:
            return None if (stored := self.stored_batch(batch)) is None else {key: stored}

        return Storer(store_record, store_batch)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return (stored_key(self.key, name),) if getattr(self, "default", None) is None else ()


class StringSpec(FeatureSpec):
    """Reads one byte string, which may also be one of a list. Its `feature_storer` gives `bytes`."""


def stored_key(key: str | None, name: str) -> str:
    if not isinstance(key, str | None):
        raise TypeError(f"a key must be a str, not {key!r}")
    return name if key is None else key
