"""Reads records' large strings straight into `bytes` of their own, which spares them a copy.

It is a shortcut past the forward reader, which takes over at the first record that is not plainly sound.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import suppress

from tfrecord import _native
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, MAX_PAYLOAD_SIZE, header_is_sound
from tfrecord.scan.forward import LocalContent
from tfrecord.storage.local import LocalFile

MIN_STRING_SIZE = 64 << 10
MIN_RECORD_SIZE = 256 << 10
BLOCK_RECORDS, MAX_BLOCK_SIZE = 16, 16 << 20
PEEK_SIZE = 1 << 10

_FOOTER_SIZE = FRAMING_SIZE - HEADER_SIZE
# The tags of the fields around a string: in an Example, and in a SequenceExample's feature lists.
_ROUTES = b"\x0a\x0a\x12\x0a\x0a", b"\x12\x0a\x12\x0a\x0a\x0a"
_ON_THE_WAY = {route[:length] for route in _ROUTES for length in range(len(route))}


class SparseBlock:
    """The sound records that fit in `data`, which lacks the bytes of `strings`. Both count from `offset`."""

    def __init__(self, file: LocalFile, offset: int, data: memoryview) -> None:
        self.data, self.bounds, self.strings = data, [0], dict[int, bytes]()
        self._file, self._content, self._offset, self._filled = file, LocalContent(file), offset, 0
        with suppress(EOFError):
            while end := self._read_record(self.bounds[-1]):
                self.bounds.append(end)

    def _read_record(self, start: int) -> int | None:
        """Its end, if it is sound."""
        self._fill(at := start + HEADER_SIZE)
        header = bytes(self.data[start:at])
        footer = at + int.from_bytes(header[:8], "little")
        if not header_is_sound(header) or (end := footer + _FOOTER_SIZE) > len(self.data):
            return None
        crc = 0
        for begin, size in self._find_strings(at, footer, b""):
            self.strings[begin] = string = self._file.read(self._offset + begin, size)
            crc, at = _native.crc32c(string, _native.crc32c(self.data[at:begin], crc)), begin + size
            self._filled = max(self._filled, at)
        self._fill(end)
        stored = int.from_bytes(self.data[footer:end], "little")
        return end if _native.masked_crc32c(self.data[at:footer], crc) == stored else None

    def _find_strings(self, at: int, end: int, route: bytes) -> Iterator[tuple[int, int]]:
        """Among the fields of one message, up to the first that is not a tag of one byte and a length."""
        while end - at >= MIN_STRING_SIZE:
            self._fill(at + 6)
            tag, size = self.data[at], 0
            for count, byte in enumerate(self.data[at + 1 : at + 6]):
                size |= (byte & 0x7F) << 7 * count
                if byte < 0x80:
                    break
            at += count + 2
            if tag & 0x87 != 2 or byte >= 0x80 or size > end - at:
                return
            if size >= MIN_STRING_SIZE:
                if (inner := route + bytes([tag])) in _ON_THE_WAY:
                    yield from self._find_strings(at, at + size, inner)
                elif inner in _ROUTES:
                    yield at, size
            at += size

    def _fill(self, end: int) -> None:
        if end > self._filled:
            part = self.data[self._filled : end + PEEK_SIZE]
            self._filled += self._content.read_into(self._offset + self._filled, part)
            if end > self._filled:
                raise EOFError


def read_large(file: LocalFile, offset: int, end: int) -> Iterator[SparseBlock]:
    """From `offset` on, for as long as it pays. The first block has one record, so that it comes soon."""
    count = 1
    while header_is_sound(header := file.read(offset, HEADER_SIZE)):
        size = int.from_bytes(header[:8], "little") + FRAMING_SIZE
        if size > min(end - offset, MAX_PAYLOAD_SIZE) or (count == 1 and size < MIN_RECORD_SIZE):
            return
        room = min(max(size, min(count * max(size, MIN_RECORD_SIZE), MAX_BLOCK_SIZE)), end - offset)
        # Most of it is never touched, and numpy would ask for huge pages.
        block = SparseBlock(file, offset, memoryview(mmap.mmap(-1, room, mmap.MAP_PRIVATE)))
        if (records := len(block.bounds) - 1) == 0:
            return
        yield block
        if sum(map(len, block.strings.values())) < records * MIN_RECORD_SIZE // 2:
            return
        offset, count = offset + block.bounds[-1], BLOCK_RECORDS
