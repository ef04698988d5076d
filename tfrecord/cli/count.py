"""`tfrecord count`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass

from tfrecord.base.messages import some_of
from tfrecord.cli.console import Console
from tfrecord.cli.jobs import Job, Outcome
from tfrecord.cli.survey import Survey
from tfrecord.index.discovery import discover_for_one_use
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.side_files import INDEX_SUFFIXES
from tfrecord.storage import Storage
from tfrecord.validation import report_of

MAX_NAMED = 20


@dataclass(frozen=True)
class Count(Job):
    storage: Storage

    def run(self, path: str, options: ScanOptions) -> Outcome:
        index = discover_for_one_use(path, self.storage, options).source
        return Outcome(report_of(index.file(0, path)))


def run(options: Namespace, console: Console) -> int:
    survey = Survey(options, console)
    if left_out := [path for path in survey.left_out if not path.endswith(INDEX_SUFFIXES)]:
        console.alert("note", f"left out as not data: {some_of(left_out, MAX_NAMED)}")
    for outcome in survey.run(Count(survey.storage)):
        survey.report(outcome)
    return survey.finish()
