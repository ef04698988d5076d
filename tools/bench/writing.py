"""`Writer` against `tf.train.Example` and `TFRecordWriter`, from values in memory to a closed file."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfrecord
from bench.harness import Call, Harness, Row, call, compare, speedup
from bench.workloads import DENSE, SPARSE, WORKLOADS
from tfrecord.format.example import message_type

FRACTION = 8  # of the workload's file, since TensorFlow would take many seconds over each pass

LABELS = {
    "dicts": "`Writer.write` of dicts, against `tf.train.Example` and `TFRecordWriter`",
    "batches": "`Writer.write_batch`, against the same",
}


def writing(harness: Harness) -> Iterator[Row]:
    """Our times include the wait for the disk, which TensorFlow's writer does without."""
    workload = WORKLOADS["tabular"]
    source, columns = harness.data.file(workload, FRACTION).path, harness.work / "columns.npz"
    specs = {key: tfrecord.Fixed("float32" if key in DENSE else "int64") for key in DENSE + SPARSE}
    ds = tfrecord.Dataset(source, specs)
    np.savez(columns, **ds.read(range(len(ds))))
    expected, written = _checksums(source), harness.work / "written.tfrecord"

    def checked(side: str, job: str, **arguments: object) -> Call:
        writes = call(side, job, columns=columns, path=written, **arguments)
        written.unlink(missing_ok=True)
        harness.values(writes)
        compare(f"{side}.{job}", expected, _checksums(written))
        return writes

    jobs = [checked("writing", "dicts"), checked("writing", "batches", batch_size=workload.batch_size)]
    if "tensorflow" in harness.peers:
        ways = [checked("writing_tensorflow", job) for job in ("nested_messages", "in_place")]
        jobs.append(harness.fastest(ways).call)
    dicts, batches, theirs, *_ = *harness.in_turns(*jobs), None
    for ours in (dicts, batches):
        yield speedup(LABELS[ours.call.job], "", ours, theirs, f", for {len(ds):,} `tabular` records")


def _checksums(path: Path) -> list[int]:
    """Of what protobuf reads from each record, whatever the order of its keys."""
    examples = map(message_type("Example").FromString, tfrecord.Dataset(path))
    return [zlib.crc32(example.SerializeToString(deterministic=True)) for example in examples]
