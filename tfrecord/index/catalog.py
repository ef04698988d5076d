"""A data set's indexes as one table from id to file, offset and size."""

from __future__ import annotations

import hashlib
import struct
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.errors import Damage, DamageError, warn
from tfrecord.index import binary, blame, discovery, files
from tfrecord.index.binary import BinaryIndex
from tfrecord.index.entry import FileIndex, fingerprint, index_file
from tfrecord.index.files import IndexFile
from tfrecord.index.text import TextIndex
from tfrecord.records import Integers
from tfrecord.scanning import ScanOptions, for_each_file
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File
from tfrecord.storage.inflate import detect_codec, header_is_sound
from tfrecord.storage.streams import content_of

# Signed, because numpy makes floats of a mix of int64 and uint64.
ENTRY = np.dtype([(name, {"Q": "<i8", "I": "<u4"}[code]) for name, code in binary.FILE_FIELDS])


class Part(NamedTuple):
    """Some of the data set's files (`positions`), and what one index file has on them (`numbers`)."""

    source: IndexFile
    positions: list[int]
    numbers: list[int]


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


class Catalog:
    def __init__(self, paths: list[str], index: str | list[str] | None, storage: Storage) -> None:
        self.paths, self.storage = paths, storage
        self._parts = _found(paths, storage) if index is None else _named(paths, index, storage)
        self.entries = np.zeros(len(paths), ENTRY)
        self._part_of = np.zeros(len(paths), np.int64)
        self._number_of = np.zeros(len(paths), np.int64)
        self._listed: dict[int, FileIndex] = {}  # stands for the files under a text index
        self._subsets = 0  # a checksum of the text indexes that do not simply list their whole file
        self._scans: dict[int, tuple[int, FileIndex]] = {}
        self._begins, ends = self._merge()

        self.first_ids: Integers = np.concatenate([[0], np.cumsum(self.entries["records"])])
        self.data_sizes: Integers = self.entries["data_size"].copy()
        self._mapping = self._parts[0].source.mapping
        first_slots, mapped = self.entries["first_slot"].copy(), bool(self._mapping)
        self._table = _native.IdTable(
            self.first_ids, first_slots, self.data_sizes, self._begins, ends, mapped
        )
        self.compressed = bool(self.entries["codec"].any())
        is_remote = np.fromiter(map(is_url, paths), bool)
        self.remote = bool(is_remote.any())
        self.is_direct: NDArray[np.bool_] = (self.entries["codec"] == 0) & ~is_remote  # local and plain

        self._marked: list[int] = []  # files with damage in their index
        self._unchecked: list[int] = []
        with_own_index: list[int] = []
        for source, positions, numbers in self._parts:
            if isinstance(source.content, BinaryIndex):
                damaged, pairs = source.content.damaged_files, zip(positions, numbers, strict=True)
                self._marked += [position for position, number in pairs if number in damaged]
                with_own_index += positions if len(source.content.names) == 1 else []
        if index is not None:  # those that were found have just been checked
            self._check_now(sorted({*with_own_index, *self._marked}))
            self._unchecked = np.flatnonzero(self.entries["records"] == 0).tolist()
            if len(self) == 0:
                self.check_empty_files()

    def __len__(self) -> int:
        return int(self.first_ids[-1])

    def locate(self, ids: Integers) -> Places:
        if self._mapping:
            self._mapping.check(self.paths[0])
        places, status = np.empty((4, len(ids)), np.int64), np.empty(len(ids), np.uint32)
        total = self._table.locate(np.ascontiguousarray(ids, np.int64), places, status)
        return Places(places[0], places[1], places[2], places[3], total, status)

    def position_of(self, record_id: int) -> tuple[int, int, int, int]:
        """The file, record number, offset and size of one id."""
        number, offset, size = (int(column[0]) for column in self.locate(np.array([record_id]))[:3])
        return number, record_id - int(self.first_ids[number]), offset, size

    def has_header(self, position: int, offset: int, size: int) -> bool:
        with self.storage.open(self.paths[position]) as file:
            return _is_header_for(content_of(file, self.file_index(position).codec).read(offset, 12), size)

    def known_damage(self) -> Iterator[tuple[Damage, Integers]]:
        """What the indexes mark, each with its id unless it lies between records."""
        for position in self._marked:
            for damage in self.file_index(position).damage:
                record_id = self.first_ids[position] + damage.record
                yield damage, np.arange(record_id, record_id + (damage.end > damage.offset))

    def extent(self, record_id: int, damage: Damage) -> tuple[Damage, Integers]:
        """Every id in the damaged region that this one was found in."""
        number, _, offset, size = self.position_of(record_id)
        if damage.kind == "index_mismatch" or (damage.offset, damage.end) == (offset, offset + size):
            return damage, np.array([record_id])
        slot, count = self.entries[["first_slot", "records"]][number].item()
        offsets = self._begins[slot : slot + count]
        records = np.flatnonzero((offsets >= damage.offset) & (offsets < damage.end))
        return replace(damage, record=int(records[0])), records + self.first_ids[number]

    def check_empty_files(self) -> None:
        """No read would open a file that a set's index lists as empty, though it may have filled since."""
        if self._unchecked:
            self._check_now(self._unchecked)
            self._unchecked = []

    def _check_now(self, positions: list[int]) -> None:
        def check(path: str, _: int) -> None:
            with self.storage.open(path) as file:
                for position in places[path]:
                    self.check(position, file)

        places: dict[str, list[int]] = {}
        for position in positions:
            places.setdefault(self.paths[position], []).append(position)
        for _ in for_each_file(check, list(places)):
            pass

    @cached_property
    def digest(self) -> str:
        """Tells data sets apart. It ignores their names, their indexes and damage inside payloads."""
        columns = np.stack([self.entries[name] for name in ("records", "data_size", "signature", "codec")])
        return hashlib.blake2b(
            columns.tobytes() + struct.pack("<I", self._subsets), digest_size=8
        ).hexdigest()

    def index_path(self, position: int) -> str:
        return self._parts[int(self._part_of[position])].source.path

    def file_index(self, position: int) -> FileIndex:
        content = self._parts[int(self._part_of[position])].source.content
        if isinstance(content, TextIndex):
            return self._listed[position]
        return content.file(int(self._number_of[position]), self.paths[position])

    def check(self, position: int, file: File) -> None:
        """Raises if this is not the file that was indexed."""
        indexed = self.file_index(position)
        if position not in self._listed:
            blame.check_file(indexed, self.index_path(position), file)
        elif not indexed.seems_to_describe(file):
            actual = self._scan(position, file)
            if file.size != indexed.stored_size or not actual.damage:
                message = f"the data file has changed since it was opened with {self.index_path(position)}"
                cure = "Index it and open it again"
                raise DamageError(Damage(file.path, "index_mismatch", 0, file.size, 0, f"{message}. {cure}"))

    def blame(self, position: int, record: int, offset: int, size: int) -> Damage | None:
        """Why an entry did not lead to a record of its size, or None if a scan finds that it does."""
        with self.storage.open(self.paths[position]) as file:
            actual = self._scan(position, file)
        index_path = self.index_path(position)
        damage = blame.blame_entry(index_path, record, offset, size, actual)
        if actual.damage and position not in self._listed and (not damage or damage.kind == "index_mismatch"):
            return blame.compare(self.file_index(position), index_path, actual) or damage
        return damage

    def _scan(self, position: int, file: File) -> FileIndex:
        stamp, actual = self._scans.get(position, (0, None))
        if actual is None or stamp != file.stamp:
            actual = index_file(file, ScanOptions(verify=True))
            self._scans = {**dict(list(self._scans.items())[-7:]), position: (file.stamp, actual)}
        return actual

    def _merge(self) -> tuple[Integers, Integers]:
        begins: list[Integers] = []
        ends: list[Integers | None] = []
        slots = 0
        for part_number, (index, positions, numbers) in enumerate(self._parts):
            self._part_of[positions], self._number_of[positions] = part_number, numbers
            if isinstance(index.content, BinaryIndex):
                entries = np.frombuffer(index.content.entries, ENTRY)[numbers]
                boundaries = np.frombuffer(index.content.slots, np.int64)
                begins.append(boundaries)
                ends.append(None)
            else:
                begins.append(np.frombuffer(index.content.offsets, np.int64))
                ends.append(text_ends := begins[-1] + np.frombuffer(index.content.sizes, np.int64))
                entries = self._adopt_text(positions[0], index.content, begins[-1], text_ends)
            entries["first_slot"] += slots
            self.entries[positions] = entries
            slots += len(begins[-1])
        joined = begins[0] if len(begins) == 1 else np.concatenate(begins)
        if not self._listed:
            return joined, joined[1:]
        return joined, np.concatenate(
            [np.roll(b, -1) if e is None else e for b, e in zip(begins, ends, strict=True)]
        )

    def _adopt_text(
        self, position: int, index: TextIndex, begins: Integers, ends: Integers
    ) -> NDArray[np.void]:
        """A text index says nothing about its file, so check what is cheap, and note what the file is now."""
        data, index_path = self.paths[position], self.index_path(position)
        with self.storage.open(data) as file:
            if damage := blame.unusable_text(index, index_path, data, detect_codec(file.read), file.size):
                raise DamageError(damage)
            both_ends = [0, len(index) - 1] if index else []
            for record in [*np.flatnonzero(ends > file.size)[:1].tolist(), *both_ends]:
                offset, size = index.offsets[record], index.sizes[record]
                if _is_header_for(file.read(offset, 12), size) and offset + size <= file.size:
                    continue
                damage = blame.blame_entry(index_path, record, offset, size, self._scan(position, file))
                if damage and (damage.kind == "index_mismatch" or offset + size > file.size):
                    raise DamageError(damage)
            footers = b"".join(file.read(int(ends[record]) - 4, 4) for record in reversed(both_ends))
            signature = int.from_bytes(footers, "little")
            listed = FileIndex(
                data, file.size, file.size, "none", False, fingerprint(file), signature, 0, 0, _NO_RECORDS, ()
            )
        self._listed[position] = listed

        is_prefix = bool(index) and begins[0] == 0 and np.array_equal(begins[1:], ends[:-1])
        if is_prefix and ends[-1] < listed.data_size:
            warn(
                f"{index_path} stops at offset {ends[-1]} of {data}, which has {listed.data_size} bytes; "
                "if records were appended or the index was cut, rebuild it with `tfrecord index --force`"
            )
        if not is_prefix:
            self._subsets = _native.crc32c(begins, self._subsets)
        entry = np.frombuffer(binary.pack_entry(listed, 0), ENTRY).copy()
        entry["records"] = len(index)
        return entry


_NO_RECORDS = memoryview(array("Q", [0]))


def _is_header_for(header: bytes, size: int) -> bool:
    return header_is_sound(header) and header[:8] == struct.pack("<Q", size - 16)


def _found(paths: list[str], storage: Storage) -> list[Part]:
    beside = list(
        for_each_file(lambda data, _: discovery.index_beside(data, storage, len(paths) == 1), paths)
    )
    parts = [Part(index, [position], [0]) for position, index in enumerate(beside) if index]
    if rest := [position for position, index in enumerate(beside) if not index]:
        cached = discovery.cached_index([paths[position] for position in rest], storage)
        parts.insert(0, Part(cached, rest, list(range(len(rest)))))
    return parts


def _named(paths: list[str], index: str | list[str], storage: Storage) -> list[Part]:
    if isinstance(index, str) and storage.at(index).is_folder(index):
        folder = index
        index = list(for_each_file(lambda data, _: files.index_in(folder, data, storage), paths))
    if isinstance(index, str):
        return [
            _part(files.load(index, storage, paths[0], may_map=True), paths, list(range(len(paths))), storage)
        ]
    if len(index) != len(paths):
        raise ValueError(
            f"{len(paths)} data files need as many indexes, not {len(index)}, or one for the set"
        )
    data_of = dict(zip(index, paths, strict=True))
    loaded = for_each_file(lambda path, _: files.load(path, storage, data_of[path], len(paths) == 1), index)
    return [_part(each, [paths[position]], [position], storage) for position, each in enumerate(loaded)]


def _part(index: IndexFile, paths: list[str], positions: list[int], storage: Storage) -> Part:
    if isinstance(index.content, BinaryIndex):
        absolute = [storage.absolute(path) for path in paths]
        return Part(index, positions, blame.numbers_in(index.content, index.path, paths, absolute))
    if len(paths) > 1:
        raise ValueError(
            f"{index.path} is a DALI text index, which describes one file; give a list or a folder"
        )
    return Part(index, positions, [0])
