"""The one way to read a record by id: gather, decode, and settle the rows that fail.

A row that fails is read again and decoded by the CPU, so errors are the same on every device. If it then
passes, it is used. Otherwise it is diagnosed, and raised or skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, are_among
from tfrecord.base.buffers import Allocate, BufferPool
from tfrecord.base.messages import place, printable
from tfrecord.decode.decoder import Batch, Decoder
from tfrecord.decode.explain import explain
from tfrecord.errors import Damage, DamageError, FeatureError, TFRecordError
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.format.records import Code, Records
from tfrecord.read.file_sets import FileSets
from tfrecord.read.gather import Gatherer
from tfrecord.read.table import Place, RecordTable
from tfrecord.scan import findings
from tfrecord.scan.second_read import confirmed
from tfrecord.schema.stand_ins import mark_stand_ins
from tfrecord.schema.table import Table


class Fetched(NamedTuple):
    records: Records
    batch: Batch  # None where a decoder has failed some of them


class Reader:
    """For the threads of one process."""

    def __init__(
        self,
        files: FileSets,
        addresses: Callable[[Integers], Integers],
        length: int,
        decoder: Decoder,
        threads: int,
        for_epochs: bool,
    ) -> None:
        """`addresses` gives those of the view's `length` ids."""
        self._files, self._addresses, self._length = files, addresses, length
        self.table, self.decoder = files.table(), decoder
        self.gatherer = self._make_gatherer(threads, for_epochs)
        self.window_buffers = BufferPool(3)  # for the last, the current and the next, from epoch to epoch
        self._watched = {number for number, each in enumerate(files.sets) if not each.key_watch.is_done}
        self._first_spare = 0  # every id before this one is omitted

    def close(self) -> None:
        self.gatherer.close()

    def place_of(self, record_id: int) -> Place:
        return self.table.place_of(self._address_of(record_id))

    def describe(self, record_id: int) -> str:
        position, record, offset, _ = self.place_of(record_id)
        return printable(place(self.table.paths[position], record, offset))

    def make_feature_error(self, record_id: int, problem: str) -> FeatureError:
        position, record, offset, _ = self.place_of(record_id)
        message = f"{self.describe(record_id)}: {printable(problem)}"
        return FeatureError(message, self.table.paths[position], offset, record)

    def sizes(self, ids: Integers) -> Integers:
        """What the records take in a buffer."""
        places = self.table.locate(self._addresses(ids))
        return np.diff(places.starts, append=places.total)

    def wanted(self, ids: Integers) -> Integers:
        """The ids that are not known to be omitted."""
        return ids[~self._omitted(ids)] if self._files.has_omissions() else ids

    def fetch(self, ids: Integers, size: int | None, spares: Iterable[Integers] | None = None) -> Fetched:
        """The records of these ids, without the omitted ones, and their batch.

        With a `size`, stand-ins replace those, and fill the batch up. The batch's first intact record stands
        in. If it has none, then the first intact one of `spares` does, or by default of the whole view.
        """
        return self.decode(self.gather(self.wanted(ids)), ids, size, spares=spares)

    def fetch_one(self, record_id: int) -> Batch:
        """A batch of this record alone. If it is omitted, that is an error for which `is_omission` holds."""
        records, batch = self.fetch(np.array([record_id]), None)
        if len(records):
            return batch
        opened, first = self._files.set_of(address := self._address_of(record_id))
        damage = opened.omissions.damage_to(address - first)
        excluded = f"id {record_id} ({self.describe(record_id)}) is excluded from this Dataset"
        error = DamageError(damage) if damage else TFRecordError(excluded)
        vars(error)["omitted"] = True
        raise error

    def prepare(self, ids: Integers) -> bool:
        return self.gatherer.prepare(lambda: self._addresses(self.wanted(ids)))

    def gather(self, ids: Integers, prepared: bool = False, allocate: Allocate | None = None) -> Records:
        """For the decoder, in a buffer that it gives."""
        decoder = self.decoder
        bypass = decoder.bypass(len(ids)) if self.table.all_direct else None
        records = self.gatherer.gather(
            self._addresses(ids), allocate or decoder.allocate, not decoder.checks_crcs, bypass, prepared
        )
        records.ids = ids
        return records

    def gather_unchecked(self, ids: Integers, allocate: Allocate) -> Records:
        """For a later batch. The rows are in this order, but the buffer is in that of the storage."""
        addresses = self._addresses(ids)
        return self._gather_rearranged(ids, addresses, addresses.argsort(kind="stable"), allocate)

    def gather_scattered(self, ids: Integers, allocate: Allocate) -> Records:
        """Like `gather_unchecked`, but sorts by the top 16 bits only, which is ten times cheaper."""
        addresses = self._addresses(ids)
        leading_bits = (addresses >> max(0, len(self.table).bit_length() - 16)).astype(np.uint16)
        return self._gather_rearranged(ids, addresses, leading_bits.argsort(kind="stable"), allocate)

    def decode(
        self,
        gathered: Records,
        ids: Integers,
        size: int | None,
        attempt: Fetched | None = None,
        spares: Iterable[Integers] | None = None,
    ) -> Fetched:
        """The rest of `fetch`, for `gathered`, which holds those of `ids` that were wanted, in order."""
        mended: set[int] = set()
        spare_records = None
        while True:
            if attempt:
                (records, batch), attempt = attempt, None
            elif (arranged := self.choose_rows(gathered, ids, size)) is not None:
                records, batch = arranged, self.decoder.decode(arranged)
            else:
                spare_records = spare_records or self._gather_spares(spares)
                gathered, ids = next(spare_records), ids[:0]
                continue
            if batch is not None:
                self.watch_keys(records)
                return Fetched(records, batch if records.mask.all() else mark_stand_ins(batch, records.mask))
            rows = np.flatnonzero(records.status != Code.OK)
            row_of_each_id = dict(zip(records.ids[rows].tolist(), rows[:, None], strict=True))
            for row in row_of_each_id.values():
                self._settle(gathered, records.take(row), mended)

    def choose_rows(self, gathered: Records, ids: Integers, size: int | None) -> Records | None:
        """The rows to decode. The first intact record stands in, since it has been read; None if none is."""
        complete = size is None or len(gathered) == len(ids) == size
        if complete and not self._files.has_omissions():
            return gathered
        intact = np.flatnonzero(~self._omitted(gathered.ids))
        if complete and len(intact) == len(gathered):
            return gathered
        if size is None:
            return gathered.take(intact)
        if len(intact) == 0:
            return None
        real = np.zeros(size, bool)
        real[: len(ids)] = are_among(ids, gathered.ids[intact])
        rows = np.full(size, intact[0])
        rows[real] = intact[: np.count_nonzero(real)]
        records = gathered.take(rows)
        records.mask = real
        return records

    def watch_keys(self, records: Records, step_rows: int | None = None) -> None:
        """For records that have been decoded. Raises if their files lack a key."""
        if not self._watched:
            return
        for number, rows, addresses in self._files.group(self._addresses(records.ids)):
            if number in self._watched:
                watch = self._files.sets[number].key_watch
                watch.look(records, rows, addresses, partial(self._gather_in_set, number), step_rows)
                if watch.is_done:
                    self._watched.discard(number)

    def end_epoch(self) -> None:
        """Raises if a key has not been seen in a whole epoch, and a search finds it in no record."""
        for number in sorted(self._watched.copy()):
            self._files.sets[number].key_watch.end_epoch(partial(self._gather_in_set, number))

    def _make_gatherer(self, threads: int, for_epochs: bool) -> Gatherer:
        return Gatherer(self.table, threads, for_epochs)

    def _gather_rearranged(
        self, ids: Integers, addresses: Integers, order: Integers, allocate: Allocate
    ) -> Records:
        records = self.gatherer.gather(addresses[order], allocate, False)
        for column in records.starts, records.sizes, records.status:
            column[order] = column.copy()
        records.ids = ids
        return records

    def _address_of(self, record_id: int) -> int:
        return int(self._addresses(np.array([record_id]))[0])

    def _omitted(self, ids: Integers) -> NDArray[np.bool_]:
        return self._files.omitted(self._addresses(ids))

    def _gather_spares(self, spares: Iterable[Integers] | None) -> Iterator[Records]:
        """The first record that is not omitted, and another whenever that turns out to be damaged."""
        for ids in self._own_spares() if spares is None else spares:
            while len(ids := self.wanted(ids)):
                yield self.gather(ids[:1])
        raise TFRecordError("every record is damaged or excluded, so none can stand in")

    def _own_spares(self) -> Iterator[Integers]:
        first, count = self._first_spare, 1
        while first < self._length:
            ids = self.wanted(np.arange(first, min(first + count, self._length)))
            self._first_spare = int(ids[0]) if len(ids) else first
            yield ids
            first, count = first + count, min(2 * count, 1 << 20)

    def _settle(self, gathered: Records, failed: Records, mended: set[int]) -> None:
        """Reads the one `failed` record again. Then its rows are mended, or it is skipped, or it raises."""
        record_id = int(failed.ids[0])
        address = np.array([self._address_of(record_id)])
        if self._files.omitted(address)[0]:
            return  # it was skipped with the rest of its region
        opened, _ = self._files.set_of(int(address[0]))

        def read() -> Records:
            records = self.gatherer.gather(address)
            opened.decoder.decode(records)
            return records

        again = confirmed(read, _is_sound, self.describe(record_id), first=failed, summary=_summarize)
        if not _is_sound(again):
            self._skip_or_raise(again, record_id)
            return
        if record_id in mended or failed.sizes[0] != again.sizes[0]:
            raise TFRecordError(
                f"{self.describe(record_id)} is intact, yet failed its checks twice on the way to the "
                "batch: suspect this machine's memory, storage or GPU"
            )
        mended.add(record_id)
        rows = np.flatnonzero(gathered.ids == record_id)
        for row in rows.tolist():
            gathered.framed(row)[:] = again.framed(0)
        gathered.status[rows] = Code.OK

    def _skip_or_raise(self, failed: Records, record_id: int) -> None:
        """For a record that has failed a second read."""
        opened, first = self._files.set_of(address := self._address_of(record_id))
        region = self.table.region_of(address, _diagnose(failed, self.table, opened.decoder.plan.table))
        opened.omissions.record_damage([region._replace(ids=region.ids - first)])

    def _gather_in_set(self, number: int, addresses: Integers) -> Records:
        return self.gatherer.gather(addresses + self._files.first_addresses[number])


def is_omission(error: Exception) -> bool:
    return "omitted" in vars(error)


def _is_sound(record: Records) -> bool:
    return bool(record.status[0] == Code.OK)


def _summarize(failed: Records) -> object:
    """Two reads agree if they gave the same bytes. A row whose framing failed may hold anything."""
    code = Code(int(failed.status[0]) & 0xFF)
    return code if code < Code.DATA_CRC or code == Code.TOO_LARGE else hex(_native.crc32c(failed.framed(0)))


def _diagnose(failed: Records, table: RecordTable, specs: Table) -> Damage:
    """For the one record in `failed`. Anything but damage raises at once, and is never skipped."""
    status, where = int(failed.status[0]), table.place_of(int(failed.ids[0]))
    position, record, offset, size = where
    path, code, codec = table.paths[position], Code(status & 0xFF), table.codec_of(position)
    subject = printable(place(path, record, offset))

    if code == Code.DATA_CRC:
        return findings.with_unit(
            findings.data_crc_damage(path, record, offset, failed.framed(0).data), codec
        )
    if code == Code.BAD_EXAMPLE:
        damage = Damage(path, "bad_example", offset, offset + size, record, findings.BAD_EXAMPLE)
        return findings.with_unit(damage, codec)
    if code >= Code.MISSING:
        column = specs.columns[status >> 8]
        problem = failed.misfit or explain(code, column, failed.payload(0))
        unit = "" if codec == "none" else f". {findings.UNIT}"
        raise FeatureError(f"{subject}: {printable(problem)}{unit}", path, offset, record, column.key)
    if code == Code.TOO_LARGE and table.has_header(where):
        raise TFRecordError(
            f"{subject} has {size - FRAMING_SIZE} bytes, and a record over 2 GiB cannot be decoded; "
            "exclude it, or write it in parts"
        )
    if found := table.diagnose(where):
        return found
    raise TFRecordError(
        f"{subject} could not be read, though a scan finds it intact: "
        "the file is being changed, or the storage is failing"
    )
