"""Fetches large blocks ahead of a loop that reads files in order, so that a batch waits for no request."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial

from tfrecord.base.buffers import BufferPool
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage.files import File
from tfrecord.storage.remote.client import on_a_thread
from tfrecord.storage.remote.watch import TICK
from tfrecord.storage.streams import MIB

BLOCK_SIZE = 4 * MIB
MAX_AHEAD = 16 * MIB
MAX_HELD = 48 * MIB  # enough for two loops
MAX_ENDS = 64  # of recent reads, since threads bring them a little out of order

BUFFERS = BufferPool(2)


class _Block:
    """Gives each of its bytes once. Whoever asks again suspects damage, and must get them from the server."""

    def __init__(self, file: File, span: range) -> None:
        self.path, self.span, self.unread = file.path, span, [span]
        self.samplers: set[int] = set()  # threads, each of which may take samples once
        self._bytes = BUFFERS.take(len(span)).data
        self._filled = on_a_thread(partial(file.read_into, span.start, self._bytes))

    def has_failed(self) -> bool:
        return self._filled.done() and self._filled.exception() is not None

    def find_gap(self, part: range) -> range | None:
        return next((gap for gap in self.unread if gap.start <= part.start and part.stop <= gap.stop), None)

    def mark_read(self, part: range) -> None:
        if gap := self.find_gap(part):
            self.unread.remove(gap)
            self.unread += filter(None, (range(gap.start, part.start), range(part.stop, gap.stop)))

    def wait_for(self, part: range) -> memoryview:
        while not wait([self._filled], TICK).done:
            stop_if_cancelled()
        self._filled.result()
        return self._bytes[part.start - self.span.start : part.stop - self.span.start]


class Lookahead:
    """It begins when a read starts where another ended, and reaches as far ahead as the loop has come."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: deque[_Block] = deque()
        self._ends: deque[tuple[str, int]] = deque(maxlen=MAX_ENDS)
        self._streak = 0  # bytes read in order
        self._finished: str | None = None  # a file that is fetched to its end, so that another comes next

    def read_into(self, file: File, offset: int, target: memoryview, may_lead: bool) -> int:
        span = range(offset, offset + len(target))
        with self._lock:
            for block, part in self._find_parts(file, span):
                if block.has_failed() or not block.find_gap(part):
                    self._blocks.remove(block)
            follows = may_lead and (
                self._find_parts(file, span)
                or (file.path, span.start) in self._ends
                or (span.start == 0 and self._take_turn(file))
            )
            self._ends.append((file.path, span.stop))
            if follows:
                self._streak += len(span)
                self._fetch(file, range(span.start, min(file.size, span.stop + min(self._streak, MAX_AHEAD))))
                if self._find_parts(file, range(file.size - 1, file.size)):
                    self._finished = file.path
            else:
                self._streak = 0
            parts = self._find_parts(file, span)
            for block, part in parts:
                block.mark_read(part)
                if not block.unread:
                    self._blocks.remove(block)
        edges = [offset, *(edge for _, part in parts for edge in (part.start, part.stop)), span.stop]
        for begin, end in zip(edges[::2], edges[1::2], strict=True):
            file.read_into(begin, target[begin - offset : end - offset])  # what lies in no block
        for block, part in parts:
            target[part.start - offset : part.stop - offset] = block.wait_for(part)
        return len(target)

    def expect(self, file: File) -> None:
        """The loop is about to go through this file."""
        if file.size <= BLOCK_SIZE:
            with self._lock:
                self._fetch(file, range(file.size))

    def sample(self, file: File, offsets: Sequence[int], size: int) -> list[bytes] | None:
        """A small file that the loop reads next is compared with its index in the request for its data."""
        whole, thread = range(file.size), threading.get_ident()
        with self._lock:
            if file.size <= BLOCK_SIZE and self._take_turn(file):
                self._fetch(file, whole)
            block = next((block for block, part in self._find_parts(file, whole) if part == whole), None)
            if not block:
                return None
            if block.has_failed() or thread in block.samplers:
                self._blocks.remove(block)
                return None
            block.samplers.add(thread)
        return [bytes(block.wait_for(range(offset, offset + size))) for offset in offsets]

    def _take_turn(self, file: File) -> bool:
        """Whether this is the first other file to be asked for since the loop neared a file's end."""
        is_next = self._finished not in (None, file.path)
        if is_next:
            self._finished = None
        return is_next

    def _find_parts(self, file: File, span: range) -> list[tuple[_Block, range]]:
        parts = [
            (block, range(max(span.start, block.span.start), min(span.stop, block.span.stop)))
            for block in self._blocks
            if block.path == file.path
        ]
        return sorted((each for each in parts if each[1]), key=lambda each: each[1].start)

    def _fetch(self, file: File, span: range) -> None:
        """Begins blocks for the parts of `span` that have none."""
        at = span.start
        later = [block.span for block, _ in self._find_parts(file, range(at, file.size))]
        for present in [*later, range(file.size, file.size)]:
            while at < min(present.start, span.stop):
                self._blocks.append(_Block(file, range(at, min(at + BLOCK_SIZE, present.start))))
                at = self._blocks[-1].span.stop
            at = max(at, present.stop)
        while sum(len(block.span) for block in self._blocks) > MAX_HELD:
            self._blocks.popleft()
