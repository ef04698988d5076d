"""Writes TFRecord files, and damages them."""

import struct
from itertools import accumulate
from pathlib import Path

try:
    from crc32c import crc32c
except ImportError:  # the GPU check runs without it
    _TABLE = list(range(256))
    for _ in range(8):
        _TABLE = [value >> 1 ^ (0x82F63B78 if value & 1 else 0) for value in _TABLE]

    def crc32c(data):
        if len(data) > 1 << 20:  # too slow here; the core's CRC has its own tests
            from tfrecord._native import crc32c as native

            return native(data)
        crc = 0xFFFFFFFF
        for byte in data:
            crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 0xFF]
        return crc ^ 0xFFFFFFFF


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + masked(packed)


def frame(payload):
    return header(len(payload)) + payload + masked(payload)


def framed(payloads):
    return b"".join(map(frame, payloads))


def boundaries(payloads):
    """Each record's offset, then the size of the file."""
    return list(accumulate((len(payload) + 16 for payload in payloads), initial=0))


def write(path, payloads, compress=bytes):
    Path(path).write_bytes(compress(framed(payloads)))
    return path


def flipped(data, offset, bit=0):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


def flip(path, offset, bit=0):
    """Flips one bit in place; doing it again mends the file."""
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)
        file.seek(offset)
        file.write(flipped(byte, 0, bit))


def spans(damage):
    return [(each.kind, each.offset, each.end, each.record) for each in damage]
