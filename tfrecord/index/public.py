"""`build_index` and `Index`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from tfrecord.errors import Damage, DamageError
from tfrecord.index import files, text
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.index.text import TextIndex
from tfrecord.scanning import ScanOptions, for_each_file
from tfrecord.storage import Storage, StorageOptions
from tfrecord.storage.paths import expand

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tfrecord.storage import Path
    from tfrecord.storage.paths import Paths

OnDamage = Literal["raise", "skip"]


def skips(on_damage: str) -> bool:
    if on_damage not in ("raise", "skip"):
        raise ValueError(f"on_damage must be 'raise' or 'skip', not {on_damage!r}")
    return on_damage == "skip"


class Index:
    """Where each record of a file lies, or of several files, one after another.

    A damaged region counts as one record, so `offsets[damage.record] == damage.offset` in a single file.
    Get one from `build_index` or `Index.load`.
    """

    def __init__(self, content: Sequence[FileIndex] | TextIndex, storage: Storage) -> None:
        self._content, self._storage = content, storage

    def __len__(self) -> int:
        content = self._content
        return len(content) if isinstance(content, TextIndex) else sum(file.records for file in content)

    def __repr__(self) -> str:
        return f"<tfrecord.Index of {len(self)} records, {len(self.damage)} damaged>"

    @cached_property
    def offsets(self) -> NDArray[np.uint64]:
        if isinstance(self._content, TextIndex):
            return _frozen([self._content.offsets])
        return _frozen([boundaries[:-1] for boundaries in self._boundaries(self._content)])

    @cached_property
    def sizes(self) -> NDArray[np.uint64]:
        """Framed sizes: the payload's, plus 16."""
        if isinstance(self._content, TextIndex):
            return _frozen([self._content.sizes])
        return _frozen([boundaries[1:] - boundaries[:-1] for boundaries in self._boundaries(self._content)])

    @property
    def damage(self) -> list[Damage]:
        if isinstance(self._content, TextIndex):
            return []
        return [damage for file in self._content for damage in file.damage]

    def save(
        self,
        file: Path,
        format: Literal["binary", "dali"] = "binary",
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        """Writes the index whole or not at all. DALI's text format leaves damaged records out."""
        path, content = os.fsdecode(file), self._content
        storage = Storage(storage_options) if storage_options is not None else self._storage.here()
        if format not in ("binary", "dali"):
            raise ValueError(f"format must be 'binary' or 'dali', not {format!r}")
        if isinstance(content, TextIndex):
            if format == "binary":
                raise ValueError(
                    "a text index does not say which data it describes; use build_index on the data"
                )
            files.refuse_to_overwrite_data(path, (), storage)
            files.write(path, text.encode(zip(content.offsets, content.sizes, strict=True)), storage)
            return
        if format == "dali" and len(content) > 1:
            raise ValueError("a DALI text index describes one file; build an index for each")
        data = [self._storage.absolute(each.path) for each in content]
        files.refuse_to_overwrite_data(path, data, storage)
        if format == "dali":
            files.write(path, files.encode_text(content[0]), storage)
        else:
            files.write(path, files.encode_binary(content, data, storage.absolute(path)), storage)

    @classmethod
    def load(cls, file: Path, *, storage_options: StorageOptions | None = None) -> Index:
        """Reads and checks an index of either format."""
        path, storage = os.fsdecode(file), Storage(storage_options)
        content = files.load(path, storage).content
        if isinstance(content, TextIndex):
            return cls(content, storage)
        paths = files.data_paths(content, path)
        return cls([content.file(number, data) for number, data in enumerate(paths)], storage)

    @staticmethod
    def _boundaries(content: Sequence[FileIndex]) -> Iterator[NDArray[np.uint64]]:
        import numpy as np

        return (np.frombuffer(file.boundaries, np.uint64) for file in content)


def _frozen(parts: list[Any]) -> NDArray[np.uint64]:
    import numpy as np

    joined = (np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)).view(np.uint64)
    joined.flags.writeable = False
    return joined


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
                file, ScanOptions(verify=verify, threads=threads, most_damage=None if skip else 1)
            )
        if built.damage and not skip:
            raise DamageError(built.damage[0])
        return built

    return Index(list(for_each_file(build, expand(path, storage))), storage)
