"""Records to one file or to shards, which appear whole when they are committed, or not at all."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import Enum, auto
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.base.process import Owner
from tfrecord.base.urls import address_of, as_path, folder_of
from tfrecord.inflate.deflate import Codec
from tfrecord.storage import Storage
from tfrecord.storage.output import Output
from tfrecord.write.deflater import Deflater
from tfrecord.write.sets import CutBySize, GrowingSet, refuse_older_set

Result = TypeVar("Result")

DEAL_SIZE = 256 << 10  # records are collected until they take this much
MIN_PIECE_SIZE, MAX_PIECE_SIZE = 4 << 10, 256 << 10  # what a shard compresses and writes at a time
PIECES_SIZE = 64 << 20  # of all shards together
DISCARD_TIMEOUT = 2.0  # seconds to wait for another thread's write, which a pipe can hold up for ever

_CODECS: dict[str, Codec] = {
    "none": "none",
    "": "none",  # this and the capitals are TensorFlow's names
    "gzip": "gzip",
    "GZIP": "gzip",
    "zlib": "zlib",
    "ZLIB": "zlib",
}

_latest: WeakValueDictionary[str, ShardedOutput] = WeakValueDictionary()  # the one begun last, for each name


class State(Enum):
    OPEN = auto()
    BUSY = auto()  # an interrupt that strikes anywhere leaves it so, and then nothing is committed
    FAILED = auto()
    KEPT = auto()  # as a draft, which can still be committed
    DISCARDED = auto()
    COMMITTED = auto()


def choose_codec(path: str, compression: str | None) -> Codec:
    """Unless a compression is given, a name that ends in `.gz` means gzip."""
    if compression is None:
        return "gzip" if address_of(path).lower().endswith(".gz") else "none"
    if not isinstance(compression, str) or compression not in _CODECS:
        raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
    return _CODECS[compression]


class ShardedOutput(AbstractContextManager["ShardedOutput"]):
    """Deals records out in turn to `paths`: one file, or the shards of a set. It makes their folder.

    With `shard_bytes`, the one path is a set's name, and each shard is filled before the next is begun.
    Threads may share it, and the records of one call stay together. After a failure, all calls fail.
    """

    def __init__(
        self,
        paths: list[str],
        storage: Storage,
        codec: Codec = "none",
        *,
        overwrite: bool = True,
        shard_bytes: int | None = None,
    ) -> None:
        paths = [as_path(path) for path in paths]
        self.name = paths[0] + (" (with its other shards)" if len(paths) > 1 else "")
        storage.at(paths[0]).make_folder(folder_of(paths[0]) or ".")
        self._output: Output | GrowingSet
        if shard_bytes is None:
            self._output = storage.create(*paths, durable=True, overwrite=overwrite)
            self._give_names = partial(self._output.publish, partial(refuse_older_set, paths, storage))
            try:
                refuse_older_set(paths, storage)
            except BaseException:
                self._output.undo()
                raise
        else:
            self._output = GrowingSet(paths[0], storage, overwrite)
            self._give_names = partial(self._output.publish)
        self._cutter = None if shard_bytes is None else CutBySize(shard_bytes)
        self._codec = codec
        self._piece_size = min(MAX_PIECE_SIZE, max(MIN_PIECE_SIZE, PIECES_SIZE // len(paths)))
        self._shards = {number: self._begin_shard(number) for number in range(len(paths))}
        self._undealt, self._turn = bytearray(), 0
        self._state, self._is_unwanted, self._owner = State.OPEN, False, Owner()
        self._lock = threading.RLock()  # so that a signal handler which comes back in is refused, not stuck
        self._key = storage.absolute(paths[0])
        _latest[self._key] = self

    @property
    def is_open(self) -> bool:
        """Whether this process has yet to commit or discard it."""
        return self._state in (State.OPEN, State.BUSY) and self._owner.is_this_process

    @property
    def would_displace(self) -> bool:
        """Whether a commit would replace older data, or take the name from a later writer in this process."""
        return self._output.replaces_data or _latest.get(self._key) is not self

    def write_to(self, shard: int, data: memoryview) -> None:
        """Takes any of one shard's bytes, for a caller that divides all the records among them itself."""
        self._call_alone(self._write_to, shard, data)

    def write_framed(self, records: BytesLike) -> None:
        """Takes any number of whole records, end to end. Their CRCs are not checked."""
        self._call_alone(self._write_framed, memoryview(records))

    def commit(self) -> None:
        """Does nothing once it has been committed or discarded."""
        self._call_alone(self._commit)

    def keep_draft(self) -> str:
        """Completes the files under hidden names, and gives the path that reads them."""
        return self._call_alone(self._keep_draft)

    def is_stuck(self) -> bool:
        """Whether another thread's write goes on for long, as one to a full pipe does."""
        if is_free := self._lock.acquire(timeout=DISCARD_TIMEOUT):
            self._lock.release()
        return not is_free

    def discard(self) -> None:
        if not self._owner.is_this_process or self._state is State.KEPT:
            return  # the files are the parent's, or a message has named them
        self._is_unwanted = True  # threads that wait for the lock now give up at once
        is_locked = self._lock.acquire(timeout=DISCARD_TIMEOUT)
        try:
            if self._state is State.OPEN:
                self._state = State.DISCARDED
            self._output.undo()
        finally:
            if is_locked:
                self._lock.release()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.commit()
        else:
            self.discard()

    def _call_alone(self, step: Callable[..., Result], *args: object) -> Result:
        if not self._owner.is_this_process:  # before the lock, which another thread may have held at the fork
            raise RuntimeError(
                f"{self.name} is being written by the parent process, and what a forked worker adds "
                "would be lost; give each worker a Writer of its own, or send its records to the parent"
            )
        try:  # on Python 3.14, a Ctrl-C at the start of `with lock` leaves the lock held
            self._lock.acquire()
            return step(*args)
        finally:
            try:  # noqa: SIM105 (a call to `suppress` could be interrupted too)
                self._lock.release()
            except RuntimeError:  # the interrupt came before the lock did
                pass

    def _write_to(self, shard: int, data: memoryview) -> None:
        self._require_open()
        self._run(partial(self._append, shard, data), State.OPEN)

    def _write_framed(self, data: memoryview) -> None:
        if self._state is not State.OPEN or self._is_unwanted:  # inline, since each record comes this way
            raise self._refusal()
        if len(self._undealt) + data.nbytes < DEAL_SIZE:
            self._undealt.extend(data)
        else:
            self._run(partial(self._deal, data.cast("B")), State.OPEN)

    def _commit(self) -> None:
        if self._state in (State.BUSY, State.FAILED):
            raise self._refusal()
        if self._state in (State.OPEN, State.KEPT) and not self._is_unwanted:
            self._run(self._publish, State.COMMITTED)

    def _keep_draft(self) -> str:
        self._require_open()
        self._run(self._seal, State.KEPT)
        return self._output.keep_draft()

    def _require_open(self) -> None:
        if self._state is not State.OPEN or self._is_unwanted:
            raise self._refusal()

    def _refusal(self) -> Exception:
        if self._state in (State.BUSY, State.FAILED):
            return OSError(f"{self.name} was not written, because a write failed or was interrupted")
        return ValueError(f"the Writer of {self.name} is closed")

    def _run(self, step: Callable[[], None], then: State) -> None:
        try:
            self._state = State.BUSY
            step()
            self._state = then
        except BaseException:
            self._state = State.COMMITTED if self._output.is_published else State.FAILED
            self._output.undo()
            raise

    def _deal(self, more: memoryview) -> None:
        undealt, self._undealt = self._undealt, bytearray()
        for records in (memoryview(undealt), more):
            if self._cutter:
                bounds = _native.sound_bounds(records).view(np.int64)
                if bounds[-1] != len(records):
                    raise OSError(f"records for {self.name} have changed in memory; suspect this machine")
                for number, first, end in self._cutter.cut(bounds):
                    self._append(number, records[bounds[first] : bounds[end]])
            elif len(self._shards) == 1:
                self._append(0, records)
            else:
                count, shares = _native.deal(records, len(self._shards))
                for number, share in enumerate(shares, self._turn):
                    self._append(number % len(self._shards), memoryview(share))
                self._turn += count

    def _append(self, number: int, data: memoryview) -> None:
        if number not in self._shards:  # the next of a growing set
            self._shards.pop(number - 1).finish()
            self._shards[number] = self._begin_shard(number)
        self._shards[number].write(data)

    def _begin_shard(self, number: int) -> ShardFile:
        return ShardFile(partial(self._output.write, number=number), self._codec, self._piece_size)

    def _seal(self) -> None:
        self._deal(memoryview(b""))
        for shard in self._shards.values():
            shard.finish()
        self._shards.clear()
        self._output.seal()

    def _publish(self) -> None:
        if self._shards:  # or it has been sealed, as a draft
            self._seal()
        self._give_names()


class ShardFile:
    """Cuts one file's bytes into equal pieces, so that they compress alike however they were handed over."""

    def __init__(
        self, write: Callable[[BytesLike], None], codec: Codec, piece_size: int = MAX_PIECE_SIZE
    ) -> None:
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
