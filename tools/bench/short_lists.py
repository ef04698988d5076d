"""A workload of lists that differ in length, which DALI can only take row by row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import tfrecord
from bench.workloads import MIB, Workload
from tfrecord.format.example import serialize

KEYS = [f"ids_{n}" for n in range(20)]


def _payloads(rng: np.random.Generator) -> Iterator[bytes]:
    while True:
        yield serialize({key: rng.integers(10**6, size=rng.integers(1, 9)) for key in KEYS})


SHORT_LISTS = Workload(
    "lists",
    size=8 * MIB,
    batch_size=256,
    features=dict.fromkeys(KEYS, tfrecord.VarLen("int64")),
    payloads=_payloads,
    pool_size=4096,
)
