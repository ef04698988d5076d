"""The one table that both index formats are parsed into, and what it can say of its data files."""

from __future__ import annotations

import posixpath
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from tfrecord.errors import Damage, DamageError, DamageKind
from tfrecord.index.diagnosis import BAD_SEEK_POINTS, Rescan, compare, diagnose_entry, mismatch
from tfrecord.index.entry import NO_POINTS, FileEntry, FileIndex, index_file
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import SeekPoints
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File, FileMap

if TYPE_CHECKING:
    from tfrecord.index.pages import Pages

CODECS: tuple[Codec, ...] = ("none", "gzip", "zlib")
ENTRY_FIELDS = (
    ("first_slot", "Q"),
    ("records", "Q"),
    ("stored_size", "Q"),
    ("data_size", "Q"),
    ("signature", "Q"),
    ("stamp", "Q"),
    ("fingerprint", "I"),
    ("damage_crc", "I"),
    ("codec", "I"),
    ("flags", "I"),
)
ENTRY = struct.Struct("<" + "".join(code for _, code in ENTRY_FIELDS))
VERIFIED = 1

MarkedDamage = tuple[DamageKind, int, int, int, str]  # a `Damage` without its path


class MalformedIndex(Exception):
    """Says what is wrong, as the rest of a sentence that starts with the index's name."""


def pack_entry(file: FileEntry, first_slot: int) -> bytes:
    sizes = file.stored_size, file.data_size
    checksums = file.signature, file.stamp, file.fingerprint, file.damage_crc
    flags = VERIFIED if file.verified else 0
    return ENTRY.pack(first_slot, file.records, *sizes, *checksums, CODECS.index(file.codec), flags)


@dataclass(eq=False)
class IndexTable:
    """A loaded index. It knows each data file by its number among `entries`.

    Record r of a file lies from begins[s] to ends[s], where s is the file's first slot plus r.
    """

    path: str
    entries: bytes  # an ENTRY for each file
    begins: memoryview
    ends: memoryview
    slots: memoryview  # each file's offsets, and then the size of its data
    root: str = ""
    names: Sequence[str] = ()
    damage: Mapping[int, list[MarkedDamage]] = field(default_factory=dict)
    seek_points: Callable[[int], SeekPoints] | None = None
    read_crcs: Callable[[], memoryview | None] = lambda: None  # of every record; an older index has none
    checksum: int = 0  # of all that the index holds
    mapped: FileMap | None = None
    pages: Pages | None = None  # these hold the slots, in place of `begins`, `ends` and `slots`

    @property
    def subset(self) -> memoryview | bytes:
        """Tells indexes of the same file apart, if they do not simply list all of it."""
        return b""

    def attach(self, paths: Sequence[str], storage: Storage, rescan: Rescan) -> list[int]:
        """Gives each data file's number, or raises if the index is not for these files."""
        numbers = self._find_numbers(paths, storage)
        if None in numbers:
            raise DamageError(self._describe_unlisted(paths[numbers.index(None)]))
        return [number for number in numbers if number is not None]

    def entry(self, number: int, path: str) -> FileEntry:
        self.check_unchanged(path)
        _, records, stored_size, data_size, signature, stamp, fingerprint, damage_crc, codec, flags = (
            ENTRY.unpack_from(self.entries, number * ENTRY.size)
        )
        return FileEntry(
            path=path,
            records=records,
            stored_size=stored_size,
            data_size=data_size,
            codec=CODECS[codec],
            verified=bool(flags & VERIFIED),
            fingerprint=fingerprint,
            signature=signature,
            damage_crc=damage_crc,
            stamp=stamp,
            damage=[Damage(path, *fields) for fields in self.damage.get(number, ())],
            seek_points=self.seek_points(number) if self.seek_points else NO_POINTS,
        )

    def file(self, number: int, path: str) -> FileIndex:
        """Without the payloads' CRCs, which may cost a read."""
        return FileIndex(**vars(self.entry(number, path)), boundaries=self._read_boundaries(number))

    def files_with_crcs(self, numbers: Sequence[int], paths: Sequence[str]) -> list[FileIndex]:
        files = list(map(self.file, numbers, paths))
        if not files or (crcs := self.read_crcs()) is None:
            return files
        firsts = (self._slots_of(number).start - number for number in numbers)
        return [
            replace(file, crcs=crcs[at : at + file.records]) for file, at in zip(files, firsts, strict=True)
        ]

    def contents(self) -> list[FileIndex]:
        """The files have the paths that they had when the index was written, as seen from where it is now."""
        folder = self.root if is_url(self.root) else posixpath.join(posixpath.dirname(self.path), self.root)
        folder = folder.removesuffix("/.") if is_url(folder) else posixpath.normpath(folder)
        paths = [
            name if folder == "." or is_url(name) else posixpath.join(folder, name) for name in self.names
        ]
        return self.files_with_crcs(range(len(paths)), paths)

    def find_reusable(self, paths: Sequence[str], storage: Storage) -> dict[str, FileIndex]:
        """What the index says of those of these files that it can recognise, so that a scan may be saved."""
        pairs = zip(paths, self._find_numbers(paths, storage), strict=True)
        known = {path: number for path, number in pairs if number is not None}
        return {file.path: file for file in self.files_with_crcs(list(known.values()), list(known))}

    def names_besides(self, paths: Sequence[str], storage: Storage) -> list[str]:
        """The other data files that the index lists. Raises if one index cannot describe so many."""
        matched = set(self._find_numbers(paths, storage))
        return [name for number, name in enumerate(self.names) if number not in matched]

    def offsets_of(self, number: int) -> memoryview:
        return self._read_boundaries(number)[:-1]

    def records_between(self, number: int, begin: int, end: int) -> Sequence[int]:
        """The numbers, in rising order, of a file's records that start in this range of offsets."""
        offsets = self.offsets_of(number)
        return range(bisect_left(offsets, begin), bisect_left(offsets, end))

    def check_file(self, number: int, file: File, rescan: Rescan, was_touched: bool) -> None:
        """Raises unless this is the indexed file. Damage that has moved nothing is left to the reads.

        Samples decide, unless the file was touched while in use. Then each record's CRC is compared.
        """
        is_current = self.entry(number, file.path).is_current(file)
        if is_current and not was_touched:
            return
        indexed = (
            self.files_with_crcs([number], [file.path])[0] if was_touched else self.file(number, file.path)
        )
        if not is_current:
            actual = rescan(file) if file.size == indexed.stored_size else index_file(file, ScanOptions())
        elif (
            indexed.crcs is None
            or indexed.crcs == index_file(file, ScanOptions()).crcs
            or (actual := rescan(file)).damage
        ):
            return
        if damage := compare(indexed, self.path, actual):
            raise DamageError(damage)

    def diagnose(self, number: int, record: int, offset: int, size: int, actual: FileIndex) -> Damage | None:
        """Why an entry did not lead to a record of its size, or None if it does in the scan `actual`."""
        damage = diagnose_entry(self.path, record, offset, size, actual)
        if actual.damage and (not damage or damage.kind == "index_mismatch"):
            return compare(self.file(number, actual.path), self.path, actual) or damage
        return damage

    def mismatches(self, actual: FileIndex, storage: Storage) -> Iterator[Damage]:
        """Checks every entry for one data file against a scan of it."""
        indexed = self.find_reusable([actual.path], storage).get(actual.path)
        if damage := compare(indexed, self.path, actual) if indexed else self._describe_unlisted(actual.path):
            yield damage
        elif indexed and indexed.seek_points and not actual.damage:
            with storage.open(actual.path) as file:
                if not indexed.seek_points_fit(file):
                    yield mismatch(actual.path, self.path, BAD_SEEK_POINTS, 0, actual.data_size)

    def check_unchanged(self, data: str) -> None:
        """Raises if the index is mapped and has been overwritten. The error names the data file `data`."""
        if self.mapped and not self.mapped.is_intact():
            raise DamageError(mismatch(data, self.path, "was overwritten while it was in use"))

    def _read_boundaries(self, number: int) -> memoryview:
        slots = self._slots_of(number)
        if self.pages:
            return self.pages.read(8 * slots.start, 8 * (slots.stop + 1 - slots.start)).cast("Q")
        return self.slots[slots.start : slots.stop + 1]

    def _slots_of(self, number: int) -> slice:
        slot, records, *_ = ENTRY.unpack_from(self.entries, number * ENTRY.size)
        return slice(slot, slot + records)

    @cached_property
    def _numbers_by_name(self) -> tuple[dict[str, int], list[int]]:
        """With the depths that the names have."""
        numbers = {name: number for number, name in enumerate(self.names)}
        return numbers, sorted({name.count("/") + 1 for name in self.names})

    def _find_numbers(self, paths: Sequence[str], storage: Storage) -> list[int | None]:
        """Finds each path by its end, so that a data set may move, and a lone file be renamed."""
        if len(paths) == len(self.names) == 1:
            return [0]
        numbers, depths = self._numbers_by_name
        absolute = list(map(storage.absolute, paths))
        found: list[int | None] = [None] * len(paths)
        for depth in depths:
            ends = ("/".join(path.rsplit("/", depth)[-depth:]) for path in absolute)
            found = [numbers.get(end, shorter) for end, shorter in zip(ends, found, strict=True)]
        return found

    def _describe_unlisted(self, data: str) -> Damage:
        first, *others = self.names
        listed = f"{first} and {len(others)} more" if others else first
        return mismatch(data, self.path, f"lists {listed}, but not this file")
