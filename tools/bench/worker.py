"""Runs one side's jobs on request, a JSON line each way. It must start in any peer's environment."""

from __future__ import annotations

import ctypes
import gc
import json
import os
import resource
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Callable, Iterable
from importlib import import_module, metadata
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

USUAL_DESCRIPTORS = 1024


class Job(NamedTuple):
    """Making one is not timed. A pass calls `run` and takes all its items."""

    run: Callable[[], Iterable[Any]]
    values: Callable[[Any], Iterable[int]] = list  # what the two sides must agree on, for one item
    prepare: Callable[[], object] = lambda: None  # before each pass, off the clock


def row_checksums(columns: Iterable[Iterable[Any]]) -> list[int]:
    """For each record of a batch, the CRC-32 of the bytes of all its outputs."""
    checksums = []
    for row in zip(*columns, strict=True):
        checksum = 0
        for value in row:
            checksum = zlib.crc32(value, checksum)
        checksums.append(checksum)
    return checksums


def values(make: Callable[[], Job]) -> list[int]:
    job = make()
    return [value for item in job.run() for value in job.values(item)]


def passes(make: Callable[[], Job], count: int) -> list[dict[str, float]]:
    """Passes follow each other without a pause, so that no side prefetches off the clock."""
    job = make()
    return [_one_pass(job) for _ in range(count)]


def timed_values(make: Callable[[], Job]) -> dict[str, list[float]]:
    """With the wait for each item."""
    job, found, ends = make(), [], [time.perf_counter()]
    for item in job.run():
        found += job.values(item)
        ends.append(time.perf_counter())
    return {"values": found, "seconds": [end - began for began, end in pairwise(ends)]}


def gil_passes(make: Callable[[], Job], count: int) -> list[dict[str, float]]:
    """For a process that has gil_clock.c preloaded. A first pass is left out, since it fills the pools."""
    clock, job, costs = ctypes.CDLL(None), make(), []
    clock.read_gil_clock.restype = ctypes.c_double
    clock.start_gil_clock()
    for _ in range(1 + count):
        before = clock.read_gil_clock()
        costs.append({**_one_pass(job), "gil": clock.read_gil_clock() - before})
    return costs[1:]


def evict(path: str | Path) -> None:
    """Drops a file from the page cache."""
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())  # dirty pages would stay
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_pass(make: Callable[[], Job], path: str) -> dict[str, float]:
    evict(path)
    before = _counter("io", "read_bytes")
    return {**_one_pass(make()), "disk_bytes": _counter("io", "read_bytes") - before}


def footprint(make: Callable[[], Job]) -> dict[str, float]:
    """For a fresh process. `ru_maxrss` would not do, since it starts at the parent's peak."""
    before = _counter("status", "VmRSS") * 1024
    job = make()
    unmapped: list[int] = []  # the peak counts pages of mapped files too, which the kernel can take back
    cost = _one_pass(Job(lambda: (unmapped.append(_counter("status", "RssAnon")) for _ in job.run())))
    peak = _counter("status", "VmHWM") * 1024
    return {**cost, "peak": peak, "added": peak - before, "unmapped": max(unmapped, default=0) * 1024}


def resident(make: Callable[[], Job]) -> dict[str, float]:
    """For a fresh process: the most that a pass adds of its own memory, and of mapped files' pages."""
    job, kinds, finished = make(), {"own": ("RssAnon",), "mapped": ("RssFile", "RssShmem")}, threading.Event()

    def sample() -> dict[str, int]:
        return {kind: sum(_counter("status", name) for name in names) * 1024 for kind, names in kinds.items()}

    def watch() -> None:
        while not finished.wait(0.002):
            samples.append(sample())

    samples = [sample()]
    (watcher := threading.Thread(target=watch)).start()
    _one_pass(Job(lambda: (samples.append(sample()) for _ in job.run())))
    finished.set()
    watcher.join()
    return {kind: max(each[kind] for each in samples) - samples[0][kind] for kind in kinds}


def bytes_read(make: Callable[[], Job]) -> int:
    job = make()
    before = _counter("io", "rchar")
    _one_pass(job)
    return _counter("io", "rchar") - before


def _one_pass(job: Job) -> dict[str, float]:
    job.prepare()
    began, cpu = time.perf_counter(), time.process_time()
    for _ in job.run():
        pass
    return {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}


def _counter(file: str, name: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self", file).read_text().splitlines())
    return int(fields[name].split()[0])


def _answer(side: Any, request: dict[str, Any]) -> Any:
    if request["measure"] == "versions":
        installed = {each.name: each.version for each in metadata.distributions()}
        return {name: version for name, version in installed.items() if name.startswith(side.PACKAGES)}
    measures = values, timed_values, passes, gil_passes, cold_pass, footprint, resident, bytes_read
    measure = {each.__name__: each for each in measures}[request["measure"]]
    return measure(lambda: getattr(side, request["job"])(**request["arguments"]), **request["options"])


def serve(side_name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # jobs print too
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(USUAL_DESCRIPTORS, hard),) * 2)
    side = import_module(f"bench.sides.{side_name}")
    for line in sys.stdin:
        try:
            answer = {"result": _answer(side, json.loads(line))}
        except Exception:
            answer = {"error": traceback.format_exc()}
        gc.collect()  # a finished job's threads and mappings must not touch the next measurement
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
