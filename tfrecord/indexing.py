"""`build_index` and `Index`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from tfrecord.base.arguments import OnDamage, skips
from tfrecord.base.public import public
from tfrecord.errors import Damage, DamageError
from tfrecord.index import files
from tfrecord.index.entry import Entries, FileIndex, Words, index_file
from tfrecord.scan.scanner import ScanOptions, for_each_file
from tfrecord.shards.paths import expand
from tfrecord.storage import Storage, StorageOptions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tfrecord.shards.paths import Paths
    from tfrecord.storage import Path


@public
class Index:
    """Where each record of a file lies, or of several files, one after another.

    A damaged region counts as one record, so `offsets[damage.record] == damage.offset` in a single file.
    Get one from `build_index` or `Index.load`.
    """

    def __init__(self, content: Sequence[Entries], storage: Storage) -> None:
        self._content, self._storage = content, storage
        self._columns: tuple[NDArray[np.uint64], NDArray[np.uint64]] | None = None

    def __len__(self) -> int:
        return sum(file.records for file in self._content)

    def __repr__(self) -> str:
        return f"<tfrecord.Index of {len(self)} records, {len(self.damage)} damaged>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_content": self._content, "_storage": self._storage}

    def __setstate__(self, state: dict[str, Any]) -> None:
        content = state["_content"]  # the first release did not put a text index in a list
        self._content = content if isinstance(content, Sequence) else [content]
        self._storage, self._columns = state["_storage"], None

    @property
    def offsets(self) -> NDArray[np.uint64]:
        return self._offsets_and_sizes()[0]

    @property
    def sizes(self) -> NDArray[np.uint64]:
        """Framed sizes: the payload's, plus 16."""
        return self._offsets_and_sizes()[1]

    @property
    def damage(self) -> list[Damage]:
        return [damage for file in self._content for damage in file.damage]

    def save(
        self,
        file: Path,
        format: Literal["binary", "dali"] = "binary",
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        """Writes the index whole or not at all. DALI's text format leaves damaged records out."""
        path = os.fsdecode(file)
        storage = Storage(storage_options) if storage_options is not None else self._storage.here()
        if format not in ("binary", "dali"):
            raise ValueError(f"format must be 'binary' or 'dali', not {format!r}")
        data = [
            self._storage.absolute(known.path) for each in self._content if (known := each.described_file())
        ]
        pieces = files.encode(self._content, format, data, storage.absolute(path))
        files.refuse_to_overwrite_data(path, data, storage)
        files.write(path, pieces, storage)

    @classmethod
    def load(cls, file: Path, *, storage_options: StorageOptions | None = None) -> Index:
        """Reads and checks an index of either format."""
        storage = Storage(storage_options)
        return cls(files.load(os.fsdecode(file), storage).contents(), storage)

    def _offsets_and_sizes(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        if self._columns is None:
            offsets = _joined([file.offsets for file in self._content])
            sizes = _joined([file.ends for file in self._content]) - offsets
            offsets.flags.writeable = sizes.flags.writeable = False
            self._columns = offsets, sizes
        return self._columns


def _joined(parts: list[Words]) -> NDArray[np.uint64]:
    import numpy as np

    arrays = [np.frombuffer(part, np.uint64) for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def build_index(
    path: Paths,
    verify: bool = False,
    on_damage: OnDamage = "raise",
    *,
    storage_options: StorageOptions | None = None,
) -> Index:
    """Finds the records of a file, or of a set, and writes nothing.

    Every length CRC is checked, and with `verify` every data CRC. Damage raises `DamageError`, or with
    `on_damage="skip"` is listed in the index's `damage`.
    """
    skip, storage = skips(on_damage), Storage(storage_options)

    def build(data: str, threads: int) -> FileIndex:
        with storage.open(data) as file:
            built = index_file(
                file, ScanOptions(verify=verify, threads=threads, max_damage=None if skip else 1)
            )
        if built.damage and not skip:
            raise DamageError(built.damage[0])
        return built

    return Index(list(for_each_file(build, expand(path, storage))), storage)
