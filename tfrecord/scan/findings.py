"""Puts what a scan found into words."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import replace

from tfrecord import _native
from tfrecord.errors import Damage
from tfrecord.format.framing import header_is_sound
from tfrecord.inflate.deflate import Codec
from tfrecord.storage.streams import Fault

CURE = "Fetch the file again, or keep its intact records with `tfrecord repair`"
UNIT = "The offset counts uncompressed bytes"
HEAD_SIZE = 512

_ZIP, _TAR = ("a zip archive", "unpack it first"), ("a tar archive", "unpack it first")
_SNAPPY = "Snappy data", "unpack it with the library that wrote it, or write it again with gzip"
_LOOK_ALIKES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html|head|body)", "an HTML page", "the download failed, so fetch it again"),
    (rb"\s*<(\?xml|Error)", "an XML page, such as a storage error", "the download failed, so fetch it again"),
    (rb"\x89TFIDX", "a binary index file", "name the data file instead"),
    (
        rb"0[ \t,]+\d+\s*(\n|\Z)|(\d+[ \t,]+\d+\r?\n){2}",
        "a DALI text index file",
        "name the data file instead",
    ),
    (rb"PK(\x03\x04|\x05\x06)", *_ZIP),
    (rb"(?s).{257}ustar", *_TAR),
    (rb"PAR1", "a Parquet file", "read it with a Parquet library"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file", "read it with that library"),
    (rb"\x28\xb5\x2f\xfd", "zstd data", "unpack it with `zstd -d`"),
    (rb"BZh[1-9]", "bzip2 data", "unpack it with `bunzip2`"),
    (rb"\xfd7zXZ\x00", "xz data", "unpack it with `unxz`"),
    (rb"\x1f\x8b\x08", "gzip data that was compressed twice", "unpack it once with `gunzip`"),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", *_SNAPPY),
    (rb"\xff\xd8\xff", "a JPEG image", "store images in records with tfrecord.Writer"),
    (rb"\x89PNG", "a PNG image", "store images in records with tfrecord.Writer"),
    (rb"\x00{12,}\Z", "nothing but zeros", "it was never written, so fetch it again"),
    (rb"[\t\n\r -~]{3,}\Z", "text", "check the path, or leave it out with a glob such as '*.tfrecord'"),
)


def look_alike(head: bytes) -> tuple[str, str] | None:
    """What a file that starts with these bytes seems to be, and what to do about it."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    if is_snappy_block(head):
        return _SNAPPY
    return next(((name, cure) for pattern, name, cure in _LOOK_ALIKES if re.match(pattern, head)), None)


def is_snappy_block(head: bytes) -> bool:
    """Hadoop puts two sizes before each block, and TensorFlow one. A block gives its size, then a literal."""
    for start in (8, 4):
        block = re.match(rb"[\x80-\xff]{0,4}[\x01-\x7f]", head[start:])
        if not block or not head[start + block.end() :] or head[start + block.end()] & 3:
            continue
        size = sum((byte & 0x7F) << 7 * number for number, byte in enumerate(block[0]))
        stored, whole = int.from_bytes(head[start - 4 : start], "big"), int.from_bytes(head[:4], "big")
        if (
            size >= 16
            and size // 32 <= stored <= size + size // 6 + 32
            and (start == 4 or size <= whole < 1 << 31)
        ):
            return True
    return False


def with_unit(damage: Damage, codec: Codec) -> Damage:
    """An offset in a compressed file can be larger than the file, so the message says what it counts."""
    return damage if codec == "none" else replace(damage, message=f"{damage.message}. {UNIT}")


def data_crc_damage(path: str, record: int, offset: int, framed: memoryview) -> Damage:
    """For a record that was read by its index entry, and fails its data CRC."""
    stored, computed = int.from_bytes(framed[-4:], "little"), _native.masked_crc32c(framed[12:-4])
    message = f"{_data_crc_message(offset, stored, computed)}. {CURE}"
    return Damage(path, "data_crc", offset, offset + len(framed), record, message)


def _data_crc_message(offset: int, stored: int, computed: int) -> str:
    return (
        f"the payload's CRC is {computed:#010x} but the record stores {stored:#010x} "
        f"(TensorFlow reports offset {offset + 12})"
    )


BAD_EXAMPLE = (
    "both CRCs hold, but the payload is not a well-formed Example, so it was written that way. "
    "`tfrecord inspect` says what the file holds, and Payload() reads any record"
)


def damage_of(
    path: str, scan: _native.ScanResult, faults: list[Fault], head: bytes
) -> tuple[list[Damage], int]:
    """The damage in order, and how much there is, listed or not."""
    flaws = scan.flaws
    damage = [_describe(path, flaw, scan, head) for flaw in flaws]
    count = scan.flaw_count
    starts = [flaw.offset for flaw in flaws]
    between_records = []
    # A stream that fails before its first byte is never read by the scan.
    for fault, record in zip(faults, scan.marked_records or [0] * len(faults), strict=True):
        at = bisect_right(starts, fault.offset) - 1
        if at >= 0 and fault.offset <= damage[at].end and damage[at].kind != "bad_example":
            if damage[at].kind != "compression":
                damage[at] = replace(damage[at], kind=fault.kind, message=f"{fault.message}. {CURE}")
        else:
            count += 1
            message = f"{fault.message}; no record there fails its CRCs, but whole ones may be gone. {CURE}"
            between_records.append(Damage(path, fault.kind, fault.offset, fault.offset, record, message))
    return sorted(damage + between_records, key=lambda each: (each.offset, each.end)), count


def _describe(path: str, flaw: _native.Flaw, scan: _native.ScanResult, head: bytes) -> Damage:
    where = (flaw.offset, flaw.end, flaw.record)
    size = flaw.end - flaw.offset
    seems = (
        look_alike(head) if flaw.cause in ("length_crc", "cut_header") and not header_is_sound(head) else None
    )
    is_container = seems in (_ZIP, _TAR, _SNAPPY)  # which lets the records inside it show through
    seems = seems if flaw.offset == 0 or is_container else None
    if flaw.cause == "bad_example":
        return Damage(path, "bad_example", *where, BAD_EXAMPLE)
    if seems and (not scan.saw_header or is_container):
        return Damage(
            path, "not_tfrecord", *where, f"this is no TFRecord file. It looks like {seems[0]}: {seems[1]}"
        )
    if flaw.cause == "cut_header":
        return Damage(path, "truncated", *where, f"the data ends {size} bytes into a record's header. {CURE}")
    if not scan.saw_header:
        message = "no valid record header anywhere: this is another format, or its only record is damaged"
        return Damage(path, "not_tfrecord", *where, f"{message}. Check the path, or fetch the file again")
    if flaw.cause == "cut_payload":
        message = f"the record needs {flaw.length + 16} bytes and only {scan.size - flaw.offset} are left"
        return Damage(path, "truncated", *where, f"{message}. {CURE}")

    if flaw.cause == "data_crc":
        message = _data_crc_message(flaw.offset, flaw.stored_crc, flaw.computed_crc)
        if flaw.zeros:
            message += ", and zeros stand where the next header should be"
        elif size != flaw.length + 16:
            message += f", and the region is {size} bytes where the header says {flaw.length + 16}"
    elif flaw.zeros:
        message = f"zeros stand where a header should be, and {size} bytes hold no intact record"
    else:
        message = f"the header fails its CRC, and {size} bytes hold no intact record"
        if seems:
            message += f"; the file starts like {seems[0]}"
    return Damage(path, flaw.cause, *where, f"{message}. {CURE}")
