"""Reading from S3, by this project and by pyarrow. `where` holds the arguments that open a set."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

from bench.sides.ours import _checksums
from bench.worker import Job
from bench.workloads import WORKLOADS
from tfrecord import Dataset, Fixed, Loader


def decode(path: str, where: dict[str, Any], workload: str, batch_size: int, **options: Any) -> Job:
    loader = Loader(Dataset(path, WORKLOADS[workload].features, **where), batch_size, **options)
    return Job(lambda: loader, _checksums)


def first_batch(path: str, where: dict[str, Any], **options: Any) -> Job:
    def run() -> Iterator[Any]:
        with Loader(Dataset(path, {"label": Fixed("int64")}, **where), 256, **options) as loader:
            yield next(iter(loader))

    return Job(run, lambda batch: [len(batch["label"])])


def labels(path: str, where: dict[str, Any], ids: list[int]) -> Job:
    return Job(lambda: [Dataset(path, {"label": Fixed("int64")}, **where).read(ids)["label"].tolist()])


def download(keys: list[str], endpoint: str, certificate: str, size: int) -> Job:
    """pyarrow only fetches the bytes, `size` of them in a request."""
    from pyarrow.fs import S3FileSystem

    store = S3FileSystem(endpoint_override=endpoint, tls_ca_file_path=certificate, region="us-east-1")

    def run() -> Iterator[Any]:
        for key in keys:
            with store.open_input_file(key) as file:
                yield from (file.read_buffer(size) for _ in range(0, file.size(), size))

    return Job(run, lambda piece: [zlib.crc32(piece)])
