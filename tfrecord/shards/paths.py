"""The forms that `paths` may take."""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from tfrecord.base.messages import log_event, some_of
from tfrecord.base.urls import split_query, without_secrets
from tfrecord.base.workers import in_order
from tfrecord.shards import side_files
from tfrecord.storage import Storage, is_url
from tfrecord.storage.listing import Entries

if TYPE_CHECKING:
    from typing import TypeAlias

    from tfrecord.storage import Path

    Paths: TypeAlias = Path | Iterable[Path]

MAX_FOLDERS_SEARCHED = 32  # for data that a path passes over

_WILDCARD = re.compile(r"[*?[]")
_SHARDED = re.compile(r"(?P<name>.+)@(?P<count>[1-9]\d{0,6})(?!\d)(?P<suffix>[^/*?[]*)", re.DOTALL)
_SHARD = re.compile(
    r"(?P<name>.*)-(?P<number>\d+)-of-(?P<count>\d{1,7})(?!\d)(?P<tag>[^/.]*)(?P<extension>[^/]*)", re.DOTALL
)

Result = TypeVar("Result")


@dataclass
class Listing:
    """What one path stands for."""

    files: list[str]
    counted: bool = False  # the files are those of a `name@N`, present or not
    gaps: list[str] = field(default_factory=list)  # shards that a folder's sets lack
    lengths: dict[str, int] = field(default_factory=dict)  # the records that a TFDS folder declares
    left_out: list[str] = field(default_factory=list)  # what is there, but is not data
    joined_splits: list[str] = field(default_factory=list)  # a warning for each TFDS folder
    remarks: list[str] = field(default_factory=list)  # warnings that hold for every use of the files

    def with_gaps(self) -> list[str]:
        return sorted([*self.files, *self.gaps]) if self.gaps else self.files

    def warnings(self) -> list[str]:
        """For a use that takes the files for one whole data set."""
        if not self.gaps:
            return self.remarks + self.joined_splits
        others = f", and {len(self.gaps) - 1} more" if len(self.gaps) > 1 else ""
        gaps = f"shard {self.gaps[0]} is missing{others}; fetch the whole set, or name the files you mean"
        return [*self.remarks, *self.joined_splits, gaps]


def as_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        return [os.fsdecode(paths)]
    listed = [os.fsdecode(path) for path in paths]
    return (
        sorted(listed) if isinstance(paths, set | frozenset) else listed
    )  # hash order differs between ranks


def look_up_each(look_up: Callable[[str], Result], paths: list[str]) -> Iterator[Result]:
    """Even a plain URL costs a request, since it may be a folder's."""
    return in_order(look_up, paths, min(len(paths), 32) if any(map(is_url, paths)) else 1)


def listings_of(paths: Paths, storage: Storage) -> list[Listing]:
    listings = list(look_up_each(lambda path: listing_of(path, storage), as_list(paths)))
    if not listings:
        raise ValueError("no paths were given")
    return listings


def expand(paths: Paths, storage: Storage) -> list[str]:
    """The data files that `paths` stands for."""
    files = []
    for listing in listings_of(paths, storage):
        files += listing.files
        for warning in listing.warnings():
            log_event(warning)
    return files


def listing_of(path: str, storage: Storage) -> Listing:
    store, (address, query) = storage.at(path), split_query(path)
    sharded, is_glob = _SHARDED.fullmatch(address), _WILDCARD.search(address) is not None
    if not (sharded or is_glob):
        return _of_folder(path, storage) if store.is_folder(path) else Listing([path])
    with suppress(PermissionError):  # which is how a bucket that may not be listed says "absent"
        if store.exists(path):
            return _of_folder(path, storage) if store.is_folder(path) else Listing([path])
    if sharded:
        name, count, suffix = sharded["name"], int(sharded["count"]), sharded["suffix"]
        shards = [f"{name}-{number:05}-of-{count:05}{suffix}{query}" for number in range(count)]
        if _any_exists(shards, storage):
            listing = Listing(shards, counted=True)
            _consult_dataset_info(listing, storage)
            return listing
        if not (is_glob and suffix):
            raise _not_found(f"No shard such as {without_secrets(shards[0])}", path)
    return _of_glob(path, storage)


def is_absent(path: str, storage: Storage) -> bool:
    """False also where the storage will not say."""
    try:
        return not storage.at(path).exists(path)
    except OSError:
        return False


def _any_exists(shards: list[str], storage: Storage) -> bool:
    refusals = []

    def exists(shard: str) -> bool:
        try:
            return storage.at(shard).exists(shard)
        except PermissionError as error:
            refusals.append(error)
            return False

    found = exists(shards[0]) or any(look_up_each(exists, shards[1:]))
    if refusals and not found:
        raise refusals[0]
    return found


def _of_folder(folder: str, storage: Storage) -> Listing:
    return _of_folders([folder], folder, os.path.join(_escaped(folder), "**"), storage)


def _of_folders(folders: list[str], asked: str, deep_glob: str, storage: Storage) -> Listing:
    listed = list(look_up_each(lambda folder: storage.lister(folder).entries(folder), folders))
    below = [folder for entries in listed for folder in entries.folders]
    listing = _select([file for entries in listed for file in entries.files], storage)
    if not listing.files:
        cure = f"a glob with ** also takes subfolders: '{without_secrets(deep_glob)}'"
        raise _not_found(f"No data files directly in this folder ({cure})", asked)
    listing.gaps = _gaps(listing.files)
    _consult_dataset_info(listing, storage, whole_folders=True)
    listing.left_out += [os.path.join(folder, "") for folder in filter(side_files.is_side_folder, below)]
    _remark_on_data_in(below, listing, asked, deep_glob, storage)
    return listing


def _of_glob(pattern: str, storage: Storage) -> Listing:
    matches = storage.lister(pattern).matches(pattern)
    parents = {path.rpartition("/")[0] for path in matches.files}
    strayed = {
        folder for folder in (*parents, *matches.folders) if side_files.in_side_folder(folder, pattern)
    }
    found = Entries(
        [path for path in matches.files if path.rpartition("/")[0] not in strayed],
        # A pattern that ends in ** has matched the files of its folders too.
        [] if pattern.endswith("**") else sorted(set(matches.folders) - strayed),
    )
    listing, deep_glob = _select(found.files, storage), os.path.join(pattern, "**")
    if listing.files:
        _consult_dataset_info(listing, storage)
        passed_over = [folder for folder in found.folders if folder.rstrip("/") not in parents]
        _remark_on_data_in(passed_over, listing, pattern, deep_glob, storage)
    elif found.folders:
        listing = _of_folders(found.folders, pattern, deep_glob, storage)
    else:
        raise _not_found("No data files match", pattern)
    listing.left_out = sorted({*listing.left_out, *matches.files}.difference(listing.files))
    return listing


def _select(files: list[str], storage: Storage) -> Listing:
    kept = side_files.candidates(files)
    doubtful = list(filter(side_files.is_doubtful, kept))
    verdicts = look_up_each(lambda path: side_files.starts_like_data(path, storage), doubtful)
    kept -= {path for path, is_data in zip(doubtful, verdicts, strict=True) if not is_data}
    return Listing(sorted(kept), left_out=sorted(set(files) - kept))


def _remark_on_data_in(
    folders: list[str], listing: Listing, asked: str, deep_glob: str, storage: Storage
) -> None:
    waiting = sorted(folder for folder in folders if not side_files.is_side_folder(folder))
    for _ in range(MAX_FOLDERS_SEARCHED):
        if not waiting:
            return
        folder = waiting.pop(0)
        with suppress(OSError):  # nobody asked to read this folder
            entries = storage.lister(folder).entries(folder)
            if any(map(side_files.looks_like_data, entries.files)):
                break
            waiting += sorted(each for each in entries.folders if not side_files.is_side_folder(each))
    else:
        if not waiting:
            return
        folder = waiting[0]
    listing.remarks.append(
        f"{asked} does not take the files in subfolders such as {folder}; the glob '{deep_glob}' does"
    )


def _consult_dataset_info(listing: Listing, storage: Storage, whole_folders: bool = False) -> None:
    """Adds what the TensorFlow Datasets folders among the files' own say of them."""
    hints = [path for path in listing.left_out if side_files.name_of(path) == "dataset_info.json"]
    hints += [] if whole_folders else [path for path in listing.files if ".tfrecord-0" in path]
    folders = sorted({os.path.dirname(path) for path in hints if not split_query(path)[1]})
    if not folders:
        return
    from tfrecord.shards import dataset_info  # late, since json is slow to import

    taken = set(listing.files)
    for folder in folders:
        try:
            info = dataset_info.read(folder, storage)
        except (FileNotFoundError, PermissionError):
            continue
        except ValueError as error:
            listing.remarks.append(f"{error}, so the shards are not checked against it")
            continue
        splits: dict[str, dict[str, int | None]] = defaultdict(dict)
        for split, shards in info.splits.items() if info else ():
            splits[split] = {os.path.join(folder, shard.name): shard.records for shard in shards}
        joined = [split for split, shards in splits.items() if not taken.isdisjoint(shards)]
        declared = {path: records for shards in splits.values() for path, records in shards.items()}
        listing.lengths |= {path: records for path, records in declared.items() if records is not None}
        if joined and whole_folders:
            listing.gaps = sorted({*listing.gaps, *(path for path in declared if path not in taken)})
        if len(joined) > 1:
            one = re.sub(r"\d{5,}(-of-\d{5,})?(?=\D*$)", "*", _escaped(next(iter(splits[joined[0]]))))
            listing.joined_splits.append(
                f"{folder or '.'} is a TensorFlow Datasets folder, and its splits {some_of(joined, 20)} are "
                f"taken as one; to read one split, use tfrecord.tfds.load or a glob such as '{one}'"
            )


def _escaped(path: str) -> str:
    """A glob that matches only this path."""
    return _WILDCARD.sub(r"[\g<0>]", path)


def _not_found(message: str, path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, message, without_secrets(path))


def _gaps(files: list[str]) -> list[str]:
    sets: dict[tuple[str, str, str], list[re.Match[str]]] = {}
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        sets.setdefault((shard["name"], shard["count"], shard["extension"]), []).append(shard)
    gaps = []
    for (name, count, extension), shards in sets.items():
        present, width = (
            {int(shard["number"]) for shard in shards},
            min(len(shard["number"]) for shard in shards),
        )
        first = int(int(count) in present)  # some writers count from 1
        tags = {shard["tag"] for shard in shards}  # some give each shard a hash of its own
        suffix = f"-of-{count}{tags.pop() if len(tags) == 1 else '*'}{extension}"
        absent = (number for number in range(first, first + int(count)) if number not in present)
        gaps += [f"{name}-{number:0{width}}{suffix}" for number in absent]
    return gaps
