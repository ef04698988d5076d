"""The names of a set's shards, which records go to which, and a set whose shards are not counted ahead."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from tfrecord.base.arguments import BytesLike, at_least
from tfrecord.base.arrays import Integers
from tfrecord.base.messages import printable
from tfrecord.base.urls import add_suffix, folder_of, with_address
from tfrecord.shards.paths import MAX_SHARDS
from tfrecord.storage import Storage
from tfrecord.storage.output import Output, lost_to_rival
from tfrecord.storage.scratch import Scratch

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)", re.DOTALL)

Cut = tuple[int, int, int]  # a shard's number, and the first and the end of the records that it gets


def shard_paths(path: str, count: int) -> list[str]:
    if count > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS}, not {count}")
    return [add_suffix(path, f"-{number:05}-of-{count:05}") for number in range(count)]


def plan_paths(path: str, shards: int | None, shard_bytes: int | None) -> list[str]:
    """The files to write. With `shard_bytes` they are not known yet, and this is the set's name."""
    if shards is not None and shard_bytes is not None:
        raise ValueError("give shards or shard_bytes, and not both")
    if shard_bytes is not None:
        at_least(1, "shard_bytes", shard_bytes)
    return [path] if shards is None else shard_paths(path, at_least(1, "shards", shards))


def find_shards(name: str, storage: Storage) -> list[str]:
    """Those of any set of this name, sorted."""
    try:
        files = storage.at(name).entries(folder_of(name) or ".").files
    except (FileNotFoundError, PermissionError):  # then no folder or glob can read them either
        return []
    shards = ((path, _SHARD.fullmatch(os.path.basename(path))) for path in files)
    return sorted(path for path, shard in shards if shard and shard[1] == os.path.basename(name))


def refuse_older_set(paths: list[str], storage: Storage) -> None:
    """Raises if these shards would lie beside a set of their name that has another number of shards."""
    first = _SHARD.fullmatch(paths[0])
    if not first or int(first[3]) != len(paths):  # a lone file may be one shard, of many that others write
        return
    found = find_shards(with_address(paths[0], first[1]), storage)
    if others := set(map(os.path.basename, found)) - set(map(os.path.basename, paths)):
        message = (
            f"{min(others)} is of an older set, and a folder or a glob would read both that and the new one; "
            "remove the older set first, or choose another name"
        )
        raise FileExistsError(errno.EEXIST, printable(message), paths[0])


class CutByCount:
    """The first shards get one record more than the others, where the number does not divide."""

    def __init__(self, records: int, shards: int) -> None:
        self.shards, self._records = shards, records
        self._shard, self._room = -1, 0

    def cut(self, bounds: Integers) -> Iterator[Cut]:
        """Takes the next records, which start at these offsets and end at the last."""
        first = 0
        while first < len(bounds) - 1:
            if not self._room:
                self._shard += 1
                self._room = self._records // self.shards + (self._shard < self._records % self.shards)
            count = min(self._room, len(bounds) - 1 - first)
            self._room -= count
            yield self._shard, first, (first := first + count)


class CutBySize:
    """Begins a new shard before one would pass the limit. A record that is larger gets a shard to itself."""

    def __init__(self, limit: int) -> None:
        self.shards, self._limit, self._used = 1, min(int(limit), 1 << 62), 0

    def cut(self, bounds: Integers) -> Iterator[Cut]:
        first = 0
        while first < len(bounds) - 1:
            if self._used and self._used + bounds[first + 1] - bounds[first] > self._limit:
                self.shards, self._used = self.shards + 1, 0
            fitting = int(bounds.searchsorted(bounds[first] + self._limit - self._used, "right")) - 1
            end = max(first + 1, fitting)
            self._used += int(bounds[end] - bounds[first])
            yield self.shards - 1, first, (first := end)


class GrowingSet:
    """Takes the steps of an `Output`, for shards that are written one after the other.

    Their names hold their number, so they wait in a hidden folder until the last is complete.
    """

    def __init__(self, name: str, storage: Storage, overwrite: bool) -> None:
        self._name, self._storage, self._overwrite = name, storage, overwrite
        self._older = self._stamp_older_sets()
        self.replaces_data = bool(self._older)
        self._scratch, self._count = Scratch(storage, name), 1
        self._output: Output | None = None  # of the latest shard, and then of them all
        self._is_sealed = False
        try:
            self._scratch.begin()
            self._output = storage.create(self._scratch.path_of("0"))
        except BaseException:
            self.undo()
            raise

    @property
    def is_published(self) -> bool:
        return self._is_sealed and self._current.is_published

    def write(self, data: BytesLike, number: int = 0) -> None:
        if number == self._count:
            self._finish_shard()
            self._output = self._storage.create(self._scratch.path_of(str(number)))
            self._count += 1
        self._current.write(data)

    def seal(self) -> None:
        self._finish_shard()
        self._output = self._scratch.hand_over(shard_paths(self._name, self._count), self._overwrite)
        self._is_sealed = True

    def publish(self) -> None:
        """An older set with another number of shards could not be refused earlier, so the work is kept."""
        paths = list(self._current.paths)

        def check() -> None:
            if not self._stamp_older_sets() <= self._older:
                raise lost_to_rival(paths[0])

        check()
        try:
            refuse_older_set(paths, self._storage)
        except FileExistsError as error:
            message = f"{error.strerror}. The new records are kept in {self.keep_draft()}"
            self._output, self._is_sealed = None, False
            raise FileExistsError(error.errno, message, error.filename) from None
        self._current.publish(check)
        self._scratch.remove()

    def undo(self) -> None:
        if self._output:
            self._output.undo()
        self._scratch.remove()

    def keep_draft(self) -> str:
        draft = self._current.keep_draft()
        self._scratch.remove()
        return draft

    @property
    def _current(self) -> Output:
        assert self._output
        return self._output

    def _finish_shard(self) -> None:
        self._current.seal()
        self._current.publish()

    def _stamp_older_sets(self) -> set[tuple[str, int]]:
        """A set's first shard is the last to come, so it stands for the set."""
        storage = Storage(**self._storage.settings())  # one that has seen an object refuses its successor
        stamps = set()
        for path in find_shards(self._name, storage):
            if re.search(r"-0+-of-\d+$", path):
                with suppress(FileNotFoundError, PermissionError), storage.open(path) as file:
                    stamps.add((path, file.stamp))
        return stamps
