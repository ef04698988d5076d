"""The forms that a path may take, and the files that each stands for."""

from __future__ import annotations

import errno
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, islice, product
from math import prod
from typing import TypeVar

from tfrecord.base.messages import printable, some_of
from tfrecord.base.urls import address_of, as_path, with_address
from tfrecord.base.workers import in_order
from tfrecord.shards import side_files
from tfrecord.storage import Paths, Storage, is_url

MAX_SHARDS = 9_999_999  # that one path may stand for without a listing
MAX_FOLDERS_SEARCHED = 64  # for data that a path passes over
MAX_FILES_TRIED = 3  # in each of those folders

_WILDCARD = re.compile(r"[*?[]")
_SHARDED = re.compile(r"(?P<name>.+)@(?P<count>[1-9]\d{0,6})(?!\d)(?P<suffix>[^/*?[]*)", re.DOTALL)
_BRACES = re.compile(r"\{(?!])(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")  # `[{]` is a plain brace

Result = TypeVar("Result")


@dataclass
class Listing:
    """What one path stands for."""

    path: str
    files: list[str]
    pattern: str | None = None  # the glob that found the files, or None if the path names them
    is_counted: bool = False  # the path says how many files there are, and nobody has looked for each
    left_out: list[str] = field(default_factory=list)  # what is there, but is not data


def as_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        return [as_path(paths)]
    if hasattr(paths, "__tfrecord__"):  # or its records would be taken for paths
        raise TypeError(f"give the paths of the files, not a {type(paths).__name__}")
    listed = list(map(as_path, paths))
    # A set's order differs between ranks.
    return sorted(listed) if isinstance(paths, set | frozenset) else listed


def look_up_each(look_up: Callable[[str], Result], paths: list[str]) -> Iterator[Result]:
    """Even a plain URL costs a request, since it may be a folder's."""
    return in_order(look_up, paths, min(len(paths), 32) if any(map(is_url, paths)) else 1)


def list_path(path: str, storage: Storage) -> list[Listing]:
    """A name that exists means itself, whatever it looks like. Braces give a listing for each alternative."""
    store, address = storage.at(path), address_of(path)
    sharded, is_glob = _SHARDED.fullmatch(address), _WILDCARD.search(address) is not None
    has_braces = _BRACES.search(address) is not None
    if not (sharded or is_glob or has_braces) or is_present(path, storage):
        is_folder = store.is_folder(path)
        return [_list_folders([path], path, escape(address), storage) if is_folder else Listing(path, [path])]
    if sharded:
        name, count, suffix = sharded["name"], int(sharded["count"]), sharded["suffix"]
        shards = [with_address(path, f"{name}-{number:05}-of-{count:05}{suffix}") for number in range(count)]
        if _any_exists(shards, storage):
            return [Listing(path, shards, is_counted=True)]
        if not ((is_glob and suffix) or has_braces):
            raise _not_found(f"No shard such as {shards[0]}", path)
    return _list_alternatives(path, storage) if has_braces else [_list_glob(path, storage)]


def is_present(path: str, storage: Storage) -> bool:
    with suppress(PermissionError):  # which is how a bucket that may not be listed says "absent"
        return storage.at(path).exists(path)
    return False


def is_absent(path: str, storage: Storage) -> bool:
    """False also where the storage will not say."""
    try:
        return not storage.at(path).exists(path)
    except OSError:
        return False


def escape(path: str) -> str:
    """A glob that matches only this path."""
    return re.sub(r"[*?[{]", r"[\g<0>]", path)


def matches(pattern: str, path: str) -> bool:
    """Whether a glob would find a file of this name, if there were one."""

    def match(patterns: list[str], parts: list[str]) -> bool:
        if not (patterns and parts):
            return not (patterns or parts)
        if patterns[0] == "**":
            return any(match(patterns[1:], parts[first:]) for first in range(len(parts) + 1))
        is_alike = parts[0] == patterns[0] or fnmatchcase(parts[0], patterns[0])
        return is_alike and match(patterns[1:], parts[1:])

    return match(*([part for part in each.split("/") if part not in ("", ".")] for each in (pattern, path)))


def _any_exists(files: list[str], storage: Storage) -> bool:
    refusals = []

    def exists(file: str) -> bool:
        try:
            return storage.at(file).exists(file)
        except PermissionError as error:
            refusals.append(error)
            return False

    found = exists(files[0]) or any(look_up_each(exists, files[1:]))
    if refusals and not found:
        raise refusals[0]
    return found


def _list_alternatives(path: str, storage: Storage) -> list[Listing]:
    """As a shell reads `part-{000..099}` and `{a,b}/*`."""
    parts = _BRACES.split(address_of(path))
    choices = [_read_braces(part) if number % 2 else ([part], 0) for number, part in enumerate(parts)]
    if prod(len(items) for items, _ in choices) > MAX_SHARDS:
        raise ValueError(printable(f"{path} stands for more than {MAX_SHARDS:,} names; use a glob"))
    texts = [[str(item).zfill(width) for item in items] for items, width in choices]
    names = [with_address(path, "".join(each)) for each in product(*texts)]
    first = address_of(names[0])
    are_numbered = all(isinstance(items, range) for items, _ in choices[1::2])
    if (
        not are_numbered
        or _WILDCARD.search(first)
        or _SHARDED.fullmatch(first)
        or storage.at(path).is_folder(names[0])
    ):
        return list(chain.from_iterable(look_up_each(lambda name: list_path(name, storage), names)))
    if not _any_exists(names, storage):
        raise _not_found(f"No file such as {names[0]}", path)
    return [Listing(path, names, is_counted=True)]


def _read_braces(text: str) -> tuple[Sequence[object], int]:
    """The alternatives, and the width to which zeros fill them."""
    if "," in text:
        return text.split(","), 0
    bounds = text.split("..")
    first, last = map(int, bounds)
    step = 1 if first <= last else -1
    is_padded = any(bound != str(int(bound)) for bound in bounds)
    return range(first, last + step, step), max(map(len, bounds)) if is_padded else 0


def _list_folders(folders: list[str], asked: str, pattern: str, storage: Storage) -> Listing:
    """`pattern` matches the folders themselves."""
    listed = list(look_up_each(lambda folder: storage.at(folder).entries(folder), folders))
    below = [folder for entries in listed for folder in entries.folders]
    found = [file for entries in listed for file in entries.files]
    listing, deep = _select(asked, found, os.path.join(pattern, "*"), storage), os.path.join(pattern, "**")
    if not listing.files:
        cure = _about_archives(found) or f"a glob with ** also takes subfolders: {shlex.quote(deep)}"
        raise _not_found(f"No data files directly in this folder ({cure})", asked)
    listing.left_out += [os.path.join(folder, "") for folder in filter(side_files.is_side_folder, below)]
    _refuse_data_in(below, asked, deep, storage)
    return listing


def _list_glob(pattern: str, storage: Storage) -> Listing:
    found, address = storage.at(pattern).matches(pattern), address_of(pattern)
    parents = {path.rpartition("/")[0] for path in found.files}
    strayed = {folder for folder in (*parents, *found.folders) if side_files.in_side_folder(folder, pattern)}
    files = [path for path in found.files if path.rpartition("/")[0] not in strayed]
    # A pattern that ends in ** has matched the files of its folders too.
    folders = [] if address.endswith("**") else sorted(set(found.folders) - strayed)
    listing = _select(pattern, files, address, storage)
    if listing.files:
        passed_over = [folder for folder in folders if folder.rstrip("/") not in parents]
        deep = address + "*" if address.rpartition("/")[2] == "*" else os.path.join(address, "**")
        _refuse_data_in(passed_over, pattern, deep, storage)
    elif folders:
        listing = _list_folders(folders, pattern, address, storage)
    else:
        cure = _about_archives(files)
        raise _not_found(f"No data files match ({cure})" if cure else "No data files match", pattern)
    listing.left_out = sorted({*listing.left_out, *found.files}.difference(listing.files))
    return listing


def _select(path: str, files: list[str], pattern: str, storage: Storage) -> Listing:
    kept = side_files.candidates(files)
    doubtful = list(filter(side_files.is_doubtful, kept))
    verdicts = look_up_each(lambda file: side_files.starts_like_data(file, storage), doubtful)
    kept -= {file for file, is_data in zip(doubtful, verdicts, strict=True) if not is_data}
    return Listing(path, sorted(kept), pattern, left_out=sorted(set(files) - kept))


def _about_archives(files: list[str]) -> str | None:
    archives = sorted(filter(side_files.is_archive, files))
    return f"unpack {some_of(archives, 1)} first" if archives else None


def _refuse_data_in(folders: list[str], asked: str, deep_glob: str, storage: Storage) -> None:
    """The files in subfolders may be more of the set, or a copy of it, and only the user knows which."""
    waiting = sorted(folder for folder in folders if not side_files.is_side_folder(folder))
    for _ in range(MAX_FOLDERS_SEARCHED):
        if not waiting:
            return
        with suppress(OSError):  # nobody asked to read this folder
            entries = storage.at(waiting[0]).entries(waiting.pop(0))
            for file in islice(filter(side_files.looks_like_data, sorted(entries.files)), MAX_FILES_TRIED):
                if side_files.starts_like_data(file, storage):
                    raise ValueError(
                        printable(
                            f"{asked} has data in subfolders too, such as {file}. The glob "
                            f"{shlex.quote(deep_glob)} takes those; to leave them out, give a glob that "
                            "matches only the files, such as one that ends in their extension"
                        )
                    )
            waiting += sorted(each for each in entries.folders if not side_files.is_side_folder(each))


def _not_found(message: str, path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, printable(message), path)
