"""Where the records of some files lie, and whether those files are still the ones that were indexed.

A record's address is its position among all the records of a table's files.
"""

from __future__ import annotations

import errno
import hashlib
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.base.messages import log_event, warn
from tfrecord.base.workers import in_order
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import HEADER_SIZE, is_header_for
from tfrecord.index.diagnosis import BAD_SEEK_POINTS, INDEX_AT_FAULT, Rescans, compare, mismatch, unmoved_part
from tfrecord.index.discovery import IndexedFiles, discover, find_crcs
from tfrecord.index.entry import FileEntry
from tfrecord.index.table import CODECS, ENTRY_FIELDS, IndexTable
from tfrecord.inflate.content import content_of
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import SeekPoints
from tfrecord.read.omissions import Region
from tfrecord.shards.jobs import default_threads
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File

# Signed, because numpy makes floats of a mix of int64 and uint64.
ENTRY = np.dtype([(name, {"Q": "<i8", "I": "<u4"}[code]) for name, code in ENTRY_FIELDS])
MIN_WORTH_A_WARNING = 16 << 20  # of a compressed file that has no seek points


class Places(NamedTuple):
    """Where some records are, and where they go when laid end to end in a buffer of `total` bytes.

    An entry that cannot be read has a status, and takes the room of an empty record.
    """

    files: Integers
    offsets: Integers
    sizes: Integers
    starts: Integers
    total: int
    status: NDArray[np.uint32]


class Place(NamedTuple):
    file: int  # its position in the table
    record: int
    offset: int
    size: int


class DataFile(NamedTuple):
    """One of a table's files, and the index that describes it."""

    path: str
    storage: Storage
    source: IndexTable
    number: int  # in that index
    was_found: bool  # the user named no index, so opening again would rebuild it

    def open(self) -> File:
        return self.storage.open(self.path)

    def indexed(self) -> FileEntry:
        return self.source.entry(self.number, self.path)


class Reachable(NamedTuple):
    """The content of a compressed file that some seek points lead to."""

    points: SeekPoints
    data_size: int
    end: int  # of the part in which records are where the index says
    damage: Damage | None = None  # why the rest cannot be read


class RecordTable:
    """Shared by all threads. It holds no data file open."""

    def __init__(self, paths: list[str], parts: list[IndexedFiles], rescan: Rescans | None = None) -> None:
        self.paths, self.parts, self._rescan = paths, parts, rescan or Rescans()
        self.entries = np.zeros(len(paths), ENTRY)
        self.stamps = np.zeros(len(paths), np.uint64)  # each file's, when it last passed its check
        self._part_of, self._number_of = np.zeros((2, len(paths)), np.int64)
        for number, part in enumerate(parts):
            self._part_of[part.positions], self._number_of[part.positions] = number, part.numbers
            self.entries[part.positions] = np.frombuffer(part.source.entries, ENTRY)[part.numbers]
            self.stamps[part.positions] = np.array(part.stamps or 0, np.uint64)
        self._mapped = [part for part in parts if part.source.mapped]

        self.first_ids = offsets_of(self.entries["records"])
        self.data_sizes: Integers = self.entries["data_size"].copy()
        is_paged = any(part.source.pages for part in parts)
        self._native = (
            None
            if is_paged
            else _native.IdTable(
                self.first_ids,
                self.data_sizes,
                [(part.source.begins, part.source.ends) for part in parts],
                self._part_of,
                self.entries["first_slot"].copy(),
                bool(self._mapped),
            )
        )
        self.compressed = bool(self.entries["codec"].any())
        is_remote = np.fromiter(map(is_url, paths), bool)
        self.remote = bool(is_remote.any())
        self.is_direct: NDArray[np.bool_] = (self.entries["codec"] == 0) & ~is_remote  # local and plain
        self.all_direct = bool(self.is_direct.all())
        self.direct_paths = self._join_direct_paths()
        self._unchecked_empty = np.flatnonzero((self.entries["records"] == 0) & (self.stamps == 0)).tolist()
        self._scanned: dict[tuple[int, int], Reachable] = {}  # by position and stamp

    @classmethod
    def open(cls, paths: list[str], index: str | list[str] | None, storage: Storage) -> RecordTable:
        """A file that a set's index lists as sound is checked only at its first read."""
        rescan = Rescans()
        table = cls(paths, discover(paths, index, storage, rescan), rescan)
        named = [part for part in table.parts if part.stamps is None]
        lone = [at for part in named if len(part.source.names) == 1 for at in part.positions]
        table.check_each(sorted({*lone, *(at for part in named for at in part.marked_as_damaged())}))
        if len(table) == 0:
            table.check_empty_files()
        return table

    @classmethod
    def join(cls, tables: Sequence[RecordTable]) -> RecordTable:
        paths: list[str] = []
        parts: list[IndexedFiles] = []
        for table in tables:
            parts += [
                part._replace(positions=[len(paths) + at for at in part.positions]) for part in table.parts
            ]
            paths += table.paths
        joined = cls(paths, parts)
        joined.stamps[:] = np.concatenate([table.stamps for table in tables])
        return joined

    def __len__(self) -> int:
        return int(self.first_ids[-1])

    @property
    def mean_size(self) -> float:
        """Of a framed record."""
        return int(self.data_sizes.sum()) / max(1, len(self))

    @cached_property
    def digest(self) -> str:
        """Tells data sets apart. It ignores their names, their indexes and damage inside payloads."""
        columns = np.stack([self.entries[name] for name in ("records", "data_size", "signature", "codec")])
        subsets = reduce(lambda crc, part: _native.crc32c(part.source.subset, crc), self.parts, 0)
        return hashlib.blake2b(columns.tobytes() + struct.pack("<I", subsets), digest_size=8).hexdigest()

    @property
    def lacks_seek_points(self) -> bool:
        """The first release wrote none."""
        needs_them = (self.entries["codec"] != 0) & (self.data_sizes > 0)
        return any(needs_them[part.positions].any() for part in self.parts if not part.source.seek_points)

    def _join_direct_paths(self) -> bytes:
        """The full path of each local plain file, and nothing for any other, each followed by a zero byte."""
        paths, is_direct = [""] * len(self.paths), self.is_direct.tolist()
        for part in self.parts:
            folder = part.storage.settings()["folder"]
            for at in filter(is_direct.__getitem__, part.positions):
                paths[at] = self.paths[at] if self.paths[at].startswith("/") else folder + self.paths[at]
        return os.fsencode("\0".join([*paths, ""]))

    def file(self, position: int) -> DataFile:
        part, number = self.parts[self._part_of[position]], int(self._number_of[position])
        return DataFile(self.paths[position], part.storage, part.source, number, part.stamps is not None)

    def codec_of(self, position: int) -> Codec:
        return CODECS[int(self.entries["codec"][position])]

    def files_of(self, addresses: Integers) -> Integers:
        return self.first_ids.searchsorted(addresses, "right") - 1

    def locate(self, addresses: Integers) -> Places:
        places, status = np.empty((4, len(addresses)), np.int64), np.empty(len(addresses), np.uint32)
        locate = self._native.locate if self._native else self._locate_in_pages
        total = locate(np.ascontiguousarray(addresses, np.int64), places, status)
        for part in self._mapped:
            part.source.check_unchanged(self.paths[part.positions[0]])
        if total < 0:
            raise OSError(errno.EIO, os.strerror(errno.EIO), self._mapped[0].source.path)
        return Places(places[0], places[1], places[2], places[3], total, status)

    def _locate_in_pages(self, addresses: Integers, places: Integers, status: NDArray[np.uint32]) -> int:
        """Fetches the entries, and has them checked and laid out as a table with one record for each file."""
        files, rows = self.files_of(addresses), np.arange(len(addresses) + 1)
        slots = self.entries["first_slot"][files] + addresses - self.first_ids[files]
        entries = np.empty((2, len(addresses)), np.int64)
        for number, some in _group(self._part_of[files]):
            source = self.parts[number].source
            source.check_unchanged(self.paths[files[some[0]]])
            entries[:, some] = _read_entries(source, slots[some])
        tables = [(entries[0].data, entries[1].data)]
        table = _native.IdTable(rows, self.data_sizes[files], tables, np.zeros_like(files), rows[:-1], False)
        total = table.locate(rows[:-1], places, status)
        places[0] = files
        return total

    def place_of(self, address: int) -> Place:
        position, offset, size = (int(column[0]) for column in self.locate(np.array([address]))[:3])
        return Place(position, address - int(self.first_ids[position]), offset, size)

    def load_crcs(self) -> list[NDArray[np.uint32]]:
        """Each file's data CRCs, by record. It reads no data, unless an index is a text or an old one."""
        crcs: dict[int, NDArray[np.uint32]] = {}
        for part in self.parts:
            if (stored := part.source.read_crcs()) is not None:
                for at, number in zip(part.positions, part.numbers, strict=True):
                    first, count = (int(self.entries[name][at]) for name in ("first_slot", "records"))
                    crcs[at] = np.frombuffer(stored, np.uint32, count, 4 * (first - number))
        if lacking := [at for at in range(len(self.paths)) if at not in crcs]:
            scanned = find_crcs([self.paths[at] for at in lacking], self.file(lacking[0]).storage)
            self.check_each(lacking)
            for at, actual in zip(lacking, scanned, strict=True):
                data, crcs[at] = self.file(at), np.asarray(actual.crcs, np.uint32)
                listed = np.frombuffer(data.source.offsets_of(data.number), np.int64)
                if not np.array_equal(listed, offsets := np.frombuffer(actual.offsets, np.int64)):
                    crcs[at] = crcs[at].take(offsets.searchsorted(listed), mode="clip")
        return [crcs[at] for at in range(len(self.paths))]

    def marked_regions(self, declared: Mapping[str, int]) -> Iterator[Region]:
        """The damage that the indexes mark. A region has one address, or none if it lies between records.

        `declared` has the records that some files should hold, which tells exactly how many they have lost.
        """
        positions = sorted(at for part in self.parts for at in part.marked_as_damaged())
        marked = {position: self.file(position).indexed() for position in positions}
        sizes = [each.end - each.offset for file in marked.values() for each in file.damage]
        intact = len(self) - np.count_nonzero(sizes)
        mean_size = (int(self.data_sizes.sum()) - sum(sizes)) / intact if intact else np.inf
        for position, file in marked.items():
            if file.path in declared:
                lost = [1] * len(file.damage)
                lost[-1] += max(0, declared[file.path] - file.intact - len(lost))
            else:
                lost = [self._estimate_lost(position, file, each, mean_size) for each in file.damage]
            for damage, count in zip(file.damage, lost, strict=True):
                address = self.first_ids[position] + damage.record
                yield Region(damage, np.arange(address, address + (damage.end > damage.offset)), count)

    def _estimate_lost(self, position: int, file: FileEntry, damage: Damage, mean_size: float) -> int:
        """The region's bytes over the mean size, unless its header shows it to be one large record."""
        place = Place(position, damage.record, damage.offset, damage.end - damage.offset)
        count = round((place.size + file.estimate_unreadable(damage)) / mean_size)
        if count <= 1 or damage.kind == "truncated":
            return 1
        return 1 if damage.kind == "data_crc" and (file.codec != "none" or self.has_header(place)) else count

    def region_of(self, address: int, damage: Damage) -> Region:
        """With every address in the damaged region that this record was found in."""
        position, _, offset, size = self.place_of(address)
        if damage.kind == "index_mismatch" or (damage.offset, damage.end) == (offset, offset + size):
            return Region(damage, np.array([address]), 1)
        data = self.file(position)
        records = np.array(data.source.records_between(data.number, damage.offset, damage.end), np.int64)
        return Region(
            replace(damage, record=int(records[0])), records + self.first_ids[position], len(records)
        )

    def check(self, position: int, file: File) -> None:
        """Raises if this is not the file that was indexed."""
        if (known := int(self.stamps[position])) == file.stamp:
            return
        data = self.file(position)
        try:
            data.source.check_file(data.number, file, self._rescan, was_touched=known != 0)
        except DamageError as error:
            if data.was_found and error.damage and error.damage.message.startswith(INDEX_AT_FAULT):
                size = data.indexed().stored_size
                sizes = "" if size == file.size else f" (it had {size} bytes, and has {file.size})"
                message = f"the file has changed since this Dataset was opened{sizes}. Open it again"
                raise DamageError(replace(error.damage, message=message)) from None
            raise
        self.stamps[position] = file.stamp

    def check_each(self, positions: list[int]) -> None:
        def check(position: int) -> None:
            with self.file(position).open() as file:
                self.check(position, file)

        threads = default_threads([self.paths[position] for position in positions[:1]])
        for _ in in_order(check, positions, min(threads, len(positions))):
            pass

    def check_empty_files(self) -> None:
        """No read would open a file that a set's index lists as empty, though it may have filled since."""
        if self._unchecked_empty:
            self.check_each(self._unchecked_empty)
            self._unchecked_empty = []

    def has_header(self, place: Place) -> bool:
        with self.file(place.file).open() as file:
            header = content_of(file, self.codec_of(place.file)).read(place.offset, HEADER_SIZE)
        return is_header_for(header, place.size)

    def diagnose(self, place: Place) -> Damage | None:
        """Why an entry did not lead to a record of its size, or None if a scan finds that it does."""
        data = self.file(place.file)
        with data.open() as file:
            actual = self._rescan(file)
        return data.source.diagnose(data.number, place.record, place.offset, place.size, actual)

    def seek_points(self, position: int, file: File, have_failed: bool) -> Reachable:
        """Those of the index, unless it has none or they have failed. A scan then gives them.

        Inflating without them would trust a member before its checksum, and damage can shift whole records.
        """
        data, key = self.file(position), (position, file.stamp)
        entry = data.indexed()
        if not (have_failed or entry.lacks_seek_points):
            return Reachable(entry.seek_points, entry.data_size, entry.data_size)
        if key in self._scanned:
            return self._scanned[key]
        actual, indexed = self._rescan(file), data.source.file(data.number, data.path)
        found = Reachable(actual.seek_points, actual.data_size, actual.data_size)
        if damage := compare(indexed, data.source.path, actual):
            found = found._replace(end=unmoved_part(indexed, actual), damage=damage)
        elif have_failed and not actual.damage:
            if not data.was_found:
                raise DamageError(mismatch(file.path, data.source.path, BAD_SEEK_POINTS, 0, actual.data_size))
            log_event(f"{data.source.path} {BAD_SEEK_POINTS}, so {file.path} was scanned for new ones")
        elif not (have_failed or self._scanned) and actual.data_size > MIN_WORTH_A_WARNING:
            warn(
                f"{data.source.path} has no seek points, so each compressed file is inflated once to "
                "check it before it is read; `tfrecord index` adds them"
            )
        self._scanned[key] = found
        return found


def _group(keys: Integers) -> list[tuple[int, Integers]]:
    """Each key that occurs, in rising order, with its places."""
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return list(zip(keys[order[starts]].tolist(), np.split(order, starts)[1:], strict=True))


def _read_entries(source: IndexTable, slots: Integers) -> Integers:
    """The records' begins, and their ends."""
    if not source.pages:
        return np.stack([np.frombuffer(column, np.int64)[slots] for column in (source.begins, source.ends)])
    numbers, within = np.divmod(np.concatenate([slots, slots + 1]), source.pages.page_size // 8)
    values, groups = np.empty_like(within), _group(numbers)
    for (_, rows), page in zip(groups, source.pages.get([number for number, _ in groups]), strict=True):
        values[rows] = np.frombuffer(page, np.int64)[within[rows]]
    return values.reshape(2, -1)
