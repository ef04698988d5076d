"""Compresses one shard, in so little memory that thousands can be written at once."""

from __future__ import annotations

import struct
import zlib

from tfrecord import _native
from tfrecord.inflate.deflate import RAW_DEFLATE, WINDOW_SIZE

_HEADERS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "zlib": b"\x78\x9c"}  # without a name or a time
_LAST_BLOCK = b"\x03\0"


class Deflater:
    """One gzip or zlib stream. zlib's state takes 350 KiB, so only the last bytes are kept between pieces."""

    def __init__(self, codec: str) -> None:
        self._is_gzip, self._header = codec == "gzip", _HEADERS[codec]
        self._add_to_checksum = zlib.crc32 if self._is_gzip else zlib.adler32
        self._checksum, self._size, self._window = self._add_to_checksum(b""), 0, b""

    def compress(self, piece: memoryview) -> bytes:
        blocks = _native.deflate(piece, RAW_DEFLATE, self._window)
        self._checksum, self._size = self._add_to_checksum(piece, self._checksum), self._size + len(piece)
        self._window = bytes(piece[-WINDOW_SIZE:])
        return self._take_header() + blocks

    def finish(self) -> bytes:
        if self._is_gzip:
            trailer = struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF)
        else:
            trailer = struct.pack(">I", self._checksum)
        return self._take_header() + _LAST_BLOCK + trailer

    def _take_header(self) -> bytes:
        header, self._header = self._header, b""
        return header
