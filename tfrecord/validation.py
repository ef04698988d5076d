"""Checks both CRCs of every record."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass, replace
from io import FileIO
from itertools import islice
from typing import TYPE_CHECKING

from tfrecord.base.messages import log_event, some_of
from tfrecord.base.urls import without_secrets
from tfrecord.errors import Damage
from tfrecord.inflate.deflate import Codec
from tfrecord.scan.scanner import Scan, ScanOptions, for_each_file, scan_file, scan_pipe
from tfrecord.shards.paths import as_list, is_absent, listings_of
from tfrecord.storage import Storage, StorageOptions, is_url

if TYPE_CHECKING:
    from tfrecord.index.entry import FileIndex
    from tfrecord.index.protocol import IndexFile
    from tfrecord.shards.paths import Paths

MAX_LISTED = 1000


@dataclass(frozen=True)
class Report:
    """`records` counts those not found damaged, and `damage` holds the first 1,000 of `damage_count`."""

    path: str
    records: int
    compression: Codec
    damage: list[Damage]
    damage_count: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", without_secrets(self.path))

    @property
    def ok(self) -> bool:
        return self.damage_count == 0


def report_of(index: FileIndex) -> Report:
    return Report(index.path, index.intact, index.codec, list(index.damage[:MAX_LISTED]), len(index.damage))


def report_of_scan(path: str, scan: Scan) -> Report:
    return Report(path, scan.intact, scan.codec, scan.damage[:MAX_LISTED], scan.damage_count)


def with_more(report: Report, damage: list[Damage], count: int) -> Report:
    room = MAX_LISTED - sum(each.kind != "bad_image" for each in report.damage)  # those are all listed
    listed = report.damage + damage[:room]
    return replace(report, damage=listed, damage_count=report.damage_count + count)


def report_of_missing(path: str) -> Report:
    return Report(
        path, 0, "none", [Damage(path, "missing", 0, 0, 0, "its set lacks this shard. Fetch it")], 1
    )


def with_missing_records(report: Report, message: str) -> Report:
    return with_more(report, [Damage(report.path, "missing", 0, 0, report.records, message)], 1)


def against_declared(report: Report, declared: int | None) -> Report:
    """A shard that was cut between records looks sound, except beside its length in `dataset_info.json`."""
    if not report.ok or declared in (None, report.records):
        return report
    message = f"it holds {report.records} records, and dataset_info.json says {declared}. Fetch it again"
    return with_missing_records(report, message)


def validate(path: Paths, *, storage_options: StorageOptions | None = None) -> Report:
    """Checks both CRCs of every record, and reports all damage instead of raising.

    `path` takes every form that a `Dataset` does, and also a pipe, or "-" for standard input. One report
    covers all the files. Each `Damage` names its own file, and `compression` is the first file's.
    """
    storage, given = Storage(storage_options), as_list(path)
    listings = listings_of(given, storage)
    for listing in listings:
        for remark in listing.remarks:
            log_event(remark)
    gaps = {gap for listing in listings for gap in listing.gaps}
    counted = {file for listing in listings if listing.counted for file in listing.files}
    lengths = {file: records for listing in listings for file, records in listing.lengths.items()}

    def check_one(file: str, threads: int) -> Report:
        if file in gaps:
            return report_of_missing(file)
        try:
            return against_declared(check(file, storage, ScanOptions(threads=threads)), lengths.get(file))
        except FileNotFoundError:
            if file in counted and is_absent(file, storage):
                return report_of_missing(file)
            raise

    whole = Report(some_of([without_secrets(each) for each in given], 3), 0, "none", [], 0)
    for report in for_each_file(check_one, [file for listing in listings for file in listing.with_gaps()]):
        codec = whole.compression if whole.records else report.compression
        whole = replace(whole, records=whole.records + report.records, compression=codec)
        whole = with_more(whole, report.damage, report.damage_count)
    return whole


def check(path: str, storage: Storage, options: ScanOptions) -> Report:
    options = replace(options, verify=True, keep_offsets=False, max_damage=MAX_LISTED)
    if pipe := pipe_at(path):
        with pipe:
            scan = scan_pipe(path, pipe.fileno(), options)
    else:
        with storage.open(path) as file:
            scan = scan_file(file, options)
    return report_of_scan(path, scan)


def check_with_index(path: str, storage: Storage, options: ScanOptions, index: IndexFile | Damage) -> Report:
    """Also checks every entry of an index, or reports the reason why it could not be loaded."""
    from tfrecord.index.entry import index_of_scan

    if isinstance(index, Damage):
        return with_more(check(path, storage, options), [replace(index, path=path)], 1)
    with storage.open(path) as file:
        scan = scan_file(file, options)
        framing_damage = [damage for damage in scan.damage if damage.kind != "bad_example"]
        actual = index_of_scan(file, replace(scan, damage=framing_damage), verified=True)
    found = index.mismatches(actual, storage)
    listed = list(islice(found, MAX_LISTED))
    return with_more(report_of_scan(path, scan), listed, len(listed) + sum(1 for _ in found))


def pipe_at(path: str) -> FileIO | None:
    """Opens it, if it is standard input or anything else that can be read only once."""
    if path == "-":
        return FileIO(0, closefd=False)
    try:
        mode = 0 if is_url(path) else os.stat(path).st_mode
    except OSError:
        return None
    return FileIO(path) if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISSOCK(mode) else None
