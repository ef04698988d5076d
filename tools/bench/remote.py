"""How much of its rate an epoch keeps when object storage is slow to answer."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.data import files_of
from bench.harness import Harness, Row, call, quotient
from bench.processes import BenchmarkError, environment
from bench.workloads import MIB, WORKLOADS

DELAY = 0.020
SIZE = 256 * MIB
OBJECTS = 64  # moto reads a whole object for each range, and large ones would hide the delay


def remote(harness: Harness) -> Iterator[Row]:
    folder = harness.data.shards(WORKLOADS["images"], SIZE, min(OBJECTS, 4 + harness.data.scaled(OBJECTS)))
    size = sum(file.stat().st_size for file in files_of(folder))
    common = {"workload": "images", "threads": harness.threads, "shuffle": "blocks"}
    expected = harness.values(call("ours", "decode", path=folder, **common))
    with _server(harness) as endpoints:
        harness.values(call("ours", "upload", path=folder, bucket="benchmark", storage_options=endpoints[0]))
        jobs = [
            call("ours", "decode", path="s3://benchmark/*", storage_options=each, **common)
            for each in endpoints
        ]
        prompt, delayed = harness.in_turns(*(harness.check(job, expected) for job in jobs))
    yield quotient(
        f"`images` in block order: share of the rate kept with {DELAY * 1000:.0f} ms added to each request",
        "",
        prompt,
        delayed,
        "%",
        note=f"{size / MIB / delayed.seconds:.0f} against {size / MIB / prompt.seconds:.0f} MiB/s",
    )


@contextmanager
def _server(harness: Harness) -> Iterator[list[dict[str, Any]]]:
    """The storage options for the prompt port and for the delayed one."""
    with subprocess.Popen(
        [sys.executable, "-m", "bench.s3_server", str(DELAY)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=harness.work,
        env=environment(harness.work),
        text=True,
    ) as server:
        if not (ports := server.stdout.readline().split()):
            raise BenchmarkError("the S3 server did not start; `make dev` installs it")
        yield [
            {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy", "secret": "dummy"} for port in ports
        ]
