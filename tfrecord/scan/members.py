"""Finds the members of a compressed file that a damaged member before them would swallow.

A member that was cut goes on to take the next one's bytes for its own, often for many kilobytes, until they
stop making sense. A payload may hold a compressed file too, so not every member in those bytes is the file's.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.format.framing import header_is_sound
from tfrecord.inflate.deflate import FINISHED, GOING, WINDOW_BITS, Codec, member_starts, starts_like_a_member
from tfrecord.inflate.inflater import INPUT_SIZE, Inflater, fails_only_its_trailer
from tfrecord.storage.files import Read
from tfrecord.storage.streams import Fault, InMemory

HEAD_SIZE = 256 << 10


class Member(NamedTuple):
    head: bytes  # of its content
    end: int
    is_sound: bool


def member_limits(read: Read, codec: Codec) -> dict[int, int]:
    """For each member that is cut, by its start, where the next one begins."""
    limits: dict[int, int] = {}
    inflater, wasted = Inflater(read, codec), 0

    def look_back(fault: Fault) -> None:
        nonlocal wasted
        taken = fault.member
        # One that ends where a member should has swallowed none, unless it fell into step with a later one.
        ends_well = fails_only_its_trailer(fault.message) and any(
            is_followed_as_a_member(read, codec, taken.stop + unread) for unread in (0, 4)
        )
        for start in member_starts(read, codec, taken.start + 1, taken.stop):
            if wasted > 8 * taken.stop + (64 << 20):
                return  # the time must stay linear, whatever the file holds
            last = first = member_at(read, codec, start)
            while ends_well and last.is_sound and last.end < taken.stop:
                last = member_at(read, codec, last.end)
            if (last.end >= taken.stop or not ends_well) and _belongs_to_the_file(read, codec, first):
                limits[taken.start] = start
                inflater.restart_at(start)
                return
            wasted += last.end - start

    while inflater.next_chunk(look_back):
        pass
    return limits


def member_at(read: Read, codec: Codec, start: int, max_size: float = math.inf) -> Member:
    """Inflates one member, or about its first `max_size` stored bytes."""
    inflate, at, head, size = _native.Inflate(WINDOW_BITS[codec]), start, b"", 1024
    while True:
        stop_if_cancelled()
        state, used, data = inflate.inflate(read(at, size), min(8 * size, HEAD_SIZE))
        at, head, size = at + used, head + data[: HEAD_SIZE - len(head)], min(2 * size, INPUT_SIZE)
        if state != GOING or not (used or data) or at - start >= max_size:
            return Member(head, at, state == FINISHED)


def is_followed_as_a_member(read: Read, codec: Codec, end: int) -> bool:
    following = read(end, 3)
    return starts_like_a_member(following, codec) if following else bool(read(end - 1, 1))


def has_a_header(content: bytes) -> bool:
    return _native.scan(InMemory(content), False, False, False, 0, 1, 1, None).saw_header


def _belongs_to_the_file(read: Read, codec: Codec, member: Member) -> bool:
    if not member.is_sound:
        return header_is_sound(member.head)
    return is_followed_as_a_member(read, codec, member.end) or has_a_header(member.head)
