"""What the sections share: a way to name a job, check its values and time it, and the rows they report."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from bench.data import Data
from bench.processes import BenchmarkError, Worker, peer_python
from bench.workloads import Workload

TIMES = "\N{MULTIPLICATION SIGN}"
MAX_PASSES = 20


@dataclass(frozen=True)
class Row:
    """One figure. `value` is None when it could not be measured, and `note` then says why."""

    label: str
    column: str
    value: float | None
    unit: str
    note: str = ""
    spread: tuple[float, float] | None = None  # the least and the most that a single round gave
    details: dict[str, Any] = field(default_factory=dict)  # for the JSON only


class Call(NamedTuple):
    """A job of a module in bench.sides."""

    side: str
    job: str
    arguments: dict[str, Any]
    scale: float = 1  # from what one pass covers to the whole file


class Timing(NamedTuple):
    """A job's fastest pass."""

    seconds: float
    cpu: float | None
    call: Call
    rounds: tuple[float, ...] = ()  # the fastest pass of each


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
        self.all_cores = sorted(os.sched_getaffinity(0))  # before the run is pinned to some
        self.data = Data(work, scale)
        self.versions: dict[str, dict[str, str]] = {}
        self.remembered: dict[Any, Any] = {}  # what more than one row needs
        self.seconds, self.rounds = seconds, rounds
        self._workers: dict[str, Worker] = {}

    def worker(self, side: str) -> Worker:
        if side not in self._workers or not self._workers[side].alive:
            peer = side.rpartition("_")[2]  # a peer's further sides are named as "logs_tensorflow" is
            python = (
                (self.peers[peer] or peer_python(peer, self.work)) if peer in self.peers else sys.executable
            )
            self._workers[side] = worker = Worker(side, self.work, python)
            if side in ("ours", *self.peers):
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
        """For choosing among a side's settings. No figure comes from these passes."""
        return min((self._turn(job, self.passes) for job in jobs), key=attrgetter("seconds"))

    def in_turns(self, *jobs: Call) -> list[Timing]:
        """The jobs take turns of equally many passes, so that a slow spell of the machine hits them all."""
        longest = max(self._turn(job, 1).seconds / job.scale for job in jobs)
        passes = max(self.passes, min(MAX_PASSES, math.ceil(self.seconds / longest)))
        return best_of([[self._turn(job, passes) for job in jobs] for _ in range(self.rounds)])

    def contest(self, *jobs: Call | None) -> list[Any]:
        """`in_turns`, where a side that was left out stays None."""
        timings = iter(self.in_turns(*filter(None, jobs)))
        return [job and next(timings) for job in jobs]

    def cold(self, *jobs: Call) -> list[Timing] | None:
        """In turns of one pass, with the file out of the page cache. None if it would not leave."""
        rounds = []
        for _ in range(self.rounds):
            rounds.append([])
            for job in jobs:
                cost = self.worker(job.side).ask(
                    "cold_pass", job.job, job.arguments, path=job.arguments["path"]
                )
                if not cost["disk_bytes"]:
                    return None
                rounds[-1].append(_timing(job, cost))
        return best_of(rounds)

    def footprint(self, job: Call, measure: str = "footprint") -> dict[str, float]:
        with closing(Worker(job.side, self.work)) as worker:
            return worker.ask(measure, job.job, job.arguments)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _turn(self, job: Call, passes: int) -> Timing:
        costs = self.worker(job.side).ask("passes", job.job, job.arguments, count=passes)
        return _timing(job, min(costs, key=itemgetter("seconds")))


def _timing(job: Call, cost: dict[str, float]) -> Timing:
    return Timing(cost["seconds"] * job.scale, cost["cpu"] * job.scale, job)


def best_of(rounds: list[list[Timing]]) -> list[Timing]:
    return [
        min(turns, key=attrgetter("seconds"))._replace(rounds=tuple(turn.seconds for turn in turns))
        for turns in zip(*rounds, strict=True)
    ]


def quotient(
    label: str, column: str, over: Timing, under: Timing, unit: str = TIMES, factor: float = 1, **fields: Any
) -> Row:
    """One time over another, of two jobs that took turns."""
    factor *= 100 if unit == "%" else 1
    rounds = [factor * a / b for a, b in zip(over.rounds, under.rounds, strict=True)]
    fields.setdefault("details", details(over=over, under=under))
    value = factor * over.seconds / under.seconds
    return Row(label, column, value, unit, spread=(min(rounds), max(rounds)), **fields)


def speedup(label: str, column: str, ours: Timing, theirs: Timing | None, remark: str = "") -> Row:
    """How many times as fast we are as a peer, which may have been left out."""
    if theirs is None:
        note = f"{seconds(ours.seconds)}; no peer was run{remark}"
        return Row(label, column, None, TIMES, note=note, details=details(ours=ours))
    scaled = " (scaled)" if theirs.call.scale > 1.5 else ""
    note = f"{seconds(ours.seconds)} against {seconds(theirs.seconds)}{scaled}{remark}"
    both = details(ours=ours, theirs=theirs)
    return quotient(label, column, theirs, ours, note=note, details=both)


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
        name: {"seconds": timing.seconds, "cpu": timing.cpu, "rounds": timing.rounds, **timing.call._asdict()}
        for name, timing in timings.items()
    }
