"""`inspect`: what a data set holds, as a table, a page or JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tfrecord.base.messages import printable, some_of
from tfrecord.base.public import public
from tfrecord.base.urls import as_path
from tfrecord.inspection.sample import Sample, sample_file
from tfrecord.inspection.seen import Detail
from tfrecord.overview import page, printing
from tfrecord.overview.findings import Findings
from tfrecord.overview.page import check_page_name as check_page_name
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.spec import Spec
from tfrecord.shards.jobs import Job, OnProgress
from tfrecord.storage import Path, Paths, Storage, StorageOptions
from tfrecord.survey import Outcome, Report, Survey, add_damage, join_reports, report_damage
from tfrecord.tfds.folder import tfds_folder_of


def inspect(
    paths: Paths, *, threads: int | None = None, storage_options: StorageOptions | None = None
) -> Inspection:
    """Finds the records of every file, and describes an evenly spread sample. An I/O failure is raised."""
    inspection = Inspection(Survey(paths, storage_options, threads), pictures=True)
    for outcome in inspection.__tfrecord__():
        if outcome.error:
            raise outcome.error
    return inspection


@public
class Inspection:
    """What `inspect` has found. It prints as the command's text, and a notebook shows it as a page."""

    def __init__(self, survey: Survey, pictures: bool) -> None:
        self._survey, self._storage = survey, survey.manifest.storage
        self._detail = Detail.PICTURES if pictures else Detail.STATISTICS
        folder = tfds_folder_of(survey.manifest.files, self._storage)
        self._findings = Findings(Sample(self._detail), folder, self._storage)

    def __tfrecord__(self) -> Iterator[Outcome]:
        """Does the work. The product of each outcome is a function that gives the file's JSON."""
        job = Inspect(self._storage, len(self._survey.manifest.files), self._detail)
        for outcome in self._survey.run(job):
            sample, amounts = outcome.product or (Sample(self._detail), Counter())
            self._findings.add(outcome, sample, amounts)
            split, _ = self._findings.start_of(outcome.report.path)
            yield replace(outcome, product=partial(printing.as_json, sample, amounts, split))

    @property
    def features(self) -> dict[str, Spec]:
        """The suggested specs."""
        return dict(self._findings.suggestions.specs)

    @property
    def report(self) -> Report:
        """The number of records, and the damage that was met. Only `validate` reads every record."""
        return join_reports(self._survey.paths, self._findings.outcomes)

    def as_dict(self) -> dict[str, Any]:
        """What `tfrecord inspect --json` adds for each file, but for all the files together."""
        return printing.as_json(self._findings.sample, self._findings.amounts, None)

    def save_html(self, path: Path) -> None:
        """Writes the page, which holds some of the data. It replaces an earlier page, but no other file."""
        check_page_name(target := as_path(path), self._storage)
        with self._storage.create(target) as output:
            output.write(self._page().encode())

    def __str__(self) -> str:
        return "\n".join([*map(str, self.report.damage[: page.MAX_FAULTS]), *describe(self)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.in_frame(self._page())

    def _page(self) -> str:
        return page.render(some_of(self._survey.paths, 1), self._findings)


def describe(inspection: Inspection) -> list[str]:
    """The lines that follow those about damage."""
    findings = inspection._findings  # noqa: SLF001
    return list(map(printable, printing.as_text(findings))) if findings.codecs else []


@dataclass(frozen=True)
class Inspect(Job[Outcome]):
    storage: Storage
    files: int
    detail: Detail

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        options = ScanOptions(threads=threads, on_progress=on_progress)
        index, sample = sample_file(path, self.files, self.storage, options, self.detail)
        report = report_damage(path, index.intact - len(sample.damage), index.codec, index.damage)
        amounts = Counter(stored=index.stored_size, data=index.data_size)
        return Outcome(add_damage(report, sample.damage), product=(sample, amounts))
