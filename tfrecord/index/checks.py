"""Checks a catalog's files against their indexes, and finds out what is wrong when a read fails."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfrecord.base.messages import log_event
from tfrecord.base.workers import in_order
from tfrecord.errors import Damage, DamageError
from tfrecord.format.framing import HEADER_SIZE, is_header_for
from tfrecord.index.catalog import Catalog, Place
from tfrecord.index.diagnosis import BAD_SEEK_POINTS, INDEX_AT_FAULT, compare, mismatch, unmoved_part
from tfrecord.index.protocol import Rescan
from tfrecord.inflate.content import content_of
from tfrecord.inflate.seek import SeekPoints
from tfrecord.scan.scanner import default_threads
from tfrecord.storage.files import File

MIN_WORTH_A_WARNING = 16 << 20


class Reachable(NamedTuple):
    """The content of a compressed file that some seek points lead to."""

    points: SeekPoints
    data_size: int
    end: int  # of the part in which records are where the index says
    damage: Damage | None = None  # why the rest cannot be read


class FileChecks:
    def __init__(self, catalog: Catalog, rescan: Rescan) -> None:
        self._catalog, self._rescan = catalog, rescan
        self.stamps = np.zeros(len(catalog.paths), np.uint64)  # each file's, when it last passed
        self._named = [part for part in catalog.parts if not part.was_found]
        self._empty: list[int] = (
            np.flatnonzero(catalog.entries["records"] == 0).tolist() if self._named else []
        )
        self._scanned: dict[tuple[int, int], Reachable] = {}  # by position and stamp

    def check_at_opening(self) -> None:
        """Checks the files that must not wait for their first read."""
        own = [at for part in self._named if part.source.needs_check_at_opening() for at in part.positions]
        self.check_each(sorted({*own, *(at for part in self._named for at in part.marked_as_damaged())}))
        if len(self._catalog) == 0:
            self.check_empty_files()

    def check(self, position: int, file: File) -> None:
        """Raises if this is not the file that was indexed."""
        if int(self.stamps[position]) == file.stamp:
            return
        data = self._catalog.file(position)
        try:
            data.source.check_file(data.number, file, self._rescan)
        except DamageError as error:
            if data.was_found and error.damage and error.damage.message.startswith(INDEX_AT_FAULT):
                # The user has no index to rebuild: opening does that.
                sizes = f"it had {data.indexed().stored_size} bytes, and has {file.size}"
                message = f"the file has changed since this Dataset was opened ({sizes}). Open it again"
                raise DamageError(replace(error.damage, message=message)) from None
            raise
        self.stamps[position] = file.stamp

    def seek_points(self, position: int, file: File, have_failed: bool) -> Reachable:
        """Those of the index, unless it has none or they have failed. A scan then gives them.

        Inflating without them would trust a member before its checksum, and damage can shift whole records.
        """
        data, key = self._catalog.file(position), (position, file.stamp)
        indexed = data.indexed()
        if not (have_failed or indexed.lacks_seek_points):
            return Reachable(indexed.seek_points, indexed.data_size, indexed.data_size)
        if key in self._scanned:
            return self._scanned[key]
        actual = self._rescan(file)
        found = Reachable(actual.seek_points, actual.data_size, actual.data_size)
        if damage := compare(indexed, data.source.path, actual):
            found = found._replace(end=unmoved_part(indexed, actual), damage=damage)
        elif have_failed and not actual.damage:
            if not data.was_found:
                raise DamageError(mismatch(file.path, data.source.path, BAD_SEEK_POINTS, 0, actual.data_size))
            log_event(f"{data.source.path} {BAD_SEEK_POINTS}, so {file.path} was scanned for new ones")
        elif not (have_failed or self._scanned) and actual.data_size > MIN_WORTH_A_WARNING:
            log_event(
                f"{data.source.path} has no seek points, so each compressed file is inflated once to "
                "check it before it is read; `tfrecord index` adds them"
            )
        self._scanned[key] = found
        return found

    def check_empty_files(self) -> None:
        """No read would open a file that a set's index lists as empty, though it may have filled since."""
        if self._empty:
            self.check_each(self._empty)
            self._empty = []

    def has_header(self, place: Place) -> bool:
        data = self._catalog.file(place.file)
        with data.open() as file:
            header = content_of(file, data.indexed().codec).read(place.offset, HEADER_SIZE)
        return is_header_for(header, place.size)

    def diagnose(self, place: Place) -> Damage | None:
        """Why an entry did not lead to a record of its size, or None if a scan finds that it does."""
        data = self._catalog.file(place.file)
        with data.open() as file:
            actual = self._rescan(file)
        return data.source.diagnose(data.number, place.record, place.offset, place.size, actual)

    def check_each(self, positions: list[int]) -> None:
        def check(position: int) -> None:
            with self._catalog.file(position).open() as file:
                self.check(position, file)

        threads = default_threads([self._catalog.paths[position] for position in positions[:1]])
        for _ in in_order(check, positions, min(threads, len(positions))):
            pass
