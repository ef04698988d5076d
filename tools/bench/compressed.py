"""One gzip stream: beside tf.data and beside inflating alone, by id, and in shards."""

from __future__ import annotations

import gzip as python_gzip
from collections.abc import Iterator
from pathlib import Path

import tfrecord
from bench import contestants
from bench.data import files_of, warm
from bench.harness import TIMES, Harness, Row, Timing, call, quotient, seconds, speedup
from bench.workloads import MIB, Workload

SIZE = 256 * MIB
FILES = 30  # no multiple of SHARDS, so that shards must split files
SHARDS = 8
INDEX_BYTES = 12  # for each record
PLACES = 32  # at which a record is read by its id


def gzip(harness: Harness, workload: Workload) -> Iterator[Row]:
    path = warm(harness.data.gzip(workload, SIZE))
    plain = harness.work / "inflated.tfrecord"
    size = plain.write_bytes(python_gzip.decompress(path.read_bytes()))
    expected = harness.values(harness.epoch(workload, plain))
    plain.unlink()

    inflaters = [call("limits", "inflate", path=path, block=block) for block in (64 << 10, 256 << 10)]
    inflating = harness.fastest([harness.check(job, [size]) for job in inflaters]).call
    theirs = None
    if "tensorflow" in harness.peers:
        common = {"outputs": contestants.outputs(workload), "batch_size": workload.batch_size}
        jobs = [
            call("tensorflow", "decode", path=path, threads=harness.threads, buffer_size=each, **common)
            for each in contestants.TENSORFLOW_BUFFERS
        ]
        theirs = harness.fastest([harness.check(job, expected) for job in jobs]).call
    limit, theirs, check, in_order, blocks = harness.contest(
        inflating,
        theirs,
        harness.check(call("ours", "check", path=path), [len(expected), 0]),
        harness.check(harness.epoch(workload, path), expected),
        harness.check(harness.epoch(workload, path, shuffle="blocks"), expected, ordered=False),
    )
    for order, ours in (("in order", in_order), ("in blocks", blocks)):
        label = f"`Loader` {order}, against tf.data"
        yield speedup(label, workload.name, ours, theirs)
    label = "An epoch in blocks, as a multiple of inflating alone on one core"
    note = f"inflating {seconds(limit.seconds)}"
    yield quotient(label, workload.name, blocks, limit, note=note)
    label = "`validate`, share of the speed of inflating alone"
    yield quotient(label, workload.name, limit, check, "%", note=seconds(check.seconds))
    yield _by_id(harness, workload, path, expected, limit)
    yield _seek_points(harness, workload, path, size)
    yield from _shards(harness, workload, path, size)


def _by_id(harness: Harness, workload: Workload, path: Path, expected: list[int], limit: Timing) -> Row:
    ids = sorted({(len(expected) - 1) * n // (PLACES - 1) for n in range(PLACES)})
    jobs = [
        harness.check(call("ours", "by_id", path=path, workload=workload.name, record=each), [expected[each]])
        for each in ids
    ]
    limit, *reads = harness.in_turns(limit.call, *jobs)
    slowest = max(reads, key=lambda timing: timing.seconds)
    label = f"The slowest of {PLACES} records by id, share of inflating it all"
    return quotient(label, workload.name, slowest, limit, "%", note=seconds(slowest.seconds))


def _seek_points(harness: Harness, workload: Workload, path: Path, size: int) -> Row:
    index, stored = tfrecord.build_index(path), harness.work / "gzip.tfidx"
    index.save(stored)
    share = 100 * (stored.stat().st_size - INDEX_BYTES * len(index)) / size
    return Row("Seek points, share of the uncompressed size", workload.name, share, "%")


def _shards(harness: Harness, workload: Workload, path: Path, size: int) -> Iterator[Row]:
    blocks, in_order = (
        harness.values(harness.epoch(workload, path, "inflated_by_shards", shuffle=shuffle, shards=SHARDS))[0]
        for shuffle in ("blocks", False)
    )
    label, note = f"What {SHARDS} shards inflate of it in block order", f"in order {in_order / size:.2f}"
    yield Row(label, workload.name, blocks / size, TIMES, note=note)

    folder = harness.data.shards(workload, SIZE, FILES, "gzip")
    shards = harness.epoch(workload, folder, "decode_shards", shuffle="blocks", shards=SHARDS)
    harness.values(shards)  # builds the indexes, and imports what is needed
    read = harness.worker("ours").ask("bytes_read", shards.job, shards.arguments)
    stored = sum(file.stat().st_size for file in files_of(folder))
    yield Row(f"What {SHARDS} shards read of {FILES} files", workload.name, read / stored, TIMES)
