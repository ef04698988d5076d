"""The opened files behind a view, with the specs and the omissions that they were opened with."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, group_rows, offsets_of
from tfrecord.base.messages import printable
from tfrecord.base.urls import as_path
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.errors import Damage, TFRecordError
from tfrecord.read.key_watch import KeyWatch
from tfrecord.read.omissions import Omissions
from tfrecord.read.table import RecordTable
from tfrecord.schema.spec import Features, allowing_either_half
from tfrecord.shards.manifest import Manifest
from tfrecord.storage import Storage, is_url


@dataclass(eq=False)
class FileSet:
    """One set of files, as a `Dataset` opened it. Once unpickled, it finds its indexes at the first read."""

    paths: list[str]
    index: str | list[str] | None
    storage: Storage
    features: Features | None
    optional: tuple[str, ...] | None  # the keys that no record need have; None for all
    omissions: Omissions
    _table: RecordTable | None = None
    manifest: Manifest | None = None  # how the files were found, which a pickle forgets
    length: int = 0  # a table gives this and the digest
    digest: str = ""
    _revision: str | None = None  # of a set that has been unpickled

    has_rows = False  # its records are not stored, but made of pieces of others; see rows/view.py

    def __post_init__(self) -> None:
        self.specs = self.features and allowing_either_half(self.features)  # as a decoder compiles them
        self.decoder = CpuDecoder(self.specs)  # for second reads, which judge a record by its own specs
        if self._table is not None:
            self.length, self.digest = len(self._table), self._table.digest
            self._adopt(self._table)

    @classmethod
    def of_payloads(cls, table: RecordTable, storage: Storage) -> FileSet:
        """Without specs, and with nothing left out."""
        omissions = Omissions(False, 0, np.zeros(0, np.int64))
        return cls(table.paths, None, storage, None, None, omissions, table)

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> FileSet:
        index = state["index"]
        return cls(
            list(map(as_path, state["paths"])),
            index and (as_path(index) if isinstance(index, str) else list(map(as_path, index))),
            Storage(**state["storage"]),
            state["features"],
            state.get("optional"),  # the releases before `optional=` read any absent key
            Omissions(**state["omissions"]),
            length=state["length"],
            digest=state["digest"],
            _revision=state.get("revision"),
        )

    def state(self) -> dict[str, Any]:
        """Plain values and public classes only, since users store it."""
        return {
            "paths": self.paths,
            "index": self.index,
            "storage": self.storage.settings(),
            "features": self.features,
            "optional": self.optional,
            "omissions": self.omissions.state(),
            "length": self.length,
            "digest": self.digest,
            "revision": self._revision if self._table is None else self._find_revision(self._table),
        }

    @property
    def damage(self) -> list[Damage]:
        return self.omissions.damage

    @cached_property
    def origins(self) -> dict[str, str]:
        """A set that has changed is still known by the record that begins its first file, or its last."""
        entries = self.table().entries
        first_crcs = (entries["signature"][entries["records"] > 0] >> 32).tolist()
        return {f"{crc:08x}": self.digest for crc in first_crcs[:1] + first_crcs[-1:]}

    def table(self) -> RecordTable:
        """`key_watch` is there once this has been called."""
        if self._table is not None:
            return self._table
        table = RecordTable.open(self.paths, self.index, self.storage)
        if table.digest != self.digest:
            raise TFRecordError(
                printable(f"the data at {self.paths[0]} has changed since this Dataset was opened")
            )
        self._adopt(table)
        return table

    def with_features(self, features: Features) -> FileSet:
        """The same records and omissions. What counts as an absent key still follows from the first specs."""
        other = replace(self, features=features, _table=self.table())
        other.key_watch = KeyWatch(self.decoder.plan.table, self.optional, self.table(), fills_absent=True)
        return other

    def find_stamps(self) -> list[int]:
        """A set's index that was named is only sampled against its files, so each local one is asked."""
        stamps = [0] * len(self.paths)
        for part in self.table().parts:
            for number, at in enumerate(part.positions):
                stamps[at] = part.stamps[number] if part.stamps else self._find_stamp(self.paths[at])
        return stamps

    def _adopt(self, table: RecordTable) -> None:
        self.key_watch = KeyWatch(self.decoder.plan.table, self.optional, table)
        self._table = table

    def _find_revision(self, table: RecordTable) -> str:
        """Changes with the files, for the sake of caches that know a `Dataset` by its pickle."""
        revision, stamps = hashlib.blake2b(digest_size=8), self.find_stamps()
        for part in table.parts:
            own = [stamps[at] for at in part.positions]
            revision.update(np.array([part.source.checksum, *own], np.uint64).data)
        return revision.hexdigest()

    def _find_stamp(self, path: str) -> int:
        if not is_url(path):
            with suppress(OSError), self.storage.open(path) as file:
                return file.stamp
        return 0


class FileSets:
    """The sets that a view draws on, each opened once however often the view uses it.

    A record's slot is its position among the records of all the uses. Its address counts each set once.
    """

    def __init__(self, uses: Sequence[FileSet], table: RecordTable | None = None) -> None:
        self.uses, self.sets = uses, list(dict.fromkeys(uses))
        self.first_slots = offsets_of(np.array([each.length for each in uses], np.int64))
        self.first_addresses = offsets_of(np.array([each.length for each in self.sets], np.int64))
        self.repeat = len(self.sets) < len(uses)
        first_address_of = dict(zip(self.sets, self.first_addresses.tolist(), strict=False))
        self._shifts = np.array([first_address_of[each] for each in uses]) - self.first_slots[:-1]
        self.has_rows = any(each.has_rows for each in self.sets)
        self._omitting = [each.omissions for each in self.sets if each.omissions.are_possible]
        self._table = table

    def table(self) -> RecordTable:
        if self._table is None:
            tables = [each.table() for each in self.sets]
            kind = next((type(each.table()) for each in self.sets if each.has_rows), RecordTable)
            self._table = tables[0] if len(tables) == 1 else kind.join(tables)
        return self._table

    def addresses_of(self, slots: Integers) -> Integers:
        return (
            slots + self._shifts[self.first_slots.searchsorted(slots, "right") - 1] if self.repeat else slots
        )

    def numbers_of(self, addresses: Integers) -> Integers:
        return self.first_addresses.searchsorted(addresses, "right") - 1

    def group(self, addresses: Integers) -> Iterator[tuple[int, Integers | slice, Integers]]:
        """Each set's number, its rows, and their addresses in the set."""
        if len(self.sets) == 1:
            yield 0, slice(None), addresses
            return
        for number, rows in group_rows(self.numbers_of(addresses)):
            yield number, rows, addresses[rows] - self.first_addresses[number]

    def set_of(self, address: int) -> tuple[FileSet, int]:
        """The set that has this address, and the address of its first record."""
        number = int(self.numbers_of(np.array([address]))[0])
        return self.sets[number], int(self.first_addresses[number])

    def has_omissions(self) -> bool:
        return any(self._omitting)

    def omitted(self, addresses: Integers) -> NDArray[np.bool_]:
        if len(self.sets) == 1:
            return self.sets[0].omissions.among(addresses)
        found = np.zeros(len(addresses), bool)
        for number, rows, own in self.group(addresses):
            if omissions := self.sets[number].omissions:
                found[rows] = omissions.among(own)
        return found


def from_first_release(state: Mapping[str, Any]) -> dict[str, Any]:
    """A `Dataset`'s state in version 1, from the private attributes that the first release pickled."""
    old = dict(state)
    omissions = vars(old.pop("_omissions"))  # the class is ours, but the attributes are that release's
    reader = {name: old.pop(f"_{name}") for name in ("paths", "index", "features", "length", "digest")}
    reader["storage"] = old.pop("_storage").settings()
    reader["omissions"] = {
        "skip": omissions["_skip"],
        "max_damaged": omissions["_most_damaged"],
        "excluded": omissions["_excluded"],
        "regions": list(omissions["_regions"].values()),
    }
    for name in ("_opened", "_decoder", "_own_fetcher", "_process"):
        del old[name]
    return {"version": 1, "reader": reader, "attributes": old}
