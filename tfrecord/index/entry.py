"""The index of one data file, and how to tell that it still describes that file."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.errors import Damage
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.seek import SeekPoints, Span, SpanMismatch
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import File

NO_POINTS = SeekPoints()
SAMPLES = 4
SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class FileEntry:
    """What an index says of a file, but for each record's place and CRC, which may cost a read."""

    path: str
    records: int
    stored_size: int
    data_size: int
    codec: Codec
    verified: bool
    fingerprint: int
    signature: int
    damage_crc: int
    stamp: int  # 0 outside the cache, since copying a file must not outdate its index
    damage: Sequence[Damage]
    seek_points: SeekPoints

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

    @property
    def lacks_seek_points(self) -> bool:
        """The first release wrote none."""
        return self.codec != "none" and self.data_size > 0 and not self.seek_points

    def estimate_unreadable(self, damage: Damage) -> int:
        """The bytes of content that cannot be inflated after this damage, judged by the part that can."""
        if damage.kind != "compression" or damage is not self.damage[-1] or not self.seek_points:
            return 0
        points = [self.seek_points[number] for number in range(len(self.seek_points))]
        inflated = sum(point.stored_end - point.first_bit // 8 for point in points)
        return max(0, self.stored_size - inflated) * self.data_size // max(1, inflated)

    def seek_points_fit(self, file: File) -> bool:
        try:
            for number in range(len(self.seek_points)):
                Span(file.read, self.codec, self.seek_points, number, self.data_size)
        except SpanMismatch:
            return False
        return self.seek_points[0].offset == 0

    def is_current(self, file: File) -> bool:
        """Judged by the file's size, by samples, and by the bytes that are marked as damaged."""
        expected = self.fingerprint, self.damage_crc
        return file.size == self.stored_size and expected == confirmed(
            lambda: (fingerprint(file), damage_crc(file, self.codec, self.damage)), expected.__eq__, file.path
        )


@dataclass(frozen=True)
class FileIndex(FileEntry):
    boundaries: memoryview  # uint64: each record's offset, then data_size
    first_failed_member: int | None = field(default=None, compare=False)  # known to a scan, and not stored
    crcs: memoryview | None = None  # uint32: the data CRC that each record stores; an older index has none

    def __getstate__(self) -> dict[str, Any]:
        crcs = None if self.crcs is None else self.crcs.tobytes()
        return {**vars(self), "boundaries": self.boundaries.tobytes(), "crcs": crcs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        crcs = None if state.get("crcs") is None else memoryview(state["crcs"]).cast("I")
        boundaries = memoryview(state["boundaries"]).cast("Q")
        vars(self).update(
            {"seek_points": NO_POINTS} | state, records=len(boundaries) - 1, boundaries=boundaries, crcs=crcs
        )

    @property
    def offsets(self) -> memoryview:
        return self.boundaries[:-1]

    @property
    def ends(self) -> memoryview:
        return self.boundaries[1:]

    def intact_entries(self) -> Iterator[tuple[int, int]]:
        """The offset and the size of each record that is not marked as damaged."""
        for run in self.intact_runs():
            offsets, ends = self.offsets[run.start : run.stop], self.ends[run.start : run.stop]
            yield from zip(offsets, map(operator.sub, ends, offsets), strict=True)


def index_file(file: File, options: ScanOptions) -> FileIndex:
    scan = scan_file(file, options)
    if scan.codec == "none" and scan.intact and not (options.verify or scan.damage_count):
        # No CRC has vouched for the two footers, and a wrong signature would be kept.
        def signature() -> int:
            footers = file.read_each([scan.data_size - 4, scan.boundaries[1] - 4], 4)
            return int.from_bytes(b"".join(footers), "little")

        scan = replace(scan, signature=_read_twice(file, signature, scan.signature))
    return index_of_scan(file, scan, options.verify)


def _read_twice(file: File, measure: Callable[[], int], first: int | None = None) -> int:
    """For a value that no checksum vouches for: the first that two readings give."""
    return confirmed(measure, lambda _: False, file.path, first=first)


def index_of_scan(file: File, scan: Scan, verified: bool) -> FileIndex:
    return FileIndex(
        path=file.path,
        records=len(scan.boundaries) - 1,
        stored_size=file.size,
        data_size=scan.data_size,
        codec=scan.codec,
        verified=verified,
        fingerprint=_read_twice(file, lambda: fingerprint(file)),
        signature=scan.signature,
        damage_crc=_read_twice(file, lambda: damage_crc(file, scan.codec, scan.damage)),
        stamp=0,
        boundaries=scan.boundaries,
        damage=scan.damage,
        seek_points=scan.seek_points,
        first_failed_member=scan.first_failed_member,
        crcs=scan.crcs,
    )


def fingerprint(file: File) -> int:
    """A checksum of all of a small file, or of evenly spread samples that include both ends."""
    if file.size <= SAMPLES * SAMPLE_SIZE:
        return _native.crc32c(file.read_each([0], file.size)[0])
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
