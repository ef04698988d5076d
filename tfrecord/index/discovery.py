"""Finds the indexes of files that were opened without one: beside the data, or in the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from tfrecord.errors import DamageError, warn
from tfrecord.index import SUFFIXES, files
from tfrecord.index.binary import BinaryIndex
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.index.files import IndexFile
from tfrecord.scanning import ScanOptions, for_each_file
from tfrecord.storage import Storage


def cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TFRECORD_CACHE_DIR") or os.path.join(home, "tfrecord")


def load_binary(path: str, storage: Storage, count: int, may_map: bool) -> IndexFile | None:
    """The binary index of `count` files at `path`, if a sound one is there."""
    try:
        index = files.load(path, storage, may_map=may_map)
    except (OSError, DamageError):
        return None
    return index if isinstance(index.content, BinaryIndex) and len(index.content.names) == count else None


def index_beside(data: str, storage: Storage, may_map: bool) -> IndexFile | None:
    index = load_binary(data + SUFFIXES["binary"], storage, 1, may_map)
    if index is None:
        return None
    assert isinstance(index.content, BinaryIndex)
    with storage.open(data) as file:
        return index if index.content.file(0, data).is_current(file) else None


def current_or_new(data: str, storage: Storage, options: ScanOptions) -> FileIndex:
    """For a look at one file: the index beside it if that is current, or else a scan that is not kept."""
    if (index := index_beside(data, storage, may_map=False)) and isinstance(index.content, BinaryIndex):
        return index.content.file(0, data)
    with storage.open(data) as file:
        return index_file(file, options)


def cached_index(paths: list[str], storage: Storage) -> IndexFile:
    """One index for all these files, in their order. Only the files that have changed are scanned."""
    absolute = [storage.absolute(path) for path in paths]
    name = hashlib.blake2b(os.fsencode("\0".join(absolute)), digest_size=16).hexdigest()
    path = os.path.join(cache_folder(), name + SUFFIXES["binary"])

    def look() -> tuple[IndexFile | None, list[FileIndex | None]]:
        index = load_binary(path, storage, len(paths), may_map=True)
        if index is None:
            return None, [None] * len(paths)
        assert isinstance(index.content, BinaryIndex)
        cached = {data: index.content.file(number, data) for number, data in enumerate(paths)}

        def if_current(data: str, _: int) -> FileIndex | None:
            with storage.open(data) as file:
                return (
                    cached[data]
                    if cached[data].stamp == file.stamp and cached[data].is_current(file)
                    else None
                )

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
        built = iter(
            list(for_each_file(build, [data for data, kept in zip(paths, current, strict=True) if not kept]))
        )
        pieces = list(
            files.encode_binary([kept or next(built) for kept in current], absolute, os.path.abspath(path))
        )
        try:
            files.write(path, pieces, storage)
            return files.load(path, storage, paths[0], may_map=True)
        except OSError as error:
            warn(f"the index cannot be cached ({error}); set TFRECORD_CACHE_DIR to a writable folder")
            return IndexFile("the index in memory", BinaryIndex(b"".join(pieces)))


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
