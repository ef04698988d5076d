"""Writes the index files of a set, and counts its records."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tfrecord.base.arguments import BytesLike
from tfrecord.base.messages import printable
from tfrecord.base.urls import add_suffix, join
from tfrecord.errors import DamageError
from tfrecord.index import files
from tfrecord.index.discovery import find_reusable, load_or_scan
from tfrecord.index.entry import FileEntry, FileIndex, index_file
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.jobs import Job, OnProgress
from tfrecord.shards.paths import is_present
from tfrecord.shards.side_files import INDEX_SUFFIXES, LENGTHS_SUFFIX, looks_like_data
from tfrecord.storage import Storage
from tfrecord.survey import Outcome, Report, Survey, report_damage

Lengths = dict[str, bytes]  # encoded, by the name of a file's content; empty for one that is stored already


def count_each(survey: Survey) -> Iterator[Outcome]:
    """From a current index beside each file, or else by checking its length CRCs."""
    return survey.run(Count(survey.manifest.storage))


def index_each(
    survey: Survey,
    settings: Settings,
    output: str | None,
    folder: str | None,
    tell: Callable[[Outcome], None],
) -> None:
    """Writes an index for each file: to `output` if there is one file, into `folder`, or beside the file."""
    job, storage = IndexEach(survey.manifest.storage, settings, output, folder), survey.manifest.storage
    if output is not None:
        _refuse_name_of_data(output, survey)
    _refuse_clashes(job, survey.manifest.files)
    if folder is not None:
        storage.at(folder).make_folder(folder)
    for outcome in survey.run(job):
        tell(outcome)


def index_set(survey: Survey, settings: Settings, target: str, tell: Callable[[Outcome], None]) -> str:
    """Writes one index for all the files, and says what it did."""
    storage, paths = survey.manifest.storage, survey.manifest.files
    if settings.format == "dali":
        raise ValueError(
            "a DALI text index describes one file; use --index-dir, or the binary format with -o"
        )
    files.refuse_to_overwrite_data(target, paths, storage)
    _refuse_name_of_data(target, survey)
    indexes, refused = list[FileIndex](), list[Outcome]()
    known, lengths = settings.load_lengths(target, storage), Lengths()
    job = IndexForSet(storage, settings, settings.load_earlier(target, paths, storage), frozenset(known))
    for outcome in survey.run(job):
        tell(outcome)
        if outcome.error or not (outcome.ok or settings.skip_damaged):
            refused.append(outcome)
        elif outcome.product:
            index, measured = outcome.product
            indexes.append(index)
            lengths |= measured
    if any(outcome.error for outcome in refused):  # an index that lacked a file would shift all later ids
        raise OSError(printable(f"{target}: no index written"))
    if refused:
        raise DamageError(printable(f"{target}: {_no_index([outcome.report for outcome in refused])}"))
    done = settings.write(target, indexes, storage, exists=True)
    return done + settings.save_lengths(target, lengths, known, storage)


def _report(index: FileEntry) -> Report:
    return report_damage(index.path, index.intact, index.codec, index.damage)


def _no_index(reports: list[Report]) -> str:
    """Skipping is no cure for a file that holds no records at all."""
    can_skip = reports and all(report.records for report in reports)
    return "no index written" + (" (--skip-damaged indexes the rest)" if can_skip else "")


@dataclass(frozen=True)
class Settings:
    format: str
    verify: bool
    skip_damaged: bool
    force: bool
    lengths: bool = False  # what `pack` and `windows` need goes beside each index

    def __post_init__(self) -> None:
        if self.lengths and self.format != "binary":
            raise ValueError("--lengths needs the binary format, which tells whether a file has changed")

    def load_earlier(self, target: str, paths: Sequence[str], storage: Storage) -> dict[str, FileIndex]:
        """What the index at `target` says of these files, if that may save a scan."""
        if self.force or self.verify or self.format != "binary":
            return {}
        return find_reusable(target, paths, storage)

    def index(
        self, path: str, earlier: Sequence[FileIndex], storage: Storage, options: ScanOptions
    ) -> FileIndex:
        """An earlier index that is current, or else a scan. Samples cannot decide between two that differ."""
        with storage.open(path) as file:
            current = [each for each in earlier if each.is_current(file)]
            if current and all(each.crcs == current[0].crcs for each in current[1:]):
                return current[0]
            if self.format == "dali":
                files.refuse_text_for(path, detect_codec(file.read))
            return index_file(file, replace(options, verify=self.verify))

    def write(self, target: str, indexes: Sequence[FileIndex], storage: Storage, exists: bool) -> str:
        """Says what it did."""
        data = [storage.absolute(index.path) for index in indexes]

        def pieces() -> Iterable[BytesLike]:
            return files.encode(indexes, self.format, data, storage.absolute(target))

        if exists and not self.force and self._holds(target, pieces, storage):
            return f"{target} is current"
        try:
            files.write(target, pieces(), storage)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            cure = "write the index somewhere else with --index-dir"
            raise OSError(error.errno, f"{error.strerror}; {cure}", target) from None
        return f"wrote {target}"

    def load_lengths(self, target: str, storage: Storage) -> Lengths:
        """Those beside the index at `target`, if they may save a pass."""
        if self.force or self.verify or not self.lengths:
            return {}
        from tfrecord.read.rows import measures

        return measures.load(add_suffix(target, LENGTHS_SUFFIX), storage)

    def measure(
        self, index: FileIndex, known: Collection[str], storage: Storage, options: ScanOptions
    ) -> Lengths:
        if not self.lengths or (index.damage and not self.skip_damaged):
            return {}
        from tfrecord.read.rows import measures

        return measures.measure_indexed(index, known, storage, options.threads, options.on_progress)

    def save_lengths(self, target: str, lengths: Lengths, known: Lengths, storage: Storage) -> str:
        """Says what it did, to follow what was said of the index."""
        if not lengths or lengths.keys() == known.keys():
            return ""
        from tfrecord.read.rows import measures

        path = add_suffix(target, LENGTHS_SUFFIX)
        measures.save(path, {name: each or known[name] for name, each in lengths.items()}, storage)
        return f"; wrote {path}"

    def _holds(self, target: str, pieces: Callable[[], Iterable[BytesLike]], storage: Storage) -> bool:
        try:
            with storage.open(target) as file:
                content, at = memoryview(file.read(0, file.size)), 0
        except OSError:
            return False
        for piece in (memoryview(each) for each in pieces()):
            if content[at : at + len(piece)] != piece:
                return False
            at += len(piece)
        return at == len(content)


@dataclass(frozen=True)
class IndexEach(Job[Outcome]):
    storage: Storage
    settings: Settings
    output: str | None
    folder: str | None

    def target(self, path: str) -> str:
        stem = path if self.folder is None else join(self.folder, os.path.basename(path))
        return self.output or add_suffix(stem, INDEX_SUFFIXES[self.settings.format])

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        settings, target = self.settings, self.target(path)
        earlier = None
        if exists := is_present(target, self.storage):
            files.refuse_to_overwrite_data(target, [path], self.storage)
            earlier = settings.load_earlier(target, [path], self.storage).get(path)
        options = ScanOptions(threads=threads, on_progress=on_progress)
        index = settings.index(path, [earlier] if earlier else [], self.storage, options)
        report = _report(index)
        if index is not earlier and index.damage and not settings.skip_damaged:
            stale = f", and the older {target} is still there" if exists else ""
            return Outcome(report, remark=_no_index([report]) + stale)
        known = settings.load_lengths(target, self.storage)
        lengths = settings.measure(index, known, self.storage, options)
        try:
            done = f"{target} is current"
            if index is not earlier:
                done = settings.write(target, [index], self.storage, exists)
            return Outcome(report, remark=done + settings.save_lengths(target, lengths, known, self.storage))
        except OSError as error:
            return Outcome(report, error)


@dataclass(frozen=True)
class IndexForSet(Job[Outcome]):
    storage: Storage
    settings: Settings
    earlier: dict[str, FileIndex] = field(repr=False)
    known_lengths: frozenset[str] = field(repr=False)

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        options = ScanOptions(threads=threads, on_progress=on_progress)
        own = self.settings.load_earlier(add_suffix(path, INDEX_SUFFIXES["binary"]), [path], self.storage)
        earlier = [each[path] for each in (self.earlier, own) if path in each]
        index = self.settings.index(path, earlier, self.storage, options)
        lengths = self.settings.measure(index, self.known_lengths, self.storage, options)
        return Outcome(_report(index), product=(index, lengths))

    def only(self, paths: Sequence[str]) -> IndexForSet:
        return replace(self, earlier={path: self.earlier[path] for path in paths if path in self.earlier})


@dataclass(frozen=True)
class Count(Job[Outcome]):
    storage: Storage

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        options = ScanOptions(threads=threads, on_progress=on_progress)
        return Outcome(_report(load_or_scan(path, self.storage, options)))


def _refuse_name_of_data(target: str, survey: Survey) -> None:
    if looks_like_data(target) and (taker := survey.manifest.would_find(target)):
        raise ValueError(printable(f"{taker} would take the index {target} for data; end its name in .tfidx"))


def _refuse_clashes(job: IndexEach, paths: list[str]) -> None:
    absolute = job.storage.absolute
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
