"""Records by id."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from tfrecord.decode import Batch, CpuDecoder, Decoder
from tfrecord.errors import Damage, TFRecordError
from tfrecord.features import Features, Fixed
from tfrecord.fetch import Fetcher
from tfrecord.gather import Gatherer
from tfrecord.index.catalog import Catalog
from tfrecord.index.public import OnDamage, skips
from tfrecord.omissions import Omissions
from tfrecord.records import Integers
from tfrecord.storage import Storage, StorageOptions
from tfrecord.storage.paths import as_list, expand

if TYPE_CHECKING:
    from tfrecord.storage.paths import Paths

ITERATION_RECORDS, ITERATION_BYTES = 1024, 1 << 20  # what iter() reads at a time


class Location(NamedTuple):
    path: str
    record: int
    offset: int


def at_least(least: int, name: str, value: SupportsIndex) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def as_ids(ids: Iterable[SupportsIndex], count: int) -> Integers:
    """Checked ids, with the negative ones counted from the end."""
    given = np.asarray(ids if hasattr(ids, "__array__") else list(ids))
    if given.size == 0:
        return np.zeros(0, np.int64)
    too_large_for_numpy = given.dtype.kind == "O" and all(isinstance(each, int) for each in given.flat)
    if given.ndim != 1 or (given.dtype.kind not in "iu" and not too_large_for_numpy):
        raise TypeError(
            f"ids must be a flat sequence of integers, not {given.dtype} in the shape {given.shape}"
        )
    least, greatest = int(given.min()), int(given.max())
    if least < -count or greatest >= count:
        raise IndexError(f"id {greatest if greatest >= count else least} is out of range for {count} records")
    checked = given.astype(np.int64)
    return checked % count if least < 0 else checked


class Dataset:
    """The records of one or more files, in order, each checked against both its CRCs on every read.

    Args:
        paths: a path or URL, a list, a glob, a folder, or `name@N`.
        features: output names and their specs. Without it, a record is its payload's bytes.
        index: an index file, a list of them, or a folder. Without it, one is found or built and cached.
        on_damage: "raise", or "skip" up to `max_damaged` records.
        exclude: ids to leave out.
        storage_options: passed to fsspec for URLs.

    It is safe to use from several threads, after a fork, and pickled.
    """

    def __init__(
        self,
        paths: Paths,
        features: Features | None = None,
        *,
        index: Paths | None = None,
        on_damage: OnDamage = "raise",
        max_damaged: int = 100,
        exclude: Iterable[SupportsIndex] = (),
        storage_options: StorageOptions | None = None,
    ) -> None:
        skip, max_damaged = skips(on_damage), at_least(0, "max_damaged", max_damaged)
        self._decoder: CpuDecoder | None = CpuDecoder(features)
        self._features = None if features is None else dict(features)
        self._storage = Storage(storage_options)
        self._paths = expand(paths, self._storage)
        self._index: str | list[str] | None = None
        if index is not None:
            self._index = os.fsdecode(index) if isinstance(index, str | os.PathLike) else as_list(index)

        self._opened: Catalog | None = Catalog(self._paths, self._index, self._storage)
        self._length, self._digest = len(self._opened), self._opened.digest
        self._omissions = Omissions(skip, max_damaged, np.unique(as_ids(exclude, self._length)))
        self._omissions.meet(self._opened.known_damage())
        self._process = os.getpid()
        self._own_fetcher: Fetcher | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, record_id: SupportsIndex) -> Any:
        return self._row(self._fetcher.fetch_one(self._checked(record_id)), 0)

    def __iter__(self) -> Iterator[Any]:
        first = 0
        while first < len(self):
            ids = np.arange(first, min(first + ITERATION_RECORDS, len(self)))
            sizes = self._catalog.locate(ids).sizes
            ids = ids[: 1 + np.searchsorted(np.cumsum(np.abs(sizes)), ITERATION_BYTES)]
            yield from self._rows(ids)
            first += len(ids)

    def __repr__(self) -> str:
        return f"<tfrecord.Dataset of {len(self)} records in {len(self._paths)} files>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None, "_decoder": None, "_own_fetcher": None}

    def read(self, ids: Iterable[SupportsIndex]) -> Batch:
        """One batch of these ids, in this order."""
        checked = as_ids(ids, len(self))
        return self._fetcher.fetch(checked, len(checked))

    def locate(self, record_id: SupportsIndex) -> Location:
        """The file, record number and offset of an id."""
        number, record, offset, _ = self._catalog.position_of(self._checked(record_id))
        return Location(self._paths[number], record, offset)

    @property
    def damage(self) -> list[Damage]:
        """What this process has skipped so far."""
        return self._omissions.damage

    def _checked(self, record_id: SupportsIndex) -> int:
        record_id = operator.index(record_id)
        if not -len(self) <= record_id < len(self):
            raise IndexError(f"id {record_id} is out of range for {len(self)} records")
        return record_id % len(self)

    def _row(self, batch: Batch, row: int) -> Any:
        if self._features is None:
            return batch[row]
        # A Fixed of no axes stays an array, as one of any other shape does.
        return {
            name: batch[name][(row, ...) if type(spec) is Fixed else row]
            for name, spec in self._features.items()
        }

    def _rows(self, ids: Integers) -> Iterator[Any]:
        fetcher = self._fetcher
        ids = fetcher.wanted(ids)
        batch = fetcher.decoder.decode(fetcher.gather(ids))
        if batch is not None:
            yield from (self._row(batch, row) for row in range(len(ids)))
        elif len(ids) > 1:  # the records before the one that fails come first
            yield from self._rows(ids[: len(ids) // 2])
            yield from self._rows(ids[len(ids) // 2 :])
        elif (batch := fetcher.fetch_unless_omitted(int(ids[0]))) is not None:
            yield self._row(batch, 0)

    @property
    def _catalog(self) -> Catalog:
        if self._opened is None:
            catalog = Catalog(self._paths, self._index, self._storage)
            if catalog.digest != self._digest:
                raise TFRecordError(f"the data at {self._paths[0]} has changed since this Dataset was opened")
            self._opened = catalog
        return self._opened

    @property
    def _fetcher(self) -> Fetcher:
        self._notice_fork()
        if self._own_fetcher is None:
            self._own_fetcher = self._new_fetcher(None, threads=1)
        return self._own_fetcher

    def _new_fetcher(self, decoder: Decoder | None, threads: int) -> Fetcher:
        self._notice_fork()
        if self._decoder is None:
            self._decoder = CpuDecoder(self._features)
        gatherer = Gatherer(self._catalog, threads)
        return Fetcher(self._catalog, self._omissions, gatherer, decoder or self._decoder, self._decoder)

    def _notice_fork(self) -> None:
        """A lock that another thread held at the fork would stay held, so the child gets new ones."""
        if self._process != os.getpid():
            self._process, self._own_fetcher = os.getpid(), None
            self._omissions.forget_threads()
