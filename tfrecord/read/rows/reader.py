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
from tfrecord.read.indirect import IndirectFiles
from tfrecord.read.omissions import Region
from tfrecord.read.reader import Reader
from tfrecord.read.rows.view import RowSet, RowTable
from tfrecord.read.table import Place, Places
from tfrecord.read.views import Whole

Rows = Integers | slice

MAX_WASTE = 0.1  # the share of their bytes that remote windows may fetch in vain, to spare requests


class RowGatherer(Gatherer):
    """Takes the addresses of rows. A mix may have sets of plain records among them."""

    def __init__(self, files: FileSets, threads: int, for_epochs: bool, seals: bool) -> None:
        """With `seals`, a bundle has a CRC of its own even if `gather` is to check it."""
        super().__init__(cast("RowTable", files.table()).stored, threads, for_epochs)
        self._files, self._scratch = files, BufferPool(threads + 1)
        self._seals = seals
        if self._indirect and any(isinstance(each, RowSet) and not each.recipe.packs for each in files.sets):
            self._indirect = IndirectFiles(self._table, threads, MAX_WASTE)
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
                # A window of many rows, or a file that is not local and plain, needs few and sorted reads.
                in_place = check and self._table.all_direct
                places = self._list_reads(number, bundler, starts[rows] if in_place else None)
                room = (lambda _: buffer) if in_place else self._scratch.take
                read = self.read(places, places.starts, room, False, None, prepared)
                framed = buffer, starts[rows], sizes[rows], (own := status[rows])
                bundler.write(read.buffer, read.status, *framed, self._seals or not check)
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

    def _list_reads(
        self, number: int, bundler: _native.Bundler, bundle_starts: Integers | None = None
    ) -> Places:
        files, offsets, sizes, starts = bundler.plan_reads(bundle_starts)
        total, status = int(starts[-1] + sizes[-1]) if len(sizes) else 0, np.zeros(len(sizes), np.uint32)
        return Places(files + self._first_files[number], offsets, sizes, starts, total, status)


class RowReader(Reader):
    gatherer: RowGatherer

    def place_of(self, record_id: int) -> Place:
        """That of the row's first record."""
        (address,) = self.gatherer.find_stored(self._addresses(np.array([record_id])))
        return cast("RowTable", self.table).stored.place_of(int(address))

    def sizes(self, ids: Integers) -> Integers:
        return self.gatherer.find_sizes(self._addresses(ids))

    def _make_gatherer(self, threads: int, for_epochs: bool) -> Gatherer:
        return RowGatherer(self._files, threads, for_epochs, self.decoder.checks_crcs)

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
