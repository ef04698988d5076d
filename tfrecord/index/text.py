"""DALI's text index: a line for each record, with its offset and its size."""

from __future__ import annotations

import operator
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from tfrecord.base.text import decode_text
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, is_header_for
from tfrecord.index.diagnosis import Rescan, diagnose_entry, mismatch
from tfrecord.index.entry import NO_POINTS, FileEntry, FileIndex, fingerprint
from tfrecord.index.table import IndexTable, MalformedIndex, pack_entry
from tfrecord.inflate.deflate import Codec
from tfrecord.scan.codec import detect_codec
from tfrecord.storage import Storage
from tfrecord.storage.files import File

_ENTRY = re.compile(rb"\s*(?:(-?\d{1,18})(?:\s*,\s*|\s+)(-?\d{1,18})\s*)?(?:#.*)?")
_LONG_NUMBER = re.compile(rb"\d{19}")
_BLOCK_SIZE = 1 << 20
_NO_RECORDS = memoryview(array("Q", [0]))


class TextIndex:
    """What the released pickles of an `Index` hold for a text index."""

    offsets: array[int]
    sizes: array[int]


def encode(entries: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    lines = map(b"%d %d\n".__mod__, entries)
    while block := b"".join(islice(lines, 1 << 15)):
        yield block


def parse(path: str, content: bytes) -> TextTable:
    try:
        content = decode_text(content, path).encode()
    except ValueError:
        raise MalformedIndex("is not an index: it is neither binary, nor UTF-8 or UTF-16 text") from None
    numbers, begin, lines_before = array("q"), 0, 0
    while begin < len(content):
        end = content.find(b"\n", begin + _BLOCK_SIZE) + 1 or len(content)
        block = content[begin:end]
        numbers.extend(_plain_numbers(block) or _numbers(block, lines_before))
        begin, lines_before = end, lines_before + block.count(b"\n")
    offsets, sizes = numbers[0::2], numbers[1::2]
    _check_entries(offsets, sizes)
    ends = array("q", map(operator.add, offsets, sizes))
    return TextTable(path, b"", memoryview(offsets), memoryview(ends), _NO_RECORDS)


def _plain_numbers(block: bytes) -> list[int] | None:
    """The quick way, for lines exactly as tfrecord2idx writes them."""
    separators = block.translate(None, b"0123456789")
    if (
        separators != b" \n" * (len(separators) // 2)
        or not block.endswith(b"\n")
        or _LONG_NUMBER.search(block)
    ):
        return None
    words = block.split()
    return list(map(int, words)) if len(words) == len(separators) else None


def _numbers(block: bytes, lines_before: int) -> Iterator[int]:
    for number, line in enumerate(block.split(b"\n"), lines_before + 1):
        entry = _ENTRY.fullmatch(line.strip())
        if not entry:
            shown = line[:40].decode(errors="replace")
            raise MalformedIndex(f"is not an index, or is cut: line {number} is {shown!r}, not 'OFFSET SIZE'")
        if entry[1]:
            yield from (int(entry[1]), int(entry[2]))


def _check_entries(offsets: array[int], sizes: array[int]) -> None:
    expected = 0
    for number, (offset, size) in enumerate(zip(offsets, sizes, strict=True)):
        if offset != expected and (offset < 0 or (expected > 1 << 32 and offset == expected - (1 << 32))):
            raise MalformedIndex(f"has offsets that wrapped at 32 bits: entry {number} says {offset}")
        if size < FRAMING_SIZE:
            raise MalformedIndex(f"gives entry {number} a size of {size}, and no record is under 16 bytes")
        expected = offset + size


class TextTable(IndexTable):
    """The text lists any records of one file, and says nothing of that file. `attach` fills its entry in."""

    @property
    def subset(self) -> memoryview | bytes:
        return b"" if self._is_prefix else self.begins

    def listed(self) -> Iterator[tuple[int, int]]:
        """The offset and the size of each record."""
        return zip(self.begins, map(operator.sub, self.ends, self.begins), strict=True)

    def attach(self, paths: Sequence[str], storage: Storage, rescan: Rescan) -> list[int]:
        self._refuse_several(paths, "give a list or a folder")
        with storage.open(paths[0]) as file:
            if damage := self._describe_unusable(file.path, detect_codec(file.read), file.size):
                raise DamageError(damage)
            first_and_last = [0, len(self.ends) - 1] if self.ends else []
            past_the_end = (record for record, end in enumerate(self.ends) if end > file.size)
            for record in [*islice(past_the_end, 1), *first_and_last]:
                self._check_entry(record, file, rescan)
            self.check_complete(file, rescan)
            footers = b"".join(file.read(self.ends[record] - 4, 4) for record in reversed(first_and_last))
            checksums = fingerprint(file), int.from_bytes(footers, "little")
            sizes = len(self.begins), file.size, file.size
            entry = FileEntry(file.path, *sizes, "none", False, *checksums, 0, 0, (), NO_POINTS)
        self.entries = pack_entry(entry, 0)
        return [0]

    def offsets_of(self, number: int) -> memoryview:
        return self.begins

    def check_complete(self, file: File, rescan: Rescan) -> None:
        """Raises if the index would hide intact records at the file's end."""
        if self._is_prefix and self.ends[-1] < file.size and (damage := self._describe_short(rescan(file))):
            raise DamageError(damage)

    def check_file(self, number: int, file: File, rescan: Rescan, was_touched: bool) -> None:
        attached = self.entry(number, file.path)
        if not attached.is_current(file) and (file.size != attached.stored_size or not rescan(file).damage):
            problem = f"the data file has changed since it was opened with {self.path}"
            message = f"{problem}. Index it and open it again"
            raise DamageError(Damage(file.path, "index_mismatch", 0, file.size, 0, message))

    def diagnose(self, number: int, record: int, offset: int, size: int, actual: FileIndex) -> Damage | None:
        return diagnose_entry(self.path, record, offset, size, actual)

    def mismatches(self, actual: FileIndex, storage: Storage) -> Iterator[Damage]:
        if damage := self._describe_unusable(
            actual.path, actual.codec, actual.data_size if actual.intact else 0
        ):
            yield damage
            return
        fits = True
        for record, (offset, size) in enumerate(self.listed()):
            damage = diagnose_entry(self.path, record, offset, size, actual)
            if damage and damage.kind == "index_mismatch":
                fits = False
                yield damage
                if offset == actual.data_size:
                    return  # the entries after it would only say the same
        if fits and (damage := self._describe_short(actual)):
            yield damage

    def names_besides(self, paths: Sequence[str], storage: Storage) -> list[str]:
        self._refuse_several(paths, "name a folder of them")
        return []

    def records_between(self, number: int, begin: int, end: int) -> list[int]:
        first, last = (bisect_left(self._by_offset, at, key=self.begins.__getitem__) for at in (begin, end))
        return sorted(self._by_offset[first:last])

    @cached_property
    def _by_offset(self) -> array[int]:
        return array("q", sorted(range(len(self.begins)), key=self.begins.__getitem__))

    @cached_property
    def _is_prefix(self) -> bool:
        """Whether the entries run from offset 0 without a gap."""
        return bool(self.begins) and self.begins[0] == 0 and self.begins[1:] == self.ends[:-1]

    def _describe_short(self, actual: FileIndex) -> Damage | None:
        """Any other subset was chosen by somebody, but a prefix is what a cut or a stale index looks like."""
        if not self._is_prefix:
            return None
        listed, first_unlisted = len(self.begins), bisect_left(actual.boundaries, self.ends[-1])
        if not any(run and run.stop > first_unlisted for run in actual.intact_runs()):
            return None
        problem = (
            f"stops after {listed} of {actual.intact} records: it is cut, or records were appended since "
            f"(to read only the first, use ds[:{listed}])"
        )
        return mismatch(actual.path, self.path, problem, self.ends[-1], actual.data_size, listed)

    def _refuse_several(self, paths: Sequence[str], cure: str) -> None:
        if len(paths) > 1:
            raise ValueError(f"{self.path} is a DALI text index, which describes one file; {cure}")

    def _describe_unusable(self, data: str, codec: Codec, size: int) -> Damage | None:
        if codec != "none":
            problem = f"is DALI text, which cannot describe a {codec}-compressed file"
            return mismatch(data, self.path, problem, 0, size)
        return mismatch(data, self.path, "is empty", 0, size) if size and not self.ends else None

    def _check_entry(self, record: int, file: File, rescan: Rescan) -> None:
        """Damage that leaves the entry inside the file is left to the read, which may skip it."""
        offset, size = self.begins[record], self.ends[record] - self.begins[record]
        inside = offset + size <= file.size
        if inside and is_header_for(file.read(offset, HEADER_SIZE), size):
            return
        damage = diagnose_entry(self.path, record, offset, size, rescan(file))
        if damage and (damage.kind == "index_mismatch" or not inside):
            raise DamageError(damage)
