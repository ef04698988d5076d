"""NVIDIA DALI's `tfrecord2idx` and `fn.readers.tfrecord`."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, tfrecord, types

from bench.worker import Job, row_checksums

PACKAGES = ("nvidia-dali",)


def index(path: str) -> Job:
    script, output = str(Path(sys.executable).with_name("tfrecord2idx")), Path("tfrecord2idx.out")

    def run() -> Iterator[Path]:
        sys.argv[1:] = path, str(output)
        runpy.run_path(script, run_name="__main__")
        yield output

    return Job(run, lambda written: map(int, written.read_text().split()))


def decode(
    path: str,
    text_index: str,
    records: int,
    outputs: list[dict[str, Any]],
    batch_size: int,
    threads: int,
    exec_dynamic: bool,
    mmap: bool,
    resize: bool = False,
) -> Job:
    """The reader never ends, so a pass is a whole number of batches, and its last one wraps around."""
    features = {key: _feature(output) for output in outputs for key in output["keys"]}

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=None, exec_dynamic=exec_dynamic)
    def graph() -> Any:
        row = fn.readers.tfrecord(path=path, index_path=text_index, features=features, dont_use_mmap=not mmap)
        nodes = [_assemble(output, [row[key] for key in output["keys"]]) for output in outputs]
        return resized(*nodes) if resize else tuple(nodes)

    pipe = graph()
    pipe.build()
    return Job(lambda: (pipe.run() for _ in range(0, records, batch_size)), checksums)


def resized(jpegs: Any, *others: Any) -> tuple[Any, ...]:
    return fn.resize(fn.decoders.image(jpegs, device="cpu"), size=(224, 224)), *others


def checksums(batch: Any) -> list[int]:
    return row_checksums(map(_samples, batch))


def _samples(output: Any) -> Any:
    if output.is_dense_tensor():
        return output.as_array().reshape(len(output), -1)
    return (np.asarray(sample).ravel() for sample in output)


def _feature(output: dict[str, Any]) -> Any:
    if output["spec"] in ("Bytes", "Raw"):
        return tfrecord.FixedLenFeature((), tfrecord.string, "")
    default = np.zeros((), output["dtype"]).item()
    if output["spec"] == "VarLen":
        return tfrecord.VarLenFeature(getattr(tfrecord, output["dtype"]), default)
    return tfrecord.FixedLenFeature(output["shape"], getattr(tfrecord, output["dtype"]), default)


def _assemble(output: dict[str, Any], nodes: list[Any]) -> Any:
    if output["spec"] == "Stack":
        return fn.stack(*nodes)
    if output["spec"] == "Raw":
        return fn.reinterpret(nodes[0], dtype=getattr(types, output["dtype"].upper()), shape=output["shape"])
    return nodes[0]
