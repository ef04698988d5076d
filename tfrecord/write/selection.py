"""The records of a `Dataset`, in a form that any machine can read without the indexes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.base.progress import Progress
from tfrecord.base.workers import in_order, stop_if_cancelled
from tfrecord.errors import Damage
from tfrecord.format.records import Code
from tfrecord.inflate.deflate import Codec
from tfrecord.read.indirect import REMOTE_GAP, CompressedFile, Wanted
from tfrecord.read.omissions import Omissions
from tfrecord.read.table import Reachable, RecordTable
from tfrecord.read.views import View
from tfrecord.scan.forward import READ_SIZE, Chunk, make_changed_error
from tfrecord.scan.second_read import confirmed
from tfrecord.shards.jobs import default_threads, run_tasks
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File
from tfrecord.write.shuffle import GivenOrder

REMOTE_READS = 8


@dataclass(frozen=True)
class Picked:
    """Some records of one file, by rising offset. They may repeat."""

    path: str
    storage: Storage
    stamp: object
    codec: Codec
    reachable: Reachable | None  # if it is compressed
    offsets: Integers
    sizes: Integers

    @property
    def records(self) -> int:
        return len(self.sizes)

    @property
    def max_size(self) -> int:
        return int(self.sizes.sum())

    def find_failures(self) -> Integers:
        """The rows that do not pass their checks."""
        return np.flatnonzero(np.concatenate([each.status for each in self._gather()]))

    def read(self) -> Iterator[Chunk]:
        for wanted in self._gather():
            if wanted.status.any():
                raise make_changed_error(self.path)
            yield Chunk(offsets_of(wanted.sizes), [wanted.buffer.data])

    def _gather(self) -> Iterator[Wanted]:
        """Records that lie close together, about a mebibyte at a time."""
        offsets, sizes = self.offsets, self.sizes
        is_cut = (np.diff(offsets // READ_SIZE) > 0) | (np.diff(offsets_of(sizes)[:-1] // READ_SIZE) > 0)
        is_cut |= np.diff(offsets) - sizes[:-1] > REMOTE_GAP
        parts = (slice(*ends) for ends in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), len(sizes)]))
        with self.storage.open(self.path) as file:
            if file.portable_stamp != self.stamp:
                raise make_changed_error(self.path)
            reachable = self.reachable
            compressed = CompressedFile(file, self.codec, lambda _: reachable) if reachable else None

            def gather(rows: slice) -> Wanted:
                return confirmed(
                    lambda: _gather_once(file, compressed, offsets[rows], sizes[rows]),
                    lambda wanted: not wanted.status.any(),
                    f"{self.path} near offset {offsets[rows.start]}",
                    summary=lambda wanted: wanted.status.tobytes(),
                )

            yield from in_order(gather, parts, REMOTE_READS if is_url(self.path) and not compressed else 1)
            if file.has_changed():
                raise make_changed_error(self.path)


def _gather_once(file: File, compressed: CompressedFile | None, offsets: Integers, sizes: Integers) -> Wanted:
    stop_if_cancelled()
    bounds = offsets_of(sizes)
    wanted = Wanted(
        offsets, sizes, bounds[:-1], np.zeros(bounds[-1], np.uint8), np.zeros(len(sizes), np.uint32)
    )
    if compressed:
        for inflate in compressed.plan(wanted):
            inflate()
    else:
        first, end = int(offsets[0]), int((offsets + sizes).max())
        wanted.take_from(np.frombuffer(file.read(first, end - first), np.uint8), first, slice(None))
    _native.check(wanted.buffer, wanted.starts, sizes, wanted.status)
    return wanted


class Selected:
    """A view's records in the order of the storage, so that each file is read forward whatever the view."""

    def __init__(self, view: View, excluded: Integers, skip: bool) -> None:
        """With `skip`, any damage is skipped. Otherwise the rules of the `Dataset` hold."""
        self._view = view = _as_payloads(view, skip)
        ids = np.delete(np.arange(len(view)), excluded)
        self._ids = ids[~view.files.omitted(view.addresses(ids))]
        self.runs: list[Picked] = []

    @property
    def damage(self) -> list[Damage]:
        return self._view.damage

    @property
    def order(self) -> GivenOrder | None:
        """What turns the records of `runs` into those of the view."""
        if (np.diff(self._ids) > 0).all():
            return None
        places = np.empty_like(self._ids)
        places[self._ids.argsort()] = np.arange(len(places))
        return GivenOrder(places, len(places))

    def check(self, scheduler: str | None) -> None:
        """Reads every record. What a damaged one means is left to the view's own reader."""
        table = self._view.table()
        table.check_empty_files()
        self._settle(self._ids[table.locate(self._view.addresses(self._ids)).status != Code.OK])
        self._pick(table, set())
        tasks = [run.find_failures for run in self.runs]
        threads = default_threads(table.paths)
        results = run_tasks(tasks, scheduler) if scheduler else in_order(lambda task: task(), tasks, threads)
        failed, first = [self._ids[:0]], 0
        with Progress([run.path for run in self.runs]) as progress, closing(results):
            for run, rows in zip(self.runs, results, strict=True):
                failed.append(self._ids[first + rows])
                first += run.records
                progress.advance(run.path)
        if len(ids := np.concatenate(failed)):
            self._settle(ids)
            self._pick(table, set(table.files_of(self._view.addresses(ids)).tolist()))

    def _settle(self, ids: Integers) -> None:
        with closing(self._view.reader()) as reader:
            for row in range(len(ids)):
                if len(wanted := reader.wanted(ids[row : row + 1])):
                    reader.fetch(wanted, None)
            self._ids = reader.wanted(self._ids)

    def _pick(self, table: RecordTable, have_failed: set[int]) -> None:
        files, offsets, sizes, *_ = table.locate(self._view.addresses(self._ids))
        steps = np.diff(files)
        if ((steps < 0) | ((steps == 0) & (np.diff(offsets) < 0))).any():
            rows = np.lexsort((offsets, files))
            self._ids, files, offsets, sizes = (each[rows] for each in (self._ids, files, offsets, sizes))

        def pick(ends: tuple[int, int]) -> Picked:
            rows, position = slice(*ends), int(files[ends[0]])
            data, codec = table.file(position), table.codec_of(position)
            with data.open() as file:
                stamp = file.portable_stamp
                table.check(position, file)
                points = (
                    None if codec == "none" else table.seek_points(position, file, position in have_failed)
                )
            return Picked(data.path, data.storage, stamp, codec, points, offsets[rows], sizes[rows])

        bounds = [*np.flatnonzero(np.diff(files, prepend=-1)).tolist(), len(files)]
        self.runs = list(in_order(pick, pairwise(bounds), default_threads(table.paths)))


def _as_payloads(view: View, skip: bool) -> View:
    """Without specs, since a record that does not fit them is copied all the same."""

    def skipping(omissions: Omissions) -> Omissions:
        return Omissions(**{**omissions.state(), "skip": True, "max_damaged": sys.maxsize})

    view.table()
    sets = [
        replace(each, features=None, omissions=skipping(each.omissions) if skip else each.omissions)
        for each in view.files.sets
    ]
    return view.with_sets(sets)
