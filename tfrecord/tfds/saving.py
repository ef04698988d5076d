"""`save`."""

from __future__ import annotations

import copy
import errno
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import printable
from tfrecord.base.urls import as_path, folder_of
from tfrecord.dataset import Dataset, find_view
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.example import serialize
from tfrecord.format.framing import FRAMING_SIZE, unframe
from tfrecord.read.bulk import MAX_CLAIMED, read_in_parts
from tfrecord.read.views import View
from tfrecord.schema.numbers import Length
from tfrecord.schema.rows import Mask, Payload
from tfrecord.schema.spec import Features, Spec, output_types, stored_keys
from tfrecord.schema.strings import Text
from tfrecord.shards import dataset_info
from tfrecord.shards.dataset_info import field, path_in, read_json
from tfrecord.shards.side_files import name_of
from tfrecord.storage import Path, Storage, StorageOptions, is_url
from tfrecord.storage.output import Output
from tfrecord.tfds import connectors
from tfrecord.tfds.connectors import Leaf, list_leaves, read_class_names
from tfrecord.tfds.declaring import declare, find_class_names, make_tree
from tfrecord.tfds.folder import VERSION, Folder
from tfrecord.tfds.translation import spec_of
from tfrecord.write.editing import apply_changes
from tfrecord.write.encoder import Encoder

SHARD_SIZE = 256 << 20

_PAYLOAD = "\0payload"  # an output's name that no feature has
_COUNT = "\0count/"  # the start of such names
_KEPT_FIELDS = ("description", "citation", "location", "supervisedKeys", "redistributionInfo")


def save(
    folder: Path,
    splits: Mapping[str, Dataset],
    *,
    like: Path | None = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Writes a folder that TFDS itself reads. It appears whole or not at all, and never overwrites.

    Args:
        folder: the path or URL of the new version's folder, such as `data/name/1.0.0`.
        splits: each split's name and its records, which keep their order.
        like: a TFDS folder whose features, class names and description to keep. The payloads are then copied
            unchanged but for an absent text. An output that it lacks, or every one without it, is declared
            from its spec.
    """
    views, storage = _check_splits(splits), Storage(storage_options)
    folder = as_path(folder)
    folder = folder if is_url(folder) else os.path.abspath(os.path.expanduser(folder))
    contents = Contents(views, None if like is None else Folder(like, storage), storage)
    about = contents.about | _name_data_set(folder)
    counts = {split: _count_shards(view) for split, view in views.items()}
    shards = [
        f"{about['name']}-{split}.tfrecord-{number:05}-of-{count:05}"
        for split, count in counts.items()
        for number in range(count)
    ]
    # The first file of an output appears last, and without this one no reader takes the folder.
    names = [dataset_info.FILE_NAME, *contents.side_files, *shards]
    with (
        _draft_folder(folder, storage) as draft,
        storage.create(*(path_in(draft, name) for name in names), durable=True, overwrite=False) as output,
    ):
        for number, text in enumerate(contents.side_files.values(), 1):
            output.write(text.encode(), number)
        first, entries = len(names) - len(shards), []
        for split, count in counts.items():
            entries.append(_write_split(split, views[split], contents, output, first, count))
            first += count
        contents.check_texts()
        output.write(json.dumps(about | {"splits": entries}, indent=2).encode())


class Contents:
    """What the new folder declares, and the records that fit it."""

    def __init__(self, views: dict[str, View], like: Folder | None, storage: Storage) -> None:
        self.about: dict[str, Any] = {"fileFormat": "tfrecord", "version": "1.0.0"}
        self._kept: dict[str, Spec] | None = None  # reads the features of `like`
        tree, class_names = make_tree(), {}
        if like:
            tree = read_json(path_in(like.path, connectors.FILE_NAME), storage, dict)
            old_leaves, self._kept = like.read_features()
            class_names = read_class_names(old_leaves, like.path, storage)
            old = read_json(path_in(like.path, dataset_info.FILE_NAME), storage, dict)
            self.about |= {name: old[name] for name in (*_KEPT_FIELDS, "version") if field(old, name)}

        self._ranks = _find_ranks(next(iter(views.values())))
        declared = [self._declare(split, view, copy.deepcopy(tree)) for split, view in views.items()]
        for split, other in zip(views, declared, strict=True):
            if other != declared[0]:
                raise ValueError(f"the splits {next(iter(views))!r} and {split!r} must have the same outputs")
        tree, new_names = declared[0]
        leaves = list_leaves(tree)
        # Each key is written, also one that our own reader could do without.
        added = {
            leaf.name: spec_of(replace(leaf, optional=False)) for leaf in leaves if leaf.name in new_names
        }
        self._added, self._encoder = list(added), Encoder(added)
        if shared := stored_keys(added) & stored_keys(self._kept or {}):
            raise ValueError(
                f"an output would replace the key {min(shared)!r} of `like`; give it another name"
            )
        kept = [leaf for leaf in leaves if leaf.name in (self._kept or ()) and _is_understood(leaf)]
        leaders = {leaf.steps: leaf.name for leaf in kept if leaf.sequences}
        self._neighbours = {
            leaf.name: leaders[leaf.steps]
            for leaf in (*(each for each in leaves if each.name in added), *kept)
            if leaders.get(leaf.steps, leaf.name) != leaf.name
        }
        # Our reader takes an absent text for an empty one, while TFDS needs its key.
        self._texts = [leaf.name for leaf in kept if spec_of(leaf) == Text("")]
        self._unseen_texts = set(self._texts)
        class_names |= {name: names for name, names in new_names.items() if names}
        self.side_files = {connectors.FILE_NAME: json.dumps(tree, indent=2)} | {
            leaf.labels_file: "\n".join(class_names[leaf.name]) + "\n"
            for leaf in leaves
            if leaf.name in class_names
        }

    def encode(self, view: View) -> Iterator[tuple[bytes, Integers]]:
        """Framed records, and their ids. Reading them by the specs of `like` shows that they fit it."""
        if (kept := self._kept) is not None:
            kept = kept | {_PAYLOAD: Payload()} | {_COUNT + name: Length(key=name) for name in self._texts}
            view = view.with_specs(lambda own: {name: (own or {})[name] for name in self._added} | kept)
        decoder = CpuDecoder(view.specs(), max_claimed=MAX_CLAIMED)
        with closing(view.reader(decoder, usable_cores())) as reader:
            for batch, ids in read_in_parts(view, reader):
                self._check_shapes(batch, ids)
                framed = bytes(self._encoder.batch({name: batch[name] for name in self._added}))
                if kept is not None:  # with nothing to add, `framed` has no records
                    payloads = batch[_PAYLOAD].tolist()
                    for row, patch in enumerate(_native.deal(framed, len(ids))[1]):
                        payloads[row] = apply_changes(payloads[row], set(), unframe(patch))
                    self._fill_texts(batch, payloads)
                    framed = _native.frame(payloads)
                yield framed, ids

    def check_texts(self) -> None:
        """For the end: a text that no record has was removed or misspelt, and would be empty in every row."""
        if self._unseen_texts:
            raise ValueError(
                f"`like` declares {min(self._unseen_texts)!r}, and no record has that key; "
                "store it, or leave like= out and give the Dataset features"
            )

    def _fill_texts(self, batch: Mapping[str, Any], payloads: list[bytes]) -> None:
        for name in self._texts:
            lacking = np.flatnonzero(batch[_COUNT + name] == 0).tolist()
            if len(lacking) < len(payloads):
                self._unseen_texts.discard(name)
            patch = serialize({name: ""})
            for row in lacking:
                payloads[row] = apply_changes(payloads[row], set(), patch)

    def _declare(self, split: str, view: View, tree: Any) -> tuple[Any, dict[str, list[str] | None]]:
        """The tree with the outputs that it lacked, and those outputs with their class names."""
        if self._kept is not None and view.has_rows:
            raise ValueError(
                f"the rows of {split!r} are packed or windows, and have no payloads; leave like= out"
            )
        outputs: Features = view.features or {}
        added = {}
        for name in sorted(name for name, spec in outputs.items() if not isinstance(spec, Payload | Mask)):
            try:
                if self._kept is None or name not in self._kept:
                    declare(tree, name, outputs[name], self._ranks.get(name))
                    added[name] = find_class_names(outputs[name])
                elif not stored_keys({name: outputs[name]}) <= stored_keys({name: self._kept[name]}):
                    raise ValueError("`like` has this feature under another key; give it another name")
            except ValueError as error:
                raise ValueError(printable(f"the output {name!r} of {split!r}: {error}")) from None
        if self._kept is None and not added:
            raise ValueError(f"nothing says what {split!r} holds; give its Dataset features, or give like=")
        return tree, added

    def _check_shapes(self, batch: Mapping[str, Any], ids: Integers) -> None:
        for name in self._ranks.keys() & self._added:
            for record, tensor in zip(ids, batch[name], strict=True):
                if tensor.ndim != self._ranks[name]:
                    problem = f"{name!r} has {tensor.ndim} axes, and the first record {self._ranks[name]}"
                    raise ValueError(printable(f"id {record}: {problem}, but TFDS needs as many in each"))
        for name, other in self._neighbours.items():
            for record, own, wanted in zip(ids, batch[name], batch[other], strict=True):
                if len(own) != len(wanted):
                    problem = f"{name!r} has {len(own)} steps and {other!r} has {len(wanted)}"
                    raise ValueError(printable(f"id {record}: {problem}, but TFDS needs as many of each"))


def _is_understood(leaf: Leaf) -> bool:
    """Any other feature is read as it is stored, which tells nothing of its steps."""
    try:
        spec_of(leaf)
    except ValueError:
        return False
    return True


def _check_splits(splits: Mapping[str, Dataset]) -> dict[str, View]:
    if not isinstance(splits, Mapping) or not all(isinstance(ds, Dataset) for ds in splits.values()):
        raise TypeError('splits must map names to Datasets, as in {"train": ds}')
    if not splits:
        raise ValueError("a TFDS folder needs at least one split")
    for split, ds in splits.items():
        if not isinstance(split, str) or split == "all" or not re.fullmatch(r"[\w-]+", split, re.ASCII):
            raise ValueError(f"a split's name has letters, digits, _ and -, and is not 'all'; not {split!r}")
        if ds.__tfrecord__().has_weights:
            raise ValueError(f"a folder cannot keep the weights of the mix {split!r}; mix without weights")
    return {split: find_view(ds, "tfds.save") for split, ds in splits.items()}


def _find_ranks(view: View) -> dict[str, int]:
    """Those of the first record, for the tensors whose specs allow any."""
    types = output_types(view.features or {})
    names = [name for name, output in types.items() if output.shape is None and not output.lists]
    first = next(iter(Dataset.__of_view__(view)), None) if names else None
    return {name: first[name].ndim if first else 0 for name in names}


def _name_data_set(folder: str) -> dict[str, str]:
    """As `tfds.load` finds it in `NAME/VERSION`. TFDS takes only an identifier for a name."""
    name, found = name_of(folder), {}
    if VERSION.fullmatch(name):
        name, found = name_of(folder_of(as_path(folder.rstrip("/")))), {"version": name}
    return found | {"name": re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]", "_", name.lower())) or "data"}


def _count_shards(view: View) -> int:
    return max(1, min(len(view), math.ceil(len(view) * view.mean_size / SHARD_SIZE)))


def _write_split(
    split: str, view: View, contents: Contents, output: Output, first: int, count: int
) -> dict[str, Any]:
    """Fills `count` files from the output's number `first` on, and gives the split's entry."""
    lengths, size = np.zeros(count, np.int64), 0
    for framed, ids in contents.encode(view):
        records, shards = _native.deal(framed, len(ids))[1], ids * count // len(view)
        for shard in np.unique(shards).tolist():
            low, high = shards.searchsorted([shard, shard + 1])
            output.write(b"".join(records[low:high]), first + shard)
            lengths[shard] += high - low
        size += len(framed) - FRAMING_SIZE * len(ids)
    if not lengths.any():
        raise ValueError(f"the split {split!r} has no records, and TFDS cannot read an empty one")
    return {
        "name": split,
        "filepathTemplate": dataset_info.DEFAULT_TEMPLATE,
        "numBytes": str(size),
        "shardLengths": list(map(str, lengths.tolist())),
    }


@contextmanager
def _draft_folder(folder: str, storage: Storage) -> Iterator[str]:
    """Where to write. A local folder is hidden until it is whole, or it would pass for the latest version."""
    store = storage.at(folder)
    if not is_url(folder) and not os.path.lexists(folder):
        draft = os.path.join(os.path.dirname(folder), f".tfrecord-{os.urandom(8).hex()}.tmp")
        store.make_folder(draft)
        try:
            yield draft
            os.rename(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return
    store.make_folder(folder)
    with suppress(FileNotFoundError, PermissionError):
        entries = storage.at(folder).entries(folder)
        if any(not name_of(path).startswith(".") for path in (*entries.files, *entries.folders)):
            raise FileExistsError(errno.EEXIST, "It is not empty; choose another folder or version", folder)
    yield folder
