"""Copies records to new files: reshards, shuffles, compresses, or leaves some out.

The sources are scanned before they are copied. Damage and wrong ids are then known before anything is
written, and so is the number of records, without which equal shards could not keep their order.
"""

from __future__ import annotations

import errno
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, SupportsIndex

import numpy as np

from tfrecord.base.arguments import OnDamage, at_least, skips
from tfrecord.base.arrays import Integers, are_among, as_ids, distinct
from tfrecord.base.messages import log_event, plural, printable, warn
from tfrecord.base.progress import Progress
from tfrecord.base.urls import as_path
from tfrecord.errors import DamageError
from tfrecord.scan.forward import Chunk, changed, read_scanned
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.shards.jobs import Job, OnProgress
from tfrecord.shards.paths import look_up_each
from tfrecord.storage import Storage, StorageOptions, is_url
from tfrecord.survey import Outcome, Report, Survey, is_record, join_reports, report_scan
from tfrecord.write.output import ShardedOutput, choose_codec, refuse_older_set, shard_paths
from tfrecord.write.shuffle import shuffle_chunks

if TYPE_CHECKING:
    from tfrecord.shards.paths import Paths
    from tfrecord.storage import Path


def copy(
    source: Paths,
    to: Path,
    *,
    shards: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    compression: Literal["gzip", "zlib"] | None = None,
    exclude: Iterable[SupportsIndex] = (),
    on_damage: OnDamage = "raise",
    storage_options: StorageOptions | None = None,
) -> Report:
    """Copies the payloads unchanged to new files, which appear whole or not at all. It never overwrites.

    The report's `path` opens the copy, `records` counts what was written, and `damage` is what was skipped.

    Args:
        source: any form of paths that a `Dataset` takes.
        shards: write `to-00000-of-0000N` and so on, whose record counts differ by at most one.
        shuffle: put the records in a uniformly random order, which `seed` and the records decide.
        compression: that of the copy. By default it is gzip if the name ends in .gz, and otherwise none.
        exclude: ids to leave out, as a `Dataset` of the same paths counts them.
        on_damage: "raise" before anything is written, or "skip" to copy the intact records.
    """
    skip, seed = skips(on_damage), at_least(0, "seed", seed)
    if seed and not shuffle:
        raise ValueError("seed is that of a shuffle, so add shuffle=True")
    plan = Copy(Survey(source, storage_options), as_path(to), shards, compression, exclude)
    faults = []
    for outcome in plan.scan():
        if outcome.error or not skip:
            raise outcome.error or DamageError(outcome.report.damage[0])
        faults.append(outcome)
        for damage in outcome.report.damage:
            log_event(f"skipping {damage}")
    plan.write(seed if shuffle else None)
    return replace(join_reports([plan.name], faults), records=plan.records, compression=plan.codec)


class Copy:
    """The steps of a copy, between which a caller decides whether damage stops it."""

    def __init__(
        self,
        survey: Survey,
        target: str,
        shards: int | None = None,
        compression: str | None = None,
        exclude: Iterable[SupportsIndex] = (),
    ) -> None:
        self._survey, self._storage = survey, survey.manifest.storage
        survey.manifest.require_one_set()
        if "-" in survey.manifest.files:
            raise ValueError("a copy reads its sources twice, so standard input cannot be one")
        self.name = target if shards is None else f"{target}@{shards}"
        self.codec = choose_codec(target, compression)
        self._paths = [target] if shards is None else shard_paths(target, at_least(1, "shards", shards))
        self._check_target(target)
        self._excluded = _as_sorted_ids(exclude)
        self._sources: list[Source] = []

    @property
    def records(self) -> int:
        return sum(source.records for source in self._sources)

    @property
    def excluded(self) -> int:
        return sum(len(source.excluded) for source in self._sources)

    def scan(self, *, only_faults: bool = True) -> Iterator[Outcome]:
        """Reads every source, and gives the outcomes of those with a fault that `exclude` does not cover."""
        for outcome in self._survey.run(ScanSource(self._storage)):
            if source := outcome.product:
                if outcome.first_id is not None:
                    length = source.scan.intact + len(source.damaged)
                    low, high = self._excluded.searchsorted([outcome.first_id, outcome.first_id + length])
                    source = replace(source, excluded=self._excluded[low:high] - outcome.first_id)
                self._sources.append(source)
                covered = are_among(source.damaged, source.excluded).sum()
                if only_faults and covered == outcome.report.damage_count:
                    continue
            yield outcome

    def write(self, seed: int | None = None) -> None:
        """With a seed, in a random order."""
        self._check_excluded()
        storage, paths, records = self._storage, self._paths, self.records
        if records < len(paths):
            warn(f"{self.name} gets {plural(records, 'record')}, so it has an empty file")
        size = sum(source.max_size for source in self._sources)
        folder = tempfile.gettempdir() if is_url(paths[0]) else os.path.dirname(paths[0]) or "."
        chunks: Iterable[Chunk] = (chunk for source in self._sources for chunk in source.read(storage))
        with ShardedOutput(paths, storage, self.codec, overwrite=False) as output:
            if seed is not None:
                chunks = _show_progress(chunks, "reading", size)
                chunks = shuffle_chunks(chunks, records, size, np.random.SeedSequence(seed), folder)
            _write_in_order(_show_progress(chunks, "writing", size), records, len(paths), output)

    def _check_target(self, target: str) -> None:
        store = self._storage.at(target)
        if target in ("", "-"):
            raise ValueError("a copy needs the name of a file, and is not written to standard output")
        if target.endswith("/") or store.is_folder(target):
            example = shlex.quote(os.path.join(target, "train"))
            raise ValueError(printable(f"{target} is a folder; name the files in it, as in {example}"))
        if sharded := re.fullmatch(r"(.+)@(\d{1,7})(?!\d)([^/]*)", target):
            name = shlex.quote(sharded[1] + sharded[3])
            raise ValueError(printable(f"for shards, give the name {name} and ask for {sharded[2]} shards"))
        for path, exists in zip(self._paths, look_up_each(store.exists, self._paths), strict=True):
            if exists:
                raise FileExistsError(
                    errno.EEXIST, "It exists, and a copy never overwrites; choose another name", path
                )
        refuse_older_set(self._paths, self._storage)
        if source := self._survey.manifest.would_find(self._paths[0]):
            raise ValueError(
                printable(
                    f"{source} would take the copy too, and so give each record twice; write it elsewhere"
                )
            )

    def _check_excluded(self) -> None:
        if len(self._excluded) == 0:
            return
        if (length := self._survey.next_id) is None:
            raise ValueError(
                "the ids of these files are in doubt, so none can be excluded; nothing was written"
            )
        if self._excluded[-1] >= length:
            raise ValueError(
                f"the id {self._excluded[-1]} is to be excluded, and these paths have "
                f"{plural(length, 'record')}; give the same paths as the ids came from"
            )


@dataclass(frozen=True)
class Source:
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
        return self.scan.intact - int(np.count_nonzero(~are_among(self.excluded, self.damaged)))

    @property
    def max_size(self) -> int:
        """That of the intact records, excluded or not."""
        return self.scan.data_size - sum(damage.end - damage.offset for damage in self.scan.damage)

    def read(self, storage: Storage) -> Iterator[Chunk]:
        with storage.open(self.path) as file:
            if file.stamp != self.stamp:
                raise changed(self.path)
            for chunk in read_scanned(file, self.scan):
                low, high = self.excluded.searchsorted([chunk.first, chunk.first + chunk.count])
                if low == high:
                    yield chunk
                elif high - low < chunk.count:
                    yield chunk.take(np.delete(np.arange(chunk.count), self.excluded[low:high] - chunk.first))
            if file.has_changed():
                raise changed(self.path)


@dataclass(frozen=True)
class ScanSource(Job[Outcome]):
    storage: Storage

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        options = ScanOptions(verify=True, keep_offsets=False, threads=threads, on_progress=on_progress)
        with self.storage.open(path) as file:
            scan = scan_file(file, options)
        return Outcome(report_scan(path, scan), product=Source(path, file.stamp, scan))


def _as_sorted_ids(exclude: Iterable[SupportsIndex]) -> Integers:
    ids = list(exclude)
    if any(isinstance(each, int | np.integer) and each < 0 for each in ids):
        raise ValueError("the ids to exclude count from 0, and cannot be negative")
    return distinct(as_ids(ids, 1 << 62))


def _write_in_order(chunks: Iterable[Chunk], records: int, shards: int, output: ShardedOutput) -> None:
    """The first shards get one record more than the others, where the number does not divide."""
    shard, room = -1, 0
    for chunk in chunks:
        first = 0
        while first < chunk.count:
            if not room:
                shard += 1
                room = records // shards + (shard < records % shards)
            count = min(room, chunk.count - first)
            for piece in chunk.part(first, first + count).pieces:
                output.write_to(shard, piece)
            first, room = first + count, room - count


def _show_progress(chunks: Iterable[Chunk], label: str, size: int) -> Iterator[Chunk]:
    done = 0
    with Progress([label], label, {label: size}) as progress:
        for chunk in chunks:
            yield chunk
            progress.advance(label, done := done + chunk.size)
