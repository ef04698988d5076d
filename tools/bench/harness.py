"""What the sections share: a way to name a job, check its values and time it, and the rows they report."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bench.data import Data
from bench.processes import BenchmarkError, Worker, peer_python
from bench.workloads import Workload

TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Row:
    """One figure. `value` is None when it could not be measured, and `note` then says why."""

    label: str
    column: str
    value: float | None
    unit: str
    target: float | None = None
    bound: Literal["at least", "at most"] = "at least"
    aim: float | None = None
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # for the JSON only

    @property
    def met(self) -> bool | None:
        if self.value is None or self.target is None:
            return None
        return self.value >= self.target if self.bound == "at least" else self.value <= self.target


class Call(NamedTuple):
    """A job of a module in bench.sides."""

    side: str
    job: str
    arguments: dict[str, Any]
    scale: float = 1  # from what one pass covers to the whole file


class Timing(NamedTuple):
    seconds: float
    cpu: float
    call: Call


def call(side: str, job: str, **arguments: Any) -> Call:
    return Call(side, job, arguments)


def compare(name: str, ours: list[int], theirs: list[int], ordered: bool = True) -> None:
    if not ordered:
        ours, theirs = sorted(ours), sorted(theirs)
    if not ours or len(ours) != len(theirs):
        raise BenchmarkError(f"{name} gave {len(theirs)} values, and {len(ours)} were expected")
    if ours != theirs:
        first = next(n for n, value in enumerate(ours) if value != theirs[n])
        raise BenchmarkError(f"{name} gave other values than were expected, first at number {first}")


class Harness:
    def __init__(
        self,
        work: Path,
        scale: float,
        threads: int,
        peers: dict[str, str | None],
        passes: int,
        seconds: float,
        rounds: int,
    ) -> None:
        """`peers` gives each peer's Python, or None for the one in its own environment."""
        self.work, self.threads, self.peers, self.passes = work, threads, peers, passes
        self.data = Data(work, scale)
        self.versions: dict[str, dict[str, str]] = {}
        self.remembered: dict[Any, Any] = {}  # what more than one row needs
        self.seconds, self.rounds = seconds, rounds
        self._timings: list[Timing] = []
        self._workers: dict[str, Worker] = {}

    def worker(self, side: str) -> Worker:
        if side not in self._workers or not self._workers[side].alive:
            python = (
                (self.peers[side] or peer_python(side, self.work)) if side in self.peers else sys.executable
            )
            self._workers[side] = worker = Worker(side, self.work, python)
            if side == "ours" or side in self.peers:
                self.versions[side] = worker.ask("versions")
        return self._workers[side]

    def epoch(self, workload: Workload, path: Path, job: str = "decode", **options: Any) -> Call:
        return call("ours", job, path=path, workload=workload.name, threads=self.threads, **options)

    def values(self, job: Call) -> list[int]:
        return self.worker(job.side).ask("values", job.job, job.arguments)

    def check(self, job: Call, expected: list[int], ordered: bool = True) -> Call:
        compare(f"{job.side}.{job.job}", expected, self.values(job), ordered)
        return job

    def fastest(self, jobs: Iterable[Call]) -> Timing:
        """Times these jobs, and gives the fastest pass that any of them has made in this run."""
        for job in (jobs := list(jobs)):
            passes = self.worker(job.side).ask(
                "passes", job.job, job.arguments, least=self.passes, seconds=self.seconds
            )
            self._timings += [
                Timing(each["seconds"] * job.scale, each["cpu"] * job.scale, job) for each in passes
            ]
        return self.best_so_far(*jobs)

    def best_so_far(self, *jobs: Call) -> Timing:
        return min((each for each in self._timings if each.call in jobs), key=lambda timing: timing.seconds)

    def in_turns(self, *jobs: Call) -> list[Timing]:
        """Each job's fastest pass. They take turns, so that a slow spell of the machine hits them all."""
        for job in jobs * self.rounds:
            self.fastest([job])
        return [self.best_so_far(job) for job in jobs]

    def cold(self, job: Call) -> float | None:
        """Seconds for a pass that begins with its file out of the page cache; None if it would not leave."""
        path = job.arguments["path"]
        cost = self.worker(job.side).ask("cold_pass", job.job, job.arguments, path=path)
        return cost["seconds"] * job.scale if cost["disk_bytes"] else None

    def footprint(self, job: Call) -> dict[str, float]:
        with closing(Worker(job.side, self.work)) as worker:
            return worker.ask("footprint", job.job, job.arguments)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def seconds(value: float) -> str:
    return f"{figure(value)} s" if value >= 1 else f"{figure(value * 1000)} ms"


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return (
        f"{value:,.0f}"
        if value >= 100 or value == 0
        else f"{value:#.3g}"
        if value >= 0.01
        else f"{value:.3f}"
    )


def details(**timings: Timing) -> dict[str, Any]:
    return {
        name: {"seconds": timing.seconds, "cpu": timing.cpu, **timing.call._asdict()}
        for name, timing in timings.items()
    }
