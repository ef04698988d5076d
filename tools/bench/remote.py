"""What object storage costs: waiting, CPU time, requests, and the bytes of a large index."""

from __future__ import annotations

import json
import subprocess
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tfrecord
from bench.data import files_of
from bench.harness import Call, Harness, Row, call, details, figure, quotient
from bench.processes import BenchmarkError, environment
from bench.workloads import MIB, WORKLOADS

DELAY = 0.020
SIZE, OBJECTS = 256 * MIB, 16
REQUEST_SIZE = 4 * MIB  # pyarrow's, as ours are in stored order
RUN_SIZE = 2 * MIB  # what block order gives a set of 2 GiB or more
LARGE_SET = 10**4, 10**6  # files, and the records of each


class Server:
    """The near end of bench.s3_server."""

    def __init__(self, process: subprocess.Popen[str], work: Path) -> None:
        self._process, self.certificate = process, str(work / "s3.crt")
        self.prompt, self.delayed, self.tls = self._read_answer()

    def ask(self, *call: object) -> Any:
        print(json.dumps(call, default=str), file=self._process.stdin, flush=True)
        return self._read_answer()

    def job(self, job: str, name: str, files: int, endpoint: str, **arguments: Any) -> Call:
        options = {"endpoint_url": endpoint, "client_kwargs": {"verify": self.certificate}}
        where = {"index": f"s3://bucket/{name}.tfidx", "storage_options": options}
        return call("remote", job, path=f"s3://bucket/{name}/part@{files}", where=where, **arguments)

    def _read_answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise BenchmarkError("the S3 server has ended; `make dev` installs what it needs")
        return json.loads(line)


def remote(harness: Harness) -> Iterator[Row]:
    with subprocess.Popen(
        [sys.executable, "-m", "bench.s3_server", str(DELAY)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=harness.work,
        env=environment(harness.work),
        text=True,
    ) as process:
        server = Server(process, harness.work)
        for measure in (_epochs, _requests, _large_index):
            yield from measure(harness, server)


def _epochs(harness: Harness, server: Server) -> Iterator[Row]:
    folder = harness.data.shards(WORKLOADS["images"], SIZE, OBJECTS)
    content = files_of(folder)[0].read_bytes()
    size = OBJECTS * len(content)
    server.ask("add_set", "images", files_of(folder)[0], OBJECTS)

    def epochs(*endpoints: str, **options: Any) -> list[Call]:
        expected = harness.values(harness.epoch(WORKLOADS["images"], folder, **options))
        options |= {
            "workload": "images",
            "batch_size": WORKLOADS["images"].batch_size,
            "threads": harness.threads,
        }
        return [
            harness.check(server.job("decode", "images", OBJECTS, at, **options), expected)
            for at in endpoints
        ]

    prompt, delayed = harness.in_turns(*epochs(server.prompt, server.delayed, shuffle="blocks", seed=0))
    yield quotient(
        f"`images` in block order: share of the rate kept with {DELAY * 1000:.0f} ms added to each request",
        "",
        prompt,
        delayed,
        "%",
        note=f"{size / MIB / delayed.seconds:.0f} against {size / MIB / prompt.seconds:.0f} MiB/s",
    )

    keys = [f"bucket/images/part-{number:05}-of-{OBJECTS:05}" for number in range(OBJECTS)]
    peer = call(
        "remote",
        "download",
        keys=keys,
        endpoint=server.tls,
        certificate=server.certificate,
        size=REQUEST_SIZE,
    )
    pieces = [zlib.crc32(content[at : at + REQUEST_SIZE]) for at in range(0, len(content), REQUEST_SIZE)]
    *ours, theirs = harness.in_turns(
        *epochs(server.tls),
        *epochs(server.tls, shuffle="blocks", seed=0, block_bytes=RUN_SIZE),
        harness.check(peer, pieces * OBJECTS),
    )
    gib = size / 1024 / MIB
    for order, timing in zip(("in order", "in block order"), ours, strict=True):
        yield Row(
            f"`images` {order}, over TLS: CPU time for a GiB, checked and decoded",
            "",
            timing.cpu / gib,
            " s",
            note=f"pyarrow takes {figure(theirs.cpu / gib)} s to fetch it",
            details=details(ours=timing, theirs=theirs),
        )


def _requests(harness: Harness, server: Server) -> Iterator[Row]:
    files, workload = 8, WORKLOADS["tokens"]
    folder = harness.data.shards(workload, files * 2 * MIB, files)
    server.ask("add_set", "tokens", files_of(folder)[0], files)
    options = {"workload": "tokens", "batch_size": 32, "threads": harness.threads}
    server.ask("take_requests")
    job = server.job("decode", "tokens", files, server.prompt, **options)
    harness.check(job, harness.values(harness.epoch(workload, folder)))
    size = files_of(folder)[0].stat().st_size / MIB
    label = f"`tokens` in order, batch 32: requests for {files} files of {size:.2g} MiB and their index"
    yield Row(label, "", len(server.ask("take_requests")), "")


def _large_index(harness: Harness, server: Server) -> Iterator[Row]:
    """The files are one under many names, so that their real index takes the server little memory."""
    files, records = map(harness.data.scaled, LARGE_SET)

    def write(path: Path) -> None:
        with tfrecord.Writer(path) as writer:
            writer.write_batch({"label": np.arange(records)})

    size = server.ask("add_set", "large", harness.data.made(f"numbers-{records}.tfrecord", write), files)
    ids = np.random.default_rng(0).integers(0, files * records, 16)
    harness.check(
        server.job("labels", "large", files, server.prompt, ids=ids.tolist()), (ids % records).tolist()
    )
    server.ask("take_requests")
    options = {"shuffle": "blocks", "seed": 0, "shard_id": 3, "num_shards": 8, "threads": harness.threads}
    harness.check(server.job("first_batch", "large", files, server.prompt, **options), [256])
    fetched = sum(sent for key, sent in server.ask("take_requests") if key == "large.tfidx")
    yield Row(
        f"{files * records:,} small records in block order: index fetched for a rank's first batch",
        "",
        fetched / MIB,
        " MiB",
        note=f"of {figure(size / MIB)} MiB",
    )
