"""Reads a file or a pipe from its first record to its last, and numbers the records as a scan does."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from tfrecord.base.messages import place
from tfrecord.errors import Damage
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, MAX_PAYLOAD_SIZE
from tfrecord.inflate.content import Inflated, content_of
from tfrecord.read.chunks import Chunk, Unsound, sound_chunks
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file, warn_of_passing_fault
from tfrecord.storage.files import File, Read
from tfrecord.storage.streams import Pipe, ReadAhead, Source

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


class Stretch(NamedTuple):
    """Intact records in a row, or none, and the damage that comes next."""

    first: int
    offset: int
    end: int
    damage: Damage | None

    def chunks(self, content: Source, path: str) -> Iterator[Chunk]:
        if self.offset < self.end:
            yield from sound_chunks(content, self.offset, self.end, lambda _: changed(path))


class Watched(File):
    """Says where each read starts."""

    def __init__(self, file: File, on_progress: Callable[[int], None]) -> None:
        self.path, self.size, self.stamp = file.path, file.size, file.stamp
        self._read, self._on_progress = file.read_forward(), on_progress

    def read(self, offset: int, size: int) -> bytes:
        self._on_progress(offset)
        return self._read(offset, size)

    def for_scan(self) -> tuple[Source, Read]:
        return ReadAhead(self), self.read

    def close(self) -> None:
        """The file stays its owner's."""


def stretches(scan: Scan) -> Iterator[Stretch]:
    """The scan must have verified the file, and listed all its damage."""
    first = offset = 0
    for damage in scan.damage:
        if damage.end > damage.offset:
            yield Stretch(first, offset, damage.offset, damage)
            first, offset = damage.record + 1, damage.end
        else:  # a fault of the stream, with intact records on both sides
            yield Stretch(first, offset, offset, damage)
    yield Stretch(first, offset, scan.data_size, None)


def changed(path: str) -> OSError:
    message = "It was different when it was read again: it is being changed, or the storage is failing"
    return OSError(errno.EIO, message, path)


def records_of_file(
    file: File, on_progress: Callable[[int], None] | None = None
) -> Iterator[Record | Damage]:
    """A sound file is read once. At the first damage, a scan finds out where the intact records lie."""
    watched = Watched(file, on_progress) if on_progress else file
    number = offset = 0
    with suppress(Unsound):
        for record in _records(file.path, sound_chunks(content_of(watched, detect_codec(file.read))), 0, 0):
            number, offset = record.number + 1, record.end
            yield record
        return
    scan = scan_file(file, ScanOptions(verify=True, keep_offsets=False))
    if not scan.damage:
        warn_of_passing_fault(file.path)
    content = content_of(watched, scan.codec, scan.limits)
    for stretch in stretches(scan):
        rest = stretch if stretch.first >= number else stretch._replace(first=number, offset=offset)
        yield from _records(file.path, rest.chunks(content, file.path), rest.first, rest.offset)
        if stretch.damage:
            yield stretch.damage


def records_of_pipe(path: str, fd: int) -> Iterator[Record | Damage]:
    """It ends with the first damage, since a pipe cannot be scanned and then read again."""
    pipe = Pipe(fd)
    codec = detect_codec(pipe.read)
    content: Source = pipe if codec == "none" else Inflated(pipe.read, codec, rewindable=False)
    number = offset = 0
    try:
        for record in _records(path, sound_chunks(content), 0, 0):
            number, offset = record.number + 1, record.end
            yield record
    except Unsound as unsound:
        yield Damage(path, unsound.kind, offset, offset, number, _PIPE_ENDS)


def _records(path: str, chunks: Iterator[Chunk], number: int, offset: int) -> Iterator[Record]:
    for chunk in chunks:
        if chunk.size - FRAMING_SIZE > MAX_PAYLOAD_SIZE:
            size = sum(map(len, chunk.pieces)) - FRAMING_SIZE  # which raises if it is damaged too
            raise ValueError(f"{place(path, number, offset)} has {size} bytes, and no Example is over 2 GiB")
        data = memoryview(b"".join(chunk.pieces))
        for begin, end in pairwise(chunk.bounds.tolist()):
            yield Record(number, offset + begin, data[begin:end][HEADER_SIZE : HEADER_SIZE - FRAMING_SIZE])
            number += 1
        offset += chunk.size
