"""Which records `copy` takes from its sources."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tfrecord.base.arrays import Integers
from tfrecord.cli.console import CLEAN, FAILED, plural
from tfrecord.cli.ids import is_record
from tfrecord.cli.jobs import Job, Outcome
from tfrecord.cli.survey import Survey, lines_of
from tfrecord.inflate.content import content_of
from tfrecord.read.chunks import Chunk, gathered
from tfrecord.read.forward import changed, stretches
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.storage import Storage
from tfrecord.validation import report_of_scan

_ID = re.compile(rb"\s*\d{1,18}\s*")


@dataclass(frozen=True)
class Scanned:
    path: str
    stamp: int
    scan: Scan
    excluded: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # record numbers, sorted

    @property
    def damaged(self) -> Integers:
        return np.array([damage.record for damage in self.scan.damage if is_record(damage)], np.int64)

    @property
    def records(self) -> int:
        """How many are copied."""
        return self.scan.intact - int(np.isin(self.excluded, self.damaged, invert=True).sum())

    @property
    def max_size(self) -> int:
        """That of its intact records, excluded or not."""
        return sum(stretch.end - stretch.offset for stretch in stretches(self.scan))

    def chunks(self, storage: Storage) -> Iterator[Chunk]:
        """The CRCs are checked again, since these are the bytes that are written."""
        with storage.open(self.path) as file:
            content = content_of(file, self.scan.codec, self.scan.limits)
            if file.stamp != self.stamp:
                raise changed(self.path)
            for stretch in stretches(self.scan):
                number = stretch.first
                for chunk in stretch.chunks(content, self.path):
                    low, high = self.excluded.searchsorted([number, number + chunk.records])
                    if low == high:
                        yield chunk
                    elif high - low < chunk.records:
                        kept = np.delete(np.arange(chunk.records), self.excluded[low:high] - number)
                        yield gathered(next(iter(chunk.pieces)), chunk.bounds, kept)
                    number += chunk.records
            if file.has_changed():
                raise changed(self.path)


@dataclass(frozen=True)
class ScanSource(Job):
    storage: Storage

    def run(self, path: str, options: ScanOptions) -> Outcome:
        with self.storage.open(path) as file:
            scan = scan_file(file, replace(options, verify=True, keep_offsets=False))
        return Outcome(report_of_scan(path, scan), product=Scanned(path, file.stamp, scan))


def read_ids(path: str | None) -> Integers:
    """Sorted, and each once."""

    def ids(path: str) -> Iterator[int]:
        for number, line in enumerate(lines_of(path), 1):
            if _ID.fullmatch(line):
                yield int(line)
            elif line.strip():
                raise ValueError(
                    f"line {number} of {path} is {line[:40].decode(errors='replace')!r}, and not an id; "
                    "a line holds a whole number from 0, such as an `id` of `tfrecord validate --json`"
                )

    return np.unique(np.fromiter(() if path is None else ids(path), np.int64))


def scan_sources(survey: Survey, excluded: Integers) -> list[Scanned] | None:
    """Reports the damage that is not excluded, and gives None if that stops the copy."""
    sources = []
    for outcome in survey.run(ScanSource(survey.storage)):
        if source := outcome.product:
            if outcome.first_id is not None:
                length = source.scan.intact + len(source.damaged)
                low, high = excluded.searchsorted([outcome.first_id, outcome.first_id + length])
                source = replace(source, excluded=excluded[low:high] - outcome.first_id)
            sources.append(source)
            if np.isin(source.damaged, source.excluded).sum() == outcome.report.damage_count:
                continue
        survey.report(outcome)
    if survey.status == FAILED or (survey.status != CLEAN and not survey.options.skip_damaged):
        return None
    if len(excluded) == 0:
        return sources
    if survey.ids.next is None:
        raise ValueError(
            "the ids of these files are in doubt, so --exclude cannot be used; nothing was written"
        )
    if excluded[-1] >= survey.ids.next:
        raise ValueError(
            f"{survey.options.exclude} has the id {excluded[-1]}, and these paths have "
            f"{plural(survey.ids.next, 'record')}; give the same paths as the ids came from"
        )
    return sources
