"""Seek points: places inside a compressed file from which inflating can start.

A point lies between two deflate blocks, and its span runs to the next point. Its checksum covers all that the
span's content follows from, so a span that passes gives the bytes that it gave when the file was indexed.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.inflate.deflate import (
    CORRUPT,
    FINISHED,
    RAW_DEFLATE,
    TRAILER_SIZE,
    WINDOW_BITS,
    WINDOW_SIZE,
    Codec,
)
from tfrecord.inflate.spool import SpooledWindows
from tfrecord.storage.files import Read

POINT = struct.Struct("<QQQII")
NO_WINDOW = 0xFFFFFFFF

MIN_SPAN = 512 << 10
MIN_SPAN_WITH_WINDOW = 1792 << 10  # so that the windows take less than 2% of the content
MAX_HELD = 16 << 20  # of a span's stored bytes; a longer span is read twice, to check and to inflate
READ_SIZE = 1 << 20

ReadView = Callable[[int, int], bytes | memoryview]


class Point(NamedTuple):
    offset: int  # in the content
    first_bit: int  # in the stored file
    stored_end: int
    window: int  # the number of the 32 KiB before it among the file's windows, or NO_WINDOW
    crc: int


class Windows(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> bytes: ...


@dataclass(frozen=True)
class SeekPoints:
    packed: bytes = b""
    windows: Windows = field(default=(), compare=False)

    def __len__(self) -> int:
        return len(self.packed) // POINT.size

    def __getitem__(self, number: int) -> Point:
        return Point(*POINT.unpack_from(self.packed, number * POINT.size))

    def __reduce__(self) -> tuple[Any, ...]:
        return SeekPoints, (self.packed, [self.windows[number] for number in range(len(self.windows))])


class SeekPointBuilder:
    """Follows an inflater through a file."""

    def __init__(self, read: Read) -> None:
        self._read, self._packed, self._windows = read, bytearray(), SpooledWindows()
        self._open: tuple[int, int, bytes] | None = None  # the offset, first bit and window of a span
        self._crc = self._stored_size = self._last_byte = self._due = 0
        self.result: SeekPoints | None = None  # once the inflater has reached the end

    def is_due(self, position: int) -> bool:
        return self._open is None or position >= self._due

    def take(self, stored: memoryview) -> None:
        if stored:
            self._crc, self._last_byte = _native.crc32c(stored, self._crc), stored[-1]
            self._stored_size += len(stored)

    def offer(self, member: _native.Inflate, position: int, stored_offset: int) -> None:
        """The inflater stands between two blocks."""
        bits, window = member.unread_bits(), b""
        if self._open and self._needs_window(bits, stored_offset):
            if position < self._open[0] + MIN_SPAN_WITH_WINDOW:
                self._due = min(position + MIN_SPAN, self._open[0] + MIN_SPAN_WITH_WINDOW)
                return
            window = member.window().rjust(WINDOW_SIZE, b"\0")
        self.end_span(position)
        self._open, self._due = (position, 8 * stored_offset - bits, window), position + MIN_SPAN
        shared = bytes([self._last_byte]) if bits else b""
        self._crc, self._stored_size = _native.crc32c(shared), len(shared)

    def end_span(self, position: int) -> None:
        opened, self._open = self._open, None
        if opened and opened[0] < position:
            offset, first_bit, window = opened
            number = self._windows.add(window) if window else NO_WINDOW
            point = Point(offset, first_bit, first_bit // 8 + self._stored_size, number, 0)
            self._packed += POINT.pack(*point[:-1], _checksum(self._crc, window, point, position))

    def finish(self, position: int) -> None:
        self.end_span(position)
        self.result = SeekPoints(bytes(self._packed), self._windows)

    def _needs_window(self, bits: int, stored_offset: int) -> bool:
        """Whether what follows refers to what came before. Incompressible data and new members do not."""
        trial = _native.Inflate(RAW_DEFLATE)
        trial.resume(bits, self._last_byte, b"")
        state, _, data = trial.inflate(self._read(stored_offset, 2 * WINDOW_SIZE), WINDOW_SIZE)
        return state != FINISHED and len(data) < WINDOW_SIZE


class SpanMismatch(Exception):
    """The stored bytes are not those that the seek point was made for."""


class Span:
    """The content from one seek point to the next, which can be inflated forward."""

    def __init__(self, read: ReadView, codec: Codec, points: SeekPoints, number: int, data_size: int) -> None:
        """Checks the stored bytes first, and raises SpanMismatch."""
        point = points[number]
        self.position, self.end = (
            point.offset,
            points[number + 1].offset if number + 1 < len(points) else data_size,
        )
        self._codec, self._at, self._stored_end = codec, point.first_bit // 8, point.stored_end
        self._read = read
        if 0 < self._stored_end - self._at <= MAX_HELD:
            held, first = memoryview(read(self._at, self._stored_end - self._at)), self._at
            self._read = lambda offset, size: held[offset - first : offset - first + size]

        crc, last_byte = 0, b""
        for offset in range(self._at, self._stored_end, READ_SIZE):
            stop_if_cancelled()
            if not (stored := self._stored(offset)):
                raise SpanMismatch
            crc, last_byte = _native.crc32c(stored, crc), last_byte or bytes(stored[:1])
        window = points.windows[point.window] if point.window < len(points.windows) else b""
        if not last_byte or _checksum(crc, window, point, self.end) != point.crc:
            raise SpanMismatch

        bits = -point.first_bit % 8
        self._inflate, self._trailer_size = _native.Inflate(RAW_DEFLATE), TRAILER_SIZE[codec]
        self._inflate.resume(bits, last_byte[0], window)
        self._at += bits > 0

    def inflate_into(self, target: memoryview) -> None:
        done = 0
        while done < len(target):
            stop_if_cancelled()
            state, used, made = self._inflate.inflate_into(self._stored(self._at), target[done:])
            self._at, done = self._at + used, done + made
            if state == FINISHED:
                # The first member was entered without its header, so zlib does not expect its trailer.
                self._at, self._trailer_size = self._at + self._trailer_size, 0
                self._inflate.reset(WINDOW_BITS[self._codec])
            elif done < len(target) and (state == CORRUPT or not (used or made)):
                raise SpanMismatch
        self.position += done

    def _stored(self, offset: int) -> bytes | memoryview:
        return self._read(offset, max(0, min(READ_SIZE, self._stored_end - offset)))


def _checksum(crc_of_stored: int, window: bytes, point: Point, end: int) -> int:
    return _native.crc32c(struct.pack("<4Q", *point[:3], end), _native.crc32c(window, crc_of_stored))
