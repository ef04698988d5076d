"""Runs a job over files on a Dask cluster."""

from __future__ import annotations

import asyncio
import pickle
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from tfrecord.base.messages import require, warn
from tfrecord.base.urls import pickle_with_secrets, redacted
from tfrecord.shards.jobs import Job

MAX_FILES_PER_TASK = 64
TASKS_PER_THREAD = 16  # in flight, so that a slow file at the head of the line leaves nobody idle
LOOK_FOR_WORKERS_EVERY = 1.0  # seconds

Result = TypeVar("Result")


def run_on_cluster(
    job: Job[Result], paths: Sequence[str], threads: int, address: str
) -> Generator[Result | Exception, None, None]:
    """Yields in the order of the paths. Dask runs a lost worker's tasks again, and every job can be rerun."""
    distributed = require("distributed", "cluster", "A scheduler")
    with distributed.Client(address, set_as_default=False) as client:
        in_flight = TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
        size = min(MAX_FILES_PER_TASK, max(1, len(paths) // in_flight))
        shares = (paths[first : first + size] for first in range(0, len(paths), size))
        pending: deque[tuple[int, Any]] = deque()
        while True:
            for share in islice(shares, in_flight - len(pending)):
                packed = pickle_with_secrets((job.only(share), share, threads))
                pending.append((len(share), client.submit(run_share, packed, pure=False)))
            if not pending:
                return
            count, task = pending.popleft()
            try:
                _wait_for(task, client)
                results = pickle.loads(task.result())
            except Exception as error:  # such as a task that every worker died on, or a lost scheduler
                results = [OSError(redacted(f"the cluster failed: {error!r}"))] * count
            yield from results


def run_share(packed: bytes) -> bytes:
    """Both ways are bytes, since Dask's own pickler would drop the signatures of URLs."""
    job, paths, threads = pickle.loads(packed)
    return pickle_with_secrets([job.attempt(path, threads, None) for path in paths])


def _wait_for(task: Any, client: Any) -> None:
    """A cluster may start its workers on demand, so having none is no error."""
    had_workers = True
    while True:
        with suppress(asyncio.TimeoutError):
            task.exception(timeout=LOOK_FOR_WORKERS_EVERY)
            return
        has_workers = bool(client.nthreads())
        if had_workers and not has_workers:
            address = client.scheduler.address
            warn(f"{address} has no workers; waiting for one, as from `dask worker {address}`")
        had_workers = has_workers
