"""The fuzz target for both index parsers: whatever the bytes, they give an index or MalformedIndex."""

import codecs
import contextlib
import gzip
import zlib
from unittest import mock

from tfrecord._native import crc32c
from tfrecord.index import binary, text
from tfrecord.index.binary import HEADER, SECTION
from tfrecord.index.table import MalformedIndex
from tfrecord.inflate import seek

# The data file that seek points are tried on.
STORED = {"gzip": gzip.compress(b"0123" * 10, mtime=0) * 3, "zlib": zlib.compress(b"0123" * 10) * 3}
HEADER_SIZE = {"gzip": 10, "zlib": 2}


def fuzz_index(data):
    with contextlib.suppress(MalformedIndex):
        if data.startswith(binary.MAGIC):
            check_binary(resealed(data))
        else:
            check_text(data)
    with contextlib.suppress(MalformedIndex):
        check_binary(data)


def resealed(data):
    """With its size and checksums made right, so that a mutation reaches the code behind them."""
    if len(data) < HEADER.size:
        return data
    image = bytearray(data)
    magic, version, flags, _, count, _ = HEADER.unpack_from(image)
    end = min(len(image), HEADER.size + count * SECTION.size)
    for at in range(HEADER.size, end - SECTION.size + 1, SECTION.size):
        tag, _, offset, size = SECTION.unpack_from(image, at)
        SECTION.pack_into(image, at, tag, crc32c(image[offset : offset + size + -size % 8]), offset, size)
    header = HEADER.pack(magic, version, flags, len(image), count, 0)[:-4]
    return header + crc32c(header + image[HEADER.size : end]).to_bytes(4, "little") + image[HEADER.size :]


def check_binary(image):
    index = binary.parse("index", image, mapped=True)
    files = index.files_with_crcs(range(len(index.names)), index.names)
    assert sum(file.records + 1 for file in files) == len(index.slots)
    assert index.damage.keys() == {number for number, file in enumerate(files) if file.damage}
    paths = [f"/{name}" for name in index.names]
    assert index.find_reusable(paths, mock.Mock(absolute=str)).keys() == set(paths)
    for file in files:
        assert len(list(file.intact_entries())) == file.intact
        check_spans(file)
    again = binary.parse("index", b"".join(binary.encode(files, index.root, index.names)))
    assert again.files_with_crcs(range(len(again.names)), again.names) == files
    binary.parse("index", image)


def check_spans(file):
    """Any checksum passes, so that a mutation reaches the inflater."""
    if stored := STORED.get(file.codec):
        with mock.patch.object(seek, "_checksum", lambda crc, window, point, end: point.crc):
            for number in range(len(file.seek_points)):
                with contextlib.suppress(seek.SpanMismatch):
                    span = seek.Span(
                        lambda at, size: stored[at : at + size], file.codec, file.seek_points, number, 120
                    )
                    span.inflate_into(memoryview(bytearray(40)))


def check_text(data):
    entries = entries_of(data)
    assert all(offset >= 0 and size >= 16 for offset, size in entries)
    assert entries_of(b"".join(text.encode(entries))) == entries
    if b"\0" not in data and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # The comment takes the parser off its quick way.
        assert entries_of(data + b"\n#") == entries


def entries_of(data):
    return list(text.parse("index", data).listed())
