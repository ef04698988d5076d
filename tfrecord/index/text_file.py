"""An index file in DALI's text format."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from tfrecord.base.messages import log_event
from tfrecord.base.urls import without_secrets
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import HEADER_SIZE, is_header_for
from tfrecord.index import binary
from tfrecord.index.diagnosis import diagnose_entry, mismatch
from tfrecord.index.entry import Entries, FileIndex, fingerprint
from tfrecord.index.protocol import IdTables, IndexFile, Rescan
from tfrecord.index.text import TextIndex
from tfrecord.inflate.deflate import Codec
from tfrecord.scan.codec import detect_codec
from tfrecord.storage import Storage
from tfrecord.storage.files import File

_NO_RECORDS = memoryview(array("Q", [0]))


class TextIndexFile(IndexFile):
    """The text says nothing about its data file, so attaching notes what that file is like now."""

    _data: FileIndex
    _by_offset: array[int] | None = None

    def __init__(self, path: str, content: TextIndex) -> None:
        self.path, self._content, self._ends = path, content, content.ends

    def attach(self, paths: Sequence[str], storage: Storage, rescan: Rescan) -> list[int]:
        self._refuse_several(paths, "give a list or a folder")
        with storage.open(paths[0]) as file:
            if damage := self._unusable(file.path, detect_codec(file.read), file.size):
                raise DamageError(damage)
            first_and_last = [0, len(self._ends) - 1] if self._ends else []
            past_the_end = (record for record, end in enumerate(self._ends) if end > file.size)
            for record in [*islice(past_the_end, 1), *first_and_last]:
                self._check_entry(record, file, rescan)
            footers = b"".join(file.read(self._ends[record] - 4, 4) for record in reversed(first_and_last))
            signature = int.from_bytes(footers, "little")
            self._data = FileIndex(
                file.path,
                file.size,
                file.size,
                "none",
                False,
                fingerprint(file),
                signature,
                0,
                0,
                _NO_RECORDS,
                (),
            )
        if self._is_prefix() and self._ends[-1] < file.size:
            log_event(
                f"{self.path} stops at offset {self._ends[-1]} of {file.path}, which has {file.size} bytes; "
                "if records were appended or the index was cut, rebuild it with `tfrecord index --force`"
            )
        return [0]

    def tables(self) -> IdTables:
        offsets = self._content.offsets
        entry = binary.pack_entry(self._data, 0, len(offsets))
        return IdTables(entry, offsets, self._ends, b"" if self._is_prefix() else offsets)

    def file(self, number: int, path: str) -> FileIndex:
        return self._data

    def check_file(self, number: int, file: File, rescan: Rescan) -> None:
        if self._data.seems_to_describe(file):
            return
        if file.size != self._data.stored_size or not rescan(file).damage:
            message = (
                f"the data file has changed since it was opened with {self.path}. Index it and open it again"
            )
            raise DamageError(Damage(file.path, "index_mismatch", 0, file.size, 0, message))

    def diagnose(self, number: int, record: int, offset: int, size: int, actual: FileIndex) -> Damage | None:
        return diagnose_entry(self.path, record, offset, size, actual)

    def mismatches(self, actual: FileIndex, storage: Storage) -> Iterator[Damage]:
        if damage := self._unusable(actual.path, actual.codec, actual.data_size if actual.intact else 0):
            yield damage
            return
        fits = True
        for record, (offset, size) in enumerate(self._content.intact_entries()):
            damage = diagnose_entry(self.path, record, offset, size, actual)
            if damage and damage.kind == "index_mismatch":
                fits = False
                yield damage
                if offset == actual.data_size:
                    return  # the entries after it would only say the same
        # Any other subset was chosen by somebody, but this is what a cut or a stale index looks like.
        listed = self._content.records
        if fits and self._is_prefix() and listed < actual.intact:
            problem = (
                f"stops after {listed} of {actual.intact} records: it is cut, or records were appended since"
            )
            yield mismatch(actual.path, self.path, problem, self._ends[-1], actual.data_size, listed)

    def contents(self) -> list[Entries]:
        return [self._content]

    def names_besides(self, paths: Sequence[str], storage: Storage) -> list[str]:
        self._refuse_several(paths, "name a folder of them")
        return []

    def records_between(self, number: int, begin: int, end: int) -> list[int]:
        offset_of = self._content.offsets.__getitem__
        if self._by_offset is None:
            self._by_offset = array("q", sorted(range(self._content.records), key=offset_of))
        first, last = (bisect_left(self._by_offset, each, key=offset_of) for each in (begin, end))
        return sorted(self._by_offset[first:last])

    def _refuse_several(self, paths: Sequence[str], cure: str) -> None:
        if len(paths) > 1:
            name = without_secrets(self.path)
            raise ValueError(f"{name} is a DALI text index, which describes one file; {cure}")

    def _unusable(self, data: str, codec: Codec, size: int) -> Damage | None:
        if codec != "none":
            problem = f"is DALI text, which cannot describe a {codec}-compressed file"
            return mismatch(data, self.path, problem, 0, size)
        return mismatch(data, self.path, "is empty", 0, size) if size and not self._ends else None

    def _check_entry(self, record: int, file: File, rescan: Rescan) -> None:
        """Damage that leaves the entry inside the file is left to the read, which may skip it."""
        offset, size = self._content.offsets[record], self._content.sizes[record]
        inside = offset + size <= file.size
        if inside and is_header_for(file.read(offset, HEADER_SIZE), size):
            return
        damage = diagnose_entry(self.path, record, offset, size, rescan(file))
        if damage and (damage.kind == "index_mismatch" or not inside):
            raise DamageError(damage)

    def _is_prefix(self) -> bool:
        """Whether the entries run from offset 0 without a gap."""
        offsets = self._content.offsets
        return bool(offsets) and offsets[0] == 0 and offsets[1:] == self._ends[:-1]
