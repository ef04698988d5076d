"""Reads rows. Each is gathered as one record, its bundle, so the rest of reading is as for any record."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import cast

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among, offsets_of
from tfrecord.base.buffers import Allocate, BufferPool, fresh
from tfrecord.format.records import Bypass, Records
from tfrecord.read.file_sets import FileSets
from tfrecord.read.gather import Gatherer
from tfrecord.read.omissions import Region
from tfrecord.read.reader import Reader
from tfrecord.read.rows.view import RowSet, RowTable
from tfrecord.read.table import Place, Places
from tfrecord.read.views import Whole

Rows = Integers | slice


class RowGatherer(Gatherer):
    """Takes the addresses of rows. A mix may have sets of plain records among them."""

    def __init__(self, files: FileSets, threads: int, for_epochs: bool) -> None:
        super().__init__(cast("RowTable", files.table()).stored, threads, for_epochs)
        self._files, self._scratch = files, BufferPool(threads + 1)
        self._first_files = offsets_of(np.array([len(each.paths) for each in files.sets])).tolist()

    def find_sizes(self, addresses: Integers) -> Integers:
        return self._plan(addresses)[0]

    def find_stored(self, addresses: Integers) -> Integers:
        """The address of each row's first record, in the table of the stored ones."""
        stored = np.empty(len(addresses), np.int64)
        for number, rows, own in self._files.group(addresses):
            if isinstance(opened := self._files.sets[number], RowSet):
                own = opened.source.addresses(opened.find_first_records(own))
            stored[rows] = own + self._table.first_ids[self._first_files[number]]
        return stored

    def prepare(self, addresses: Callable[[], Integers]) -> bool:
        if self._local.is_settled():
            return True
        are_mapped = True
        for number, rows, bundler in self._plan(wanted := np.sort(addresses()))[1]:
            places = self._list_reads(number, bundler) if bundler else self._locate_plain(wanted[rows])
            are_mapped &= self._local.prepare(*places[:3])
        return are_mapped

    def gather(
        self,
        addresses: Integers,
        allocate: Allocate = fresh,
        check: bool = True,
        bypass: Bypass | None = None,
        prepared: bool = False,
    ) -> Records:
        """Pieces are always checked, since their CRCs are not in the bundle."""
        sizes, plans = self._plan(addresses)
        bounds, status = offsets_of(sizes), np.zeros(len(addresses), np.uint32)
        buffer, starts = allocate(int(bounds[-1])), bounds[:-1]
        for number, rows, bundler in plans:
            if bundler:
                places = self._list_reads(number, bundler)
                read = self.read(places, places.starts, self._scratch.take, False, None, prepared)
                bundler.write(
                    read.buffer, read.status, buffer, starts[rows], sizes[rows], own := status[rows]
                )
                status[rows] = own
            else:
                read = super().gather(self.find_stored(addresses[rows]), self._scratch.take, check)
                _native.copy_ranges(read.buffer, read.starts, read.sizes, buffer, starts[rows])
                sizes[rows], status[rows] = read.sizes, read.status
        return Records(buffer, starts, sizes, status, addresses, np.ones(len(addresses), bool))

    def _plan(self, addresses: Integers) -> tuple[Integers, list[tuple[int, Rows, _native.Bundler | None]]]:
        """The room that each row takes, and the work for each set."""
        sizes, plans = np.empty(len(addresses), np.int64), []
        for number, rows, own in self._files.group(addresses):
            opened = self._files.sets[number]
            if bundler := opened.plan_bundles(own) if isinstance(opened, RowSet) else None:
                sizes[rows] = bundler.sizes().view(np.int64)
            else:
                places = self._locate_plain(addresses[rows])
                sizes[rows] = np.diff(places.starts, append=places.total)
            plans.append((number, rows, bundler))
        return sizes, plans

    def _locate_plain(self, addresses: Integers) -> Places:
        return self._table.locate(self.find_stored(addresses))

    def _list_reads(self, number: int, bundler: _native.Bundler) -> Places:
        files, offsets, sizes = bundler.reads().view(np.int64).reshape(-1, 3).T.copy()
        bounds, status = offsets_of(sizes), np.zeros(len(sizes), np.uint32)
        return Places(files + self._first_files[number], offsets, sizes, bounds[:-1], int(bounds[-1]), status)


class RowReader(Reader):
    gatherer: RowGatherer

    def place_of(self, record_id: int) -> Place:
        """That of the row's first record."""
        (address,) = self.gatherer.find_stored(self._addresses(np.array([record_id])))
        return cast("RowTable", self.table).stored.place_of(int(address))

    def sizes(self, ids: Integers) -> Integers:
        return self.gatherer.find_sizes(self._addresses(ids))

    def _make_gatherer(self, threads: int, for_epochs: bool) -> Gatherer:
        return RowGatherer(self._files, threads, for_epochs)

    def _skip_or_raise(self, failed: Records, record_id: int) -> None:
        """The source reads the row's records whole, so the errors and the policy are its own."""
        opened, first = self._files.set_of(address := self._address_of(record_id))
        row = np.array([address - first])
        if isinstance(opened, RowSet):
            source, ids = opened.source, opened.cut.find_pieces(row).records
        else:
            source, ids = Whole(opened), row
        with closing(source.reader()) as reader:
            reader.fetch(ids, None)
            skipped = ids[~are_among(ids, reader.wanted(ids))]
        if len(skipped) == 0:
            stale = "it is intact, but does not fit the lengths that were found for it. Open the data again"
            raise self.make_feature_error(record_id, failed.misfit or stale)
        owner, first = source.files.set_of(stored := int(source.addresses(skipped)[0]))
        if owner is not opened and (damage := owner.omissions.damage_to(stored - first)):
            opened.omissions.add(Region(damage, row, 0))
