"""Inflates gzip and zlib streams from start to end, as far as they can be inflated."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Literal

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.inflate.deflate import (
    BETWEEN_BLOCKS,
    CORRUPT,
    FINISHED,
    GOING,
    WINDOW_BITS,
    Codec,
    member_starts,
)
from tfrecord.inflate.seek import SeekPointBuilder
from tfrecord.storage.files import Read
from tfrecord.storage.streams import Fault

INPUT_SIZE = 128 << 10
OUTPUT_SIZE = 256 << 10  # with more, the allocator gives pages back and faults them in again
MIN_CHUNK = 32 << 10

Limits = Mapping[int, int]  # for each member that is cut, by its start, where the next one begins


class Inflater:
    """Inflates member after member. After a corrupt one, it goes on with the next that it can find."""

    def __init__(
        self, read: Read, codec: Codec, limits: Limits | None = None, points: SeekPointBuilder | None = None
    ) -> None:
        self._read, self._codec, self._limits, self._points = read, codec, limits or {}, points
        self._member: _native.Inflate | None = None  # None between members
        self._member_start = self._member_position = 0
        self._input, self._at = memoryview(b""), 0  # the stored bytes from that offset on
        self._lost = False
        self.position = 0

    def copy(self) -> Inflater:
        """The copy makes no seek points."""
        points, self._points = self._points, None
        twin = copy.copy(self)
        self._points, self._member = points, self._member and self._member.copy()
        return twin

    def restart_at(self, offset: int) -> None:
        """A member begins at this stored offset."""
        self._member, self._input, self._at, self._lost = None, memoryview(b""), offset, False

    def next_chunk(self, report: Callable[[Fault], None]) -> bytes:
        """Empty only at the end."""
        parts: list[bytes] = []
        goal = self.position + MIN_CHUNK
        while self.position < goal:
            stop_if_cancelled()
            if self._member is None and not self._begin_member():
                if self._points:
                    self._points.finish(self.position)
                break
            data, problem = self._inflate()
            parts.append(data)
            if problem:
                taken = range(self._member_start, self._at)
                self._member, self._lost = None, True
                if self._points:
                    self._points.end_span(self.position)
                report(Fault(self.position, *problem, taken, self._member_position))
        return b"".join(parts)

    def _begin_member(self) -> bool:
        if self._lost:
            # A few stray bytes may have been taken for a header, together with the start of a real one.
            gave_nothing = self.position == self._member_position
            start = max(self._member_start + 1, self._at - INPUT_SIZE) if gave_nothing else self._at
            found = self._limits.get(self._member_start) or next_member(self._read, self._codec, start)
            if found is None:
                self._at, self._input = max(self._at, self._member_start + 1), memoryview(b"")
                self._read = lambda offset, size: b""
                return False
            self.restart_at(found)
        self._input = self._input or memoryview(self._read(self._at, INPUT_SIZE))
        if self._input:
            self._member = _native.Inflate(WINDOW_BITS[self._codec])
            self._member_start, self._member_position = self._at, self.position
        return bool(self._input)

    def _inflate(self) -> tuple[bytes, tuple[Literal["compression", "truncated"], str] | None]:
        member, points, limit = self._member, self._points, self._limits.get(self._member_start)
        assert member is not None
        self._input = self._input or memoryview(self._read(self._at, INPUT_SIZE))
        given = self._input if limit is None else self._input[: limit - self._at]
        state, used, data = member.inflate(given, OUTPUT_SIZE, bool(points and points.is_due(self.position)))
        self._input, self._at, self.position = self._input[used:], self._at + used, self.position + len(data)
        if points:
            points.take(given[:used])
            if state == BETWEEN_BLOCKS:
                points.offer(member, self.position, self._at)

        stream = f"the {self._codec} stream"
        if state == FINISHED:
            self._member = None
        elif state == CORRUPT:
            return data, ("compression", f"{stream} is corrupt near byte {self._at} ({member.error()})")
        elif state == GOING and not given and not data:
            if limit is None:
                return b"", ("truncated", f"{stream} is unfinished at byte {self._at}")
            return b"", ("compression", f"{stream} breaks off at byte {limit}, where another begins")
        return data, None


def next_member(read: Read, codec: Codec, begin: int) -> int | None:
    """Compressed bytes are full of false starts, and those fail within a few bytes."""
    trial = _native.Inflate(WINDOW_BITS[codec])
    for start in member_starts(read, codec, begin):
        trial.reset(WINDOW_BITS[codec])
        state, _, data = trial.inflate(read(start, 4096), 1 << 16)
        if state == CORRUPT:
            if fails_only_its_trailer(trial.error()):
                return start
        elif state == FINISHED or len(data) >= 256:
            return start
    return None


def fails_only_its_trailer(message: str) -> bool:
    return "incorrect data check" in message or "incorrect length check" in message
