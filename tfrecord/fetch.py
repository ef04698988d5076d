"""Gather, then decode, and what to do about the rows that fail. Every reader comes through here."""

from __future__ import annotations

import numpy as np

from tfrecord import findings
from tfrecord.complaints import complaint
from tfrecord.decode import Batch, CpuDecoder, Decoder
from tfrecord.errors import Damage, DamageError, FeatureError, TFRecordError, place, printable, warn
from tfrecord.gather import Gatherer
from tfrecord.index.catalog import Catalog
from tfrecord.omissions import Omissions
from tfrecord.records import FRAMING_SIZE, HEADER_SIZE, Code, Integers, Records


class Fetcher:
    def __init__(
        self, catalog: Catalog, omissions: Omissions, gatherer: Gatherer, decoder: Decoder, judge: CpuDecoder
    ) -> None:
        """`judge` looks again at the rows that `decoder` fails, so errors are the same on every device."""
        self.catalog, self.omissions, self.gatherer, self.decoder = catalog, omissions, gatherer, decoder
        self._judge = judge

    def fetch(self, ids: Integers, size: int) -> Batch:
        """A batch of `size` rows: these ids, then padding."""
        return self.finish(self.gather(self.wanted(ids)), ids, size)

    def wanted(self, ids: Integers) -> Integers:
        return ids[~self.omissions.among(ids)] if self.omissions.any_among(ids) else ids

    def gather(self, ids: Integers) -> Records:
        decoder = self.decoder
        bypass = decoder.bypass(len(ids)) if isinstance(decoder, CpuDecoder) else None
        return self.gatherer.gather(ids, decoder.allocate, not decoder.checks_crcs, bypass)

    def finish(self, gathered: Records, ids: Integers, size: int) -> Batch:
        """Decodes `gathered`, which holds those of `ids` that were wanted, in order, into `size` rows."""
        retried: set[int] = set()
        while True:
            records = self._with_stand_ins(gathered, ids, size)
            batch = self.decoder.decode(records)
            if batch is not None:
                return batch
            failed = np.flatnonzero(records.status)
            for row in failed[np.sort(np.unique(records.ids[failed], return_index=True)[1])].tolist():
                self._settle(records, row, retried)
            gathered.status[:] = Code.OK

    def fetch_unless_omitted(self, record_id: int) -> Batch:
        """A batch of this record alone, or None where `fetch` would use a stand-in."""
        ids = np.array([record_id])
        records, retried = None, set[int]()
        while not self.omissions.among(ids)[0]:
            records = records or self.gather(ids)
            if (batch := self.decoder.decode(records)) is not None:
                return batch
            self._settle(records, 0, retried)
            records.status[:] = Code.OK
        return None

    def fetch_one(self, record_id: int) -> Batch:
        if (batch := self.fetch_unless_omitted(record_id)) is not None:
            return batch
        if damage := self.omissions.damage_to(record_id):
            raise DamageError(damage)
        raise TFRecordError(f"id {record_id} ({self._place(record_id)}) is excluded from this Dataset")

    def _with_stand_ins(self, gathered: Records, ids: Integers, size: int) -> Records:
        """The batch's first intact record stands in, since it has been read already."""
        if len(gathered) == len(ids) == size and not self.omissions.any_among(gathered.ids):
            return gathered
        intact = np.flatnonzero(~self.omissions.among(gathered.ids))
        real = np.zeros(size, bool)
        real[: len(ids)] = np.isin(ids, gathered.ids[intact])
        source = gathered if len(intact) else self._gather_spare()
        rows = np.full(size, intact[0] if len(intact) else 0)
        rows[real] = intact
        records = source.take(rows)
        records.mask = real
        return records

    def _gather_spare(self) -> Records:
        record_id = self.omissions.first_kept()
        if record_id == len(self.catalog):
            raise TFRecordError("every record is damaged or excluded, so none can stand in")
        return self.gather(np.array([record_id]))

    def _settle(self, records: Records, row: int, retried: set[int]) -> None:
        """Reads a failed row once more. Then it is mended in place, noted as skipped, or raised."""
        record_id = int(records.ids[row])
        if self.omissions.among(records.ids[row : row + 1])[0]:
            return  # with the rest of its region
        again = self.gatherer.gather(records.ids[row : row + 1])
        self._judge.decode(again)
        if again.status[0] != Code.OK:
            self.omissions.meet([self.catalog.extent(record_id, self._damage(again))])
        elif record_id in retried:
            raise TFRecordError(
                f"{self._place(record_id)} is intact, yet failed its checks twice on the way to the batch: "
                "suspect this machine's memory, storage or GPU"
            )
        else:
            retried.add(record_id)
            records.framed(row)[:] = again.framed(0)
            warn(
                f"{self._place(record_id)} failed its checks, and passed them when read again: "
                "the fault is in the memory or the storage path, not in the file"
            )

    def _damage(self, failed: Records) -> Damage:
        """What is wrong with the one record in `failed`. What is not damage raises, and is never skipped."""
        number, record, offset, size = self.catalog.position_of(int(failed.ids[0]))
        path, where = self.catalog.paths[number], (offset, offset + size, record)
        column_number, code = int(failed.status[0]) >> 8, Code(int(failed.status[0]) & 0xFF)
        payload = failed.framed(0)[HEADER_SIZE : HEADER_SIZE - FRAMING_SIZE]

        if code == Code.DATA_CRC:
            return findings.data_crc_damage(path, record, offset, failed.framed(0).data)
        if code == Code.BAD_EXAMPLE:
            return Damage(path, "bad_example", *where, findings.BAD_EXAMPLE)
        if code >= Code.MISSING:
            column = self._judge.plan.table.columns[column_number]
            message = f"{place(path, record, offset)}: {complaint(code, column, payload)}"
            raise FeatureError(printable(message), path, offset, record, column.key)
        if code == Code.TOO_LARGE and self.catalog.has_header(number, offset, size):
            raise TFRecordError(
                f"{self._place(int(failed.ids[0]))} has {size - FRAMING_SIZE} bytes, and a record over 2 GiB "
                "cannot be decoded; exclude it, or write it in parts"
            )
        if damage := self.catalog.blame(number, record, offset, size):
            return damage
        raise TFRecordError(
            f"{self._place(int(failed.ids[0]))} could not be read, though a scan finds it intact: "
            "the file is being changed, or the storage is failing"
        )

    def _place(self, record_id: int) -> str:
        number, record, offset, _ = self.catalog.position_of(record_id)
        return printable(place(self.catalog.paths[number], record, offset))
