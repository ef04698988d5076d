"""The forms that `paths` may take."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfrecord.errors import warn
from tfrecord.storage import Storage

if TYPE_CHECKING:
    from typing import TypeAlias

    from tfrecord.storage import Path

    Paths: TypeAlias = Path | Iterable[Path]

_NOT_DATA = (".tfidx", ".idx", ".json", ".txt", ".md", ".crc")
_SHARDED = re.compile(r"(.+)@([1-9]\d{0,6})", re.DOTALL)
_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d{1,7})(?!\d)[^/]*)", re.DOTALL)


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # shards that a folder's `-of-N` sets lack
    counted: set[str] = field(default_factory=set)  # the files that a `name@N` stands for, present or not

    def add(self, path: str, storage: Storage) -> None:
        store = storage.at(path)
        sharded = _SHARDED.fullmatch(path)
        is_pattern = "*" in path or "?" in path or "[" in path
        if store.is_folder(path):
            found = _data_files(store.files_in(path), path, "No data files in this folder")
            self.files += found
            self.gaps += _gaps(found)
        elif not (sharded or is_pattern) or store.exists(path):
            self.files.append(path)
        elif sharded:
            count = int(sharded[2])
            shards = [f"{sharded[1]}-{number:05}-of-{count:05}" for number in range(count)]
            if not any(map(store.exists, shards)):
                raise FileNotFoundError(errno.ENOENT, f"No shard such as {shards[0]}", path)
            self.files += shards
            self.counted.update(shards)
        else:
            self.files += _data_files(store.glob(path), path, "No data files match")

    def about_gaps(self) -> str:
        others = f", and {len(self.gaps) - 1} more" if len(self.gaps) > 1 else ""
        return f"shard {self.gaps[0]} is missing{others}; fetch the whole set, or name the files you mean"


def as_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        return [os.fsdecode(paths)]
    return [os.fsdecode(path) for path in paths]


def expand(paths: Paths, storage: Storage) -> list[str]:
    """The data files that `paths` stands for."""
    listing = Listing()
    for path in as_list(paths):
        listing.add(path, storage)
    if not listing.files:
        raise ValueError("no paths were given")
    if listing.gaps:
        warn(listing.about_gaps())
    return listing.files


def _data_files(paths: list[str], asked: str, complaint: str) -> list[str]:
    names = ((path, path.rpartition("/")[2]) for path in paths)
    kept = {
        path
        for path, name in names
        if name[:1] not in "." and name != "_SUCCESS" and not name.endswith(_NOT_DATA)
    }
    if not kept:
        raise FileNotFoundError(errno.ENOENT, complaint, asked)
    return sorted(kept)


def _gaps(files: list[str]) -> list[str]:
    sets: dict[tuple[str, str, int], list[str]] = {}
    for shard in map(_SHARD.fullmatch, files):
        if shard:
            sets.setdefault((shard[1], shard[3], int(shard[4])), []).append(shard[2])
    gaps = []
    for (prefix, suffix, count), digits in sets.items():
        present, width = set(map(int, digits)), min(map(len, digits))
        first = int(count in present)  # some writers count from 1
        numbers = range(first, first + count)
        gaps += [f"{prefix}{number:0{width}}{suffix}" for number in numbers if number not in present]
    return gaps
