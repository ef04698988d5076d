"""Payloads of one file, for the commands that look inside it."""

from __future__ import annotations

from functools import cached_property

from tfrecord import _native
from tfrecord.errors import DamageError
from tfrecord.format.framing import MAX_PAYLOAD_SIZE, unframe
from tfrecord.index.discovery import load_beside, load_or_scan, make_part
from tfrecord.inflate.content import content_of
from tfrecord.read.file_sets import FileSet
from tfrecord.read.reader import Reader
from tfrecord.read.table import RecordTable
from tfrecord.read.views import Whole
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Storage

MAX_INFLATED = 1 << 20  # a larger compressed file is read from its seek points


class OneFile:
    """Caches no index, and lets damage fail only the records that it is in.

    Making a `Reader` costs more than scanning a small file, so that waits for a record that needs one.
    """

    def __init__(self, path: str, storage: Storage, options: ScanOptions) -> None:
        self.index, self._storage = load_or_scan(path, storage, options), storage
        self._marked = {each.record: each for each in self.index.damage if each.end > each.offset}
        self._file = storage.open(path)
        self._reader: Reader | None = None

    def payload(self, record: int) -> bytes:
        if record in self._marked:
            raise DamageError(self._marked[record])
        if (framed := self._read_if_sound(record)) is not None:
            return unframe(framed)
        if self._reader is None:
            path, storage = self.index.path, self._storage
            table = RecordTable([path], [load_beside(path, storage) or make_part(self.index, storage)])
            self._reader = Whole(FileSet.of_payloads(table, storage)).reader()
        return bytes(self._reader.fetch_one(record)[0])

    def close(self) -> None:
        self._file.close()
        if self._reader:
            self._reader.close()

    def _read_if_sound(self, record: int) -> bytes | None:
        offset, end = self.index.boundaries[record : record + 2]
        if self.index.codec != "none":
            framed = self._inflated[offset:end]
        else:
            framed = self._file.read(offset, end - offset if end - offset <= MAX_PAYLOAD_SIZE else 0)
        return framed if _native.sound_bounds(framed).view("q").tolist() == [0, end - offset] else None

    @cached_property
    def _inflated(self) -> bytes:
        """All of a small file. Only a stream that ends well has each record in its place."""
        if self.index.data_size > MAX_INFLATED:
            return b""
        source = content_of(self._file, self.index.codec)
        content = source.read(0, self.index.data_size + 1)
        return content if len(content) == self.index.data_size and not source.faults else b""
