"""Work on each of many files, on this machine's threads or on a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Generic, TypeVar

from tfrecord.base.arguments import at_least
from tfrecord.base.machine import usable_cores
from tfrecord.base.progress import Progress
from tfrecord.base.workers import in_order
from tfrecord.storage import is_url

MAX_THREADS = 1024
REMOTE_THREADS = 8  # they mostly wait, so the number of cores is no guide

Result = TypeVar("Result")
OnProgress = Callable[[int], None] | None  # is told how many stored bytes have been passed


class Job(ABC, Generic[Result]):
    """The work on one file. It may run on another machine, so it must pickle."""

    @abstractmethod
    def run(self, path: str, threads: int, on_progress: OnProgress) -> Result: ...

    def takes_all_threads(self) -> bool:
        """Whether any one local file keeps them busy, so that files are best taken one at a time."""
        return False

    def only(self, paths: Sequence[str]) -> Job[Result]:
        """This job, without what only other files need."""
        return self

    def attempt(self, path: str, threads: int, on_progress: OnProgress) -> Result | Exception:
        """One bad file does not stop the others."""
        try:
            return self.run(path, threads, on_progress)
        except (OSError, ValueError) as error:
            return error


def run_job(
    job: Job[Result], paths: Sequence[str], threads: int | None = None, scheduler: str | None = None
) -> Generator[Result | Exception, None, None]:
    """Yields in the order of the paths, under a progress bar. On a cluster, `threads` are each task's."""
    threads = None if threads is None else min(at_least(1, "threads", threads), MAX_THREADS)
    progress = Progress(paths)

    def work(path: str, within: int) -> Result | Exception:
        return job.attempt(path, within, progress.within(path))

    if scheduler is not None:
        from tfrecord.shards.cluster import run_on_cluster

        results = run_on_cluster(job, paths, threads or 1, scheduler)
    elif job.takes_all_threads() and not any(map(is_url, paths)):
        results = (work(path, threads or usable_cores()) for path in paths)
    else:
        results = for_each_file(work, paths, threads)
    with progress, closing(results):
        for path, result in zip(paths, results, strict=True):
            progress.advance(path)
            yield result


def run_tasks(tasks: Iterable[Callable[[], Result]], scheduler: str) -> Generator[Result, None, None]:
    """On a cluster, and in order. A task may be run twice, and the first that raises ends them all."""
    from tfrecord.shards.cluster import connect, submit_in_order

    with connect(scheduler) as client:
        for result in submit_in_order(tasks, client):
            if isinstance(result, Exception):
                raise result
            yield result


def default_threads(paths: Sequence[str]) -> int:
    return REMOTE_THREADS if any(map(is_url, paths[:1])) else usable_cores()


def for_each_file(
    work: Callable[[str, int], Result], paths: Sequence[str], threads: int | None = None
) -> Generator[Result, None, None]:
    """Calls work(path, threads) for each path, sharing the threads out across files and within them."""
    threads = threads or default_threads(paths)
    within = -(-threads // max(1, len(paths)))
    return in_order(lambda path: work(path, within), paths, min(threads, len(paths)))
