"""Addresses to framed records in one buffer."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Allocate, fresh
from tfrecord.base.machine import descriptor_budget, usable_memory
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.format.records import Bypass, Code, Records
from tfrecord.read.indirect import IndirectFiles
from tfrecord.read.table import Places, RecordTable
from tfrecord.storage.local import with_path

BY_ID_RESIDENT = 64 << 20  # of mapped data, outside a loader
MAX_RESIDENT = 16 << 30
MAX_STATS = 16  # of a loader's batch; see `changed_files` in csrc/local_files.cpp


class Gatherer:
    """Reads records for any number of threads of one process, with a bounded number of files open."""

    def __init__(self, table: RecordTable, threads: int, for_epochs: bool) -> None:
        self._table = table
        max_resident = min(usable_memory() // 8, MAX_RESIDENT) if for_epochs else BY_ID_RESIDENT
        self._local = _native.LocalFiles(
            table.direct_paths,
            table.stamps,
            int(table.data_sizes[table.is_direct].sum()),
            0 if os.environ.get("TFRECORD_MMAP") == "0" else max_resident,
            descriptor_budget(),
            MAX_STATS if for_epochs else len(table.paths),
        )
        self._indirect = None if table.all_direct else IndirectFiles(table, threads)

    def rest(self) -> None:
        """Closes every descriptor, but keeps the maps for the next epoch."""
        self._local.rest()
        if self._indirect:
            self._indirect.close()

    def close(self) -> None:
        self._local.close()
        if self._indirect:
            self._indirect.close()

    def is_settled(self) -> bool:
        """Whether all the local data stays mapped, and recent batches have found it in memory."""
        return self._local.is_settled()

    def prepare(self, addresses: Callable[[], Integers]) -> bool:
        """Starts bringing a window of local records in from the disk. Returns whether maps hold them all."""
        return self.is_settled() or self._local.prepare(*self._table.locate(np.sort(addresses()))[:3])

    def gather(
        self,
        addresses: Integers,
        allocate: Allocate = fresh,
        check: bool = True,
        bypass: Bypass | None = None,
        prepared: bool = False,
    ) -> Records:
        """With `check`, the status covers both CRCs. A bypass is only for a table of local plain files."""
        self._table.check_empty_files()
        return self.read(self._table.locate(addresses), addresses, allocate, check, bypass, prepared)

    def read(
        self,
        places: Places,
        addresses: Integers,
        allocate: Allocate,
        check: bool,
        bypass: Bypass | None,
        prepared: bool,
    ) -> Records:
        """`addresses` sort the places into stored order. Without `check`, the places need not be records."""
        files, offsets, sizes, starts, total, status = places
        if _native.any_failed(status):
            sizes[status != Code.OK] = FRAMING_SIZE
        records = Records(
            allocate(total), starts, sizes, status, addresses, np.ones(len(addresses), bool), bypass
        )
        self._read_local(records, files, offsets, check, prepared)
        if self._indirect:
            rows = np.flatnonzero(~self._table.is_direct[files] & (status == Code.OK))
            rows = rows[addresses[rows].argsort(kind="stable")]
            some = records.take(rows)
            self._indirect.read(some, files[rows], offsets[rows])
            if check:
                _native.check(some.buffer, some.starts, some.sizes, some.status)
            status[rows] = some.status
        return records

    def _read_local(
        self, records: Records, files: Integers, offsets: Integers, check: bool, prepared: bool
    ) -> None:
        """A file that is new to us, or has been touched, is checked against its index and then read again."""
        located = records.status.copy()
        for attempt in range(3):
            framed = records.buffer, records.starts, records.sizes, records.status
            try:
                changed = self._local.gather(
                    files, offsets, *framed, check, records.bypass, attempt == 2, prepared
                )
            except OSError as error:
                raise with_path(self._table.paths[error.filename], error) from None
            if not changed:
                return
            self._table.check_each(changed)
            if attempt < 2:
                records.status[:] = located
