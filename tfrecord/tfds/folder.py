"""Finds the folder of a data set's version, and reads what that declares."""

from __future__ import annotations

import errno
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from tfrecord.base.messages import some_of
from tfrecord.base.urls import is_web, without_secrets
from tfrecord.inspection.sample import sample_file
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import stored_specs
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.spec import Spec
from tfrecord.schema.tfds import connectors
from tfrecord.schema.tfds.connectors import Leaf
from tfrecord.schema.tfds.translation import specs_of
from tfrecord.shards import dataset_info
from tfrecord.shards.dataset_info import DatasetInfo, path_in
from tfrecord.shards.paths import is_absent
from tfrecord.shards.side_files import is_side_folder, name_of
from tfrecord.storage import Storage
from tfrecord.storage.listing import Entries

if TYPE_CHECKING:
    from tfrecord.storage import Path

_SAMPLE_DIVISOR = 20  # a small part of the usual sample is enough to see the keys
_VERSION = re.compile(r"\d+\.\d+\.\d+")


class Folder:
    """One version of a data set."""

    def __init__(self, path: Path, storage: Storage) -> None:
        self._storage = storage
        self.path, declared = _find(os.path.expanduser(os.fsdecode(path)), storage)
        self.name, self.splits = without_secrets(self.path), declared.splits
        if declared.file_format != "tfrecord":
            raise ValueError(
                f"{self.name} holds {declared.file_format} files, and only TFRecord files can be read; "
                f"write those with `tfds build {declared.name} --file_format=tfrecord` and another --data_dir"
            )

    def files(self, split: str) -> list[str]:
        return [path_in(self.path, shard.name) for shard in self.splits[split]]

    def leaves(self) -> list[Leaf]:
        try:
            return connectors.read_leaves(self.path, self._storage)
        except FileNotFoundError:
            shards = [file for split in self.splits for file in self.files(split)]
            example = without_secrets(next(iter(shards), "SHARD"))
            raise FileNotFoundError(
                errno.ENOENT,
                f"This folder has the splits {', '.join(self.splits)}, but no {connectors.FILE_NAME}. Fetch "
                "that, or give load the specs, as in "
                f"features=tfrecord.infer_features({example!r}, decode=True)",
                self.name,
            ) from None

    def specs(self, leaves: list[Leaf], files: list[str]) -> dict[str, Spec]:
        """The first of `files` that is present shows how a feature of an unknown kind is stored."""

        def sample_stored() -> dict[str, Spec]:
            present = next((file for file in files if not is_absent(file, self._storage)), None)
            if present is None:
                return {}
            _, sample = sample_file(present, _SAMPLE_DIVISOR, self._storage, ScanOptions(), Detail.KINDS)
            return stored_specs(sample)

        return specs_of(leaves, self.path, sample_stored)


def _find(path: str, storage: Storage, may_have_configs: bool = True) -> tuple[str, DatasetInfo]:
    """The folder itself, or else its latest version, or else that of its only config."""
    with suppress(FileNotFoundError):
        if declared := dataset_info.read(path, storage):
            return path, declared
        raise ValueError(
            f"the {dataset_info.FILE_NAME} in {without_secrets(path)} is not TensorFlow Datasets', or lists "
            "no splits; if the folder has TFRecord files, read them with tfrecord.Dataset"
        )
    if is_web(path):
        raise _not_found("An HTTP folder cannot be listed, so name a version's, as in NAME/1.0.0", path)
    entries = _entries(path, storage)
    if versions := [folder for folder in entries.folders if _VERSION.fullmatch(name_of(folder))]:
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
    files, folders = storage.lister(path).entries(path)
    return Entries(files, [folder for folder in folders if not is_side_folder(folder)])


def _not_found(detail: str, path: str) -> FileNotFoundError:
    message = f"No {dataset_info.FILE_NAME} is in this folder. {detail}"
    return FileNotFoundError(errno.ENOENT, message, without_secrets(path))
