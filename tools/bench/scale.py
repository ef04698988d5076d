"""As people train: a set that is not mapped, small batches, many cores, and a FUSE mount."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean

from bench import contestants
from bench.data import warm
from bench.harness import TIMES, Harness, Row, compare, quotient, seconds, speedup
from bench.processes import BenchmarkError, Worker
from bench.slow_mount import DELAY, NoMount, mount_slowly
from bench.workloads import MIB, WORKLOADS, Workload

TITLE = "As people train"
UNMAPPED = "`Loader` in blocks on 4 GiB that cannot stay mapped, against the fastest peer in order"
LARGE_SIZE = 4096 * MIB
SMALL_RECORDS = ("tabular", "tokens")
FIRST_BATCHES, LATER_BATCHES = 8, 24


def large_set(harness: Harness, workload: Workload) -> Iterator[Row]:
    """The peer reads one file, and its time is multiplied by the number of copies."""
    file, copies = harness.data.file(workload), LARGE_SIZE // workload.size
    expected = contestants.expected(harness, workload, 1)
    folder = harness.data.copies(file.path, copies)
    try:
        large = harness.epoch(
            workload, folder, "decode_within", resident=file.size * copies // 2, shuffle="blocks"
        )
        unmapped = harness.epoch(workload, file.path, "decode_within", resident=0, shuffle="blocks")
        jobs = [
            harness.check(large, expected * copies, ordered=False)._replace(scale=1 / copies),
            harness.check(unmapped, expected, ordered=False),
            contestants.loader(harness, workload, "blocks"),
        ]
        warm(file.path)
        large, unmapped, mapped, theirs = harness.contest(
            *jobs, contestants.fastest_decoder(harness, workload)
        )
    finally:
        shutil.rmtree(folder)
    yield speedup(UNMAPPED, workload.name, large, theirs, " for each file")
    yield quotient("The same, as a share of the rate on one mapped file", workload.name, mapped, large, "%")
    label = "One file in blocks without a map, as on NFS: share of the mapped rate"
    yield quotient(label, workload.name, mapped, unmapped, "%")


def small_batches(harness: Harness, workload: Workload) -> Iterator[Row]:
    if workload.name not in SMALL_RECORDS:
        return
    usual = contestants.loader(harness, workload, True)
    jobs = {size: usual._replace(arguments={**usual.arguments, "batch_size": size}) for size in (32, 256)}
    expected = contestants.expected(harness, workload, 1)
    warm(usual.arguments["path"])
    own, small = harness.in_turns(usual, harness.check(jobs[32], expected, ordered=False))
    label = "Shuffled batches of 32: share of the rate at the workload's own size"
    yield quotient(label, workload.name, own, small, "%", note=seconds(small.seconds))

    with closing(Worker("ours", harness.work, preload=build_gil_clock(harness.work))) as worker:
        for size, job in jobs.items():
            passes = worker.ask("gil_passes", job.job, job.arguments, count=harness.passes * harness.rounds)
            ceilings = [each["cpu"] / each["gil"] for each in passes]
            best = min(passes, key=lambda each: each["gil"])
            yield Row(
                f"The GIL's ceiling, in cores, at shuffled batches of {size}",
                workload.name,
                best["cpu"] / best["gil"],
                "",
                note=f"held for {seconds(best['gil'])}",
                spread=(min(ceilings), max(ceilings)),
            )


def cores(harness: Harness, workload: Workload) -> Iterator[Row]:
    """On all of the machine's cores, whatever --threads says."""
    usual, most = contestants.loader(harness, workload, True), len(harness.all_cores)
    counts = sorted({most, *(1 << power for power in range(most.bit_length()))})
    warm(path := usual.arguments["path"])
    jobs = [
        harness.epoch(workload, path, "decode_on", cores=harness.all_cores[:n], shuffle=True) for n in counts
    ]
    expected = contestants.expected(harness, workload, 1)
    one, *more = harness.in_turns(*(harness.check(job, expected, ordered=False) for job in jobs))
    for count, timing in zip(counts[1:], more, strict=True):
        yield quotient(f"Shuffled on {count} cores, against one", workload.name, one, timing)


def fuse(harness: Harness) -> Iterator[Row]:
    workload, at = WORKLOADS["tokens"], harness.work / "mount"
    folder = harness.data.shards(workload, workload.size, 1)
    label = (
        f"Shuffled `tokens` on a FUSE mount with {DELAY * 1000:.0f} ms a read: later batches over the first"
    )
    options = {"count": FIRST_BATCHES + LATER_BATCHES, "batch_size": 64, "shuffle": True, "seed": 0}
    expected = harness.values(harness.epoch(workload, folder, "first_batches", **options))
    try:
        with mount_slowly(folder, at):
            job = harness.epoch(workload, at, "first_batches", **options)
            timed = harness.worker("ours").ask("timed_values", job.job, job.arguments)
    except NoMount as error:
        yield Row(label, "", None, TIMES, note=f"no mount: {error}")
        return
    compare("the mount", expected, timed["values"])
    waits = timed["seconds"]
    first, later = mean(waits[:FIRST_BATCHES]), mean(waits[FIRST_BATCHES:] or waits)
    yield Row(
        label, "", later / first, TIMES, note=f"{seconds(later)} against {seconds(first)} for 64 records"
    )


def build_gil_clock(work: Path) -> Path:
    source, library = Path(__file__).with_name("gil_clock.c"), work / "gil_clock.so"
    if subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=False
    ).returncode:
        raise BenchmarkError(f"cc could not build {source}")
    return library
