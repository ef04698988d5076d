"""Refuses a key that no record has, or that whole files lack. Read as empty, it would go unnoticed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress, product
from typing import Any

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
MAX_COMPARED = 32  # absent keys, each of which is compared with every stored one
MIN_TELLING = 8  # fewer records with a key, or without it, are no sign that the files differ

Gather = Callable[[Integers], Records]  # from addresses in the watched table


class KeyWatch:
    """Looks at the first rows that come from each file, and reads more only if one of those lacks a key.

    A key is no longer watched once its absence has been found innocent, as when it is only rare.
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
        self.is_done = not self._keys

    def misses_any(self, stored: Collection[str]) -> bool:
        """Whether a file with only these keys lacks one that is watched."""
        return any(key not in stored for key in self._keys)

    def look(
        self,
        batch: Records,
        rows: Integers | slice,
        addresses: Integers,
        gather: Gather,
        step_rows: int | None = None,
    ) -> None:
        """`addresses` are those of these rows. With `step_rows`, the batch is a group of such steps."""
        files = self._table.files_of(addresses)
        is_new = self._unchecked.take(files)
        if not (self._awaited or np.count_nonzero(is_new)):
            return
        rows = np.arange(len(batch))[rows]
        if not self._awaited:
            rows, files = rows[is_new], files[is_new]
            if step_rows:  # what is found must not depend on the size of a group, which goes by the clock
                is_first = _are_in_first_step(files, rows // step_rows)
                rows, files = rows[is_first], files[is_first]
        with self._lock.get(threading.Lock):
            for file in [None, *files.tolist()] if self._errors else ():
                self._raise_again(file)
            keys = self._keys
            present = _find_keys(keys, batch, rows)
            if self._awaited:
                self._forget(set(_pick(keys, present.any(axis=0))).intersection(self._awaited))
            lack_any = () if present.all() else distinct(files[~present.all(axis=1) & self._unchecked[files]])
            for file in lack_any:
                undecided = set(self._keys).difference(self._awaited)
                lacking = _pick(keys, ~present[files == file].all(axis=0))
                self._investigate([key for key in lacking if key in undecided], int(file), gather)
            self._unchecked[files] = False
            self._rows_awaited += len(rows) if self._awaited else 0
            self.is_done = not (self._keys and (self._awaited or self._unchecked.any()))
        if self._rows_awaited >= len(self._table):
            self.end_epoch(gather)

    def end_epoch(self, gather: Gather) -> None:
        """An epoch may be one shard's, or a selection's, so a search of all the records has the last word."""
        with self._lock.get(threading.Lock):
            self._raise_again(None)
            with self._unless_unreadable(self._awaited):
                self._search_everywhere(self._awaited, gather, None)

    @contextmanager
    def _unless_unreadable(self, keys: list[str]) -> Iterator[None]:
        """Nothing is proved where files cannot be read. The error comes when those records are asked for."""
        try:
            yield
        except FeatureError:
            raise
        except (OSError, TFRecordError):
            self._forget(keys)

    def _investigate(self, keys: list[str], file: int, gather: Gather) -> None:
        """A record of this file lacks each of these keys."""
        if not keys:
            return
        with self._unless_unreadable(keys):
            stored = self._sample(keys, file, gather)[1]
            addresses = range(*self._table.first_ids[file : file + 2].tolist())
            suspects = [key for key in keys if key not in stored]
            if len(suspects) > MAX_COMPARED:  # a sparse table, for which reading is the cheaper test
                suspects = self._search(suspects, addresses[: 1 << 12], gather)
            misspelt = {key for key in suspects[:MAX_COMPARED] if self._find_misspelling(key, stored)}
            suspects = [key for key in suspects if key in misspelt or key not in self._have_defaults]
            usual, unseen = self._compare_others(suspects, file, gather) if suspects else ([], [])
            for key in self._search(usual if len(addresses) >= MIN_TELLING else [], addresses, gather):
                problem = f"no record of {self._table.paths[file]} has the key {key!r}"
                self._fail(file, key, f"{problem}, which other files always have", stored)
            self._forget(set(keys).difference(unseen))
            self._stored |= stored
            is_suggested = not misspelt.isdisjoint(unseen)
            self._search_everywhere(unseen, gather, None if is_suggested else MAX_UNSUGGESTED_SEARCH)

    def _compare_others(self, keys: list[str], file: int, gather: Gather) -> tuple[list[str], list[str]]:
        """By samples of other files: the keys that some have in every record, and those that none has."""
        others = np.flatnonzero(self._table.entries["records"])
        others = distinct(others[np.linspace(0, len(others) - 1, SAMPLED_FILES).astype(np.int64)])
        counts, is_sparse = np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
        for other in others[others != file].tolist():
            present, _ = self._sample(keys, other, gather)
            counts += present.sum(axis=0)
            is_sparse |= present.any(axis=0) & ~present.all(axis=0)
        return _pick(keys, ~is_sparse & (counts >= MIN_TELLING)), _pick(keys, counts == 0)

    def _search_everywhere(self, keys: list[str], gather: Gather, max_bytes: int | None) -> None:
        table = self._table
        total = int(table.data_sizes.sum())
        count = len(table) if max_bytes is None or total <= max_bytes else len(table) * max_bytes // total
        absent = self._search(keys, range(count), gather)
        self._forget(set(keys).difference(absent))
        if count < len(table):
            self._awaited = self._awaited + absent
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
            if not (keys := _pick(keys, ~is_found)):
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
        ends = np.concatenate([np.arange(first, first + count), np.arange(last - count, last)])
        records = gather(distinct(ends))
        rows, stored = np.flatnonzero(records.status == Code.OK), set[str]()
        for row, half in product(rows.tolist(), (CONTEXT, FEATURE_LISTS)):
            stored.update(
                key.decode(errors="replace") for key in _native.describe(records.payload(row), half)
            )
        return _find_keys(keys, records, rows), stored

    def _find_misspelling(self, key: str, stored: set[str]) -> str | None:
        return nearest_key(key, stored - self._read)

    def _forget(self, keys: Collection[str]) -> None:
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


def _are_in_first_step(files: Integers, steps: Integers) -> NDArray[np.bool_]:
    """For each row, whether no earlier step has a row of its file. `steps` never fall."""
    order = files.argsort(kind="stable")
    return np.asarray(steps == steps[order[files[order].searchsorted(files)]])


def _find_keys(keys: list[str], records: Records, rows: Integers) -> NDArray[np.bool_]:
    """For each of these rows and each key, whether the record has it."""
    if not keys:
        return np.zeros((len(rows), 0), bool)
    counts, status = np.empty((len(rows), len(keys)), np.int64), np.zeros(len(rows), np.uint32)
    _compile_counter(*keys).decode(
        records.buffer, records.starts[rows], records.sizes[rows], status, [counts]
    )
    return np.asarray((counts >= 0) & (status == Code.OK)[:, None])


@lru_cache(maxsize=8)
def _compile_counter(*keys: str) -> _native.Decoder:
    table = Table()
    table.dense_output(Dense(np.dtype(np.int64), (len(keys),)), [count_column(key, -1) for key in keys])
    return native_decoder(table)


def _pick(keys: list[str], chosen: Any) -> list[str]:
    return list(compress(keys, chosen))
