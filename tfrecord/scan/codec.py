"""Tells plain files from gzip and zlib ones by their content.

A plain file can begin with any magic number, and a compressed one can hold plain records, which gzip stores
as they are if they do not shrink. So the decision rests on what a sound file of the other kind cannot show.
"""

from __future__ import annotations

from tfrecord import _native
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE, header_is_sound
from tfrecord.inflate.deflate import RAW_DEFLATE, Codec, member_starts, starts_like_a_member
from tfrecord.scan.members import has_a_header, is_followed_as_a_member, member_at
from tfrecord.storage.files import Read

_COMPRESSED: tuple[Codec, ...] = ("gzip", "zlib")
TRIAL_SIZE = 1 << 20
MAX_SEARCHED = 128 << 20  # for a second member, where the first has lost its start

_HEADER_SIZES = {"gzip": 10, "zlib": 2}


def detect_codec(read: Read) -> Codec:
    head = read(0, 16)
    is_framed = header_is_sound(head)
    magic: Codec = next((each for each in _COMPRESSED if starts_like_a_member(head, each)), "none")
    if magic == "none":
        if is_framed or len(head) < HEADER_SIZE:
            return "gzip" if head == b"\x1f\x8b" else "none"
        return next((each for each in _COMPRESSED if _has_lost_its_header(read, each)), "none")

    member = member_at(read, magic, 0, 1024)
    if is_framed:  # a gzip header has room for a time, which can make it pass for a record's
        return magic if header_is_sound(member.head) and not _second_header_is_sound(read, head) else "none"
    if header_is_sound(member.head):
        return magic
    member = member_at(read, magic, 0, TRIAL_SIZE)
    if member.is_sound or member.end >= TRIAL_SIZE or header_is_sound(member.head):
        return magic
    # Whichever it is, it is damaged near its start.
    if _second_header_is_sound(read, head):
        return "none"
    return magic if magic == "gzip" or len(head) < HEADER_SIZE or member.end >= len(head) else "none"


def codec_of_a_later_member(read: Read) -> Codec:
    """For a file with no sound beginning. A member inside a payload would be followed by a CRC."""
    for codec in _COMPRESSED:
        for start in member_starts(read, codec, 1, MAX_SEARCHED):
            member = member_at(read, codec, start)
            if (
                member.is_sound
                and is_followed_as_a_member(read, codec, member.end)
                and has_a_header(member.head)
            ):
                return codec
    return "none"


def _second_header_is_sound(read: Read, head: bytes) -> bool:
    length = int.from_bytes(head[:8], "little")
    return length < 1 << 24 and header_is_sound(read(length + FRAMING_SIZE, HEADER_SIZE))


def _has_lost_its_header(read: Read, codec: Codec) -> bool:
    """Whether blocks of records follow where the codec's header would end."""
    _, _, data = _native.Inflate(RAW_DEFLATE).inflate(read(_HEADER_SIZES[codec], 1024), HEADER_SIZE)
    return header_is_sound(data)
