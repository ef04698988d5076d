"""What the commands that take many files share: find them, run a job on each, and report in order."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from tfrecord.cli.console import CLEAN, DAMAGED, FAILED, Console, describe_error, plural
from tfrecord.errors import Damage
from tfrecord.scanning import ScanOptions, for_each_file
from tfrecord.storage import Storage
from tfrecord.storage.paths import listing_of, look_up_each
from tfrecord.validation import Report


@dataclass(frozen=True)
class Outcome:
    report: Report
    error: str | None = None
    remark: str = ""  # for people, after the record count
    product: Any = None  # for the command itself

    @property
    def status(self) -> int:
        return FAILED if self.error else CLEAN if self.report.ok else DAMAGED

    def as_json(self) -> dict[str, Any]:
        report = self.report
        keys = ("kind", "offset", "end", "record", "message")
        return {
            "path": report.path,
            "ok": self.status == CLEAN,
            "records": report.records,
            "compression": report.compression,
            "error": self.error,
            "damage_count": report.damage_count,
            "damage": [{key: getattr(damage, key) for key in keys} for damage in report.damage],
        }


class Job(ABC):
    """A command's work on one file. It may run on another machine, so it must pickle."""

    @abstractmethod
    def run(self, path: str, options: ScanOptions) -> Outcome:
        """The options give it threads and a progress callback."""

    def only(self, paths: Sequence[str]) -> Job:
        """This job, without what only other files need."""
        return self


def failure(path: str, error: Exception) -> Outcome:
    return Outcome(Report(path, 0, "none", [], 0), describe_error(error))


def missing_shard(path: str) -> Outcome:
    damage = Damage(path, "missing", 0, 0, 0, "its set lacks this shard. Fetch it")
    return Outcome(Report(path, 0, "none", [damage], 1))


def attempt(job: Job, path: str, options: ScanOptions) -> Outcome:
    """One bad file does not stop the others."""
    try:
        return job.run(path, options)
    except (OSError, ValueError) as error:
        return failure(path, error)


@dataclass
class Survey:
    options: Namespace
    console: Console
    storage: Storage = field(default_factory=Storage)
    gaps_are_damage: bool = False
    status: int = CLEAN
    records: int = 0
    reported: int = 0
    faulty: int = 0

    def __post_init__(self) -> None:
        self._entries: list[str | Outcome] = []  # a file to run the job on, or an outcome known already
        self._counted: set[str] = set()
        for entries in look_up_each(self._expand, self._paths_given()):
            self._entries += entries
        self.files = [entry for entry in self._entries if isinstance(entry, str)]

    def __len__(self) -> int:
        return len(self._entries)

    def run(self, job: Job) -> Iterator[Outcome]:
        self.console.begin_progress(self.files)
        with closing(self._outcomes(job)) as outcomes:
            for entry in self._entries:
                outcome = next(outcomes) if isinstance(entry, str) else entry
                path = outcome.report.path
                self.console.advance(path)
                if outcome.error and path in self._counted and not self.storage.at(path).exists(path):
                    outcome = missing_shard(path)
                yield outcome
        self.console.end_progress()

    def report(self, outcome: Outcome, more_json: dict[str, Any] | None = None, quiet: bool = False) -> None:
        """Prints and counts an outcome. With `quiet`, people hear of it only if it is bad."""
        self.status = max(self.status, outcome.status)
        self.records += outcome.report.records
        self.reported += 1
        self.faulty += outcome.status != CLEAN
        if self.options.json:
            import json

            self.console.say(json.dumps({**outcome.as_json(), **(more_json or {})}))
        elif outcome.status != CLEAN or not quiet:
            print_outcome(outcome, self.console)

    def finish(self) -> int:
        if self.reported > 1 and not self.options.json:
            faulty = f", {self.faulty:,} not clean" if self.faulty else ""
            self.console.say(
                f"total: {plural(self.records, 'record')} in {plural(self.reported, 'file')}{faulty}"
            )
        return self.status

    def _outcomes(self, job: Job) -> Generator[Outcome, None, None]:
        if self.options.scheduler:
            from tfrecord.cli.cluster import on_cluster

            return on_cluster(self.options.scheduler, job, self.files, self.options.threads or 1)

        def work(path: str, threads: int) -> Outcome:
            return attempt(
                job, path, ScanOptions(threads=threads, on_progress=self.console.progress_of(path))
            )

        return for_each_file(work, self.files, self.options.threads)

    def _paths_given(self) -> list[str]:
        paths, listed = list(self.options.paths), self.options.files_from
        if listed is not None:
            with open(0 if listed == "-" else listed, "rb", closefd=listed != "-") as file:
                lines = file.read().removeprefix(b"\xef\xbb\xbf").splitlines()
            paths += [os.fsdecode(line) for line in lines if line.strip()]
        if not paths:
            raise ValueError(f"name some files, as in `tfrecord {self.options.command} data/`")
        if "-" in paths and (
            self.options.command != "validate" or self.options.scheduler or paths.count("-") > 1
        ):
            raise ValueError("only `validate` reads standard input, once, and not on a cluster")
        return paths

    def _expand(self, path: str) -> list[str | Outcome]:
        try:
            listing = listing_of(path, self.storage)
        except (OSError, ValueError) as error:
            return [failure(path, error)]
        if not self.gaps_are_damage:
            if listing.gaps:
                self.console.complain("warning", listing.about_gaps())
            return [*listing.files]
        self._counted.update(listing.files if listing.counted else ())
        gaps = set(listing.gaps)
        return [missing_shard(each) if each in gaps else each for each in sorted([*listing.files, *gaps])]


def print_outcome(outcome: Outcome, console: Console) -> None:
    report = outcome.report
    for damage in report.damage:
        console.say(str(damage))
    if report.damage_count > len(report.damage):
        console.say(f"{report.path}: {report.damage_count - len(report.damage):,} more, not listed")
    if outcome.error:
        named = outcome.error if report.path in outcome.error else f"{report.path}: {outcome.error}"
        console.complain("error", named)
        return
    facts = [
        plural(report.records, "record" if report.ok else "intact record"),
        "" if report.ok else plural(report.damage_count, "problem"),
        "" if report.compression == "none" else report.compression,
        outcome.remark,
    ]
    console.say(f"{report.path}: {', '.join(filter(None, facts))}", "ok" if report.ok else "damaged")
