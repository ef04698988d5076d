"""Copies records to new files: reshards, shuffles, compresses, or leaves some out.

The sources are checked before they are copied. Damage and wrong ids are then known before anything is
written, and so is the number of records, without which equal shards could not keep their order.
"""

from __future__ import annotations

import errno
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from tfrecord.base.arguments import OnDamage, at_least, skips
from tfrecord.base.arrays import Integers, are_among, as_chosen, distinct
from tfrecord.base.messages import log_event, plural, printable, warn
from tfrecord.base.progress import Progress
from tfrecord.base.urls import as_path
from tfrecord.errors import DamageError
from tfrecord.scan.forward import Chunk, make_changed_error, read_scanned
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.shards.jobs import Job, OnProgress
from tfrecord.shards.manifest import Manifest
from tfrecord.shards.paths import look_up_each
from tfrecord.storage import Path, Paths, Storage, StorageOptions
from tfrecord.storage.scratch import Scratch
from tfrecord.survey import Outcome, Report, Survey, is_record, join_reports, report_damage, report_scan
from tfrecord.write.output import ShardedOutput, choose_codec
from tfrecord.write.sets import CutByCount, CutBySize, find_shards, plan_paths, refuse_older_set, shard_paths
from tfrecord.write.shuffle import Order, RandomOrder, arrange
from tfrecord.write.spread import Concatenation, Spread

if TYPE_CHECKING:
    from tfrecord.dataset import Dataset
    from tfrecord.read.views import View


def copy(
    source: Paths | Dataset,
    to: Path,
    *,
    shards: int | None = None,
    shard_bytes: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    compression: Literal["gzip", "zlib"] | None = None,
    exclude: Iterable[SupportsIndex] = (),
    on_damage: OnDamage = "raise",
    scheduler: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Copies the payloads unchanged to new files, which appear whole or not at all. It never overwrites.

    The report's `path` opens the copy, `records` counts what was written, and `damage` is what was skipped.

    Args:
        source: any form of paths that a `Dataset` takes. Or a `Dataset`, such as a selection, a split or a
            mix without weights, whose records are copied in its order, but for those that it leaves out.
        shards: write `to-00000-of-0000N` and so on, whose record counts differ by at most one.
        shard_bytes: begin a new shard before one would pass so many uncompressed bytes.
        shuffle: put the records in a uniformly random order, which `seed` and the records decide.
        compression: that of the copy. By default it is gzip if the name ends in .gz, and otherwise none.
        exclude: ids to leave out, or a mask of them, as the `Dataset`, or one of the same paths, counts them.
        on_damage: "raise" before anything is written, or "skip" to copy the intact records.
        scheduler: the address of a Dask scheduler, whose workers then do the work. The result is the same.
        storage_options: passed to fsspec for URLs. A `Dataset` is read with its own.
    """
    from tfrecord.dataset import Dataset, find_view  # late, since the command has no use for it

    skip, seed = skips(on_damage), at_least(0, "seed", seed)
    if seed and not shuffle:
        raise ValueError("seed is that of a shuffle, so add shuffle=True")
    target = Target(as_path(to), Storage(storage_options), shards, shard_bytes, compression, scheduler)
    if isinstance(source, Dataset):
        return _copy_view(find_view(source, "a copy"), target, seed if shuffle else None, exclude, skip)
    plan = Copy(Survey(source, storage_options, scheduler=scheduler), target, exclude)
    faults = []
    for outcome in plan.scan():
        if outcome.error or not skip:
            raise outcome.error or DamageError(outcome.report.damage[0])
        faults.append(outcome)
        for damage in outcome.report.damage:
            log_event(f"skipping {damage}")
    name = plan.write(seed if shuffle else None)
    return replace(join_reports([name], faults), records=plan.records, compression=target.codec)


def _copy_view(
    view: View, target: Target, seed: int | None, exclude: Iterable[SupportsIndex], skip: bool
) -> Report:
    from tfrecord.write.selection import Selected

    if view.has_weights:
        raise ValueError("a copy has each record once, and would lose this mix's weights; mix without them")
    if view.has_rows:
        raise ValueError(
            "packed rows and windows are not stored records, so there is nothing to copy; "
            "write their batches with Writer(path, features=rows.features)"
        )
    for manifest in filter(None, (each.manifest for each in view.files.sets)):
        target.refuse_to_join(manifest)
    selected = Selected(view, as_chosen("exclude", exclude, len(view)), skip)
    selected.check(target.scheduler)
    source = Concatenation(selected.runs)
    name = target.write(source, selected.order if seed is None else RandomOrder(seed))
    return report_damage(name, source.records, target.codec, selected.damage)


class Target:
    """The files of a copy. A name that will not do is refused at once, before the sources are read."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        shards: int | None = None,
        shard_bytes: int | None = None,
        compression: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.codec, self.scheduler = choose_codec(name, compression), scheduler
        self._name, self._storage, self._shard_bytes = name, storage, shard_bytes
        self._is_set = shards is not None or shard_bytes is not None
        self._paths = plan_paths(name, shards, shard_bytes)
        self._first_path = shard_paths(name, 1)[0] if shard_bytes else self._paths[0]
        self._check()

    def refuse_to_join(self, sources: Manifest) -> None:
        if path := sources.would_find(self._first_path):
            problem = f"{path} would take the copy too, and so give each record twice; write it elsewhere"
            raise ValueError(printable(problem))

    def write(self, source: Concatenation, order: Order | None) -> str:
        """Gives the path that opens the copy."""
        cutter = (
            CutBySize(self._shard_bytes)
            if self._shard_bytes
            else CutByCount(source.records, len(self._paths))
        )
        if source.records < cutter.shards:
            records = plural(source.records, "record")
            warn(f"{self._name_set(cutter.shards)} gets {records}, so it has an empty file")
        if self.scheduler is None:
            self._write_here(source, order, cutter)
        else:
            self._write_on_cluster(source, order, cutter, self.scheduler)
        return self._name_set(cutter.shards)

    def _write_here(self, source: Concatenation, order: Order | None, cutter: CutByCount | CutBySize) -> None:
        chunks, size = source.read(), source.max_size
        if order:
            chunks = arrange(_show_progress(chunks, "reading", size), source.records, size, order, self._name)
        with ShardedOutput(
            self._paths, self._storage, self.codec, overwrite=False, shard_bytes=self._shard_bytes
        ) as output:
            for chunk in _show_progress(chunks, "writing", size):
                for shard, first, end in cutter.cut(chunk.bounds):
                    for piece in chunk.part(first, end).pieces:
                        output.write_to(shard, piece)

    def _write_on_cluster(
        self, source: Concatenation, order: Order | None, cutter: CutByCount | CutBySize, scheduler: str
    ) -> None:
        scratch = Scratch(self._storage, self._name)
        try:
            scratch.begin()
            Spread(scratch, scheduler).write(source, order, cutter, self.codec)
            paths = shard_paths(self._name, cutter.shards) if self._is_set else self._paths
            scratch.hand_over(paths, overwrite=False).publish(partial(refuse_older_set, paths, self._storage))
        finally:
            scratch.remove()

    def _name_set(self, shards: int) -> str:
        return f"{self._name}@{shards}" if self._is_set else self._name

    def _check(self) -> None:
        name, store = self._name, self._storage.at(self._name)
        if name in ("", "-"):
            raise ValueError("a copy needs the name of a file, and is not written to standard output")
        if name.endswith("/") or store.is_folder(name):
            example = shlex.quote(os.path.join(name, "train"))
            raise ValueError(printable(f"{name} is a folder; name the files in it, as in {example}"))
        if sharded := re.fullmatch(r"(.+)@(\d{1,7})(?!\d)([^/]*)", name):
            stem = shlex.quote(sharded[1] + sharded[3])
            raise ValueError(printable(f"for shards, give the name {stem} and ask for {sharded[2]} shards"))
        if self._shard_bytes:
            taken = find_shards(name, self._storage)
        else:
            taken = list(compress(self._paths, look_up_each(store.exists, self._paths)))
        if taken:
            raise FileExistsError(
                errno.EEXIST, "It exists, and a copy never overwrites; choose another name", taken[0]
            )
        refuse_older_set(self._paths, self._storage)


class Copy:
    """The steps of a copy of files, between which a caller decides whether damage stops it."""

    def __init__(self, survey: Survey, target: Target, exclude: Iterable[SupportsIndex] = ()) -> None:
        self._survey, self._target, self._storage = survey, target, survey.manifest.storage
        survey.manifest.require_one_set()
        if "-" in survey.manifest.files:
            raise ValueError("a copy reads its sources twice, so standard input cannot be one")
        target.refuse_to_join(survey.manifest)
        self._chosen = exclude if hasattr(exclude, "__array__") else list(exclude)
        self._excluded = _as_sorted_ids(self._chosen)
        self._sources: list[SourceFile] = []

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

    def write(self, seed: int | None = None) -> str:
        """With a seed, in a random order. Gives the path that opens the copy."""
        self._check_excluded()
        return self._target.write(Concatenation(self._sources), None if seed is None else RandomOrder(seed))

    def _check_excluded(self) -> None:
        length, has_ids = self._survey.next_id, len(self._excluded) > 0
        if length is None:
            if not has_ids:
                return
            raise ValueError(
                "the ids of these files are in doubt, so none can be excluded; nothing was written"
            )
        if has_ids and self._excluded[-1] >= length:
            raise ValueError(
                f"the id {self._excluded[-1]} is to be excluded, and these paths have "
                f"{plural(length, 'record')}; give the same paths as the ids came from"
            )
        as_chosen("exclude", self._chosen, length)  # only now can a mask's length be checked


@dataclass(frozen=True)
class SourceFile:
    path: str
    storage: Storage
    stamp: object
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

    def read(self) -> Iterator[Chunk]:
        with self.storage.open(self.path) as file:
            if file.portable_stamp != self.stamp:
                raise make_changed_error(self.path)
            left = self.scan.intact
            for chunk in read_scanned(file, self.scan):
                if (left := left - chunk.count) < 0:
                    break
                low, high = self.excluded.searchsorted([chunk.first, chunk.first + chunk.count])
                if low == high:
                    yield chunk
                elif high - low < chunk.count:
                    yield chunk.take(np.delete(np.arange(chunk.count), self.excluded[low:high] - chunk.first))
            if left or file.has_changed():
                raise make_changed_error(self.path)


@dataclass(frozen=True)
class ScanSource(Job[Outcome]):
    storage: Storage

    def run(self, path: str, threads: int, on_progress: OnProgress) -> Outcome:
        options = ScanOptions(verify=True, keep_offsets=False, threads=threads, on_progress=on_progress)
        with self.storage.open(path) as file:
            stamp, scan = file.portable_stamp, scan_file(file, options)
        no_offsets: Any = b""  # a memoryview would not pickle
        scan = replace(scan, boundaries=no_offsets, crcs=no_offsets)
        return Outcome(report_scan(path, scan), product=SourceFile(path, self.storage, stamp, scan))


def _as_sorted_ids(exclude: Iterable[SupportsIndex]) -> Integers:
    given: Any = np.ma.asarray(np.asanyarray(exclude))
    if given.dtype.kind == "b":
        return np.flatnonzero(given.filled(False))
    if given.dtype.kind == "i" and (given.compressed() < 0).any():
        raise ValueError("the ids to exclude count from 0, and cannot be negative")
    return distinct(as_chosen("exclude", exclude, 1 << 62))


def _show_progress(chunks: Iterable[Chunk], label: str, size: int) -> Iterator[Chunk]:
    done = 0
    with Progress([label], label, {label: size}) as progress:
        for chunk in chunks:
            yield chunk
            progress.advance(label, done := done + chunk.size)
