"""What a `Dataset` is inside, and what a `Loader` needs of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Decoder
from tfrecord.decode.variants import joined_specs
from tfrecord.errors import Damage, TFRecordError
from tfrecord.format.records import Records
from tfrecord.order.source import Blend, Layout
from tfrecord.read.backing import Backing
from tfrecord.read.fetch import Fetcher
from tfrecord.schema.spec import Features


class Reader(ABC):
    """Records by id, from 0 up to its length. A set of files is one; selections and mixes wrap others."""

    features: Features | None
    digest: str  # the same for two readers only if each id means the same record in both
    has_weights = False  # so it has a blend
    keeps_ids = False  # each id is its own address

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def backing(self) -> Backing: ...

    @abstractmethod
    def addresses(self, ids: Integers) -> Integers:
        """Where these records are among those of the backing."""

    def opened_ids(self, ids: Integers) -> Integers:
        """What these records are called in the data set that the user opened."""
        return ids

    @abstractmethod
    def layout(self) -> Layout: ...

    def blend(self) -> Blend | None:
        """None if an epoch simply has each record once."""
        return None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values and public classes only, since users store it."""

    @property
    @abstractmethod
    def damage(self) -> list[Damage]:
        """What this process has skipped so far."""

    @property
    @abstractmethod
    def file_count(self) -> int: ...

    def specs(self, names: Iterable[str] | None = None) -> Features | None:
        """What a decoder compiles for these outputs, or for all. In a mix, sources may differ in that."""
        if self.features is None:
            return None
        backing, names = self.backing(), list(self.features if names is None else names)
        own = [{name: (each.features or {})[name] for name in names} for each in backing.sets]
        return joined_specs(own, lambda ids: backing.set_numbers(self.addresses(ids)))

    def fetcher(self, decoder: Decoder | None = None, threads: int = 1, for_epochs: bool = False) -> Fetcher:
        """Reads by id for the threads of this process, with open files of its own."""
        return Fetcher(
            self.backing(),
            self.addresses,
            len(self),
            decoder or CpuDecoder(self.specs()),
            threads,
            for_epochs,
        )

    @property
    def mean_size(self) -> float:
        """Of a framed record in the files."""
        catalog = self.backing().catalog
        return int(catalog.data_sizes.sum()) / max(1, len(catalog))

    def first_records(self, count: int) -> Records | None:
        """A sample that is cheap to reach in any storage. An error is left for the loop to raise."""
        try:
            with closing(self.fetcher()) as fetcher:
                return fetcher.gather(np.arange(min(count, len(self))))
        except (OSError, TFRecordError):
            return None

    def layout_by_address(self) -> Layout:
        """The layout of any reader, in memory that grows with its length."""
        catalog = self.backing().catalog
        addresses = self.addresses(np.arange(len(self)))
        order = addresses.argsort(kind="stable")
        records = np.diff(np.searchsorted(addresses[order], catalog.first_ids))
        return thinned(
            Layout(catalog.entries["records"], catalog.data_sizes, catalog.entries["codec"]), records
        )._replace(ids=order.take)


def thinned(layout: Layout, records: Integers) -> Layout:
    """With so many of each file's records."""
    return Layout(records, layout.sizes // np.maximum(layout.records, 1) * records, layout.compressed)
