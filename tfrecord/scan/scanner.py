"""One pass over a file's framing. Indexing, validating, counting and repairing are all this pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tfrecord import _native
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.errors import Damage
from tfrecord.format.framing import HEADER_SIZE, header_is_sound
from tfrecord.inflate.content import Inflated
from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.inflater import Inflater, Limits
from tfrecord.inflate.seek import SeekPointBuilder, SeekPoints
from tfrecord.scan import findings
from tfrecord.scan.codec import codec_of_a_later_member, detect_codec
from tfrecord.scan.members import member_limits
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import File, Read
from tfrecord.storage.local import with_path
from tfrecord.storage.streams import Pipe, Source

PIECE_SIZE = 16 << 20  # what a thread takes at a time


@dataclass(frozen=True)
class ScanOptions:
    verify: bool = False
    examples: bool = False
    keep_offsets: bool = True
    max_damage: int | None = None
    threads: int = 1
    on_progress: Callable[[int], None] | None = None  # told how many stored bytes have been passed


@dataclass(frozen=True)
class Scan:
    codec: Codec
    data_size: int
    intact: int
    damage: list[Damage]
    damage_count: int
    boundaries: memoryview  # with keep_offsets: each record's offset, then data_size
    crcs: memoryview  # with keep_offsets: the data CRC that each record stores
    signature: int  # the data CRCs of the first and the last record
    limits: Limits = field(default_factory=dict)  # which a reader needs to inflate the same bytes
    seek_points: SeekPoints = field(default_factory=SeekPoints)  # with keep_offsets
    first_failed_member: int | None = None  # where its content starts


def scan_file(file: File, options: ScanOptions) -> Scan:
    """Damage counts only once a second scan has found the same, since the fault may lie on the way here."""
    return confirmed(
        lambda: _scan_as_found(file, replace(options, on_progress=None)),
        lambda scan: scan.damage_count == sum(damage.kind == "bad_example" for damage in scan.damage),
        file.path,
        first=_scan_as_found(file, options),
        summary=lambda scan: (scan.codec, scan.data_size, scan.intact, scan.damage_count, scan.damage),
    )


def _scan_as_found(file: File, options: ScanOptions) -> Scan:
    source, read = file.for_scan()
    codec = detect_codec(read)
    if codec == "none":
        scan = _scan(
            file.path, source, codec, lambda: read(0, findings.HEAD_SIZE), options, options.on_progress
        )
        # A compressed file that is taken for plain is damaged at its start, and ends in no record.
        is_doubtful = scan.damage and scan.damage[0].offset == 0 and not header_is_sound(read(0, HEADER_SIZE))
        ends_well = len(scan.damage) == scan.damage_count > 0 and scan.damage[-1].end < scan.data_size
        if not is_doubtful or ends_well or (codec := codec_of_a_later_member(read)) == "none":
            return scan
    scan = _scan_compressed(file.path, read, codec, {}, options)
    if scan.first_failed_member is not None and (limits := member_limits(read, codec)):
        scan = _scan_compressed(file.path, read, codec, limits, replace(options, on_progress=None))
    return scan


def _scan_compressed(path: str, read: Read, codec: Codec, limits: Limits, options: ScanOptions) -> Scan:
    def read_and_report(offset: int, size: int) -> bytes:
        if options.on_progress and offset:
            options.on_progress(offset)
        return read(offset, size)

    def head() -> bytes:
        return Inflated(read, codec, limits=limits).read(0, findings.HEAD_SIZE)

    points = SeekPointBuilder(read) if options.keep_offsets else None
    source = Inflated(read_and_report, codec, limits=limits, points=points)
    scan = _scan(path, source, codec, head, options, None)
    if points and points.result is None:  # recovery went back and forth, so they need a pass of their own
        inflater = Inflater(read, codec, limits, points := SeekPointBuilder(read))
        while inflater.next_chunk(lambda fault: None):
            pass
    seek_points = (points and points.result) or SeekPoints()
    failed = source.faults[0].member_offset if source.faults else None
    return replace(scan, limits=limits, seek_points=seek_points, first_failed_member=failed)


def scan_pipe(path: str, fd: int, options: ScanOptions) -> Scan:
    pipe = Pipe(fd)
    codec = detect_codec(pipe.read)
    source: Source = pipe
    if codec != "none":
        pipe.keep_less()
        source = Inflated(pipe.read, codec, rewindable=False)
    head = source.read(0, findings.HEAD_SIZE)
    return _scan(path, source, codec, lambda: head, options, options.on_progress)


def _scan(
    path: str,
    source: Source | tuple[int, int],
    codec: Codec,
    head: Callable[[], bytes],
    options: ScanOptions,
    on_progress: Callable[[int], None] | None,
) -> Scan:
    def tick(offset: int) -> None:
        stop_if_cancelled()
        if on_progress:
            on_progress(offset)

    limit = options.max_damage
    try:
        scan = _native.scan(
            source,
            options.verify,
            options.examples,
            options.keep_offsets,
            -1 if limit is None else limit,
            options.threads,
            PIECE_SIZE,
            tick,
        )
    except OSError as error:
        raise with_path(path, error) from error.__cause__
    faults = [] if isinstance(source, tuple) else list(source.faults)
    damage, count = findings.damage_of(path, scan, faults, head()) if faults or scan.flaw_count else ([], 0)
    return Scan(
        codec,
        scan.size,
        scan.records - scan.flaw_count,
        [findings.with_unit(each, codec) for each in damage[:limit]],
        count,
        memoryview(scan.take_boundaries()).cast("Q"),
        memoryview(scan.take_crcs()).cast("I"),
        scan.first_crc << 32 | scan.last_crc,
    )
