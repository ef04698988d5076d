"""Runs work on a Dask cluster."""

from __future__ import annotations

import asyncio
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from tfrecord.base.messages import require, warn
from tfrecord.base.urls import pickle_with_secrets, redacted
from tfrecord.errors import TFRecordError
from tfrecord.shards.jobs import Job

MAX_FILES_PER_TASK = 64
TASKS_PER_THREAD = 16  # in flight, so that a slow file at the head of the line leaves nobody idle
LOOK_FOR_WORKERS_EVERY = 1.0  # seconds

Result = TypeVar("Result")


def connect(address: str) -> Any:
    return require("distributed", "cluster", "A scheduler").Client(address, set_as_default=False)


def run_on_cluster(
    job: Job[Result], paths: Sequence[str], threads: int, address: str
) -> Generator[Result | Exception, None, None]:
    """Yields in the order of the paths."""
    with connect(address) as client:
        size = min(MAX_FILES_PER_TASK, max(1, len(paths) // _count_in_flight(client)))
        shares = [paths[first : first + size] for first in range(0, len(paths), size)]
        tasks = (partial(_run_share, job.only(share), share, threads) for share in shares)
        for share, results in zip(shares, submit_in_order(tasks, client), strict=True):
            yield from [results] * len(share) if isinstance(results, Exception) else results


def submit_in_order(tasks: Iterable[Callable[[], Result]], client: Any) -> Iterator[Result | Exception]:
    """Dask runs a lost worker's tasks again, so each must be able to run twice."""
    waiting, pending, in_flight, counted = iter(tasks), deque[Any](), 0, -math.inf
    while True:
        if time.monotonic() > counted + LOOK_FOR_WORKERS_EVERY:  # a cluster may grow
            in_flight, counted = max(in_flight, _count_in_flight(client)), time.monotonic()
        for task in islice(waiting, in_flight - len(pending)):
            pending.append(client.submit(run_packed, pickle_with_secrets(task), pure=False))
        if not pending:
            return
        try:
            _wait_for(pending[0], client)
            result = pickle.loads(pending[0].result())
        except Exception as error:  # such as a task that every worker died on, or a lost scheduler
            result = OSError(redacted(f"the cluster failed: {error!r}"))
        pending.popleft()
        yield result


def run_packed(task: bytes) -> bytes:
    """Both ways are bytes, since Dask's own pickler would drop the signatures of URLs."""
    try:
        result = pickle.loads(task)()
    except (OSError, ValueError, TFRecordError) as error:
        result = error
    return pickle_with_secrets(result)


def _run_share(job: Job[Result], paths: Sequence[str], threads: int) -> list[Result | Exception]:
    return [job.attempt(path, threads, None) for path in paths]


def _count_in_flight(client: Any) -> int:
    return TASKS_PER_THREAD * max(1, int(sum(client.nthreads().values())))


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
