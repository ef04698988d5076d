"""The one forward reader. It needs no index, and checks both CRCs of the very bytes that it yields."""

from __future__ import annotations

import errno
from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.base.buffers import BufferPool
from tfrecord.base.messages import place
from tfrecord.errors import Damage, DamageKind
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, MAX_PAYLOAD_SIZE, header_is_sound
from tfrecord.inflate.content import Inflated, content_of
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import File
from tfrecord.storage.local import LocalFile
from tfrecord.storage.streams import MIB, Pipe, Source

FIRST_READ_SIZE = 64 << 10  # many programs look at one record only
READ_SIZE = MIB
MAX_COPIED_WHOLE = 16 * MIB  # a larger record is copied in pieces, so that it need not fit in memory

_FOOTER_SIZE = FRAMING_SIZE - HEADER_SIZE
_MAX_READ_WHOLE = MAX_PAYLOAD_SIZE + FRAMING_SIZE
_MAX_SIZE = 1 << 62  # so that offsets fit an int64
_PIPE_ENDS = (
    "a pipe is not read past damage. Name the file instead, or give the pipe to `tfrecord validate -`"
)


class Record(NamedTuple):
    number: int
    offset: int
    payload: memoryview

    @property
    def end(self) -> int:
        return self.offset + len(self.payload) + FRAMING_SIZE


@dataclass(frozen=True)
class Chunk:
    """Framed records, end to end: several in one piece, or one large record in many pieces.

    The pieces of a large record can be taken once, before the next chunk. The last raises if the CRC fails.
    """

    bounds: Integers  # where each record starts, from 0, and then the total size
    pieces: Iterable[memoryview]
    first: int = 0  # the number of its first record
    offset: int = 0  # in uncompressed bytes

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    @property
    def data(self) -> memoryview:
        (whole,) = self.pieces
        return whole

    def records(self) -> Iterator[Record]:
        for number, (begin, end) in enumerate(pairwise(self.bounds.tolist()), self.first):
            yield Record(number, self.offset + begin, self.data[begin + HEADER_SIZE : end - _FOOTER_SIZE])

    def part(self, first: int, end: int) -> Chunk:
        """One or more of the records, without a copy."""
        if end - first == self.count:
            return self
        bounds = self.bounds[first : end + 1]
        return Chunk(bounds - bounds[0], [self.data[bounds[0] : bounds[-1]]])

    def take(self, rows: Integers) -> Chunk:
        """A copy of these records. A lone one is copied a piece at a time."""
        starts = self.bounds[rows]
        sizes = self.bounds[rows + 1] - starts
        bounds = offsets_of(sizes)
        if len(rows) == 1:
            record = self.data[starts[0] :][: sizes[0]]
            pieces = (record[at : at + READ_SIZE].tobytes() for at in range(0, len(record), READ_SIZE))
            return Chunk(bounds, map(memoryview, pieces))
        copied = np.empty(bounds[-1], np.uint8)
        _native.copy_ranges(np.asarray(self.data), starts, sizes, copied, bounds[:-1])
        return Chunk(bounds, [copied.data])


class Stop(NamedTuple):
    """The record here fails a check, or the stream does. Only a scan can say how far the damage goes."""

    kind: DamageKind
    record: int
    offset: int


class NoRecordAt(Exception):
    """A read was to start or to end at an offset where no record starts. `record` is the next one."""

    def __init__(self, record: int, offset: int) -> None:
        self.record, self.offset = record, offset


def read_forward(file: File, start: int = 0, end: int | None = None) -> Iterator[Chunk | Damage]:
    """Whole records, and the damage between them. From offset 0, records have the numbers that a scan gives.

    A sound file is read once. At the first damage, a scan finds out where the intact records lie.
    """
    stop = yield from _Content(file, None, whole=True).chunks(0, start, end)
    if stop is None:
        return
    scan = scan_file(file, ScanOptions(verify=True, keep_offsets=start > 0 or end is not None))
    for bound in filter(None, (start, end)):
        record = bisect_left(scan.boundaries, bound)
        is_explained = any(damage.offset <= bound for damage in scan.damage)
        if bound not in scan.boundaries[record : record + 1] and not is_explained:
            raise NoRecordAt(record, bound)
    yield from _around_damage(_Content(file, scan, whole=True), scan, stop.record, stop.offset, end)


def read_scanned(file: File, scan: Scan) -> Iterator[Chunk]:
    """The intact records of a file that `scan` has verified, to be copied. Large ones come in pieces."""
    content = _Content(file, scan, whole=False)
    return (each for each in _around_damage(content, scan, 0, 0, None) if isinstance(each, Chunk))


def read_pipe(path: str, fd: int) -> Iterator[Chunk | Damage]:
    """It ends with the first damage, since a pipe cannot be scanned and then read again."""
    pipe = Pipe(fd)
    codec = detect_codec(pipe.read)
    source: Source = pipe if codec == "none" else Inflated(pipe.read, codec, rewindable=False)
    for each in read_sound(path, source, whole=True):
        if isinstance(each, Stop):
            yield Damage(path, each.kind, each.offset, each.offset, each.record, _PIPE_ENDS)
        else:
            yield each


def make_changed_error(path: str) -> OSError:
    message = "It was different when it was read again: it is being changed, or the storage is failing"
    return OSError(errno.EIO, message, path)


def read_sound(
    path: str,
    source: Source,
    number: int = 0,
    offset: int = 0,
    end: int | None = None,
    *,
    whole: bool,
    is_scanned: bool = False,
) -> Iterator[Chunk | Stop]:
    """From a record's offset up to `end`, or else to the source's end. A `Stop` comes last, if at all.

    Records may be gone where a compressed stream fails, so that is a `Stop` too, unless `is_scanned`.
    """
    buffers, rest, wanted = BufferPool(2), memoryview(b""), FIRST_READ_SIZE
    while offset != end:
        limit = source.size if end is None else end
        room = wanted if limit is None else max(len(rest), min(wanted, limit - offset))
        block = _fill(buffers.take(room).data, rest, source, offset)
        faults = [] if is_scanned else source.faults[:1]
        if fault := next((each for each in faults if end is None or each.offset < end), None):
            block = block[: max(0, fault.offset - offset)]
        is_last = len(block) < wanted
        bounds = _native.sound_bounds(block).view(np.int64)
        chunk = Chunk(bounds, [block[: bounds[-1]]], number, offset)
        if chunk.count:
            yield chunk
        number, offset, rest = number + chunk.count, offset + chunk.size, block[chunk.size :]

        has_header = len(rest) >= HEADER_SIZE
        size = int.from_bytes(rest[:8], "little") + FRAMING_SIZE if has_header else FRAMING_SIZE
        if has_header and not (header_is_sound(bytes(rest[:HEADER_SIZE])) and size < _MAX_SIZE):
            yield Stop("length_crc", number, offset)
        elif len(rest) >= size:
            yield Stop("data_crc", number, offset)
        elif is_last and fault:
            yield Stop(fault.kind, number, offset)
        elif is_last:
            if rest or offset != (source.size if end is None else end):
                yield Stop("truncated", number, offset)
        elif size <= (_MAX_READ_WHOLE if whole else MAX_COPIED_WHOLE):
            # Whole records of the next one's size, and a header, leave the least to be carried over.
            wanted = max(READ_SIZE // size, 1) * size + HEADER_SIZE
            continue
        elif limit is not None and offset + size > limit:
            yield Stop("truncated", number, offset)
        elif whole:
            subject = place(path, number, offset)
            raise ValueError(f"{subject} has {size - FRAMING_SIZE} bytes, and no Example is over 2 GiB")
        else:
            pieces = _pieces_of_large(path, source, offset, size, rest)
            yield Chunk(np.array([0, size]), pieces, number, offset)
            deque(pieces, 0)  # those that the caller did not take
            number, offset, rest = number + 1, offset + size, memoryview(b"")
            wanted = FIRST_READ_SIZE
            continue
        return


class _Content:
    """A file's record bytes. A record that fails is read again from the storage, not from any buffer."""

    def __init__(self, file: File, scan: Scan | None, *, whole: bool) -> None:
        self.path, self._file, self._scan, self._whole = file.path, file, scan, whole
        self._source = self._open()

    def chunks(self, number: int, offset: int, end: int | None) -> Generator[Chunk, None, Stop | None]:
        def read() -> Iterator[Chunk | Stop]:
            is_scanned = self._scan is not None
            return read_sound(
                self.path, self._source, number, offset, end, whole=self._whole, is_scanned=is_scanned
            )

        found = read()

        def read_again() -> Chunk | Stop | None:
            nonlocal found
            self._source = self._open()
            found = read()
            return next(found, None)

        while each := next(found, None):
            if isinstance(each, Stop):
                _, number, offset = each
                subject = f"{self.path} at offset {offset}"
                each = confirmed(read_again, _goes_on, subject, first=each)  # type: ignore[arg-type]
            if not isinstance(each, Chunk):
                return each
            yield each
        return None

    def _open(self) -> Source:
        file, scan = self._file, self._scan
        codec = scan.codec if scan else detect_codec(file.read)
        if codec == "none" and isinstance(file, LocalFile):
            return LocalContent(file)
        return content_of(file, codec, scan.limits if scan else None)


def _goes_on(found: Chunk | Stop | None) -> bool:
    return not isinstance(found, Stop)


def _around_damage(
    content: _Content, scan: Scan, number: int, offset: int, end: int | None
) -> Iterator[Chunk | Damage]:
    """From a record on. The scan must have verified the file, and listed all its damage."""

    def read_up_to(stop: int) -> Iterator[Chunk]:
        if offset < stop and (yield from content.chunks(number, offset, stop)):
            raise make_changed_error(content.path)

    for damage in scan.damage:
        if end is not None and damage.offset >= end:
            break
        if damage.end > damage.offset:  # or else the stream failed between two intact records
            yield from read_up_to(damage.offset)
            number, offset = damage.record + 1, max(offset, damage.end)
        yield damage
    yield from read_up_to(scan.data_size if end is None else end)


class LocalContent(Source):
    """Fills a buffer directly. One more copy would make large records three times as slow."""

    def __init__(self, file: LocalFile) -> None:
        self._file, self.size, self.read_into = file, file.size, file.read_into

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        for start in range(offset, offset + size, READ_SIZE):
            yield memoryview(self._file.read(start, min(READ_SIZE, offset + size - start)))


def _fill(buffer: memoryview, start: memoryview, source: Source, offset: int) -> memoryview:
    """The source's bytes from `offset` on, of which `start` has been read."""
    done = len(start)
    buffer[:done] = start
    if isinstance(source, LocalContent):
        return buffer[: done + source.read_into(offset + done, buffer[done:])]
    for piece in source.pieces(offset + done, len(buffer) - done):
        buffer[done : done + len(piece)] = piece
        done += len(piece)
    return buffer[:done]


def _pieces_of_large(
    path: str, source: Source, offset: int, size: int, start: memoryview
) -> Iterator[memoryview]:
    size -= _FOOTER_SIZE
    start = start[:size]
    crc = _native.crc32c(start[HEADER_SIZE:])
    yield start
    for piece in source.pieces(offset + len(start), size - len(start)):
        crc = _native.crc32c(piece, crc)
        yield piece
    footer = source.read(offset + size, _FOOTER_SIZE)
    if footer != _native.masked_crc32c(b"", crc).to_bytes(_FOOTER_SIZE, "little"):
        raise make_changed_error(path)
    yield memoryview(footer)
