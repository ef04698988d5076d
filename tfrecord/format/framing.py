"""A record is its length, a CRC of the length, the payload, and a CRC of the payload."""

from __future__ import annotations

from tfrecord import _native

HEADER_SIZE = 12
FRAMING_SIZE = 16
MAX_PAYLOAD_SIZE = 2**31 - 1


def unframe(record: bytes) -> bytes:
    return record[HEADER_SIZE : HEADER_SIZE - FRAMING_SIZE]


def header_is_sound(header: bytes) -> bool:
    return len(header) >= 12 and _native.masked_crc32c(header[:8]) == int.from_bytes(header[8:12], "little")


def is_header_for(header: bytes, framed_size: int) -> bool:
    return header_is_sound(header) and int.from_bytes(header[:8], "little") == framed_size - FRAMING_SIZE
