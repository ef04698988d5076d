"""The reader of a set of files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from tfrecord.base.arrays import Integers, as_ids, distinct
from tfrecord.base.messages import printable
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.errors import Damage, TFRecordError
from tfrecord.index.catalog import Catalog
from tfrecord.index.checks import FileChecks
from tfrecord.index.diagnosis import Rescans
from tfrecord.index.discovery import discover
from tfrecord.order.source import Layout
from tfrecord.read.backing import Backing, OpenSet
from tfrecord.read.key_watch import KeyWatch
from tfrecord.read.omissions import Omissions
from tfrecord.read.reader import Reader
from tfrecord.schema.halves import allowing_either_half
from tfrecord.schema.spec import Features
from tfrecord.storage import Storage


class FileSet(Reader):
    keeps_ids = True

    def __init__(
        self,
        paths: list[str],
        index: str | list[str] | None,
        storage: Storage,
        features: Features | None,
        omissions: Omissions,
        length: int,
        digest: str,
    ) -> None:
        """The indexes are looked for at the first read, and must then still have this digest."""
        self._paths, self._index, self._storage, self.features = paths, index, storage, features
        self._omissions, self._length, self.digest = omissions, length, digest
        self._backing: Backing | None = None

    @classmethod
    def open(
        cls,
        paths: list[str],
        index: str | list[str] | None,
        storage: Storage,
        features: Features | None,
        skip: bool,
        max_damaged: int,
        exclude: Iterable[SupportsIndex],
    ) -> FileSet:
        catalog, checks = _open(paths, index, storage)
        omissions = Omissions(skip, max_damaged, distinct(as_ids(exclude, len(catalog))))
        omissions.record_damage(catalog.known_damage())
        opened = cls(paths, index, storage, features, omissions, len(catalog), catalog.digest)
        opened.adopt(catalog, checks)
        return opened

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> FileSet:
        storage, omissions = Storage(**state["storage"]), Omissions(**state["omissions"])
        paths, index, features = state["paths"], state["index"], state["features"]
        return cls(paths, index, storage, features, omissions, state["length"], state["digest"])

    def state(self) -> dict[str, Any]:
        return {
            "paths": self._paths,
            "index": self._index,
            "storage": self._storage.settings(),
            "features": self.features,
            "omissions": self._omissions.state(),
            "length": self._length,
            "digest": self.digest,
        }

    def __len__(self) -> int:
        return self._length

    def backing(self) -> Backing:
        return self._backing or self.adopt(*_open(self._paths, self._index, self._storage))

    def adopt(self, catalog: Catalog, checks: FileChecks) -> Backing:
        if catalog.digest != self.digest:
            raise TFRecordError(
                printable(f"the data at {self._paths[0]} has changed since this Dataset was opened")
            )
        self._backing = backing_of(catalog, checks, self.features, self._omissions)
        return self._backing

    def addresses(self, ids: Integers) -> Integers:
        return ids

    def layout(self) -> Layout:
        entries = self.backing().catalog.entries
        return Layout(entries["records"], entries["data_size"], entries["codec"])

    @property
    def damage(self) -> list[Damage]:
        return self._omissions.damage

    @property
    def file_count(self) -> int:
        return len(self._paths)

    @property
    def excluded_count(self) -> int:
        return len(self._omissions.state()["excluded"])


def backing_of(
    catalog: Catalog, checks: FileChecks, features: Features | None, omissions: Omissions
) -> Backing:
    features = features and allowing_either_half(features)
    decoder = CpuDecoder(features)
    return Backing([OpenSet(catalog, features, decoder, omissions, KeyWatch(decoder.plan.table))], checks)


def _open(paths: list[str], index: str | list[str] | None, storage: Storage) -> tuple[Catalog, FileChecks]:
    rescan = Rescans()
    catalog = Catalog(paths, discover(paths, index, storage, rescan))
    checks = FileChecks(catalog, rescan)
    checks.check_at_opening()
    return catalog, checks
