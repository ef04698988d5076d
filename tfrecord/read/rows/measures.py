"""The one pass over each data file, and the files that keep its results. docs/index-format.md has the format.

The pass measures every key, whatever the specs are, so one result serves all the rows of a file's records.
"""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers
from tfrecord.base.messages import log_event, warn
from tfrecord.base.progress import Progress
from tfrecord.base.urls import add_suffix
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.index.discovery import cache_folder, locked, make_part
from tfrecord.index.entry import FileIndex
from tfrecord.order.order import digest_of
from tfrecord.read.bulk import parts_of
from tfrecord.read.file_sets import FileSet
from tfrecord.read.reader import Reader
from tfrecord.read.table import RecordTable
from tfrecord.read.views import Whole
from tfrecord.schema.spec import Features, Spec
from tfrecord.shards.jobs import OnProgress, default_threads, for_each_file
from tfrecord.shards.side_files import LENGTHS_SUFFIX
from tfrecord.storage import Storage

VERSION = 1
RECORD, KEY, FORM, COUNT, MARKS = range(5)  # the columns of an entry
UNMEASURED = 0  # the key of a record that failed


class Form(IntEnum):
    """Mirrors csrc/pieces.h."""

    EMPTY = 0
    STRINGS = 1
    FLOATS = 2
    INTEGERS = 3
    STEPS = 4
    ONE_STRING = 5


class Measures(NamedTuple):
    """What the pass found in one file: `Entry` and `Mark` of csrc/pieces.h, one in each row."""

    names: list[bytes]
    entries: NDArray[np.uint32]
    marks: NDArray[np.uint32]

    def encode(self) -> bytes:
        """By columns, which compress much better."""
        counts = [len(self.names), len(self.entries), len(self.marks), *map(len, self.names)]
        columns = np.array(counts, np.uint64), self.entries.T, self.marks.T
        return zlib.compress(b"".join([*(each.tobytes() for each in columns), *self.names]), 1)

    @classmethod
    def decode(cls, encoded: bytes) -> Measures:
        stream = io.BytesIO(zlib.decompress(encoded))

        def take(dtype: str, count: int, columns: int = 1) -> NDArray[Any]:
            size = np.dtype(dtype).itemsize * count * columns
            return np.frombuffer(stream.read(size), dtype).reshape(columns, count).T

        names, entries, marks = take("<u8", 3)[:, 0].tolist()
        sizes, *tables = take("<u8", names)[:, 0], take("<u4", entries, 5), take("<u4", marks, 3)
        return cls(list(map(stream.read, sizes.tolist())), *tables)


def name_decoded(name: str, spec: Spec) -> bytes:
    """What the measures call an output whose steps only its spec can count. No section has the number 0."""
    return f"\0{name}={spec!r}".encode()


def count_steps(output: Any) -> Integers:
    """In each row of a batch's output."""
    if isinstance(output, list):
        return np.fromiter(map(len, output), np.int64, len(output))
    _, bounds, shapes = output.__tfrecord__()
    return np.array([shape[0] for shape in shapes]) if shapes else bounds[1:] - bounds[:-1]


def measure_file(reader: Reader, position: int, decoded: Features, on_progress: OnProgress) -> Measures:
    """`reader` has a whole set, and the steps of the `decoded` outputs are counted too."""
    table, measurer, decoder = reader.table, _native.Measurer(), CpuDecoder(decoded)
    addresses = range(*table.first_ids[position : position + 2].tolist())
    counted: list[tuple[Integers, int | None, Integers]] = []
    for part in parts_of(reader, addresses):
        records = reader.gather(part)
        measurer.add(records.buffer, records.starts, records.sizes, records.status)
        if decoded:
            numbers, batch = part - addresses.start, decoder.decode(records)
            if batch is None:
                counted.append((numbers, None, numbers * 0))
            else:
                counted += [(numbers, at, count_steps(batch[name])) for at, name in enumerate(decoded)]
        if on_progress:
            done = (part[-1] + 1 - addresses.start) / len(addresses)
            on_progress(int(done * table.entries["stored_size"][position]))
    names, found, marks = measurer.finish()
    entries = [found.view(np.uint32).reshape(-1, 5)]
    for numbers, at, steps in counted:
        key = UNMEASURED if at is None else len(names) + at
        entries.append(
            np.column_stack(np.broadcast_arrays(numbers, key, Form.STEPS, steps, 0)).astype(np.uint32)
        )
    names += [name_decoded(name, spec) for name, spec in decoded.items()]
    return Measures(names, np.concatenate(entries), marks.view(np.uint32).reshape(-1, 3))


def name_contents(table: RecordTable) -> list[str]:
    """What each file's measures are kept under. It follows from the index, and changes with any record."""
    sizes = table.data_sizes.tolist()
    return [
        f"{VERSION}/{size}-{hashlib.blake2b(np.ascontiguousarray(crcs).data, digest_size=16).hexdigest()}"
        for size, crcs in zip(sizes, table.load_crcs(), strict=True)
    ]


def measure_indexed(
    index: FileIndex, known: Collection[str], storage: Storage, threads: int, on_progress: OnProgress
) -> dict[str, bytes]:
    """For `save`: one file's encoded measures by their name, or no bytes if that name is `known`."""
    table = RecordTable([index.path], [make_part(index, storage)])
    (name,) = name_contents(table)
    if name in known:
        return {name: b""}
    with closing(Whole(FileSet.of_payloads(table, storage)).reader(threads=threads)) as reader:
        return {name: measure_file(reader, 0, {}, on_progress).encode()}


def find_measures(opened: FileSet, positions: list[int], decoded: Features) -> Iterator[Measures]:
    """Of these files: from beside their index, from the user's cache, or else by a pass that is cached."""
    table, storage = opened.table(), opened.storage
    contents, wanted = name_contents(table), set(positions)
    found: dict[int, bytes] = {}
    parts = [] if decoded else [part for part in table.parts if not wanted.isdisjoint(part.positions)]
    paths = [add_suffix(part.source.path, LENGTHS_SUFFIX) for part in parts]
    for part, stored in zip(parts, for_each_file(lambda path, _: load(path, storage), paths), strict=True):
        found |= {at: stored[contents[at]] for at in part.positions if contents[at] in stored}
    if rest := sorted(wanted - found.keys()):
        found |= _find_cached(opened, rest, contents, decoded)
    return (Measures.decode(found[at]) for at in positions)


def _find_cached(
    opened: FileSet, positions: list[int], contents: list[str], decoded: Features
) -> dict[int, bytes]:
    """Damage inside a payload leaves the index as it was, so a file's stamp counts here too."""
    storage = opened.storage
    outputs = [name_decoded(name, spec) for name, spec in decoded.items()]
    path = os.path.join(cache_folder(), digest_of(*map(storage.absolute, opened.paths), *outputs))
    path += LENGTHS_SUFFIX
    names = [f"{content}-{stamp}" for content, stamp in zip(contents, opened.find_stamps(), strict=True)]
    cached = load(path, storage)
    if any(names[at] not in cached for at in positions):
        with locked(path + ".lock"):
            cached = load(path, storage)  # another process may have made the pass meanwhile
            if stale := {opened.paths[at]: at for at in positions if names[at] not in cached}:
                measured = _measure_files(opened, stale, decoded)
                cached |= dict(zip((names[at] for at in stale.values()), measured, strict=True))
                try:
                    save(path, {name: cached[name] for name in names if name in cached}, storage)
                except OSError as error:
                    cure = "set TFRECORD_CACHE_DIR to a writable folder"
                    warn(f"the records' lengths cannot be cached ({error}); {cure}")
    return {at: cached[names[at]] for at in positions}


def _measure_files(opened: FileSet, positions: Mapping[str, int], decoded: Features) -> list[bytes]:
    def measure(path: str, _: int) -> bytes:
        measures = measure_file(reader, positions[path], decoded, progress.within(path))
        progress.advance(path)
        return measures.encode()

    paths = list(positions)
    reader = Whole(opened).reader(CpuDecoder(None), threads=-(-default_threads(paths) // len(paths)))
    with closing(reader), Progress(paths, "measuring") as progress:
        return list(for_each_file(measure, paths))


def load(path: str, storage: Storage) -> dict[str, bytes]:
    """Encoded measures by their names. The file only saves work, so a bad one counts as empty."""
    try:
        with storage.open(path) as file:
            content = file.read(0, file.size)
    except OSError:
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, OSError, zlib.error) as error:
        log_event(f"{path} is damaged ({error}), so the records' lengths are not taken from it")
        return {}


def save(path: str, encoded: Mapping[str, bytes], storage: Storage) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, measures in encoded.items():
            archive.writestr(zipfile.ZipInfo(name), measures)
    with storage.create(path) as output:
        output.write(content.getbuffer())
