"""Reads by offset from what is best read forward: a compressed file, a pipe, a remote file."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tfrecord.storage.files import File

MIB = 1 << 20
PIPE_LOOK_BACK = 32 * MIB


class Fault(NamedTuple):
    """The stream failed after giving `offset` bytes."""

    offset: int
    kind: Literal["compression", "truncated"]
    message: str
    member: range  # the stored bytes that the failing member took
    member_offset: int  # where its content starts


class Source(ABC):
    """What the native scan reads; see Source in csrc/source.h."""

    size: int | None = None
    faults: Sequence[Fault] = ()

    @property
    def earliest(self) -> int:
        return 0

    @abstractmethod
    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        """Together they are `size` bytes, unless the data ends first."""

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self.pieces(offset, size))

    def serve(
        self, offset: int, size: int, known_faults: int
    ) -> tuple[list[memoryview], int | None, int, list[int]]:
        """All that the native scan needs of a read, in one call."""
        pieces = list(self.pieces(offset, size))
        return pieces, self.size, self.earliest, [fault.offset for fault in self.faults[known_faults:]]


class InMemory(Source):
    def __init__(self, data: bytes) -> None:
        self._data, self.size = memoryview(data), len(data)

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        yield self._data[offset : offset + size]


class ReadAhead(Source):
    """A file, read in blocks that are worth a request."""

    def __init__(self, file: File, block_size: int = 4 * MIB) -> None:
        self._file, self._block_size, self.size = file, block_size, file.size
        self._blocks: deque[tuple[int, bytes]] = deque(maxlen=2)

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        end = min(offset + size, self._file.size)
        while offset < end:
            start, block = self._block_at(offset)
            if not block:  # the file has shrunk
                return
            piece = memoryview(block)[offset - start : end - start]
            offset += len(piece)
            yield piece

    def _block_at(self, offset: int) -> tuple[int, bytes]:
        for start, block in self._blocks:
            if start <= offset < start + len(block):
                return start, block
        self._blocks.append((offset, self._file.read(offset, self._block_size)))
        return self._blocks[-1]


class Stream(Source):
    """Chunks that arrive in order, of which the latest are kept."""

    def __init__(self, look_back: int) -> None:
        self.faults: list[Fault] = []
        self._look_back = look_back
        self._chunks: deque[bytes] = deque()
        self._begin = self._end = 0

    @abstractmethod
    def _next_chunk(self) -> bytes: ...

    def _seek(self, offset: int) -> None:
        """Makes `offset`, which is not among the kept chunks, reachable by reading on."""
        assert offset > self._end, "this stream cannot go back"

    @property
    def earliest(self) -> int:
        # The margin allows for what a reader takes beyond the byte that it needs.
        return max(0, self._end - self._look_back + 2 * MIB)

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        end = offset + size
        if not self._begin <= offset <= self._end:
            self._seek(offset)
        while offset < end and self._reach(offset):
            start = self._end
            for chunk in reversed(self._chunks):
                start -= len(chunk)
                if start <= offset:
                    break
            piece = memoryview(chunk)[offset - start : end - start]
            offset += len(piece)
            yield piece

    def _reach(self, offset: int) -> bool:
        while self._end <= offset:
            chunk = self._next_chunk() if self._end != self.size else b""
            if not chunk:
                self.size = self._end
                return False
            self._chunks.append(chunk)
            self._end += len(chunk)
            while self._end - self._begin - len(self._chunks[0]) >= self._look_back:
                self._begin += len(self._chunks.popleft())
        return True


class Pipe(Stream):
    def __init__(self, fd: int) -> None:
        super().__init__(PIPE_LOOK_BACK + 2 * MIB)
        self._fd = fd

    def _next_chunk(self) -> bytes:
        parts, missing = [], MIB // 4
        while missing and (part := os.read(self._fd, missing)):
            parts.append(part)
            missing -= len(part)
        return b"".join(parts)

    def keep_less(self) -> None:
        self._look_back = MIB
