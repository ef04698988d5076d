"""What the commands that take many files share: find them, run a job on each, and report in order."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from tfrecord.base.machine import usable_cores
from tfrecord.cli.console import CLEAN, Console, plural
from tfrecord.cli.ids import Ids
from tfrecord.cli.jobs import Job, Outcome, attempt, failure, print_outcome
from tfrecord.scan.scanner import MAX_THREADS, ScanOptions, for_each_file
from tfrecord.shards.paths import Listing, is_absent, listing_of, look_up_each
from tfrecord.storage import Storage, is_url
from tfrecord.validation import against_declared, report_of_missing


@dataclass
class Survey:
    options: Namespace
    console: Console
    storage: Storage = field(default_factory=Storage)
    gaps_are_damage: bool = False
    gives_ids: bool = False  # also without --json
    status: int = CLEAN
    records: int = 0
    reported: int = 0
    faulty: int = 0

    def __post_init__(self) -> None:
        self.entries: list[str | Outcome] = []  # a file to run the job on, or an outcome known already
        self._counted: set[str] = set()
        self._lengths: dict[str, int] = {}
        self.left_out: list[str] = []
        self.joined_splits: list[str] = []  # warnings, which are left to the command if gaps are damage
        self.ids = Ids(self.storage, self.console, 0 if self.gives_ids or self.options.json else None)
        for found in look_up_each(self._look_up, self._paths_given()):
            self.entries += [found] if isinstance(found, Outcome) else self._adopt(found)
        self.files = [entry for entry in self.entries if isinstance(entry, str)]

    def __len__(self) -> int:
        return len(self.entries)

    def run(self, job: Job) -> Iterator[Outcome]:
        self.console.begin_progress(self.files)
        with closing(self._outcomes(job)) as outcomes:
            for entry in self.entries:
                if isinstance(entry, str):
                    yield self._completed(entry, next(outcomes))
                    continue
                if entry.error:
                    self.ids.next = None
                yield entry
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

            return on_cluster(
                self.options.scheduler, job, self.files, self.options.threads or 1, self.console
            )

        def work(path: str, threads: int) -> Outcome:
            return attempt(
                job, path, ScanOptions(threads=threads, on_progress=self.console.progress_of(path))
            )

        if job.takes_all_threads() and not any(map(is_url, self.files)):
            threads = min(self.options.threads or usable_cores(), MAX_THREADS)
            return (work(path, threads) for path in self.files)
        return for_each_file(work, self.files, self.options.threads)

    def _paths_given(self) -> list[str]:
        paths, listed = list(self.options.paths), self.options.files_from
        if listed is not None:
            paths += [_trimmed(os.fsdecode(line)) for line in lines_of(listed) if line.strip()]
        if not paths:
            raise ValueError(f"name some files, as in `tfrecord {self.options.command} data/`")
        if "-" in paths and (
            self.options.command not in ("validate", "cat") or self.options.scheduler or paths.count("-") > 1
        ):
            raise ValueError("only `validate` and `cat` read standard input, once, and not on a cluster")
        return paths

    def _look_up(self, path: str) -> Listing | Outcome:
        try:
            return listing_of(path, self.storage)
        except (OSError, ValueError) as error:
            return failure(path, error)

    def _adopt(self, listing: Listing) -> list[str | Outcome]:
        self.left_out += listing.left_out
        self.joined_splits += listing.joined_splits
        for warning in listing.remarks if self.gaps_are_damage else listing.warnings():
            self.console.alert("warning", warning)
        if not self.gaps_are_damage:
            return [*listing.files]
        self._counted.update(listing.files if listing.counted else ())
        self._lengths |= listing.lengths
        gaps = set(listing.gaps)
        return [Outcome(report_of_missing(each)) if each in gaps else each for each in listing.with_gaps()]

    def _completed(self, path: str, outcome: Outcome) -> Outcome:
        """Adds what only the file's set can tell."""
        self.console.advance(path)
        if outcome.error:
            self.ids.next = None
            is_missing = path in self._counted and is_absent(path, self.storage)
            return Outcome(report_of_missing(path)) if is_missing else outcome
        outcome = replace(outcome, first_id=self.ids.take(path, outcome.report))
        if path in self._lengths:
            return replace(outcome, report=against_declared(outcome.report, self._lengths[path]))
        return outcome


def lines_of(path: str) -> Iterator[bytes]:
    """Those of a list that a user wrote, or of standard input for "-"."""
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        for line in file:
            yield from line.removeprefix(b"\xef\xbb\xbf").splitlines()


def _trimmed(line: str) -> str:
    """Spaces around a name are dropped, unless a local file has them in its name."""
    return line if line == line.strip() or os.path.lexists(line) else line.strip()
