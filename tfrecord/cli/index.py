"""`tfrecord index`."""

from __future__ import annotations

import errno
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfrecord.base.urls import redacted, without_secrets
from tfrecord.cli.console import Console, describe_error
from tfrecord.cli.jobs import Job, Outcome
from tfrecord.cli.survey import Survey
from tfrecord.index import SUFFIXES, files
from tfrecord.index.discovery import reusable
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.side_files import looks_like_data
from tfrecord.storage import Storage
from tfrecord.validation import Report, report_of

if TYPE_CHECKING:
    from typing_extensions import Buffer


def _no_index(reports: list[Report]) -> str:
    """Skipping is no cure for a file that holds no records at all."""
    can_skip = reports and all(report.records for report in reports)
    return "no index written" + (" (--skip-damaged indexes the rest)" if can_skip else "")


@dataclass(frozen=True)
class Settings:
    storage: Storage
    format: str
    verify: bool
    skip_damaged: bool
    force: bool

    def earlier(self, target: str, paths: Sequence[str]) -> dict[str, FileIndex]:
        """What the index at `target` says of these files, if that may save a scan."""
        if self.force or self.verify or self.format != "binary":
            return {}
        return reusable(target, paths, self.storage)

    def index(self, path: str, earlier: FileIndex | None, options: ScanOptions) -> FileIndex:
        with self.storage.open(path) as file:
            if earlier and earlier.is_current(file):
                return earlier
            if self.format == "dali":
                files.refuse_text_for(path, detect_codec(file.read))
            return index_file(file, replace(options, verify=self.verify))

    def write(self, target: str, indexes: Sequence[FileIndex], exists: bool) -> str:
        """Says what it did."""
        data = [self.storage.absolute(index.path) for index in indexes]

        def pieces() -> Iterable[Buffer]:
            return files.encode(indexes, self.format, data, self.storage.absolute(target))

        if exists and not self.force and self._holds(target, pieces):
            return f"{target} is current"
        try:
            files.write(target, pieces(), self.storage)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            cure = "write the index somewhere else with --index-dir"
            raise OSError(error.errno, f"{error.strerror}; {cure}", target) from None
        return f"wrote {target}"

    def _holds(self, target: str, pieces: Callable[[], Iterable[Buffer]]) -> bool:
        try:
            with self.storage.open(target) as file:
                content, at = memoryview(file.read(0, file.size)), 0
        except OSError:
            return False
        for piece in (memoryview(each) for each in pieces()):
            if content[at : at + len(piece)] != piece:
                return False
            at += len(piece)
        return at == len(content)


@dataclass(frozen=True)
class IndexEach(Job):
    settings: Settings
    output: str | None
    folder: str | None

    def target(self, path: str) -> str:
        name = os.path.basename(without_secrets(path))
        stem = path if self.folder is None else os.path.join(self.folder, name)
        return self.output or stem + SUFFIXES[self.settings.format]

    def run(self, path: str, options: ScanOptions) -> Outcome:
        settings, target = self.settings, self.target(path)
        earlier = None
        try:
            exists = settings.storage.at(target).exists(target)
        except PermissionError:  # which is how a bucket that may not be listed says "absent"
            exists = False
        if exists:
            files.refuse_to_overwrite_data(target, [path], settings.storage)
            earlier = settings.earlier(target, [path]).get(path)
        index = settings.index(path, earlier, options)
        report = report_of(index)
        if index is earlier:
            return Outcome(report, remark=f"{target} is current")
        if index.damage and not settings.skip_damaged:
            stale = f", and the older {target} is still there" if exists else ""
            return Outcome(report, remark=_no_index([report]) + stale)
        try:
            return Outcome(report, remark=settings.write(target, [index], exists))
        except OSError as error:
            return Outcome(report, describe_error(error))


@dataclass(frozen=True)
class IndexForSet(Job):
    settings: Settings
    earlier: dict[str, FileIndex] = field(repr=False)

    def run(self, path: str, options: ScanOptions) -> Outcome:
        index = self.settings.index(path, self.earlier.get(path), options)
        return Outcome(report_of(index), product=index)

    def only(self, paths: Sequence[str]) -> Job:
        return replace(self, earlier={path: self.earlier[path] for path in paths if path in self.earlier})


def run(options: Namespace, console: Console) -> int:
    survey = Survey(options, console)
    verify = options.verify or options.skip_damaged
    settings = Settings(survey.storage, options.format, verify, options.skip_damaged, options.force)
    if options.output is not None:
        _check_output(survey, options.output)
    if options.output is not None and len(survey) > 1:
        return _index_set(survey, settings, options.output)

    job = IndexEach(settings, options.output, options.index_dir)
    _refuse_clashes(job, survey.files)
    if options.index_dir is not None:
        survey.storage.at(options.index_dir).make_folder(options.index_dir)
    for outcome in survey.run(job):
        survey.report(outcome)
    return survey.finish()


def _check_output(survey: Survey, target: str) -> None:
    options, absolute = survey.options, survey.storage.absolute
    if options.files_from is not None and survey.storage.same_file(target, options.files_from):
        raise ValueError(f"the index would overwrite {target}, which is an input")
    if looks_like_data(target) and os.path.dirname(absolute(target)) in map(absolute, options.paths):
        survey.console.alert(
            "warning", f"{target} will be taken for data in that folder; end its name in .tfidx"
        )


def _refuse_clashes(job: IndexEach, paths: list[str]) -> None:
    absolute = job.settings.storage.absolute
    inputs = {absolute(path): path for path in paths}
    owners: dict[str, str] = {}
    for path in inputs.values():
        target = job.target(path)
        if absolute(target) in inputs:
            raise ValueError(f"the index of {path} would overwrite {target}, which is an input")
        if owners.setdefault(target, path) != path:
            raise ValueError(
                f"{owners[target]} and {path} would share the index {target}; index the set with -o"
            )


def _index_set(survey: Survey, settings: Settings, target: str) -> int:
    if settings.format == "dali":
        raise ValueError(
            "a DALI text index describes one file; use --index-dir, or the binary format with -o"
        )
    files.refuse_to_overwrite_data(target, survey.files, survey.storage)
    indexes: list[FileIndex] = []
    left_out: list[Report] = []
    for outcome in survey.run(IndexForSet(settings, settings.earlier(target, survey.files))):
        survey.report(outcome)
        if not outcome.error and (outcome.report.ok or settings.skip_damaged):
            indexes.append(outcome.product)
        else:
            left_out.append(outcome.report)
    status = survey.finish()
    if left_out:  # an index that lacked a file would shift the ids of all later ones
        survey.console.alert("error", f"{target}: {_no_index(left_out if status == 1 else [])}")
        return status
    done = settings.write(target, indexes, exists=True)
    if not survey.options.json:
        survey.console.say(redacted(done))
    return status
