"""The index of one data file, and how to tell that it still describes that file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfrecord import _native
from tfrecord.errors import Damage
from tfrecord.scanning import Scan, ScanOptions, scan_file
from tfrecord.storage.files import File
from tfrecord.storage.inflate import Codec
from tfrecord.workers import in_order, stop_if_cancelled

SAMPLES = 4
SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class FileIndex:
    path: str
    stored_size: int
    data_size: int
    codec: Codec
    verified: bool
    fingerprint: int
    signature: int
    damage_crc: int
    stamp: int  # 0 outside the cache, since copying a file must not outdate its index
    boundaries: memoryview  # uint64: each record's offset, then data_size
    damage: Sequence[Damage]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "boundaries": self.boundaries.tobytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, boundaries=memoryview(state["boundaries"]).cast("Q"))

    @property
    def records(self) -> int:
        return len(self.boundaries) - 1

    @property
    def intact(self) -> int:
        return self.records - sum(damage.end > damage.offset for damage in self.damage)

    def intact_runs(self) -> Iterator[range]:
        """Record numbers, without the damaged ones."""
        first = 0
        for damage in self.damage:
            if damage.end > damage.offset:
                yield range(first, damage.record)
                first = damage.record + 1
        yield range(first, self.records)

    def seems_to_describe(self, file: File) -> bool:
        return file.size == self.stored_size and fingerprint(file) == self.fingerprint

    def is_current(self, file: File) -> bool:
        return self.seems_to_describe(file) and damage_crc(file, self.codec, self.damage) == self.damage_crc


def index_file(file: File, options: ScanOptions) -> FileIndex:
    return index_of_scan(file, scan_file(file, options), options.verify)


def index_of_scan(file: File, scan: Scan, verified: bool) -> FileIndex:
    return FileIndex(
        path=file.path,
        stored_size=file.size,
        data_size=scan.data_size,
        codec=scan.codec,
        verified=verified,
        fingerprint=fingerprint(file),
        signature=scan.signature,
        damage_crc=damage_crc(file, scan.codec, scan.damage),
        stamp=0,
        boundaries=scan.boundaries,
        damage=scan.damage,
    )


def fingerprint(file: File) -> int:
    """A checksum of all of a small file, or of evenly spread samples that include both ends."""
    if file.size <= SAMPLES * SAMPLE_SIZE:
        return _native.crc32c(file.read(0, file.size))
    offsets = [(file.size - SAMPLE_SIZE) * sample // (SAMPLES - 1) for sample in range(SAMPLES)]
    samples = in_order(
        lambda offset: file.read(offset, SAMPLE_SIZE), offsets, SAMPLES if file.fd is None else 1
    )
    return _native.crc32c(b"".join(samples))


def damage_crc(file: File, codec: Codec, damage: Sequence[Damage]) -> int:
    """A checksum of the stored bytes that are marked as damaged, which changes when they are mended."""
    ranges = [(each.offset, each.end) for each in damage]
    if ranges and codec != "none":
        ranges = [(0, file.size)]
    crc = 0
    for begin, end in ranges:
        for offset in range(begin, end, 4 << 20):
            stop_if_cancelled()
            crc = _native.crc32c(file.read(offset, min(4 << 20, end - offset)), crc)
    return crc
