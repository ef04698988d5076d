"""What the machine can do when nothing is checked or parsed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from zlib_ng import zlib_ng

from bench.worker import Job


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
        inflater = zlib_ng.decompressobj(wbits=31)
        with open(path, "rb", buffering=0) as file:
            while compressed := file.read(block):
                yield len(inflater.decompress(compressed))

    return Job(lambda: [[sum(sizes())]])
