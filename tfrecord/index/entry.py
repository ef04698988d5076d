"""The index of one data file, and how to tell that it still describes that file."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.errors import Damage
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import SeekPoints, Span, SpanMismatch
from tfrecord.scan.scanner import MAX_SCANS, Scan, ScanOptions, scan_file, warn_of_passing_fault
from tfrecord.storage.files import File

Words: TypeAlias = "memoryview | array[int]"  # 64-bit integers, without numpy

NO_POINTS = SeekPoints()
SAMPLES = 4
SAMPLE_SIZE = 4096


class Entries(Protocol):
    """The records that an index of either format lists for one data file."""

    @property
    def offsets(self) -> Words: ...

    @property
    def ends(self) -> Words: ...

    @property
    def records(self) -> int: ...

    @property
    def damage(self) -> Sequence[Damage]: ...

    def intact_entries(self) -> Iterator[tuple[int, int]]:
        """The offset and size of each record that is not marked as damaged."""

    def described_file(self) -> FileIndex | None:
        """None if the entries do not say which data they are for."""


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
    seek_points: SeekPoints = NO_POINTS
    first_failed_member: int | None = field(default=None, compare=False)  # known to a scan, and not stored

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "boundaries": self.boundaries.tobytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, boundaries=memoryview(state["boundaries"]).cast("Q"))

    @property
    def records(self) -> int:
        return len(self.boundaries) - 1

    @property
    def offsets(self) -> memoryview:
        return self.boundaries[:-1]

    @property
    def ends(self) -> memoryview:
        return self.boundaries[1:]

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

    def intact_entries(self) -> Iterator[tuple[int, int]]:
        for run in self.intact_runs():
            offsets, ends = self.offsets[run.start : run.stop], self.ends[run.start : run.stop]
            yield from zip(offsets, map(operator.sub, ends, offsets), strict=True)

    @property
    def lacks_seek_points(self) -> bool:
        """The first release wrote none."""
        return self.codec != "none" and self.data_size > 0 and not self.seek_points

    def described_file(self) -> FileIndex:
        return self

    def seek_points_fit(self, file: File) -> bool:
        try:
            for number in range(len(self.seek_points)):
                Span(file.read, self.codec, self.seek_points, number, self.data_size)
        except SpanMismatch:
            return False
        return self.seek_points[0].offset == 0

    def seems_to_describe(self, file: File) -> bool:
        return file.size == self.stored_size and fingerprint(file) == self.fingerprint

    def is_current(self, file: File) -> bool:
        return self.seems_to_describe(file) and damage_crc(file, self.codec, self.damage) == self.damage_crc


def index_file(file: File, options: ScanOptions) -> FileIndex:
    scan = scan_file(file, options)
    if scan.codec == "none" and scan.intact and not (options.verify or scan.damage_count):
        # No CRC has vouched for the two footers, and a wrong signature would be kept.
        def signature() -> int:
            footers = file.read_each([scan.data_size - 4, scan.boundaries[1] - 4], 4)
            return int.from_bytes(b"".join(footers), "little")

        scan = replace(scan, signature=_confirmed(file, signature, scan.signature))
    return index_of_scan(file, scan, options.verify)


def _confirmed(file: File, measure: Callable[[], int], first: int | None = None) -> int:
    """The first value that two readings give."""
    seen = [measure() if first is None else first]
    while (value := measure()) not in seen and len(seen) < MAX_SCANS:
        seen.append(value)
    if len(seen) > 1:
        warn_of_passing_fault(file.path)
    return value


def index_of_scan(file: File, scan: Scan, verified: bool) -> FileIndex:
    return FileIndex(
        path=file.path,
        stored_size=file.size,
        data_size=scan.data_size,
        codec=scan.codec,
        verified=verified,
        fingerprint=_confirmed(file, lambda: fingerprint(file)),
        signature=scan.signature,
        damage_crc=_confirmed(file, lambda: damage_crc(file, scan.codec, scan.damage)),
        stamp=0,
        boundaries=scan.boundaries,
        damage=scan.damage,
        seek_points=scan.seek_points,
        first_failed_member=scan.first_failed_member,
    )


def fingerprint(file: File) -> int:
    """A checksum of all of a small file, or of evenly spread samples that include both ends."""
    if file.size <= SAMPLES * SAMPLE_SIZE:
        return _native.crc32c(file.read(0, file.size))
    offsets = [(file.size - SAMPLE_SIZE) * sample // (SAMPLES - 1) for sample in range(SAMPLES)]
    return _native.crc32c(b"".join(file.read_each(offsets, SAMPLE_SIZE)))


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
