"""Finds the index of each data file: where the user says it is, beside the data, or in the user's cache."""

from __future__ import annotations

import errno
import hashlib
import os
import shlex
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from tfrecord.base.messages import warn
from tfrecord.base.progress import Progress
from tfrecord.base.urls import add_suffix, join, signed_form
from tfrecord.errors import DamageError
from tfrecord.index import files
from tfrecord.index.diagnosis import Rescan
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.index.table import IndexTable
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.jobs import for_each_file
from tfrecord.shards.side_files import INDEX_SUFFIXES
from tfrecord.storage import Storage


class IndexedFiles(NamedTuple):
    """Some of a data set's files (`positions`), and what one index has on them (`numbers`)."""

    source: IndexTable
    positions: list[int]
    numbers: list[int]
    storage: Storage
    # If the index was found and not named: each file's stamp when it was checked against the index.
    stamps: list[int] | None = None

    def marked_as_damaged(self) -> list[int]:
        """The positions of the files in which the index marks damage."""
        damaged = self.source.damage
        return [at for at, number in zip(self.positions, self.numbers, strict=True) if number in damaged]


def discover(
    paths: list[str], named: str | list[str] | None, storage: Storage, rescan: Rescan
) -> list[IndexedFiles]:
    """Covers every path. `named` is an index file, a list with one for each path, or a folder of them."""
    if named is None:
        return _find_each(paths, storage)
    if isinstance(named, str) and storage.at(named).is_folder(named):
        folder = named
        named = list(for_each_file(lambda data, _: index_in(folder, data, storage), paths))
    if isinstance(named, str):
        index = files.load(named, storage, paths[0], use="alone")
        return [IndexedFiles(index, list(range(len(paths))), index.attach(paths, storage, rescan), storage)]
    if len(named) != len(paths):
        raise ValueError(
            f"{len(paths)} data files need as many indexes, not {len(named)}, or one for the set"
        )
    data_of = dict(zip(named, paths, strict=True))
    loaded = for_each_file(lambda path, _: files.load(path, storage, data_of[path], _use_for(paths)), named)
    return [
        IndexedFiles(index, [position], index.attach([paths[position]], storage, rescan), storage)
        for position, index in enumerate(loaded)
    ]


def load_or_scan(data: str, storage: Storage, options: ScanOptions) -> FileIndex:
    """The index beside a file if that is current, or else a scan that is not cached."""
    if found := load_beside(data, storage):
        return found.source.file(0, data)
    with storage.open(data) as file:
        return index_file(file, options)


def load_beside(data: str, storage: Storage, use: files.Use = "among many") -> IndexedFiles | None:
    """The index beside a file, if that is current."""
    index = _load_if_sound(add_suffix(data, INDEX_SUFFIXES["binary"]), storage, use)
    if index is None or len(index.names) != 1:
        return None
    with storage.open(data) as file:
        is_current = index.entry(0, data).is_current(file)
        return IndexedFiles(index, [0], [0], storage, [file.stamp]) if is_current else None


def make_part(index: FileIndex, storage: Storage) -> IndexedFiles:
    """For a data set of this one file."""
    return IndexedFiles(_encode_in_memory([index], [storage.absolute(index.path)]), [0], [0], storage)


def find_reusable(path: str, data: Sequence[str], storage: Storage) -> dict[str, FileIndex]:
    """What the index at `path` says of these files, if it is sound and lacks no section. It may be stale."""
    index = _load_if_sound(path, storage, use="check")
    found = index.find_reusable(data, storage) if index else {}
    return {
        name: each for name, each in found.items() if each.crcs is not None and not each.lacks_seek_points
    }


def find_crcs(paths: list[str], storage: Storage) -> list[FileIndex]:
    """For files whose own index lacks the payloads' CRCs. It costs one pass, which is cached."""
    return _load_cached(paths, storage, with_crcs=True)[0].files_with_crcs(range(len(paths)), paths)


def index_in(folder: str, data: str, storage: Storage) -> str:
    stem = join(folder, os.path.basename(data))
    # The first release named an index after the URL with its signature.
    for name in dict.fromkeys([stem, join(folder, os.path.basename(signed_form(data)))]):
        for suffix in INDEX_SUFFIXES.values():
            if storage.at(folder).exists(add_suffix(name, suffix)):
                return add_suffix(name, suffix)
    message = f"No index for {data}; write one with `tfrecord index --index-dir {shlex.quote(folder)}`"
    raise FileNotFoundError(errno.ENOENT, message, stem + INDEX_SUFFIXES["binary"])


def index_files(
    paths: list[str], storage: Storage, options: ScanOptions, stamped: bool = False
) -> Generator[FileIndex, None, None]:
    """Scans the files on several threads, under a progress bar."""

    def build(path: str, threads: int) -> FileIndex:
        with storage.open(path) as file:
            built = index_file(file, replace(options, threads=threads, on_progress=progress.within(path)))
        progress.advance(path)
        return replace(built, stamp=file.stamp) if stamped else built

    with Progress(paths, "indexing") as progress, closing(for_each_file(build, paths)) as indexes:
        yield from indexes


def cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TFRECORD_CACHE_DIR") or os.path.join(home, "tfrecord")


def _use_for(paths: list[str]) -> files.Use:
    return "alone" if len(paths) == 1 else "among many"


def _load_if_sound(path: str, storage: Storage, use: files.Use) -> IndexTable | None:
    try:
        return files.load(path, storage, use=use)
    except (OSError, DamageError):
        return None


def _find_each(paths: list[str], storage: Storage) -> list[IndexedFiles]:
    beside = list(for_each_file(lambda data, _: load_beside(data, storage, _use_for(paths)), paths))
    parts = [found._replace(positions=[at]) for at, found in enumerate(beside) if found]
    if rest := [position for position, found in enumerate(beside) if not found]:
        cached, stamps = _load_cached([paths[position] for position in rest], storage)
        parts.insert(0, IndexedFiles(cached, rest, list(range(len(rest))), storage, stamps))
    return parts


def _load_cached(paths: list[str], storage: Storage, with_crcs: bool = False) -> tuple[IndexTable, list[int]]:
    """One index for all these files, in their order, and their stamps. Only changed files are scanned."""
    absolute = [storage.absolute(path) for path in paths]
    name = hashlib.blake2b(os.fsencode("\0".join(absolute)), digest_size=16).hexdigest()
    path = os.path.join(cache_folder(), name + INDEX_SUFFIXES["binary"])

    def look() -> tuple[IndexTable | None, list[int]]:
        """With the stamps of the files for which that index is current, and 0 for the others."""
        index = _load_if_sound(path, storage, use="alone")
        if not index or len(index.names) != len(paths) or (with_crcs and index.read_crcs() is None):
            return None, [0] * len(paths)
        cached = {data: index.entry(number, data) for number, data in enumerate(paths)}

        def stamp_if_current(data: str, _: int) -> int:
            with storage.open(data) as file:
                indexed = cached[data]
                is_current = indexed.stamp == file.stamp and indexed.is_current(file)
                return file.stamp if is_current and not indexed.lacks_seek_points else 0

        return index, list(for_each_file(stamp_if_current, paths))

    index, stamps = look()
    if index and all(stamps):
        return index, stamps
    with locked(path + ".lock"):
        index, stamps = look()  # another process may have built it meanwhile
        if index and all(stamps):
            return index, stamps
        stale = [data for data, stamp in zip(paths, stamps, strict=True) if not stamp]
        built = iter(list(index_files(stale, storage, ScanOptions(), stamped=True)))
        kept = index.files_with_crcs(range(len(paths)), paths) if index else []
        entries = [kept[number] if stamp else next(built) for number, stamp in enumerate(stamps)]
        try:
            files.write(path, files.encode(entries, "binary", absolute, os.path.abspath(path)), storage)
            index = files.load(path, storage, paths[0], use="alone")
        except OSError as error:
            warn(f"the index cannot be cached ({error}); set TFRECORD_CACHE_DIR to a writable folder")
            index = _encode_in_memory(entries, absolute)
    return index, [entry.stamp for entry in entries]


def _encode_in_memory(entries: list[FileIndex], absolute: list[str]) -> IndexTable:
    return files.parse("the index in memory", b"".join(files.encode(entries, "binary", absolute, "/")))


@contextmanager
def locked(path: str) -> Iterator[None]:
    """The lock only saves work, so where none can be had, everybody builds."""
    from tfrecord.storage.output import hold_lock  # late, since most opens find their index

    with ExitStack() as stack:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            stack.enter_context(hold_lock(path))
        yield
