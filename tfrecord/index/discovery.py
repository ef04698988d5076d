"""Finds the index of each data file: where the user says it is, beside the data, or in the user's cache."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from tfrecord.base.messages import log_event
from tfrecord.base.urls import without_secrets
from tfrecord.errors import DamageError
from tfrecord.index import SUFFIXES, files
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.index.protocol import IndexFile, Rescan
from tfrecord.scan.scanner import ScanOptions, for_each_file
from tfrecord.storage import Storage


class Part(NamedTuple):
    """Some of a data set's files (`positions`), and what one index has on them (`numbers`)."""

    source: IndexFile
    positions: list[int]
    numbers: list[int]
    storage: Storage
    was_found: bool  # not named; it was checked against its files then, and would have been rebuilt

    def marked_as_damaged(self) -> list[int]:
        """The positions of the files in which the index marks damage."""
        damaged = self.source.damaged_files()
        return [at for at, number in zip(self.positions, self.numbers, strict=True) if number in damaged]


def discover(paths: list[str], named: str | list[str] | None, storage: Storage, rescan: Rescan) -> list[Part]:
    """Covers every path. `named` is an index file, a list with one for each path, or a folder of them."""
    if named is None:
        return _found(paths, storage)
    if isinstance(named, str) and storage.at(named).is_folder(named):
        folder = named
        named = list(for_each_file(lambda data, _: index_in(folder, data, storage), paths))
    if isinstance(named, str):
        index = files.load(named, storage, paths[0], use="alone")
        return [Part(index, list(range(len(paths))), index.attach(paths, storage, rescan), storage, False)]
    if len(named) != len(paths):
        raise ValueError(
            f"{len(paths)} data files need as many indexes, not {len(named)}, or one for the set"
        )
    data_of = dict(zip(named, paths, strict=True))
    loaded = for_each_file(lambda path, _: files.load(path, storage, data_of[path], _use_for(paths)), named)
    return [
        Part(index, [position], index.attach([paths[position]], storage, rescan), storage, False)
        for position, index in enumerate(loaded)
    ]


def discover_for_one_use(data: str, storage: Storage, options: ScanOptions) -> Part:
    """The index beside a file if that is current, or else a scan that is not cached."""
    if index := _beside(data, storage, use="among many"):
        return Part(index, [0], [0], storage, True)
    with storage.open(data) as file:
        return Part(
            _in_memory([index_file(file, options)], [storage.absolute(data)]), [0], [0], storage, True
        )


def reusable(path: str, data: Sequence[str], storage: Storage) -> dict[str, FileIndex]:
    """What the index at `path`, if a sound one is there, says of these files. It may be stale."""
    index = _load_if_sound(path, storage, use="check")
    found = index.reusable(data, storage) if index else {}
    return {name: indexed for name, indexed in found.items() if not indexed.lacks_seek_points}


def index_in(folder: str, data: str, storage: Storage) -> str:
    name = without_secrets(data)
    stem = os.path.join(folder, os.path.basename(name))
    # The first release named an index after the URL with its signature.
    for each in dict.fromkeys([stem, os.path.join(folder, os.path.basename(data))]):
        for suffix in SUFFIXES.values():
            if storage.at(folder).exists(each + suffix):
                return each + suffix
    message = f"No index for {name}; write one with `tfrecord index --index-dir {folder}`"
    raise FileNotFoundError(errno.ENOENT, message, stem + SUFFIXES["binary"])


def cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TFRECORD_CACHE_DIR") or os.path.join(home, "tfrecord")


def _use_for(paths: list[str]) -> files.Use:
    return "alone" if len(paths) == 1 else "among many"


def _load_if_sound(path: str, storage: Storage, use: files.Use) -> IndexFile | None:
    try:
        return files.load(path, storage, use=use)
    except (OSError, DamageError):
        return None


def _found(paths: list[str], storage: Storage) -> list[Part]:
    beside = list(for_each_file(lambda data, _: _beside(data, storage, _use_for(paths)), paths))
    parts = [Part(index, [position], [0], storage, True) for position, index in enumerate(beside) if index]
    if rest := [position for position, index in enumerate(beside) if not index]:
        cached = _cached([paths[position] for position in rest], storage)
        parts.insert(0, Part(cached, rest, list(range(len(rest))), storage, True))
    return parts


def _beside(data: str, storage: Storage, use: files.Use) -> IndexFile | None:
    index = _load_if_sound(data + SUFFIXES["binary"], storage, use)
    indexed = index.reusable([data], storage).get(data) if index and index.file_count() == 1 else None
    if indexed is None:
        return None
    with storage.open(data) as file:
        return index if indexed.is_current(file) else None


def _cached(paths: list[str], storage: Storage) -> IndexFile:
    """One index for all these files, in their order. Only the files that have changed are scanned."""
    absolute = [storage.absolute(path) for path in paths]
    name = hashlib.blake2b(os.fsencode("\0".join(absolute)), digest_size=16).hexdigest()
    path = os.path.join(cache_folder(), name + SUFFIXES["binary"])

    def look() -> tuple[IndexFile | None, list[FileIndex | None]]:
        index = _load_if_sound(path, storage, use="alone")
        listed = [each.described_file() for each in index.contents()] if index else []
        cached = dict(zip(paths, listed, strict=True)) if len(listed) == len(paths) else {}

        def if_current(data: str, _: int) -> FileIndex | None:
            with storage.open(data) as file:
                indexed = cached.get(data)
                if indexed and indexed.lacks_seek_points:
                    return None
                return (
                    indexed if indexed and indexed.stamp == file.stamp and indexed.is_current(file) else None
                )

        if not cached:
            return None, [None] * len(paths)
        current = list(for_each_file(if_current, paths))
        return (index if all(current) else None), current

    def build(data: str, threads: int) -> FileIndex:
        with storage.open(data) as file:
            return replace(index_file(file, ScanOptions(threads=threads)), stamp=file.stamp)

    if index := look()[0]:
        return index
    with _locked(path + ".lock"):
        index, current = look()  # another process may have built it meanwhile
        if index:
            return index
        stale = [data for data, kept in zip(paths, current, strict=True) if not kept]
        built = iter(list(for_each_file(build, stale)))
        entries = [kept or next(built) for kept in current]
        try:
            files.write(path, files.encode(entries, "binary", absolute, os.path.abspath(path)), storage)
            return files.load(path, storage, paths[0], use="alone")
        except OSError as error:
            log_event(f"the index cannot be cached ({error}); set TFRECORD_CACHE_DIR to a writable folder")
            return _in_memory(entries, absolute)


def _in_memory(entries: list[FileIndex], absolute: list[str]) -> IndexFile:
    return files.parse("the index in memory", b"".join(files.encode(entries, "binary", absolute, "/")))


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The lock only saves work, so where none can be had, everybody builds."""
    with ExitStack() as stack:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock = stack.enter_context(open(path, "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a child forked meanwhile shares the descriptor
        yield
