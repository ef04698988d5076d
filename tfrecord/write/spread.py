"""A copy on a cluster. Its tasks hand records on through spill files, in a hidden folder beside the output.

The steps are those of one machine. Tasks deal the sources to the buckets of the order, a task for each bucket
arranges it, and a task for each shard joins its part of those. Without an order, the sources are spilled as
they are, so that no shard has to inflate a source from its start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple, Protocol

import numpy as np

from tfrecord.base.arguments import BytesLike
from tfrecord.base.arrays import Integers, offsets_of
from tfrecord.base.progress import Progress
from tfrecord.base.workers import in_order
from tfrecord.inflate.deflate import Codec
from tfrecord.scan.forward import Chunk
from tfrecord.shards.jobs import default_threads, run_tasks
from tfrecord.storage import is_url
from tfrecord.storage.scratch import Scratch
from tfrecord.storage.streams import MIB, Stream
from tfrecord.write import shuffle
from tfrecord.write.output import ShardFile
from tfrecord.write.sets import CutByCount, CutBySize
from tfrecord.write.shuffle import Order

SPILL_SIZE = 128 * MIB  # what a task deals at a time, in memory
MIN_TASKS = 64  # small sources share a task, unless that would leave fewer
BLOCK_SIZE, REMOTE_READS = MIB, 16


class Readable(Protocol):
    """Records that any machine can read."""

    @property
    def records(self) -> int: ...

    @property
    def max_size(self) -> int: ...

    def read(self) -> Iterator[Chunk]: ...


class Section(NamedTuple):
    spill: str
    begin: int
    end: int


class Spill(NamedTuple):
    name: str
    bounds: Integers  # of its records, or of its buckets if it was dealt
    counts: Sequence[int] = ()  # the records of each bucket


@dataclass(frozen=True)
class Concatenation:
    runs: Sequence[Readable]

    @property
    def records(self) -> int:
        return sum(run.records for run in self.runs)

    @property
    def max_size(self) -> int:
        return sum(run.max_size for run in self.runs)

    def read(self) -> Iterator[Chunk]:
        return chain.from_iterable(run.read() for run in self.runs)


@dataclass(frozen=True)
class Spilled:
    """The records of one bucket."""

    scratch: Scratch
    sections: list[Section]
    records: int

    @property
    def max_size(self) -> int:
        return _size_of(self.sections)

    def read(self) -> Iterator[Chunk]:
        return _read_sections(self.scratch, self.sections)


class _Blocks(Stream):
    def __init__(self, blocks: Iterator[bytes], size: int) -> None:
        super().__init__(MIB)
        self._blocks, self.size = blocks, size

    def _next_chunk(self) -> bytes:
        return next(self._blocks, b"")


class Spread:
    def __init__(self, scratch: Scratch, scheduler: str) -> None:
        self._scratch, self._scheduler = scratch, scheduler

    def write(
        self, source: Concatenation, order: Order | None, cutter: CutByCount | CutBySize, codec: Codec
    ) -> None:
        """Leaves the shards in the scratch folder, named by their numbers."""
        scratch, dealt = self._scratch, list[Spill]()
        parts: Iterable[tuple[Readable, Order | None]]
        if order is None:
            parts = [(run, None) for run in _group(source)]
        elif shuffle.fits_in_memory(source.records, source.max_size):
            parts = [(source, order)]
        else:
            dealt = self._deal(_group(source), order)
            parts = self._find_buckets(dealt, order)

        shards = defaultdict[int, list[Section]](list)
        tasks = (partial(_arrange, scratch, f"arranged-{n}", *part) for n, part in enumerate(parts))
        for name, bounds, _ in self._collect("arranging", tasks, source.max_size):
            for shard, first, end in cutter.cut(bounds):
                shards[shard].append(Section(name, int(bounds[first]), int(bounds[end])))
        spent = [scratch.path_of(spill.name) for spill in dealt]
        list(in_order(scratch.storage.at(scratch.folder).remove, spent, default_threads(spent)))

        writes = (partial(_write_shard, scratch, str(n), shards[n], codec) for n in range(cutter.shards))
        list(self._collect("writing", writes, source.max_size))

    def _deal(self, runs: list[Concatenation], order: Order) -> list[Spill]:
        firsts = offsets_of(np.array([run.records for run in runs], np.int64)).tolist()
        tasks = (
            partial(_deal, self._scratch, f"dealt-{number}", run, order.part(firsts[number], run.records))
            for number, run in enumerate(runs)
        )
        return list(self._collect("dealing", tasks, sum(run.max_size for run in runs)))

    def _find_buckets(self, dealt: list[Spill], order: Order) -> Iterator[tuple[Readable, Order]]:
        order_within = order.divide()
        for number in range(shuffle.BUCKETS):
            counts = [each.counts[number] for each in dealt]
            sections = [
                Section(each.name, *each.bounds[number : number + 2].tolist())
                for each, count in zip(dealt, counts, strict=True)
                if count
            ]
            if sections:
                yield Spilled(self._scratch, sections, sum(counts)), order_within(number)

    def _collect(self, label: str, tasks: Iterable[Callable[[], list[Spill]]], size: int) -> Iterator[Spill]:
        done = 0
        with (
            Progress([label], label, {label: size}) as progress,
            closing(run_tasks(tasks, self._scheduler)) as results,
        ):
            for spill in chain.from_iterable(results):
                progress.advance(label, done := done + int(spill.bounds[-1]))
                yield spill


def _group(source: Concatenation) -> list[Concatenation]:
    limit, groups, size = min(SPILL_SIZE, source.max_size // MIN_TASKS), list[list[Readable]](), 0
    for run in source.runs:
        if not groups or size + run.max_size > limit:
            groups.append([])
            size = 0
        groups[-1].append(run)
        size += run.max_size
    return list(map(Concatenation, groups))


def _deal(scratch: Scratch, name: str, run: Readable, order: Order) -> list[Spill]:
    """Each spill has one bucket's records after another's. A huge record gets a spill to itself."""
    spills = list[Spill]()
    held, counts, size = defaultdict[int, bytearray](bytearray), np.zeros(shuffle.BUCKETS, np.int64), 0

    def spill(pieces: Iterable[tuple[int, BytesLike]]) -> None:
        sizes = np.zeros_like(counts)
        with scratch.create(own_name := f"{name}-{len(spills)}") as output:
            for number, piece in pieces:
                output.write(piece)
                sizes[number] += memoryview(piece).nbytes
        spills.append(Spill(own_name, offsets_of(sizes), counts.tolist()))
        counts[:] = 0

    for number, part in shuffle.deal(run.read(), order):
        if held and size + part.size > SPILL_SIZE:
            spill((each, held.pop(each)) for each in sorted(held))
            size = 0
        counts[number] += part.count
        if part.size > SPILL_SIZE:
            spill(zip(repeat(number), part.pieces))
            continue
        for piece in part.pieces:
            held[number] += piece
        size += part.size
    if held:
        spill(sorted(held.items()))
    return spills


def _arrange(scratch: Scratch, name: str, run: Readable, order: Order | None) -> list[Spill]:
    spills, beside = list[Spill](), scratch.storage.absolute(scratch.folder)
    chunks = shuffle.arrange(run.read(), run.records, run.max_size, order, beside)
    for head in chunks:
        starts, size = [], 0
        with scratch.create(own_name := f"{name}-{len(spills)}") as output:
            for chunk in chain([head], chunks):
                for piece in chunk.pieces:
                    output.write(piece)
                starts.append(chunk.bounds[:-1] + size)
                if (size := size + chunk.size) >= SPILL_SIZE:
                    break
        spills.append(Spill(own_name, np.concatenate([*starts, [size]])))
    return spills


def _write_shard(scratch: Scratch, name: str, sections: list[Section], codec: Codec) -> list[Spill]:
    with scratch.create(name) as output:
        shard = ShardFile(output.write, codec)
        for chunk in _read_sections(scratch, sections):
            for piece in chunk.pieces:
                shard.write(piece)
        shard.finish()
    return [Spill(name, np.array([0, _size_of(sections)]))]


def _read_sections(scratch: Scratch, sections: list[Section]) -> Iterator[Chunk]:
    def fetch(part: Section) -> bytes:
        with scratch.storage.open(scratch.path_of(part.spill)) as file:
            return file.read(part.begin, part.end - part.begin)

    parts = (
        Section(spill, at, min(end, at + BLOCK_SIZE))
        for spill, begin, end in sections
        for at in range(begin, end, BLOCK_SIZE)
    )
    with closing(in_order(fetch, parts, REMOTE_READS if is_url(scratch.folder) else 1)) as blocks:
        yield from shuffle.read_back(_Blocks(blocks, _size_of(sections)), scratch.folder)


def _size_of(sections: list[Section]) -> int:
    return sum(end - begin for _, begin, end in sections)
