"""Puts more records than memory holds in another order.

An `Order` deals each record to one of many temporary files, and each of those is then arranged in the same
way, until it fits in memory.
"""

from __future__ import annotations

import errno
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, group_rows, offsets_of
from tfrecord.scan.forward import READ_SIZE, Chunk, Stop, read_sound
from tfrecord.storage import is_url
from tfrecord.storage.local import write_all
from tfrecord.storage.streams import Source

MAX_IN_MEMORY = 256 << 20
OVERHEAD = 40  # bytes that a record takes in memory besides its own
BUCKETS = 256  # three levels of them stay under the usual limit of 1,024 descriptors


@dataclass(frozen=True)
class RandomOrder:
    """A uniformly random one, by Rao and Sandelius's method.

    Each record uses one random number at each level, so the order does not depend on how the records arrive,
    or on which machine deals them. It does depend on the constants above.
    """

    seed: int
    buckets: tuple[int, ...] = ()  # the one that these records were dealt to, at each level above
    first: int = 0

    def part(self, first: int, count: int) -> RandomOrder:
        """For dealing some of the records."""
        return RandomOrder(self.seed, self.buckets, self.first + first)

    def choose_buckets(self, count: int) -> NDArray[np.uint8]:
        return (self._draw(count) % BUCKETS).astype(np.uint8)

    def divide(self) -> Callable[[int], RandomOrder]:
        """Gives the order within each bucket."""
        return lambda number: RandomOrder(self.seed, (*self.buckets, number))

    def sort(self, count: int) -> Integers:
        return self._draw(count).argsort(kind="stable")

    def _draw(self, count: int) -> NDArray[np.uint64]:
        """numpy promises the same raw numbers for ever, but not the same shuffles."""
        random = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=self.buckets))
        return random.advance(self.first).random_raw(count)


@dataclass(frozen=True)
class GivenOrder:
    """Has the methods of a `RandomOrder`. A bucket gets records that will be neighbours."""

    places: Integers  # where each record is to go, from 0
    total: int  # of places, with those of the other parts

    def part(self, first: int, count: int) -> GivenOrder:
        return GivenOrder(self.places[first : first + count], self.total)

    def choose_buckets(self, count: int) -> NDArray[np.uint8]:
        return (self.places[:count] * BUCKETS // self.total).astype(np.uint8)

    def divide(self) -> Callable[[int], GivenOrder]:
        rows = dict(group_rows(self.choose_buckets(self.total).astype(np.int64)))

        def order_within(number: int) -> GivenOrder:
            places = self.places[rows[number]]
            return GivenOrder(places - places.min(), len(places))

        return order_within

    def sort(self, count: int) -> Integers:
        return self.places.argsort()


Order = RandomOrder | GivenOrder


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
        with self._file:
            yield from read_back(self, self._folder)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"{error.strerror}; the shuffle keeps all the records here for a while, uncompressed"
            raise OSError(error.errno, message, self._folder) from None


def read_back(source: Source, folder: str) -> Iterator[Chunk]:
    """Temporary records, with their CRCs checked once more."""
    message = "The copy's temporary records came back damaged, so this storage is failing"
    for chunk in read_sound(folder, source, end=source.size, whole=False):
        if isinstance(chunk, Stop):
            raise OSError(errno.EIO, message, folder)
        yield chunk


def fits_in_memory(records: int, size: int) -> bool:
    return size + records * OVERHEAD <= MAX_IN_MEMORY


def arrange(
    chunks: Iterable[Chunk], records: int, size: int, order: Order | None, beside: str
) -> Iterator[Chunk]:
    """`chunks` hold so many records, in at most so many bytes. Buckets lie beside a local path."""
    if order is None or records <= 1:
        yield from chunks
        return
    if fits_in_memory(records, size):
        yield from _pick(_load(chunks, records, size), order.sort(records))
        return
    folder = tempfile.gettempdir() if is_url(beside) else os.path.dirname(beside) or "."
    buckets = defaultdict[int, Bucket](lambda: Bucket(folder))
    try:
        for number, part in deal(chunks, order):
            buckets[number].append(part)
        order_within = order.divide()
        for number, bucket in sorted(buckets.items()):
            yield from arrange(bucket.drain(), bucket.records, bucket.size, order_within(number), beside)
    finally:
        for bucket in buckets.values():
            bucket.close()


def deal(chunks: Iterable[Chunk], order: Order) -> Iterator[tuple[int, Chunk]]:
    """Parts of the chunks, each with the number of its bucket."""
    first = 0
    for chunk in chunks:
        yield from _divide(chunk, order.part(first, chunk.count).choose_buckets(chunk.count))
        first += chunk.count


def _load(chunks: Iterable[Chunk], records: int, size: int) -> Chunk:
    data, bounds = np.empty(size, np.uint8).data, np.empty(records + 1, np.int64)
    record = offset = 0
    for chunk in chunks:
        bounds[record : record + chunk.count] = chunk.bounds[:-1] + offset
        record += chunk.count
        for piece in chunk.pieces:
            data[offset : offset + len(piece)] = piece
            offset += len(piece)
    bounds[record] = offset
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
