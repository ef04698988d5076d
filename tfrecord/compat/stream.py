"""Reads a file forward, in blocks of checked records.

A `Dataset` needs every record's offset before it gives the first. The programs served here expect the first
record at once, and use an index only to choose where to start and stop.
"""

from __future__ import annotations

import errno
import os
import shlex
import struct
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, first_true
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, header_is_sound
from tfrecord.inflate.content import content_of
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.scanner import ScanOptions, scan_file, warn_of_passing_fault
from tfrecord.storage import Storage
from tfrecord.storage.files import File
from tfrecord.storage.local import LocalFile, with_path

if TYPE_CHECKING:
    from tfrecord.storage import Path

BLOCK_SIZE = 1 << 20
FIRST_BLOCK_SIZE = 64 << 10  # many programs look at one record only

Shard = tuple[int, int]  # its number, and how many there are

_length_at = struct.Struct("<Q").unpack_from


class ReadError(DamageError, RuntimeError):
    """Programs for the other package catch a RuntimeError where a file is cut."""


class Block(NamedTuple):
    """Framed records that lie side by side from the start of `data`, which is at `offset` in the file."""

    path: str
    offset: int
    data: memoryview
    starts: Integers
    sizes: Integers

    @property
    def buffer(self) -> Buffer:
        return np.frombuffer(self.data, np.uint8)

    def payloads(self, rows: slice | Integers = slice(None)) -> Iterator[memoryview]:
        begins = self.starts[rows] + HEADER_SIZE
        ends = begins + self.sizes[rows] - FRAMING_SIZE
        return map(self.data.__getitem__, map(slice, begins.tolist(), ends.tolist()))


def read_blocks(data_path: Path, index_path: Path | None, shard: Shard | None) -> Iterator[Block]:
    """A shard is a run of neighbouring records. An index without a shard gives a random starting point."""
    if shard is not None and not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be (number, count) with 0 <= number < count, not {shard!r}")
    with Storage().open(os.fsdecode(data_path)) as file:
        stream = Stream(file, index_path)
        if shard is not None:
            yield from stream.shard(*shard)
        elif len(stream.listed):
            middle = int(stream.listed[np.random.randint(len(stream.listed))])
            yield from stream.blocks(middle, None)
            yield from stream.blocks(0, middle)
        else:
            yield from stream.blocks(0, None)


class Content:
    """A file's uncompressed bytes, up to where a compressed stream first fails: records may be gone there."""

    def __init__(self, file: File) -> None:
        codec = detect_codec(file.read)
        self._source = content_of(file, codec)
        self._local = file if codec == "none" and isinstance(file, LocalFile) else None
        self._buffers = BufferPool(2)

    @property
    def has_failed(self) -> bool:
        return bool(self._source.faults)

    def read(self, offset: int, size: int) -> memoryview:
        if self._local is None:
            data = memoryview(bytearray().join(self._source.pieces(offset, size)))
            return data[: max(self._source.faults[0].offset - offset, 0)] if self.has_failed else data
        # Fresh memory for each block would make large records three times as slow.
        data, done = self._buffers.take(max(min(size, self._local.size - offset), 0)).data, 0
        try:
            while done < len(data) and (more := os.preadv(self._local.fd, [data[done:]], offset + done)):
                done += more
        except OSError as error:
            raise with_path(self._local.path, error) from None
        return data[:done]


class Stream:
    """One pass over a file. Offsets count uncompressed bytes."""

    def __init__(self, file: File, index_path: Path | None) -> None:
        self._file, self._index_path = file, index_path
        self._content = Content(self._file)
        self.listed = np.zeros(0, np.int64) if index_path is None else self._load_index(index_path)

    def shard(self, number: int, count: int) -> Iterator[Block]:
        if len(self.listed):
            offsets = np.sort(self.listed)
        elif count == 1:
            offsets = np.zeros(1, np.int64)
        else:
            offsets = np.frombuffer(scan_file(self._file, ScanOptions()).boundaries, np.int64)[:-1]
        first, last = (len(offsets) * each // count for each in (number, number + 1))
        begin = int(offsets[first]) if len(offsets) else 0
        if number == count - 1:
            yield from self.blocks(begin, None)
        elif first < last:
            yield from self.blocks(begin, int(offsets[last]))

    def blocks(self, offset: int, end: int | None) -> Iterator[Block]:
        """The records that start from `offset` up to `end`. Those before any damage come out first."""
        size, failed_at = FIRST_BLOCK_SIZE, None
        while end is None or offset < end:
            data = self._content.read(offset, size)
            block = _sound_records(self._file.path, offset, data, len(data) if end is None else end - offset)
            taken = int(block.sizes.sum())
            next_size = _framed_size(data[taken : taken + HEADER_SIZE])
            if taken:
                yield block
                # Whole records of the next one's size, and a header, leave the least to be read again.
                unit = next_size or BLOCK_SIZE
                offset, size = offset + taken, max(BLOCK_SIZE // unit, 1) * unit + HEADER_SIZE
            elif len(data) == size < next_size:
                size = next_size + HEADER_SIZE
            elif not data and end is None and self._may_end_at(offset):
                return
            else:
                self._raise_damage(offset)
                if failed_at == offset:
                    problem = (
                        "It is intact, yet cannot be read: it is being changed, or the storage is failing"
                    )
                    raise OSError(errno.EIO, problem, self._file.path)
                warn_of_passing_fault(f"{self._file.path} at offset {offset}")
                failed_at = offset
                self._content = Content(self._file)

    def _may_end_at(self, offset: int) -> bool:
        return not self._content.has_failed and offset > int(self.listed.max(initial=-1))

    def _load_index(self, index_path: Path) -> Integers:
        try:
            offsets = np.loadtxt(os.fspath(index_path), np.int64, usecols=0, ndmin=1)
        except ValueError as error:
            raise self._mismatch(0, f"is no text index ({str(error)[:100]})") from None
        if offsets.min(initial=0) < 0:
            raise self._mismatch(0, "has a negative offset")
        if len(offsets) == 0 and self._content.read(0, 1):
            raise self._mismatch(0, "is empty")
        return offsets

    def _raise_damage(self, offset: int) -> None:
        """A scan says why no record could be read here. Returns if one should have been."""
        scan = scan_file(self._file, ScanOptions(verify=True))
        for damage in scan.damage:
            is_in_the_stream = scan.codec != "none" and damage.kind in ("compression", "truncated")
            if damage.offset <= offset and (
                offset < damage.end or is_in_the_stream or damage.end == scan.data_size
            ):
                raise ReadError(damage)
        if (last := int(self.listed.max(initial=-1))) >= scan.data_size:
            problem = (
                f"lists offset {last}, but the data ends at {scan.data_size} (if it was cut, fetch it again)"
            )
            raise self._mismatch(offset, problem, len(scan.boundaries) - 1)
        record = bisect_left(scan.boundaries, offset)
        if self._index_path is not None and offset not in scan.boundaries[record : record + 1]:
            raise self._mismatch(offset, f"lists offset {offset}, where no record starts", record)

    def _mismatch(self, offset: int, problem: str, record: int = 0) -> ReadError:
        data, index = self._file.path, os.fsdecode(self._index_path or "")
        cure = shlex.join(["python", "-m", "tfrecord.tools.tfrecord2idx", data, index])
        message = f"{index} {problem}. Rebuild it with `{cure}`"
        return ReadError(Damage(data, "index_mismatch", offset, offset, record, message))


def _framed_size(header: memoryview) -> int:
    """0 if the header is cut or damaged."""
    return _length_at(header)[0] + FRAMING_SIZE if header_is_sound(bytes(header)) else 0


def _sound_records(path: str, offset: int, data: memoryview, limit: int) -> Block:
    """Those that start before `limit`, up to the first that is not whole in `data` or fails a CRC."""
    bounds, at, size = [0], 0, len(data)
    limit = min(limit, size - HEADER_SIZE)
    while at < limit and (at := at + _length_at(data, at)[0] + FRAMING_SIZE) <= size:
        bounds.append(at)
    edges = np.array(bounds, np.int64)
    starts, sizes = edges[:-1], edges[1:] - edges[:-1]
    status = np.zeros(len(starts), np.uint32)
    _native.check(np.frombuffer(data, np.uint8), starts, sizes, status)
    sound = first_true(status != 0)
    return Block(path, offset, data, starts[:sound], sizes[:sound])
