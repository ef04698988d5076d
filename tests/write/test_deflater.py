"""What the extension's zlib-ng writes, Python's zlib reads."""

import random
import zlib

import pytest

from tfrecord import _native
from tfrecord.inflate.deflate import WINDOW_BITS
from tfrecord.write.deflater import Deflater

NOISE = random.Random(0).randbytes(200_000)
# At one of the last sizes, the output exactly fills the extension's scratch buffer of 32 KiB.
CONTENTS = [b"", b"a", bytes(1 << 20), NOISE, *(NOISE[:size] for size in range(32_740, 32_770))]


@pytest.mark.parametrize("codec", WINDOW_BITS)
def test_whole_streams(codec):
    for content in CONTENTS:
        assert zlib.decompress(_native.deflate(content, WINDOW_BITS[codec]), WINDOW_BITS[codec]) == content


@pytest.mark.parametrize("codec", WINDOW_BITS)
def test_pieces_make_one_stream(codec):
    deflater = Deflater(codec)
    pieces = [deflater.compress(memoryview(content)) for content in CONTENTS]
    assert zlib.decompress(b"".join([*pieces, deflater.finish()]), WINDOW_BITS[codec]) == b"".join(CONTENTS)


def test_a_piece_refers_to_the_one_before():
    deflater, piece = Deflater("gzip"), memoryview(NOISE[:20_000])
    assert len(deflater.compress(piece)) > 20_000
    assert len(deflater.compress(piece)) < 500
