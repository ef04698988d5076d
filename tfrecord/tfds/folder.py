"""Finds the folder of a data set's version, by its name or from its shards, and reads what it declares."""

from __future__ import annotations

import errno
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tfrecord.base.messages import printable, some_of
from tfrecord.base.urls import as_path, folder_of, is_web
from tfrecord.inspection.sample import Sample, sample_file
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import Style, suggest
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.spec import Spec
from tfrecord.shards import dataset_info
from tfrecord.shards.dataset_info import DatasetInfo, path_in
from tfrecord.shards.paths import is_absent
from tfrecord.shards.side_files import is_side_folder, name_of
from tfrecord.storage import Path, Storage, is_url
from tfrecord.storage.files import Entries
from tfrecord.tfds import connectors
from tfrecord.tfds.connectors import Leaf
from tfrecord.tfds.translation import specs_of

VERSION = re.compile(r"\d+\.\d+\.\d+")


class Folder:
    """One version of a data set."""

    def __init__(self, path: Path, storage: Storage) -> None:
        self._storage, given = storage, as_path(path)
        self.path, declared = _find(given if is_url(given) else os.path.expanduser(given), storage)
        self.name, self.splits = printable(self.path), declared.splits
        if declared.file_format != "tfrecord":
            command = f"tfds build {shlex.quote(declared.name)} --file_format=tfrecord"
            problem = f"holds {declared.file_format} files, and only TFRecord files can be read"
            raise ValueError(
                printable(f"{self.path} {problem}; write those with `{command}` and another --data_dir")
            )

    def files(self, split: str) -> list[str]:
        return [path_in(self.path, shard.name) for shard in self.splits[split]]

    def read_features(self) -> tuple[list[Leaf], dict[str, Spec]]:
        """Before its version 4, TFDS wrote no features.json. The specs then come from the records."""
        try:
            leaves = connectors.read_leaves(self.path, self._storage)
        except FileNotFoundError:
            specs = suggest(self._take_sample(Detail.CONTENTS), Style.DECODED).complete_specs(self.name)
            labels = [name for name, spec in specs.items() if spec.output_type.dtype == np.int64]
            return [Leaf(tuple(name.split("/")), classes=0) for name in labels], specs
        return leaves, specs_of(leaves, self.path, lambda: self._take_sample(Detail.KINDS))

    def choose_declared(self, keys: set[str]) -> set[str]:
        """Those that belong to a declared feature. A program with its own specs needs no features.json."""
        try:
            prefixes = tuple(f"{leaf.name}/" for leaf in connectors.read_leaves(self.path, self._storage))
        except (OSError, ValueError):
            return set()
        return {key for key in keys if f"{key}/".startswith(prefixes)}

    def _take_sample(self, detail: Detail) -> Sample:
        """From one shard, whichever split is loaded, so that all splits get the same specs."""
        sizes = {split: sum(shard.records or 1 for shard in shards) for split, shards in self.splits.items()}
        for split in sorted(sizes, key=lambda split: -sizes[split]):
            for file in self.files(split):
                if not is_absent(file, self._storage):
                    return sample_file(file, 1, self._storage, ScanOptions(), detail)[1]
        return Sample(detail)


@dataclass(frozen=True)
class TfdsFolder:
    """One that some files were found to be the shards of."""

    path: str
    name: str
    splits: dict[str, int | None]  # the records that each declares
    starts: dict[str, tuple[str, int | None]]  # for each file, its split and its first record's id in that
    leaves: list[Leaf]  # none without a features.json

    def specs(self, sample: Sample) -> dict[str, Spec]:
        return specs_of(self.leaves, self.path, lambda: sample)


def tfds_folder_of(files: list[str], storage: Storage) -> TfdsFolder | None:
    """None unless one folder declares all the files. They may lie in it, or in a subfolder for each split."""
    if not files:
        return None
    inner = folder_of(files[0])
    for folder in dict.fromkeys([inner, folder_of(inner)]):
        try:
            declared = dataset_info.read(folder, storage)
        except (OSError, ValueError):  # the Manifest reports a malformed one where it matters
            continue
        if declared is None:
            continue
        splits: dict[str, int | None] = {}
        starts: dict[str, tuple[str, int | None]] = {}
        for split in declared.splits:
            shards = declared.lengths(folder, split)
            lengths = [each for each in shards.values() if each is not None]
            firsts = list(accumulate(lengths, initial=0)) if len(lengths) == len(shards) else None
            splits[split] = firsts[-1] if firsts else None
            starts |= {
                path: (split, firsts[number] if firsts else None) for number, path in enumerate(shards)
            }
        if starts.keys() >= set(files):
            leaves = []
            with suppress(FileNotFoundError, PermissionError):  # which is how some buckets say "absent"
                leaves = connectors.read_leaves(folder, storage)
            return TfdsFolder(folder or ".", declared.name, splits, starts, leaves)
    return None


def _find(path: str, storage: Storage, may_have_configs: bool = True) -> tuple[str, DatasetInfo]:
    """The folder itself, or else its latest version, or else that of its only config."""
    with suppress(FileNotFoundError):
        if declared := dataset_info.read(path, storage):
            return path, declared
        raise ValueError(
            f"the {dataset_info.FILE_NAME} in {printable(path)} is not TensorFlow Datasets', or lists "
            "no splits; if the folder has TFRecord files, read them with tfrecord.Dataset"
        )
    if is_web(path):
        raise _not_found("An HTTP folder cannot be listed, so name a version's, as in NAME/1.0.0", path)
    entries = _entries(path, storage)
    if versions := [folder for folder in entries.folders if VERSION.fullmatch(name_of(folder))]:
        return _find(max(versions, key=lambda each: list(map(int, name_of(each).split(".")))), storage, False)
    if may_have_configs and len(entries.folders) == 1 and not entries.files:
        return _find(entries.folders[0], storage, False)
    names = sorted([*(f"{name_of(each)}/" for each in entries.folders), *map(name_of, entries.files)])
    cure = (
        "Name the folder of one data set, config or version"
        if entries.folders
        else "Fetch it, or read the files with tfrecord.Dataset"
    )
    raise _not_found(f"It has {some_of(names, 20) or 'nothing'}. {cure}", path)


def _entries(path: str, storage: Storage) -> Entries:
    files, folders = storage.at(path).entries(path)
    return Entries(files, [folder for folder in folders if not is_side_folder(folder)])


def _not_found(detail: str, path: str) -> FileNotFoundError:
    message = f"No {dataset_info.FILE_NAME} is in this folder. {detail}"
    return FileNotFoundError(errno.ENOENT, printable(message), str(path))
