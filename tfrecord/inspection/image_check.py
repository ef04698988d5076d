"""Decodes the images of one file's intact records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os import fsencode

from tfrecord import _native
from tfrecord.base.messages import some_of
from tfrecord.base.workers import in_order, stop_if_cancelled
from tfrecord.decode.explain import KINDS
from tfrecord.errors import Damage
from tfrecord.inspection.image_faults import check_pillow, image_fault, is_turned
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.findings import with_unit
from tfrecord.scan.forward import Record, read_forward
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS
from tfrecord.storage.files import File
from tfrecord.storage.streams import InMemory

TASK_SIZE = 64 << 10  # bytes of records that a thread takes at a time
MAX_KEYS_NAMED = 20
CURE = "Leave the record out, with `exclude=` or `tfrecord copy --exclude`"


class ImageCheck:
    """Checks one file. A record counts once, however many of its images are bad."""

    def __init__(self, file: File, keys: Sequence[str], options: ScanOptions) -> None:
        self._file, self._keys, self._options = file, keys, options
        self.codec = detect_codec(file.read)
        self.records, self.met_damage = 0, False
        self.bad: list[Damage] = []
        self.turned: list[tuple[str, int, int]] = []  # the path, number and offset of intact records
        self.found_keys: set[str] = set()

    def run(self) -> None:
        check_pillow()
        for bad in in_order(self._find_bad, self._list_tasks(), self._options.threads):
            self.bad += (with_unit(damage, self.codec) for damage in bad)
        self.turned.sort()  # the threads add them in any order

    def _list_tasks(self) -> Iterator[list[Record]]:
        task: list[Record] = []
        for chunk in read_forward(self._file):
            if isinstance(chunk, Damage):
                self.met_damage = True
                continue
            self.records += chunk.count
            for record in chunk.records():
                task.append(record)
                if record.end - task[0].offset >= TASK_SIZE:
                    yield task
                    task = []
            if self._options.on_progress:  # images hardly compress, so their offsets are near the stored ones
                self._options.on_progress(min(chunk.offset + chunk.size, self._file.size))
        yield task

    def _find_bad(self, records: list[Record]) -> list[Damage]:
        return [
            Damage(self._file.path, "bad_image", record.offset, record.end, record.number, f"{fault}. {CURE}")
            for record in records
            if (fault := self._find_fault(record))
        ]

    def _find_fault(self, record: Record) -> str | None:
        payload, has_turned = record.payload, False
        if self._options.examples and not _is_example(payload):
            return None  # the scan reports it
        stored = _native.describe(payload, FEATURE_LISTS) | _native.describe(payload, CONTEXT)
        self.found_keys.update(key for key in self._keys if fsencode(key) in stored)
        for key in self._keys:
            if (features := stored.get(fsencode(key))) is None:
                names = sorted(repr(name[:100].decode(errors="replace")) for name in stored)
                return f"there is no {key!r}; the record has {some_of(names, MAX_KEYS_NAMED) or 'no keys'}"
            if wrong := [KINDS[kind] for kind, _ in features if kind and KINDS[kind] != "bytes_list"]:
                return f"{key!r} is stored as {wrong[0]}, and not as an encoded image"
            strings = [string for _, runs in features for string in runs]
            if not strings:
                return f"{key!r} has no string"
            for number, string in enumerate(strings):
                stop_if_cancelled()
                if fault := image_fault(string):
                    return f"{key!r} {fault}" if len(strings) == 1 else f"string {number} of {key!r} {fault}"
                has_turned = has_turned or is_turned(string)
        if has_turned:
            self.turned.append((self._file.path, record.number, record.offset))
        return None


def _is_example(payload: memoryview) -> bool:
    scan = _native.scan(InMemory(_native.frame([payload])), True, True, False, 0, 1, TASK_SIZE, None)
    return scan.flaw_count == 0
