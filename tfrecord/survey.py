"""A report on each file of a set. Validating, indexing, inspecting and copying all start with one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tfrecord.base.messages import some_of, warn
from tfrecord.base.public import public
from tfrecord.base.urls import add_suffix
from tfrecord.errors import Damage
from tfrecord.inflate.deflate import Codec
from tfrecord.scan.scanner import Scan, ScanOptions
from tfrecord.shards.jobs import Job, run_job
from tfrecord.shards.manifest import Manifest, describe_missing
from tfrecord.shards.paths import as_list, is_absent
from tfrecord.shards.side_files import INDEX_SUFFIXES
from tfrecord.storage import Paths, Storage, StorageOptions

MAX_LISTED = 1000


@public
@dataclass(frozen=True)
class Report:
    """What was found in one or more files.

    Attributes:
        records: those that were not found damaged.
        compression: that of the first file with records.
        damage: the first 1,000 of `damage_count` entries, and every bad image.
        ids: the ids of the damaged records that are listed, for `exclude=` with the same paths. There are
            none from the first file on whose length is in doubt.
        turned: the path, number and offset of each record with an image that DALI's decoder turns by its EXIF
            tag, unless it is given `adjust_orientation=False`. These records are intact.
    """

    path: str
    records: int
    compression: Codec
    damage: list[Damage]
    damage_count: int
    ids: tuple[int, ...] = ()
    turned: tuple[tuple[str, int, int], ...] = ()

    @property
    def ok(self) -> bool:
        return self.damage_count == 0

    def __bool__(self) -> bool:
        return self.ok  # or `assert validate(paths)` would pass on any damage


@dataclass(frozen=True)
class Outcome:
    """What a job found in one file."""

    report: Report
    error: Exception | None = None
    remark: str = ""  # for people, after the record count
    product: Any = None  # for the job's own caller
    first_id: int | None = None  # that of the file's first record in the set, where it is known

    @property
    def ok(self) -> bool:
        return self.error is None and self.report.ok

    def id_of(self, damage: Damage) -> int | None:
        return self.first_id + damage.record if self.first_id is not None and is_record(damage) else None


def is_record(damage: Damage) -> bool:
    """A damaged region has an id, while a missing shard or a wrong index has none."""
    return damage.end > damage.offset and damage.kind != "index_mismatch"


def report_damage(path: str, records: int, codec: Codec, damage: Iterable[Damage]) -> Report:
    listed = list(damage)
    return Report(path, records, codec, listed[:MAX_LISTED], len(listed))


def report_scan(path: str, scan: Scan) -> Report:
    return Report(path, scan.intact, scan.codec, scan.damage[:MAX_LISTED], scan.damage_count)


def add_damage(report: Report, damage: list[Damage], count: int | None = None) -> Report:
    """`count` includes what is not listed. Every bad image stays listed, as the way to leave them out."""
    room = MAX_LISTED - sum(each.kind != "bad_image" for each in report.damage)
    listed = [each for each in damage if each.kind == "bad_image" or (room := room - 1) >= 0]
    total = report.damage_count + (len(damage) if count is None else count)
    return replace(report, damage=report.damage + listed, damage_count=total)


def join_reports(paths: list[str], outcomes: Iterable[Outcome]) -> Report:
    """One report for all the files. The first I/O failure is raised."""
    whole, ids = Report(some_of(paths, 3), 0, "none", [], 0), list[int]()
    turned: list[tuple[str, int, int]] = []
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
        report = outcome.report
        codec = whole.compression if whole.records else report.compression
        whole = replace(whole, records=whole.records + report.records, compression=codec)
        turned += report.turned
        if not report.ok:
            whole = add_damage(whole, report.damage, report.damage_count)
            ids += [each for each in map(outcome.id_of, report.damage) if each is not None]
    return replace(whole, ids=tuple(dict.fromkeys(ids)), turned=tuple(turned))


class Survey:
    """Runs a job on each file, and adds what only the set can tell: missing shards, lengths and ids."""

    def __init__(
        self,
        paths: Paths,
        storage_options: StorageOptions | None = None,
        threads: int | None = None,
        scheduler: str | None = None,
        *,
        keep_errors: bool = False,
    ) -> None:
        """With `keep_errors`, a path that cannot be looked up gets an outcome, and stops no other."""
        self.paths, self.threads, self.scheduler = as_list(paths), threads, scheduler
        self.manifest = Manifest.find(self.paths, Storage(storage_options), keep_errors=keep_errors)
        # As a `Dataset` of the same paths counts. It is None once that cannot be known.
        self.next_id: int | None = None if self.manifest.excess else 0

    def run(self, job: Job[Outcome]) -> Iterator[Outcome]:
        """Yields in the order of the paths."""
        manifest = self.manifest
        with closing(run_job(job, manifest.files, self.threads, self.scheduler)) as results:
            for path, is_missing, error in manifest.entries:
                if is_missing:
                    yield self.report_failure(path, None)
                elif isinstance(result := error or next(results), Outcome):
                    yield self._complete(path, result)
                else:
                    self.next_id = None
                    yield self.report_failure(path, result)

    def report_failure(self, path: str, error: Exception | None) -> Outcome:
        """For a file that could not be read. Without an error, the set is known to lack it."""
        if error is None or self.manifest.is_lost(path, error):
            return Outcome(Report(path, 0, "none", [describe_missing(path)], 1))
        return Outcome(Report(path, 0, "none", [], 0), error)

    def _complete(self, path: str, outcome: Outcome) -> Outcome:
        report, first_id = outcome.report, self._take_ids(path, outcome.report)
        if report.ok and (shortfall := self.manifest.check_length(path, report.records)):
            report = add_damage(report, [shortfall])
        return replace(outcome, report=report, first_id=first_id)

    def _take_ids(self, path: str, report: Report) -> int | None:
        """Gives the id of the file's first record. A `Dataset` would follow an index beside the file."""
        first, length = self.next_id, report.records + sum(map(is_record, report.damage))
        if first is None:
            return None
        is_all_listed = len(report.damage) == report.damage_count
        if is_all_listed and (
            report.ok or is_absent(add_suffix(path, INDEX_SUFFIXES["binary"]), self.manifest.storage)
        ):
            self.next_id = first + length
        elif (indexed := self._indexed_length(path)) is None:
            self.next_id = None
        elif is_all_listed and indexed != length:
            warn(
                f"the index of {path} is older than its damage, and has {indexed:,} records where the "
                f"file now has {length:,}, so no ids are given from here on; "
                "run `tfrecord index --skip-damaged` on the file"
            )
            first = self.next_id = None
        else:
            self.next_id = first + indexed
        return first

    def _indexed_length(self, path: str) -> int | None:
        from tfrecord.index.discovery import load_or_scan

        try:
            return load_or_scan(path, self.manifest.storage, ScanOptions()).records
        except OSError:  # as for a pipe
            return None
