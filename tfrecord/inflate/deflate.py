"""What gzip and zlib streams look like. A file is members, each a header, blocks and a trailer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Literal

from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage.files import Read

Codec = Literal["none", "gzip", "zlib"]

WINDOW_BITS = {"gzip": 31, "zlib": 15}  # zlib's way to name a wrapper
RAW_DEFLATE = -15
WINDOW_SIZE = 32 << 10  # how far back a block may refer
TRAILER_SIZE = {"gzip": 8, "zlib": 4}

SEARCH_SIZE = 128 << 10

# The states of `_native.Inflate`.
GOING, BETWEEN_BLOCKS, FINISHED, CORRUPT = range(4)

_ZLIB_METHODS = bytes(range(0x08, 0x80, 0x10))  # one for each size of window
_ZLIB_FLAGS = bytes(
    {flags for method in _ZLIB_METHODS for flags in range(-(method << 8) % 31, 256, 31) if not flags & 32}
)
_ZLIB_START = b"[%s](?=[%s])" % (re.escape(_ZLIB_METHODS), re.escape(_ZLIB_FLAGS))


def starts_like_a_member(data: bytes, codec: Codec, at: int = 0) -> bool:
    if codec == "gzip":
        return data.startswith(b"\x1f\x8b\x08", at)
    header = data[at : at + 2]
    return len(header) == 2 and header[0] in _ZLIB_METHODS and int.from_bytes(header, "big") % 31 == 0


def member_starts(read: Read, codec: Codec, begin: int, end: float = math.inf) -> Iterator[int]:
    """The offsets from `begin` up to `end` at which the bytes look like a member's first."""
    pattern = re.compile(rb"\x1f\x8b\x08" if codec == "gzip" else _ZLIB_START)
    while begin < end and (block := read(begin, SEARCH_SIZE + 2)):
        stop_if_cancelled()
        for match in pattern.finditer(block):
            if match.start() < min(SEARCH_SIZE, end - begin) and starts_like_a_member(
                block, codec, match.start()
            ):
                yield begin + match.start()
        begin += SEARCH_SIZE
