"""Checks both CRCs of every record."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import FileIO
from itertools import islice
from typing import TYPE_CHECKING

from tfrecord.base.arguments import at_least
from tfrecord.base.messages import printable, require, warn
from tfrecord.base.urls import as_path
from tfrecord.errors import Damage, DamageError
from tfrecord.scan.scanner import ScanOptions, scan_file, scan_pipe
from tfrecord.shards.jobs import Job, OnProgress
from tfrecord.storage import Path, Paths, Storage, StorageOptions, is_url
from tfrecord.survey import MAX_LISTED, Outcome, Survey, add_damage, join_reports, report_scan
from tfrecord.survey import Report as Report  # stored pickles name it here

if TYPE_CHECKING:
    from tfrecord.index.table import IndexTable


def validate(
    path: Paths,
    *,
    examples: bool = False,
    images: str | Iterable[str] = (),
    index: Path | None = None,
    expect_records: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Checks both CRCs of every record, and reports all damage instead of raising. An I/O failure is raised.

    Args:
        path: any form that a `Dataset` takes, or a pipe, or "-" for standard input.
        examples: also check that each payload is an Example or a SequenceExample.
        images: keys whose strings must decode as images.
        index: an index, or a folder of them, whose entries are checked against the files.
        expect_records: the total of intact records that there should be.
        threads: by default the usable cores, or 8 for URLs, or 1 for each task on a cluster.
        scheduler: the address of a Dask cluster to spread the files over.
    """
    survey = Survey(path, storage_options, threads, scheduler)
    outcomes = validate_each(
        survey,
        examples=examples,
        images=[images] if isinstance(images, str) else list(images),
        index=None if index is None else as_path(index),
        expect_records=None if expect_records is None else at_least(0, "expect_records", expect_records),
    )
    return join_reports(survey.paths, outcomes)


def validate_each(
    survey: Survey,
    *,
    examples: bool,
    images: Sequence[str],
    index: str | None,
    expect_records: int | None,
) -> Iterator[Outcome]:
    """The outcome of each file, as soon as it is known."""
    manifest = survey.manifest
    job = Validate(manifest.storage, examples, index, images)
    if "-" in manifest.files and (images or index or survey.scheduler or manifest.files.count("-") > 1):
        raise ValueError("standard input is read once, without images, an index or a cluster; name a file")
    if images:
        require("PIL", "images", "Checking images")
    shared = job.shared_index
    if not isinstance(shared, Damage | None) and shared.names_besides(manifest.files, manifest.storage):
        manifest.expect_indexed(shared.names)
    manifest.expect_all_splits()

    total, has_lost_ids = 0, False
    for number, outcome in enumerate(survey.run(job), 1):
        report = outcome.report
        if not total:
            _refuse_misspelt_keys(images, outcome)
        if outcome.ok and report.records == 0:
            warn(f"{report.path} is empty: sound, but it holds no records")
        if manifest.excess and not has_lost_ids and any(each.end > each.offset for each in report.damage):
            has_lost_ids = True
            warn(f"no ids are given, because {manifest.excess[0]}")
        total += report.records
        if number == len(manifest.entries) and expect_records not in (None, total):
            message = (
                f"the files hold {total} intact records, not the {expect_records} expected. "
                "Compare their names and sizes with the source's: a cut between records leaves no other trace"
            )
            shortfall = Damage(report.path, "missing", 0, 0, report.records, message)
            outcome = replace(outcome, report=add_damage(report, [shortfall]))
        yield outcome


@dataclass(frozen=True)
class Validate(Job[Outcome]):
    storage: Storage
    examples: bool
    index: str | None
    image_keys: Sequence[str]

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        """The product is the image keys that some record has."""
        options = ScanOptions(verify=True, examples=self.examples, threads=threads, on_progress=on_progress)
        if not self.image_keys:
            return Outcome(self._check(path, options))
        from tfrecord.inspection.image_check import ImageCheck

        with self.storage.open(path) as file:
            images = ImageCheck(file, self.image_keys, options)
            images.run()
        if images.met_damage or self.examples or self.index is not None:
            report = self._check(path, replace(options, on_progress=None))
        else:
            report = Report(path, images.records, images.codec, [], 0)
        report = add_damage(replace(report, records=report.records - len(images.bad)), images.bad)
        report.damage.sort(key=lambda each: each.offset)
        return Outcome(replace(report, turned=tuple(images.turned)), product=images.found_keys)

    def takes_all_threads(self) -> bool:
        return bool(self.image_keys)

    def only(self, paths: Sequence[str]) -> Validate:
        return replace(self)  # without the loaded index

    @cached_property
    def shared_index(self) -> IndexTable | Damage | None:
        if self.index is None or self.storage.at(self.index).is_folder(self.index):
            return None
        return self._load(self.index)

    def _check(self, path: str, options: ScanOptions) -> Report:
        if self.index is None:
            return self._check_records(path, options)
        from tfrecord.index.discovery import index_in

        index = self.shared_index or self._load(index_in(self.index, path, self.storage))
        if isinstance(index, Damage):
            return add_damage(self._check_records(path, options), [replace(index, path=path)])
        return self._check_with_index(path, options, index)

    def _check_records(self, path: str, options: ScanOptions) -> Report:
        options = replace(options, keep_offsets=False, max_damage=MAX_LISTED)
        if pipe := open_pipe(path):
            with pipe:
                return report_scan(path, scan_pipe(path, pipe.fileno(), options))
        with self.storage.open(path) as file:
            return report_scan(path, scan_file(file, options))

    def _check_with_index(self, path: str, options: ScanOptions, index: IndexTable) -> Report:
        from tfrecord.index.entry import index_of_scan

        with self.storage.open(path) as file:
            scan = scan_file(file, options)
            framing_damage = [damage for damage in scan.damage if damage.kind != "bad_example"]
            actual = index_of_scan(file, replace(scan, damage=framing_damage), verified=True)
        found = index.mismatches(actual, self.storage)
        listed = list(islice(found, MAX_LISTED))
        return add_damage(report_scan(path, scan), listed, len(listed) + sum(1 for _ in found))

    def _load(self, path: str) -> IndexTable | Damage:
        """The index, or the reason why it cannot be loaded."""
        from tfrecord.index import files

        try:
            return files.load(path, self.storage)
        except DamageError as error:
            if error.damage is None:
                raise
            return error.damage


def _refuse_misspelt_keys(keys: Sequence[str], outcome: Outcome) -> None:
    """Such a key must not give a report that has every record excluded."""
    has_bad_images = any(damage.kind == "bad_image" for damage in outcome.report.damage)
    if has_bad_images and (absent := [key for key in keys if key not in outcome.product]):
        path = printable(outcome.report.path)
        raise ValueError(f"no record of {path} has the key {absent[0]!r}; `tfrecord inspect` lists its keys")


def open_pipe(path: str) -> FileIO | None:
    """None unless the path is standard input, or anything else that can be read only once."""
    if path == "-":
        return FileIO(0, closefd=False)
    try:
        mode = 0 if is_url(path) else os.stat(path).st_mode
    except OSError:
        return None
    return FileIO(path) if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISSOCK(mode) else None
