"""`build_index` and `Index`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from tfrecord.base.arguments import BytesLike, OnDamage, skips
from tfrecord.base.messages import log_event
from tfrecord.base.public import public
from tfrecord.base.urls import as_path
from tfrecord.errors import Damage, DamageError
from tfrecord.index import binary, files, text
from tfrecord.index.discovery import index_files
from tfrecord.index.entry import FileIndex
from tfrecord.index.text import TextTable
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.manifest import Manifest
from tfrecord.storage import Path, Paths, Storage, StorageOptions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@public
class Index:
    """Where each record of a file lies, or of several files, one after another.

    A damaged region counts as one record, so `offsets[damage.record] == damage.offset` in a single file.
    Get one from `build_index` or `Index.load`.
    """

    def __init__(self, content: list[FileIndex] | TextTable, storage: Storage) -> None:
        self._files = content if isinstance(content, list) else []
        self._text = None if isinstance(content, list) else content
        self._storage = storage

    def __len__(self) -> int:
        return len(self._text.begins) if self._text else sum(file.records for file in self._files)

    def __repr__(self) -> str:
        return f"<tfrecord.Index of {len(self)} records, {len(self.damage)} damaged>"

    def __getstate__(self) -> dict[str, Any]:
        paths = [file.path for file in self._files]
        pieces = text.encode(self._text.listed()) if self._text else binary.encode(self._files, "", paths)
        return {"image": b"".join(pieces), "storage": self._storage.settings()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_content" in state:
            Index.__init__(self, _from_released_pickle(state["_content"]), state["_storage"])
            return
        table = files.parse("the pickled index", state["image"])
        names = table.names
        content = table if isinstance(table, TextTable) else table.files_with_crcs(range(len(names)), names)
        Index.__init__(self, content, Storage(**state["storage"]))

    @property
    def offsets(self) -> NDArray[np.uint64]:
        """Where each record starts, in the uncompressed bytes of its own file."""
        return self._columns[0]

    @property
    def sizes(self) -> NDArray[np.uint64]:
        """Framed sizes: the payload's, plus 16."""
        return self._columns[1]

    @property
    def damage(self) -> list[Damage]:
        """The damaged regions that were found when the index was built."""
        return [damage for file in self._files for damage in file.damage]

    def save(
        self,
        file: Path,
        format: Literal["binary", "dali"] = "binary",
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        """Writes the index whole or not at all. DALI's text format leaves damaged records out."""
        path = as_path(file)
        storage = Storage(storage_options) if storage_options is not None else self._storage.here()
        if format not in ("binary", "dali"):
            raise ValueError(f"format must be 'binary' or 'dali', not {format!r}")
        if self._text and format == "binary":
            raise ValueError("a text index does not say which data it describes; use build_index on the data")
        data = [self._storage.absolute(each.path) for each in self._files]
        if self._text:
            pieces: Iterable[BytesLike] = text.encode(self._text.listed())
        else:
            pieces = files.encode(self._files, format, data, storage.absolute(path))
        files.refuse_to_overwrite_data(path, data, storage)
        files.write(path, pieces, storage)

    @classmethod
    def load(cls, file: Path, *, storage_options: StorageOptions | None = None) -> Index:
        """Reads and checks an index of either format."""
        storage = Storage(storage_options)
        table = files.load(as_path(file), storage)
        return cls(table if isinstance(table, TextTable) else table.contents(), storage)

    @cached_property
    def _columns(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        offsets = _join([self._text.begins] if self._text else [file.offsets for file in self._files])
        sizes = _join([self._text.ends] if self._text else [file.ends for file in self._files]) - offsets
        offsets.flags.writeable = sizes.flags.writeable = False
        return offsets, sizes


def _from_released_pickle(content: Any) -> list[FileIndex] | TextTable:
    listed = content if isinstance(content, list) else [content]  # the first release's text index is in none
    if not isinstance(first := listed[0], text.TextIndex):
        return listed
    return text.parse(
        "the pickled index", b"".join(text.encode(zip(first.offsets, first.sizes, strict=True)))
    )


def _join(parts: list[memoryview]) -> NDArray[np.uint64]:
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
    manifest = Manifest.find(path, storage)
    if not skip:
        manifest.require_all_shards()
    indexes: list[FileIndex] = []
    with closing(
        index_files(manifest.files, storage, ScanOptions(verify, max_damage=None if skip else 1))
    ) as built:
        for index in built:
            if index.damage and not skip:
                raise DamageError(index.damage[0])
            indexes.append(index)
    for damage, _ in manifest.check([None if index.damage else index.records for index in indexes]):
        if not skip:
            raise DamageError(damage)
        log_event(f"skipping {damage}")
    return Index(indexes, storage)
