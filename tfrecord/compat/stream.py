"""Which of a file's records the other package's programs get.

A `Dataset` needs every record's offset before it gives the first. The programs served here expect the first
record at once, and use an index only to choose where to start and stop.
"""

from __future__ import annotations

import mmap
import os
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Buffer
from tfrecord.base.text import decode_text
from tfrecord.base.urls import as_path
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, MAX_PAYLOAD_SIZE, header_is_sound
from tfrecord.scan.forward import NoRecordAt, read_forward
from tfrecord.scan.scanner import ScanOptions, scan_file
from tfrecord.storage import Path, Storage
from tfrecord.storage.files import File
from tfrecord.storage.local import LocalFile

MIN_STRING_SIZE = MIN_RECORD_SIZE = 64 << 10  # for a string to be read apart from its record
BLOCK_SIZE, PEEK_SIZE = 8 << 20, 1 << 10

Shard = tuple[int, int]  # its number, and how many there are


class ReadError(DamageError, RuntimeError):
    """Programs for the other package catch a RuntimeError where a file is cut."""


class Block(NamedTuple):
    """Framed records that lie side by side from the start of `data`, which is at `offset` in the file."""

    path: str
    offset: int
    data: memoryview
    starts: Integers
    sizes: Integers
    apart: Mapping[int, bytes] = {}  # large strings that `data` lacks, by their offsets in it

    @property
    def buffer(self) -> Buffer:
        return np.frombuffer(self.data, np.uint8)

    def payloads(self, rows: slice | Integers = slice(None)) -> Iterator[memoryview]:
        for start, string in self.apart.items():
            self.data[start : start + len(string)] = string
        begins = self.starts[rows] + HEADER_SIZE
        ends = begins + self.sizes[rows] - FRAMING_SIZE
        return map(self.data.__getitem__, map(slice, begins.tolist(), ends.tolist()))

    def strings(self, starts: Integers, sizes: Integers) -> Iterator[bytes]:
        places = map(slice, starts.tolist(), (starts + sizes).tolist())
        if self.apart:
            return (self.apart.get(each.start) or bytes(self.data[each]) for each in places)
        return map(bytes, map(self.data.__getitem__, places))


def read_blocks(
    data_path: Path, index_path: Path | None, shard: Shard | None, for_values: bool
) -> Iterator[Block]:
    """A shard is a run of neighbouring records. An index without a shard gives a random starting point."""
    if shard is not None and not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be (number, count) with 0 <= number < count, not {shard!r}")
    with Storage().open(as_path(data_path)) as file:
        indexed = IndexedFile(file, index_path)
        for start, end in indexed.ranges(shard):
            yield from indexed.blocks(start, end, for_values)


def read_large(file: LocalFile, offset: int, end: int) -> Iterator[Block]:
    """Reads large strings straight into `bytes` of their own, for as long as that pays and all is sound."""
    goal = 0  # so that the first block comes soon
    while header_is_sound(header := file.read(offset, HEADER_SIZE)):
        size = int.from_bytes(header[:8], "little") + FRAMING_SIZE
        if size > min(end - offset, MAX_PAYLOAD_SIZE) or (goal == 0 and size < MIN_RECORD_SIZE):
            return
        _keep_freed_strings()
        # Most of it is never touched, and numpy would ask for huge pages.
        data = memoryview(mmap.mmap(-1, min(max(size, goal), end - offset), mmap.MAP_PRIVATE))
        bounds, strings = _native.read_sparse(file.fd, offset, data, MIN_STRING_SIZE, PEEK_SIZE)
        if (records := len(bounds) - 1) == 0:
            return
        yield Block(file.path, offset, data, np.array(bounds[:-1]), np.diff(bounds), strings)
        if sum(map(len, strings.values())) < records * MIN_RECORD_SIZE // 2:
            return
        offset, goal = offset + bounds[-1], BLOCK_SIZE


@cache
def _keep_freed_strings() -> None:
    """glibc keeps twice the largest block that it has freed. With less, strings keep getting new pages."""
    np.empty(3 * BLOCK_SIZE, np.uint8)


class IndexedFile:
    """A file, and the offsets that its text index lists, if it has one. They count uncompressed bytes."""

    def __init__(self, file: File, index_path: Path | None) -> None:
        self._file, self._index = file, os.fsdecode(index_path or "")
        self._listed = np.zeros(0, np.int64) if index_path is None else self._load_index()

    def ranges(self, shard: Shard | None) -> list[tuple[int, int | None]]:
        """The last range has no end, so that records which the index does not list are read too."""
        if shard is None and len(self._listed):
            middle = int(self._listed[np.random.randint(len(self._listed))])
            return [(middle, None), (0, middle)]
        number, count = shard or (0, 1)
        if count == 1 and len(self._listed) == 0:
            return [(0, None)]
        offsets = np.sort(self._listed)
        if len(offsets) == 0:
            offsets = np.frombuffer(scan_file(self._file, ScanOptions()).boundaries, np.int64)[:-1]
        first, last = (len(offsets) * each // count for each in (number, number + 1))
        start = int(offsets[first]) if len(offsets) else 0
        if number == count - 1:
            return [(start, None)]
        return [(start, int(offsets[last]))] if first < last else []

    def blocks(self, start: int, end: int | None, for_values: bool) -> Iterator[Block]:
        """The records before any damage come out first."""
        reached, records = start, 0
        if for_values and isinstance(file := self._file, LocalFile):
            for each in read_large(file, start, file.size if end is None else min(end, file.size)):
                yield each
                reached, records = reached + int(each.sizes.sum()), records + len(each.sizes)
        try:
            for chunk in read_forward(self._file, reached, end):
                if isinstance(chunk, Damage):
                    raise ReadError(chunk)
                yield Block(
                    self._file.path, chunk.offset, chunk.data, chunk.bounds[:-1], np.diff(chunk.bounds)
                )
                reached, records = chunk.offset + chunk.size, records + chunk.count
        except NoRecordAt as wrong:
            raise self._mismatch(
                f"lists offset {wrong.offset}, where no record starts", wrong.offset, wrong.record
            ) from None
        if end is None and reached <= (last := int(self._listed.max(initial=-1))):
            problem = f"lists offset {last}, but the data ends at {reached} (if it was cut, fetch it again)"
            raise self._mismatch(problem, reached, records)

    def _load_index(self) -> Integers:
        with open(self._index, "rb") as index:
            content = index.read()
        try:
            text = decode_text(content, self._index)
            offsets = (
                np.loadtxt(text.splitlines(), np.int64, usecols=0, ndmin=1)
                if text.strip()
                else np.zeros(0, np.int64)
            )
        except ValueError as error:
            raise self._mismatch(f"is no text index ({str(error)[:100]})") from None
        if offsets.min(initial=0) < 0:
            raise self._mismatch("has a negative offset")
        if len(offsets) == 0 and any(read_forward(self._file)):
            raise self._mismatch("is empty")
        return offsets

    def _mismatch(self, problem: str, offset: int = 0, record: int = 0) -> ReadError:
        cure = shlex.join(["python", "-m", "tfrecord.tools.tfrecord2idx", self._file.path, self._index])
        message = f"{self._index} {problem}. Rebuild it with `{cure}`"
        return ReadError(Damage(self._file.path, "index_mismatch", offset, offset, record, message))
