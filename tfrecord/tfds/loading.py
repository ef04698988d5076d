"""`load` and `info`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tfrecord.base.arguments import OnDamage
from tfrecord.base.arrays import Array, Integers, as_array, as_chosen
from tfrecord.base.messages import printable, require, some_of
from tfrecord.dataset import Dataset
from tfrecord.indexing import build_index
from tfrecord.order.picks import picks_of
from tfrecord.read.views import Selection
from tfrecord.schema.spec import Features, Spec, output_types, stored_keys
from tfrecord.schema.storing import as_string
from tfrecord.shards.manifest import Manifest
from tfrecord.storage import Path, Storage, StorageOptions
from tfrecord.tfds.connectors import Pixels, read_class_names
from tfrecord.tfds.folder import Folder
from tfrecord.tfds.splits import SplitSlice, pieces_of


@dataclass(frozen=True)
class Info:
    """What a TFDS folder declares."""

    splits: dict[str, int]  # the records in each
    features: dict[str, Spec]
    class_names: dict[str, list[str]]
    _pixels: dict[str, Pixels] | None = field(default=None, repr=False, compare=False)

    def decode_image(self, name: str, data: Any) -> Array:
        """The pixels that TFDS gives, in the declared dtype and as (height, width, channels).

        `data` is one encoded image of the output `name`, or one frame. It needs the extra `images`.
        A JPEG's values may differ by a few steps, since TensorFlow uses a less exact transform.
        """
        if not self._pixels or name not in self._pixels:
            declared = some_of(list(map(repr, self._pixels or ())), 20) or "none"
            raise ValueError(f"the folder declares no image {name!r}; its images are {declared}")
        require("PIL", "images", "decoding an image")
        from tfrecord.tfds.images import decode_image

        try:
            return decode_image(as_string(data), *self._pixels[name])
        except (OSError, SyntaxError, ValueError) as error:  # Pillow raises each of these
            raise ValueError(f"this image of {name!r} cannot be decoded: {error}") from None


class ShardSlice(NamedTuple):
    """Consecutive records of one shard."""

    path: str
    declared: int  # the records in the whole shard
    records: range


def info(folder: Path, *, storage_options: StorageOptions | None = None) -> Info:
    """What a folder declares. `folder` is a version's, or the data set's, which means its latest version."""
    storage = Storage(storage_options)
    found = Folder(folder, storage)
    leaves, specs = found.read_features()
    return Info(
        {split: sum(_shard_lengths(found, split, storage_options)) for split in found.splits},
        specs,
        read_class_names(leaves, found.path, storage, numbered=True),
        {leaf.name: leaf.pixels for leaf in leaves if leaf.pixels},
    )


def load(
    folder: Path,
    split: str,
    *,
    features: Features | None = None,
    exclude: Iterable[SupportsIndex] = (),
    on_damage: OnDamage = "raise",
    optional: Iterable[str] = (),
    storage_options: StorageOptions | None = None,
    **dataset_options: Any,
) -> Dataset:
    """The records of a split, in shard order. Only the shards that hold them are opened.

    Args:
        folder: a path or URL of a version's folder, or of the data set's, which means its latest version.
        split: as in TFDS, such as "train", "train[:90%]", "train[-100:]+test" or "all".
        features: specs to take in place of the folder's own.
        exclude: ids to leave out, as the `Dataset` that is returned counts them.
        optional: keys that no record need have, besides those that the folder declares.

    The other arguments are those of a `Dataset`.
    """
    if not isinstance(split, str):
        raise TypeError(f"split must be a str such as 'train[:90%]', not {split!r}; load each split in turn")
    storage = Storage(storage_options)
    found = Folder(folder, storage)
    runs = _runs_of(found, split, storage_options)
    declared = {run.path: run.declared for run in runs}
    if features is None:
        _, features = found.read_features()
        declared_keys = stored_keys(features)
    else:
        output_types(features)  # which says what is wrong with them
        declared_keys = found.choose_declared(stored_keys(features))
    optional = [*declared_keys, *([optional] if isinstance(optional, str) else optional)]
    dataset_options |= {"on_damage": on_damage, "optional": optional, "storage_options": storage_options}
    chosen = as_chosen("exclude", exclude, sum(len(run.records) for run in runs))

    def open_shards(ids: range | Integers) -> Dataset:
        excluded = [ids[each] for each in chosen.tolist() if each < len(ids)]
        return Dataset(Manifest.of_split(declared, storage), features, exclude=excluded, **dataset_options)

    ds = open_shards(ids := _ids_of(runs, declared))
    actual = dict(zip(declared, ds.__tfrecord__().layout().records.tolist(), strict=True))
    if actual != declared:  # a cut shard has been skipped, and each record must stay in its slice
        ids = _ids_of(runs, actual)
        ds = open_shards(ids) if len(chosen) else ds
    if isinstance(ids, range) and len(ids) == len(ds):
        return ds
    return Dataset.__of_view__(Selection(ds.__tfrecord__(), picks_of(ids), was_opened=True))


def _shard_lengths(folder: Folder, split: str, storage_options: StorageOptions | None) -> list[int]:
    return [
        len(build_index(file, storage_options=storage_options)) if shard.records is None else shard.records
        for file, shard in zip(folder.files(split), folder.splits[split], strict=True)
    ]


def _runs_of(folder: Folder, split: str, storage_options: StorageOptions | None) -> list[ShardSlice]:
    lengths_of = cache(lambda name: _shard_lengths(folder, name, storage_options))
    try:
        pieces = pieces_of(split, folder.splits, lengths_of)
    except ValueError as error:
        raise ValueError(f"{folder.name}: {printable(str(error))}") from None

    def runs_in(piece: SplitSlice) -> Iterable[ShardSlice]:
        lengths, (start, stop) = lengths_of(piece.split), (piece.records.start, piece.records.stop)
        for path, length, first in zip(
            folder.files(piece.split), lengths, accumulate(lengths, initial=0), strict=False
        ):
            yield ShardSlice(path, length, range(max(start - first, 0), min(stop - first, length)))

    runs = [run for piece in pieces for run in runs_in(piece)]
    if needed := [run for run in runs if run.records]:
        return needed
    if not runs:
        raise ValueError(f"{folder.name}: {split!r} has no shards; was the data set written to its end?")
    raise ValueError(f"{folder.name}: the split {split!r} has no records; take a larger slice")


def _ids_of(runs: list[ShardSlice], lengths: dict[str, int]) -> range | Integers:
    """Where the runs lie in a data set whose files have these lengths."""
    firsts = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
    joined: list[range] = []
    for path, _, records in runs:
        ids = range(firsts[path], firsts[path] + lengths[path])[records.start : max(records.stop, 0)]
        if joined and joined[-1].stop == ids.start:
            ids = range(joined.pop().start, ids.stop)
        joined.append(ids)
    return joined[0] if len(joined) == 1 else np.concatenate(list(map(as_array, joined)))
