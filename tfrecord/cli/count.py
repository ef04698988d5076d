"""`tfrecord count`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass

from tfrecord.cli.console import Console
from tfrecord.cli.survey import Job, Outcome, Survey
from tfrecord.index.discovery import current_or_new
from tfrecord.scanning import ScanOptions
from tfrecord.storage import Storage
from tfrecord.validation import report_of


@dataclass(frozen=True)
class Count(Job):
    storage: Storage

    def run(self, path: str, options: ScanOptions) -> Outcome:
        return Outcome(report_of(current_or_new(path, self.storage, options)))


def run(options: Namespace, console: Console) -> int:
    survey = Survey(options, console)
    for outcome in survey.run(Count(survey.storage)):
        survey.report(outcome)
    return survey.finish()
