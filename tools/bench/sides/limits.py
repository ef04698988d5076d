"""What the machine can do when nothing is checked or parsed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.worker import Job
from tfrecord import _native


def read(path: str, threads: int, block: int) -> Job:
    """Each thread reads its own part of the file into one buffer."""
    starts = range(0, os.path.getsize(path), block)
    parts = [starts[len(starts) * n // threads : len(starts) * (n + 1) // threads] for n in range(threads)]
    pool = ThreadPoolExecutor(threads)
    buffers = [np.empty(block, np.uint8) for _ in parts]

    def read_part(offsets: range, buffer: np.ndarray) -> int:
        with open(path, "rb", buffering=0) as file:
            return sum(os.preadv(file.fileno(), [buffer], offset) for offset in offsets)

    return Job(lambda: [[sum(pool.map(read_part, parts, buffers))]])


def inflate(path: str, block: int) -> Job:
    def sizes() -> Iterator[int]:
        inflater, content = _native.Inflate(31), bytearray(block)
        with open(path, "rb", buffering=0) as file:
            while compressed := memoryview(file.read(block)):
                size = block
                while size == block or compressed:
                    _, consumed, size = inflater.inflate_into(compressed, content)
                    compressed = compressed[consumed:]
                    yield size

    return Job(lambda: [[sum(sizes())]])
