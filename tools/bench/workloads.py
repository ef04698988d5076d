"""The workloads: what their records hold, how they are decoded, and files of them at any size."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

import tfrecord
from tfrecord.format.example import message_type, serialize

MIB = 1 << 20

DENSE = [f"dense_{n}" for n in range(13)]
SPARSE = [f"sparse_{n}" for n in range(27)]
KEY_ORDERS = 16  # as in a file that was shuffled together from the output of many writers
TOKENS = 512
VOLUME = (64, 64, 64, 4)
LOG_KEYS: dict[str, Any] = {
    "floats": [f"f{n}" for n in range(100)],
    "strings": [f"s{n}" for n in range(60)],
    "lists": [f"l{n}" for n in range(40)],
    "buckets": 1_000_003,
    "length": 8,
}


@dataclass(frozen=True)
class Workload:
    name: str
    size: int  # of the standard file, in bytes
    batch_size: int
    features: dict[str, Any]
    payloads: Callable[[np.random.Generator], Iterator[bytes]]
    pool_size: int  # distinct records, which are repeated in random order to fill a file

    def write(
        self,
        path: str | Path,
        size: int | None = None,
        *,
        compression: Literal["gzip", "zlib"] | None = None,
        seed: int = 0,
    ) -> int:
        """Writes records until they take `size` bytes before compression, and returns their number."""
        size = self.size if size is None else size
        rng = np.random.default_rng(seed)
        fresh, pool = self.payloads(rng), []
        records = written = 0
        with tfrecord.Writer(path, compression) as writer:
            while written < size:
                if len(pool) < self.pool_size:
                    pool.append(payload := next(fresh))
                else:
                    payload = pool[rng.integers(len(pool))]
                writer.write(payload)
                records += 1
                written += len(payload) + 16
        return records


def _tabular(rng: np.random.Generator) -> Iterator[bytes]:
    orders = [rng.permutation(len(DENSE) + len(SPARSE)) for _ in range(KEY_ORDERS)]
    while True:
        digits = rng.integers(1, 8, len(SPARSE))
        integers = rng.integers(10 ** (digits - 1), 10**digits).tolist()
        entries = [
            *(
                _entry(key, float_list={"value": [value]})
                for key, value in zip(DENSE, rng.normal(size=len(DENSE)).tolist(), strict=True)
            ),
            *(
                _entry(key, int64_list={"value": [value]})
                for key, value in zip(SPARSE, integers, strict=True)
            ),
        ]
        # protobuf does not let its caller order a map, so the entries are joined here.
        features = b"".join(entries[n] for n in orders[rng.integers(KEY_ORDERS)])
        yield bytes([0x0A, len(features) & 0x7F | 0x80, len(features) >> 7]) + features


def _entry(key: str, **feature: Any) -> bytes:
    return message_type("Features")(feature={key: feature}).SerializeToString()


def _tokens(rng: np.random.Generator) -> Iterator[bytes]:
    positions = np.arange(TOKENS)
    while True:
        length = rng.integers(TOKENS * 3 // 4, TOKENS + 1)
        mask = positions < length
        yield serialize(
            {
                "input_ids": rng.integers(1, 30_522, TOKENS) * mask,
                "input_mask": mask,
                "segment_ids": (positions >= rng.integers(1, length)) & mask,
                "label": int(rng.integers(1, 4)),
            }
        )


def _images(rng: np.random.Generator) -> Iterator[bytes]:
    while True:
        height, width = rng.integers(320, 512, 2).tolist()
        jpeg = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(jpeg, "JPEG", quality=75)
        yield serialize(
            {"image": jpeg.getvalue(), "label": int(rng.integers(1, 1001)), "height": height, "width": width}
        )


def _volumes(rng: np.random.Generator) -> Iterator[bytes]:
    while True:
        volume = rng.integers(-(1 << 15), 1 << 15, VOLUME, np.int16)
        yield serialize({"volume": volume.tobytes(), "target": rng.normal(size=4)})


def _logs(rng: np.random.Generator) -> Iterator[bytes]:
    while True:
        record: dict[str, Any] = {"label": int(rng.integers(2))}
        record |= {key: rng.normal() for key in LOG_KEYS["floats"] if rng.random() >= 0.1}
        for key in LOG_KEYS["strings"]:
            if rng.random() >= 0.05:
                record[key] = rng.integers(97, 123, rng.integers(2, 11), np.uint8).tobytes()
        record |= {key: rng.integers(1, 10**7, rng.integers(9)) for key in LOG_KEYS["lists"]}
        yield serialize(record)


# Only tf.data has its like, so it has a row of its own.
LOGS = Workload(
    "logs",
    size=256 * MIB,
    batch_size=1024,
    features={
        "label": tfrecord.Fixed("int64"),
        "floats": tfrecord.Stack(LOG_KEYS["floats"], "float32", default=0),
        "strings": tfrecord.Stack(LOG_KEYS["strings"], tfrecord.Hash(LOG_KEYS["buckets"], default=0)),
        **dict.fromkeys(LOG_KEYS["lists"], tfrecord.VarLen("int64")),
    },
    payloads=_logs,
    pool_size=4096,
)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "tabular",
            size=256 * MIB,
            batch_size=4096,
            features={
                "dense": tfrecord.Stack(DENSE, "float32"),
                "sparse": tfrecord.Stack(SPARSE[:-1], "int64"),
                "label": tfrecord.Fixed("int64", key=SPARSE[-1]),
            },
            payloads=_tabular,
            pool_size=8192,
        ),
        Workload(
            "tokens",
            size=256 * MIB,
            batch_size=256,
            features={
                "input_ids": tfrecord.Fixed("int64", (TOKENS,)),
                "input_mask": tfrecord.Fixed("int64", (TOKENS,)),
                "segment_ids": tfrecord.Fixed("int64", (TOKENS,)),
                "label": tfrecord.Fixed("int64"),
            },
            payloads=_tokens,
            pool_size=2048,
        ),
        Workload(
            "images",
            size=1024 * MIB,
            batch_size=256,
            features={
                "image": tfrecord.Bytes(),
                "label": tfrecord.Fixed("int64"),
                "height": tfrecord.Fixed("int64"),
                "width": tfrecord.Fixed("int64"),
            },
            payloads=_images,
            pool_size=256,
        ),
        Workload(
            "volumes",
            size=1024 * MIB,
            batch_size=16,
            features={"volume": tfrecord.Raw("int16", VOLUME), "target": tfrecord.Fixed("float32", (4,))},
            payloads=_volumes,
            pool_size=16,
        ),
    )
}

NARROW_TOKENS = replace(
    WORKLOADS["tokens"],
    name="narrow",
    features={
        "input_ids": tfrecord.Fixed("int32", (TOKENS,)),
        **dict.fromkeys(("input_mask", "segment_ids"), tfrecord.Fixed("uint8", (TOKENS,))),
        "label": tfrecord.Fixed("int64"),
    },
)
