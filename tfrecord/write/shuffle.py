"""A uniformly random order for more records than memory holds.

Each record goes to a random one of many temporary files, and each of those is then shuffled in the same way,
until it fits in memory (Rao and Sandelius's method). Each record uses one random number at each level, so the
order does not depend on how the records arrive. It does depend on the constants below.
"""

from __future__ import annotations

import errno
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.scan.forward import READ_SIZE, Chunk, Stop, read_sound
from tfrecord.storage.local import write_all
from tfrecord.storage.streams import Source

MAX_IN_MEMORY = 256 << 20
OVERHEAD = 40  # bytes that a record takes in memory besides its own
BUCKETS = 256  # three levels of them stay under the usual limit of 1,024 descriptors


class Bucket(Source):
    """Records in a nameless file, which not even a kill leaves behind."""

    size: int

    def __init__(self, folder: str) -> None:
        self.size = self.records = 0
        self._folder = folder
        with self._explaining():
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115

    def append(self, chunk: Chunk) -> None:
        for piece in chunk.pieces:
            with self._explaining():
                write_all(self._file, piece)
        self.size += chunk.size
        self.records += chunk.count

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        for start in range(offset, offset + size, READ_SIZE):
            yield memoryview(os.pread(self._file.fileno(), min(READ_SIZE, offset + size - start), start))

    def drain(self) -> Iterator[Chunk]:
        """Its room on the disk is free once they have been taken."""
        message = "The shuffle's temporary records came back damaged, so this storage is failing"
        with self._file:
            for chunk in read_sound(self._folder, self, whole=False):
                if isinstance(chunk, Stop):
                    raise OSError(errno.EIO, message, self._folder)
                yield chunk

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"{error.strerror}; the shuffle keeps all the records here for a while, uncompressed"
            raise OSError(error.errno, message, self._folder) from None


def shuffle_chunks(
    chunks: Iterable[Chunk], records: int, size: int, seed: np.random.SeedSequence, folder: str
) -> Iterator[Chunk]:
    """`chunks` hold so many records, in at most so many bytes."""
    random = np.random.PCG64(seed)  # numpy promises the same raw numbers for ever, but not the same shuffles
    if records <= 1:
        yield from chunks
        return
    if size + records * OVERHEAD <= MAX_IN_MEMORY:
        yield from _pick(_load(chunks, records, size), random.random_raw(records).argsort(kind="stable"))
        return
    buckets = defaultdict[int, Bucket](lambda: Bucket(folder))
    try:
        for chunk in chunks:
            for number, part in _divide(chunk, (random.random_raw(chunk.count) % BUCKETS).astype(np.uint8)):
                buckets[number].append(part)
        for number, own_seed in enumerate(seed.spawn(BUCKETS)):
            if bucket := buckets.get(number):
                yield from shuffle_chunks(bucket.drain(), bucket.records, bucket.size, own_seed, folder)
    finally:
        for bucket in buckets.values():
            bucket.close()


def _load(chunks: Iterable[Chunk], records: int, size: int) -> Chunk:
    data, bounds = np.empty(size, np.uint8).data, np.empty(records + 1, np.int64)
    record = offset = 0
    for chunk in chunks:
        bounds[record : record + chunk.count] = chunk.bounds[:-1] + offset
        record += chunk.count
        for piece in chunk.pieces:
            data[offset : offset + len(piece)] = piece
            offset += len(piece)
    bounds[records] = offset
    return Chunk(bounds, [data])


def _pick(loaded: Chunk, order: Integers) -> Iterator[Chunk]:
    """Copies, so that no chunk keeps all the records alive."""
    ends = np.diff(loaded.bounds)[order].cumsum()
    first = 0
    while first < len(order):
        taken = ends[first - 1] if first else 0
        end = max(first + 1, int(ends.searchsorted(taken + READ_SIZE, "right")))
        yield loaded.take(order[first:end])
        first = end


def _divide(chunk: Chunk, numbers: NDArray[np.uint8]) -> Iterator[tuple[int, Chunk]]:
    """The records that have each number, in their order."""
    if chunk.count > 1:
        chunk = chunk.take(numbers.argsort(kind="stable"))
    present, counts = np.unique(numbers, return_counts=True)
    for number, (first, end) in zip(present.tolist(), pairwise(offsets_of(counts).tolist()), strict=True):
        yield number, chunk.part(first, end)
