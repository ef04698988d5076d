"""This project's Python interface."""

from __future__ import annotations

import os
import time
import zlib
from collections import deque
from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.short_lists import SHORT_LISTS
from bench.worker import Job, row_checksums
from bench.workloads import LOG_KEYS, LOGS, NARROW_TOKENS
from bench.workloads import WORKLOADS as STANDARD
from tfrecord import Dataset, Fixed, Index, Loader, Ragged, build_index, mix, validate
from tfrecord.inflate.seek import Span
from tfrecord.read import gather

PACKAGES = ("tfrecord", "numpy", "nvidia-dali", "s3fs", "pyarrow")
WORKLOADS = {**STANDARD, SHORT_LISTS.name: SHORT_LISTS, NARROW_TOKENS.name: NARROW_TOKENS}


def index(path: str) -> Job:
    def entries(_: None) -> list[int]:
        saved = Index.load("ours.tfidx")
        return np.stack([saved.offsets, saved.sizes], 1).ravel().tolist()

    return Job(lambda: [build_index(path).save("ours.tfidx")], entries)


def check(path: str) -> Job:
    return Job(lambda: [validate(path)], lambda report: [report.records, report.damage_count])


def decode(path: str, workload: str, **options: Any) -> Job:
    loader = _loader(path, workload, **options)
    return Job(lambda: loader, _checksums)


def decode_within(path: str, workload: str, resident: int, **options: Any) -> Job:
    """As on a machine where only so many bytes may stay mapped."""
    loader = _loader(path, workload, **options)

    def run() -> Iterator[Any]:
        with mock.patch.object(gather, "MAX_RESIDENT", resident):
            yield from loader

    return Job(run, _checksums)


def decode_on(path: str, workload: str, cores: list[int], **options: Any) -> Job:
    """With a thread for each of these cores."""
    loader, usual = _loader(path, workload, **options | {"threads": len(cores)}), os.sched_getaffinity(0)

    def run() -> Iterator[Any]:
        os.sched_setaffinity(0, cores)  # the loop's threads inherit it
        yield from loader
        os.sched_setaffinity(0, usual)

    return Job(run, _checksums)


def first_batches(path: str, workload: str, count: int, **options: Any) -> Job:
    loader = _loader(path, workload, **options)
    return Job(lambda: islice(loader, count), _checksums)


def decode_shards(path: str, workload: str, shards: int, **options: Any) -> Job:
    loaders = [_loader(path, workload, shard_id=n, num_shards=shards, **options) for n in range(shards)]
    return Job(lambda: chain(*loaders), _checksums)


def inflated_by_shards(path: str, workload: str, shards: int, **options: Any) -> Job:
    epoch, sizes, inflate_into = decode_shards(path, workload, shards, **options), [], Span.inflate_into

    def counted(span: Span, target: memoryview) -> None:
        sizes.append(len(target))
        inflate_into(span, target)

    def run() -> Iterator[list[int]]:
        with mock.patch.object(Span, "inflate_into", counted):
            deque(epoch.run(), 0)
        yield [sum(sizes)]

    return Job(run)


def by_id(path: str, workload: str, record: int) -> Job:
    """Each pass starts from a record in the other half, so that nothing near this one is left inflated."""
    ds = Dataset(path, WORKLOADS[workload].features)
    return Job(lambda: [ds.read([record])], _checksums, lambda: ds[record - len(ds) // 2])


def decode_view(path: str, workload: str, view: str, **options: Any) -> Job:
    spec = WORKLOADS[workload]
    if view == "split":
        # Not by content, since a workload repeats as few as 16 records.
        ds = Dataset(path, spec.features).split([0.9, 0.1], by="position")[0]
    else:
        ds = mix([Dataset(file, spec.features) for file in sorted(Path(path).iterdir())], [0.7, 0.3])
    loader = Loader(ds, spec.batch_size, **options)
    return Job(lambda: loader, _checksums)


def decode_logs(path: str, threads: int) -> Job:
    def pad(batch: dict[str, Any], _: object) -> dict[str, Any]:
        return {**batch, **{key: batch[key].padded(length=LOG_KEYS["length"]) for key in LOG_KEYS["lists"]}}

    loader = Loader(Dataset(path, LOGS.features), LOGS.batch_size, threads=threads, transform=pad)
    return Job(lambda: loader, _checksums)


def payloads(path: str) -> Job:
    return Job(lambda: Dataset(path), lambda payload: [zlib.crc32(payload)])


def decode_slowly(path: str, workload: str, **options: Any) -> Job:
    """A consumer that stalls at first, so that the Loader fills up."""
    loader = _loader(path, workload, **options)

    def run() -> Iterator[Any]:
        for step, batch in enumerate(loader):
            yield batch
            time.sleep(0.05 if step < 8 else 0)

    return Job(run)


def first_batch(path: str, index: str, threads: int) -> Job:
    def run() -> Iterator[Any]:
        dataset = Dataset(path, {"label": Fixed("int64")}, index=index)
        with Loader(dataset, 256, shuffle=True, threads=threads) as loader:
            yield next(iter(loader))

    return Job(run)


def through_dali(
    path: str, workload: str, threads: int, exec_dynamic: bool, replay: bool = False, resize: bool = False
) -> Job:
    """With `replay`, nothing is read or decoded, which leaves the cost of DALI and the way into it."""
    from nvidia.dali import pipeline_def

    from bench.sides.dali import checksums, resized
    from tfrecord.dali import external_source
    from tfrecord.dali.source import inputs_of

    loader, batch_size = _loader(path, workload, threads=threads), WORKLOADS[workload].batch_size

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=None, exec_dynamic=exec_dynamic)
    def graph() -> Any:
        nodes = external_source(loader).values()
        return resized(*nodes) if resize else tuple(nodes)

    pipe = graph()
    pipe.build()
    if replay:
        inputs_of[pipe][0].next_batch = cycle([next(iter(loader))] * len(loader) + [None]).__next__

    def run() -> Iterator[Any]:
        try:
            while True:
                yield pipe.run()
        except StopIteration:
            pipe.reset()

    return Job(run, checksums)


def _loader(path: str, workload: str, **options: Any) -> Loader:
    spec = WORKLOADS[workload]
    return Loader(Dataset(path, spec.features), **{"batch_size": spec.batch_size, **options})


def _checksums(batch: dict[str, Any]) -> list[int]:
    return row_checksums(
        output if isinstance(output, Ragged) else output.reshape(len(output), -1) for output in batch.values()
    )
