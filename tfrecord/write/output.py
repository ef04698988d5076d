"""Records to one file or to shards, which appear whole when they are committed, or not at all."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from tfrecord import _native
from tfrecord.base.urls import add_suffix, without_secrets
from tfrecord.inflate.deflate import Codec
from tfrecord.storage import Storage
from tfrecord.write.deflater import Deflater
from tfrecord.write.drafts import Drafts

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

MAX_SHARDS = 9_999_999  # as many as `name@N` reads
DEAL_SIZE = 256 << 10  # records are collected until they take this much
MIN_PIECE_SIZE, MAX_PIECE_SIZE = 4 << 10, 256 << 10  # what a shard compresses and writes at a time
PIECES_SIZE = 64 << 20  # of all shards together
DISCARD_TIMEOUT = 2.0  # seconds to wait for another thread's write, which a pipe can hold up for ever


class State(Enum):
    OPEN = auto()
    BUSY = auto()  # an interrupt that strikes anywhere leaves it so, and then nothing is committed
    FAILED = auto()
    DISCARDED = auto()
    COMMITTED = auto()


def shard_paths(path: str, count: int) -> list[str]:
    if count > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS}, not {count}")
    return [add_suffix(path, f"-{number:05}-of-{count:05}") for number in range(count)]


class ShardedOutput:
    """Deals records out in turn to `paths`, which lie in one folder.

    Threads may share it, and the records of one call stay together. After a failure, all calls fail.
    """

    def __init__(
        self, paths: list[str], storage: Storage, codec: Codec = "none", *, overwrite: bool = True
    ) -> None:
        self._name = without_secrets(paths[0]) + (" (with its other shards)" if len(paths) > 1 else "")
        self._drafts = Drafts(paths, storage, overwrite)
        piece_size = min(MAX_PIECE_SIZE, max(MIN_PIECE_SIZE, PIECES_SIZE // len(paths)))
        self._shards = [Shard(partial(self._drafts.write, n), codec, piece_size) for n in range(len(paths))]
        self._undealt, self._turn = bytearray(), 0
        self._state, self._is_unwanted, self._process = State.OPEN, False, os.getpid()
        self._lock = threading.RLock()  # so that a signal handler which comes back in is refused, not stuck

    @property
    def is_open(self) -> bool:
        """Whether this process has yet to commit or discard it."""
        return self._state in (State.OPEN, State.BUSY) and self._process == os.getpid()

    def write_payloads(self, payloads: Iterable[Buffer]) -> None:
        self.write_framed(_native.frame(list(payloads)))

    def write_to(self, shard: int, data: memoryview) -> None:
        """Takes any of one shard's bytes, for a caller that divides all the records among them itself."""
        self._check_process()
        with self._lock:
            if self._state is not State.OPEN or self._is_unwanted:
                raise self._refusal()
            self._run(partial(self._shards[shard].write, data), State.OPEN)

    def write_framed(self, records: Buffer) -> None:
        """Takes any number of whole records, end to end. Their CRCs are not checked."""
        self._check_process()
        data = memoryview(records)
        with self._lock:
            if self._state is not State.OPEN or self._is_unwanted:
                raise self._refusal()
            if len(self._undealt) + data.nbytes < DEAL_SIZE:
                self._undealt.extend(data)
            else:
                self._run(partial(self._deal, data.cast("B")), State.OPEN)

    def commit(self) -> None:
        """Does nothing once it has been committed or discarded."""
        self._check_process()
        with self._lock:
            if self._state in (State.BUSY, State.FAILED):
                raise self._refusal()
            if self._state is State.OPEN and not self._is_unwanted:
                self._run(self._finish, State.COMMITTED)

    def discard(self) -> None:
        if self._process != os.getpid():
            return  # the files are the parent's
        self._is_unwanted = True  # threads that wait for the lock now give up at once
        is_locked = self._lock.acquire(timeout=DISCARD_TIMEOUT)
        try:
            if self._state is State.OPEN:
                self._state = State.DISCARDED
            self._drafts.discard()
        finally:
            if is_locked:
                self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.commit()
        else:
            self.discard()

    def _check_process(self) -> None:
        """It comes before the lock, which another thread may have held at the fork."""
        if self._process != os.getpid():
            raise RuntimeError(
                f"{self._name} is being written by process {self._process}, and what a forked worker adds "
                "would be lost; give each worker a Writer of its own, or send its records to the parent"
            )

    def _refusal(self) -> Exception:
        if self._state in (State.BUSY, State.FAILED):
            return OSError(f"{self._name} was not written, because a write failed or was interrupted")
        return ValueError(f"the Writer of {self._name} is closed")

    def _run(self, step: Callable[[], None], then: State) -> None:
        try:
            self._state = State.BUSY
            step()
            self._state = then
        except BaseException:
            self._state = State.FAILED
            self._drafts.discard()
            raise

    def _deal(self, more: memoryview) -> None:
        undealt, self._undealt = self._undealt, bytearray()
        for records in (memoryview(undealt), more):
            if len(self._shards) == 1:
                self._shards[0].write(records)
                continue
            count, shares = _native.deal(records, len(self._shards))
            for number, share in enumerate(shares, self._turn):
                self._shards[number % len(self._shards)].write(memoryview(share))
            self._turn += count

    def _finish(self) -> None:
        self._deal(memoryview(b""))
        for shard in self._shards:
            shard.finish()
        self._shards.clear()
        self._drafts.commit()
        self._drafts.discard()  # what is left is temporary


class Shard:
    """Cuts one file's bytes into equal pieces, so that they compress alike however they were handed over."""

    def __init__(self, write: Callable[[Buffer], None], codec: Codec, piece_size: int) -> None:
        self._write, self._piece_size = write, piece_size
        self._deflater = None if codec == "none" else Deflater(codec)
        self._piece = bytearray()

    def write(self, data: memoryview) -> None:
        room = self._piece_size - len(self._piece)
        self._piece.extend(data[:room])
        if len(data) >= room:
            end = len(data) - (len(data) - room) % self._piece_size
            self._write_pieces(memoryview(self._piece))
            self._write_pieces(data[room:end])
            self._piece = bytearray(data[end:])

    def finish(self) -> None:
        self._write_pieces(memoryview(self._piece))
        if self._deflater:
            self._write(self._deflater.finish())

    def _write_pieces(self, data: memoryview) -> None:
        if self._deflater:
            for start in range(0, len(data), self._piece_size):
                self._write(self._deflater.compress(data[start : start + self._piece_size]))
        elif data:
            self._write(data)
