"""Refuses a key that no record has, or that whole files lack. Read as empty, it would go unnoticed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, distinct
from tfrecord.base.messages import log_event, printable
from tfrecord.base.process import PerProcess
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.decode.cpu import native_decoder
from tfrecord.decode.explain import nearest_key
from tfrecord.errors import FeatureError, TFRecordError
from tfrecord.format.records import Code, Records
from tfrecord.read.table import RecordTable
from tfrecord.schema.numbers import count_column
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Content, Dense, Table

SAMPLED_FILES, SAMPLED_AT_EACH_END = 16, 16
READ_SIZE = 8 << 20
MAX_UNSUGGESTED_SEARCH = 256 << 20  # for a key that resembles no other; the rest waits for an epoch's end
MIN_TELLING = 8  # fewer records with a key, or without it, are no sign that the files differ

Gather = Callable[[Integers], Records]  # from addresses in the watched table


class KeyWatch:
    """Looks at the first rows that come from each file, and reads more only if one of those lacks a key.

    A key is watched until some file turns out to have it in some of its records and not in others.
    """

    def __init__(
        self, specs: Table, optional: Collection[str] | None, table: RecordTable, fills_absent: bool = False
    ) -> None:
        """With `fills_absent`, no spec raises for an absent key by itself. None makes every key optional."""
        self._table, self._read = table, {column.key for column in specs.columns}
        needed = {column.key for column in specs.columns if not (column.may_be_absent or fills_absent)}
        unwatched = self._read if optional is None else needed.union(optional)
        self._keys = [
            key for key in dict.fromkeys(each.key for each in specs.columns) if key not in unwatched
        ]
        self._have_defaults = {
            column.key
            for column in specs.columns
            if column.default is not None and column.content != Content.COUNT
        }
        self._unchecked = table.entries["records"] > 0  # for each file
        self._awaited: list[str] = []  # keys that a bounded search did not find
        self._rows_awaited = 0
        self._stored: set[str] = set()  # keys that are in the sample
        self._errors: dict[int | None, FeatureError] = {}  # by file, or for all
        self._lock = PerProcess[threading.Lock]()

    def __bool__(self) -> bool:
        """Whether there is anything left to find out."""
        return bool(self._keys and (self._awaited or self._unchecked.any()))

    def look(self, batch: Records, rows: Integers, addresses: Integers, gather: Gather) -> None:
        """`addresses` are those of these rows."""
        files = self._table.files_of(addresses)
        if not self._awaited:
            is_new = self._unchecked[files]
            if not np.count_nonzero(is_new):
                return
            rows, files = rows[is_new], files[is_new]
        with self._lock.get(threading.Lock):
            for file in [None, *files.tolist()] if self._errors else ():
                self._raise_again(file)
            keys = list(self._keys)
            present = _find_keys(keys, batch, rows)
            self._forget([key for key in self._awaited if present[:, keys.index(key)].any()])
            for file in distinct(files[~present.all(axis=1) & self._unchecked[files]]).tolist():
                lacks = ~present[files == file].all(axis=0)
                lacking = [keys[at] for at in np.flatnonzero(lacks).tolist()]
                self._guard(
                    self._investigate, [key for key in lacking if key not in self._awaited], gather, file
                )
            self._unchecked[files] = False
            self._rows_awaited += len(rows) if self._awaited else 0
        if self._rows_awaited >= len(self._table):
            self.end_epoch(gather)

    def end_epoch(self, gather: Gather) -> None:
        """An epoch may be one shard's, or a selection's, so a search of all the records has the last word."""
        with self._lock.get(threading.Lock):
            self._raise_again(None)
            self._guard(self._search_everywhere, list(self._awaited), gather, None)

    def _guard(
        self, work: Callable[..., None], keys: list[str], gather: Gather, argument: int | None
    ) -> None:
        """Nothing is proved where files cannot be read. The error comes when those records are asked for."""
        if keys := [key for key in keys if key in self._keys]:
            try:
                work(keys, gather, argument)
            except FeatureError:
                raise
            except (OSError, TFRecordError):
                self._forget(keys)

    def _investigate(self, keys: list[str], gather: Gather, file: int) -> None:
        """A record of this file lacks each of these keys."""
        own, stored = self._sample(keys, file, gather)
        self._stored |= stored
        may_lack = (
            key in stored or (key in self._have_defaults and not self._find_misspelling(key, stored))
            for key in keys
        )
        is_innocent = own.any(axis=0) | np.fromiter(may_lack, bool, len(keys))
        self._forget([keys[at] for at in np.flatnonzero(is_innocent).tolist()])
        if not (keys := [key for key in keys if key in self._keys]):
            return

        others = np.flatnonzero(self._table.entries["records"])
        others = distinct(others[np.linspace(0, len(others) - 1, SAMPLED_FILES).astype(np.int64)])
        samples = [self._sample(keys, other, gather)[0] for other in others.tolist() if other != file]
        counts = np.array([each.sum(axis=0) for each in samples]).reshape(-1, len(keys))
        is_all_or_none = ((counts == 0) | (counts == np.array([[len(each)] for each in samples]))).all(axis=0)
        first, last = self._table.first_ids[file : file + 2].tolist()
        is_telling = is_all_or_none & (counts.sum(axis=0) >= MIN_TELLING) & (last - first >= MIN_TELLING)
        usual = [keys[at] for at in np.flatnonzero(is_telling).tolist()]
        for key in self._search(usual, range(first, last), gather):
            where = (
                f"no record of {self._table.paths[file]} has the key {key!r}, which other files always have"
            )
            self._fail(file, key, where, stored)
        nowhere = [keys[at] for at in np.flatnonzero(counts.sum(axis=0) == 0).tolist()]
        self._forget([key for key in keys if key not in nowhere])
        is_suggested = any(self._find_misspelling(key, stored) for key in nowhere)
        self._search_everywhere(nowhere, gather, None if is_suggested else MAX_UNSUGGESTED_SEARCH)

    def _search_everywhere(self, keys: list[str], gather: Gather, max_bytes: int | None) -> None:
        table = self._table
        total = int(table.data_sizes.sum())
        count = len(table) if max_bytes is None or total <= max_bytes else len(table) * max_bytes // total
        absent = self._search(keys, range(count), gather)
        self._forget([key for key in keys if key not in absent])
        if count < len(table):
            self._awaited += absent
        elif absent:
            files = table.paths[0] if len(table.paths) == 1 else f"{table.paths[0]} and the other files"
            self._fail(None, absent[0], f"no record of {files} has the key {absent[0]!r}", self._stored)

    def _search(self, keys: list[str], addresses: range, gather: Gather) -> list[str]:
        """Those of the keys that none of these records has."""
        searched, says_why = 0, False
        for part in self._cut(addresses) if keys else ():
            stop_if_cancelled()
            records = gather(part)
            is_found = _find_keys(keys, records, np.flatnonzero(records.status == Code.OK)).any(axis=0)
            if not (
                keys := [key for key, found in zip(keys, np.asarray(is_found), strict=True) if not found]
            ):
                break
            searched += len(records.buffer)
            if searched > 2 * MAX_UNSUGGESTED_SEARCH and not says_why:
                says_why = True
                log_event(f"searching the files for the key {keys[0]!r}; optional={keys[:1]} spares that")
        return keys

    def _cut(self, addresses: range) -> Iterator[Integers]:
        """The parts start small, since most searches end soon."""
        first, count = addresses.start, 1 << 10
        while first < addresses.stop:
            part = np.arange(first, min(first + count, addresses.stop))
            part = part[self._table.locate(part).starts < READ_SIZE]
            yield part
            first, count = first + len(part), min(4 * len(part), 1 << 16)

    def _sample(self, keys: list[str], file: int, gather: Gather) -> tuple[NDArray[np.bool_], set[str]]:
        """Which of the keys the records at a file's two ends have, and all the keys that those store."""
        first, last = self._table.first_ids[file : file + 2].tolist()
        size = int(self._table.data_sizes[file]) // (last - first)
        count = min(SAMPLED_AT_EACH_END, last - first, max(1, READ_SIZE // 2 // max(1, size)))
        records = gather(
            distinct(np.concatenate([np.arange(first, first + count), np.arange(last - count, last)]))
        )
        rows = np.flatnonzero(records.status == Code.OK)
        described = (
            _native.describe(records.payload(row), half)
            for row in rows.tolist()
            for half in (CONTEXT, FEATURE_LISTS)
        )
        return _find_keys(keys, records, rows), {
            key.decode(errors="replace") for each in described for key in each
        }

    def _find_misspelling(self, key: str, stored: set[str]) -> str | None:
        return nearest_key(key, stored - self._read)

    def _forget(self, keys: Sequence[str]) -> None:
        if gone := set(keys):
            self._keys = [key for key in self._keys if key not in gone]
            self._awaited = [key for key in self._awaited if key not in gone]

    def _fail(self, file: int | None, key: str, problem: str, stored: set[str]) -> None:
        nearest = self._find_misspelling(key, stored) or nearest_key(key, stored, min_similarity=0)
        hint = "" if nearest is None else f"; the nearest stored key is {nearest!r}"
        message = printable(f"{problem}{hint}. If that is meant, pass optional={[key]}")
        self._errors[file] = FeatureError(message, self._table.paths[file or 0], key=key)
        self._raise_again(file)

    def _raise_again(self, file: int | None) -> None:
        """A new error each time, since threads cannot share a traceback."""
        if error := self._errors.get(file):
            raise FeatureError(str(error), error.path, key=error.key)


def _find_keys(keys: list[str], records: Records, rows: Integers) -> NDArray[np.bool_]:
    """For each of these rows and each key, whether the record has it."""
    if not keys:
        return np.zeros((len(rows), 0), bool)
    table, dtype = Table(), np.dtype(np.int64)
    table.dense_output(Dense(dtype, (len(keys),)), [count_column(key, -1) for key in keys])
    counts, status = np.empty((len(rows), len(keys)), dtype), np.zeros(len(rows), np.uint32)
    native_decoder(table).decode(records.buffer, records.starts[rows], records.sizes[rows], status, [counts])
    return np.asarray((counts >= 0) & (status == Code.OK)[:, None])
