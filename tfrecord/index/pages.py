"""The large part of a remote index, fetched as it is needed, in pages that each have a checksum."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from tfrecord import _native
from tfrecord.base.machine import usable_memory
from tfrecord.base.process import PerProcess
from tfrecord.base.workers import in_order
from tfrecord.errors import DamageError
from tfrecord.index.diagnosis import mismatch
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import Read

PAGE_SIZE = 32 << 10  # the checksums of ten billion records then take 10 MB
MAX_RUN = 32  # pages in a request
MAX_REQUESTS = 32
MEMORY_SHARE = 1 / 32


def checksum_pages(pieces: Iterable[bytes | memoryview], page_size: int) -> Iterator[int]:
    crc = filled = 0
    for piece in pieces:
        rest = memoryview(piece)
        while filled + len(rest) >= page_size:
            yield _native.crc32c(rest[: page_size - filled], crc)
            rest, crc, filled = rest[page_size - filled :], 0, 0
        crc, filled = _native.crc32c(rest, crc), filled + len(rest)
    if filled:
        yield crc


class Pages:
    """For any number of threads. The pages that came first are dropped when they take too much memory."""

    def __init__(self, path: str, read: Read, span: range, page_size: int, crcs: Sequence[int]) -> None:
        self._path, self._read, self._span, self.page_size, self._crcs = path, read, span, page_size, crcs
        self._held: OrderedDict[int, bytes] = OrderedDict()
        self._max_held = int(usable_memory() * MEMORY_SHARE) // page_size
        self._fetching: PerProcess[threading.Lock] = PerProcess()

    def read(self, offset: int, size: int) -> memoryview:
        """`offset` counts from the first page."""
        numbers = range(offset // self.page_size, -(-(offset + size) // self.page_size))
        return memoryview(b"".join(self.get(numbers)))[offset % self.page_size :][:size]

    def get(self, numbers: Sequence[int]) -> Iterator[bytes]:
        """The pages with these rising numbers."""
        for first in range(0, len(numbers), MAX_RUN * MAX_REQUESTS):
            some = numbers[first : first + MAX_RUN * MAX_REQUESTS]
            pages = {number: page for number in some if (page := self._held.get(number))}
            if missing := [number for number in some if number not in pages]:
                with self._fetching.get(threading.Lock):  # neighbouring batches want the same pages
                    pages |= self._fetch(missing)
            yield from map(pages.__getitem__, some)

    def _fetch(self, numbers: list[int]) -> dict[int, bytes]:
        pages = {number: self._held[number] for number in numbers if number in self._held}
        runs: list[range] = []
        for number in numbers:
            if number in pages or (runs and number in runs[-1]):
                continue
            if runs and runs[-1].stop == number and len(runs[-1]) < MAX_RUN:
                runs[-1] = range(runs[-1].start, number + 1)
            else:
                runs.append(self._reach_ahead(number))
        for fetched in in_order(self._fetch_run, runs, min(len(runs), MAX_REQUESTS)):
            pages |= fetched
            self._held |= fetched
            while len(self._held) > self._max_held:
                self._held.popitem(last=False)
        return pages

    def _reach_ahead(self, number: int) -> range:
        """A loop in stored order gets as many pages as it has gone through."""
        behind = list(takewhile(self._held.__contains__, range(number - 1, number - MAX_RUN, -1)))
        ahead = range(number, min(number + len(behind) + 1, len(self._crcs)))
        return ahead[: len(list(takewhile(lambda each: each not in self._held, ahead)))]

    def _fetch_run(self, run: range) -> dict[int, bytes]:
        size = self.page_size
        span = self._span[run.start * size : run.stop * size]

        def is_sound(content: bytes) -> bool:
            return list(checksum_pages([content], size)) == list(self._crcs[run.start : run.stop])

        content = confirmed(lambda: self._read(span.start, len(span)), is_sound, self._path)
        if not is_sound(content):
            problem = f"is corrupt: its bytes {span.start} to {span.stop} fail their checksum"
            raise DamageError(mismatch(self._path, self._path, problem))
        return {number: content[at * size : (at + 1) * size] for at, number in enumerate(run)}
