"""This project's packed rows and windows."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from bench.rows import BATCH_SIZE, LENGTH
from bench.sides.segments import segment_checksums
from bench.worker import Job
from tfrecord import Bytes, Dataset, List, Loader, VarLen

TOKENS = {"tokens": VarLen("int32")}


def documents(path: str, **options: Any) -> Job:
    """In batches of as many tokens as a batch of packed rows has."""
    ds = Dataset(path, TOKENS)
    loader = Loader(ds, max(1, BATCH_SIZE * len(ds) // len(ds.pack(LENGTH))), **options)
    return Job(lambda: loader, lambda batch: map(zlib.crc32, batch["tokens"]))


def packed(path: str, whole: bool, **options: Any) -> Job:
    loader = Loader(Dataset(path, TOKENS).pack(LENGTH, whole=whole), BATCH_SIZE, **options)
    return Job(lambda: loader, lambda batch: segment_checksums(batch["tokens"], batch["segment_ids"]))


def windows(path: str, **options: Any) -> Job:
    """Its values are the bytes that it uses.

    The kernel counts no read from a map, so there is none. Overlapping windows of a batch would share their
    reads, so a batch has one.
    """
    ds = Dataset(path, {"frames": List(Bytes()), "action": VarLen("float32", (-1, 7))})
    loader = Loader(ds.windows({"frames": 2, "action": 16}), 1, shuffle=True, **options)

    def run() -> Iterator[dict[str, Any]]:
        with mock.patch.dict(os.environ, TFRECORD_MMAP="0"):
            yield from loader

    return Job(run, lambda batch: [batch["action"].nbytes, *(len(f) for row in batch["frames"] for f in row)])
