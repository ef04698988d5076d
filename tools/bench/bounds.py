"""The figures that need no peer: memory, and growth with the size of the data."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord
from bench import compressed
from bench.data import warm
from bench.harness import Call, Harness, Row, call, quotient, seconds
from bench.workloads import MIB, Workload

PREFETCH = 2


def memory(harness: Harness, workload: Workload) -> Iterator[Row]:
    file = harness.data.file(workload)
    paths = (_tenfold(harness, workload)[1], harness.data.gzip(workload, compressed.SIZE))
    plain, gzip = (harness.footprint(command(harness, "validate", path))["peak"] / MIB for path in paths)
    yield Row(
        "`tfrecord validate`, peak",
        workload.name,
        max(plain, gzip),
        " MiB",
        note=f"plain {plain:.0f}, gzip {gzip:.0f}",
    )

    dataset = tfrecord.Dataset(file.path, workload.features)
    rows = min(workload.batch_size, file.records)
    arrays = [output for output in dataset.read(range(rows)).values() if isinstance(output, np.ndarray)]
    batch = file.size * rows / file.records + sum(array.nbytes for array in arrays)
    for order, shuffle in (("in order", False), ("shuffled", True)):
        job = harness.epoch(workload, file.path, "decode_slowly", shuffle=shuffle, prefetch=PREFETCH)
        added = harness.footprint(job, "resident")
        yield Row(
            f"`Loader` {order}, batches held",
            workload.name,
            added["own"] / batch,
            "",
            note=f"{added['own'] / MIB:.0f} MiB, and {added['mapped'] / MIB:.0f} mapped",
        )


def index_memory(harness: Harness) -> Iterator[Row]:
    counts = [harness.data.scaled(1_000_000) * times for times in (1, 10)]
    output = harness.work / "labels.tfidx"
    few, many = (
        harness.footprint(command(harness, "index", path, "-o", output, "--force"))["peak"]
        for path in map(harness.data.small_records, counts)
    )
    yield Row(
        "`tfrecord index`, bytes added by a record",
        "",
        max(0, many - few) / (counts[1] - counts[0]),
        "",
        note=f"{many / MIB:.0f} MiB for {counts[1]:,} records",
    )


def growth(harness: Harness, workload: Workload) -> Iterator[Row]:
    paths = [warm(path) for path in _tenfold(harness, workload)]
    for label, jobs in {
        "`build_index`": [call("ours", "index", path=path) for path in paths],
        "`validate`": [call("ours", "check", path=path) for path in paths],
        "`Loader` in order": [harness.epoch(workload, path) for path in paths],
        "`Loader` shuffled": [harness.epoch(workload, path, shuffle=True) for path in paths],
    }.items():
        small, large = harness.in_turns(*jobs)
        note = f"{seconds(small.seconds)} to {seconds(large.seconds)}"
        yield quotient(label, workload.name, large, small, note=note)


def command(harness: Harness, *arguments: object) -> Call:
    return call("command", "command", arguments=[*map(str, arguments), "-j", str(harness.threads)])


def _tenfold(harness: Harness, workload: Workload) -> tuple[Path, Path]:
    quarter = harness.data.file(workload, 4).path
    return quarter, harness.data.repeated(quarter, 10)
