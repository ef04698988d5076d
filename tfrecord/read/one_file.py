"""Payloads of one file, for the commands that look inside it."""

from __future__ import annotations

from tfrecord.errors import DamageError
from tfrecord.index.discovery import discover_for_one_use
from tfrecord.read.file_sets import FileSet
from tfrecord.read.table import RecordTable
from tfrecord.read.views import Whole
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Storage


class OneFile:
    """Reads as a `Dataset` does, but caches no index, and lets damage fail only the records that it is in."""

    def __init__(self, path: str, storage: Storage, options: ScanOptions) -> None:
        table = RecordTable([path], [discover_for_one_use(path, storage, options)])
        self.index = table.parts[0].source.file(0, path)
        self._marked = {each.record: each for each in self.index.damage if each.end > each.offset}
        self._reader = Whole(FileSet.of_payloads(table, storage)).reader()

    def payload(self, record: int) -> bytes:
        if record in self._marked:
            raise DamageError(self._marked[record])
        return bytes(self._reader.fetch_one(record)[0])

    def close(self) -> None:
        self._reader.close()
