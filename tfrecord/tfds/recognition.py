"""Recognizes files as the shards of a TensorFlow Datasets folder."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from tfrecord.base.urls import folder_of
from tfrecord.inspection.sample import Sample
from tfrecord.schema.spec import Spec
from tfrecord.shards import dataset_info
from tfrecord.storage import Storage
from tfrecord.tfds.connectors import Leaf, read_leaves
from tfrecord.tfds.translation import specs_of


@dataclass(frozen=True)
class TfdsFolder:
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
            return TfdsFolder(folder or ".", declared.name, splits, starts, _leaves(folder, storage))
    return None


def _leaves(folder: str, storage: Storage) -> list[Leaf]:
    try:
        return read_leaves(folder, storage)
    except (FileNotFoundError, PermissionError):  # which is how some buckets say "absent"
        return []
