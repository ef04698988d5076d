"""Fixed costs: of starting a process, of each file, and of each record."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.bounds import command
from bench.data import warm
from bench.harness import Harness, Row, Timing, best_of, call, quotient, seconds
from bench.processes import BenchmarkError, environment
from bench.workloads import MIB

FILES = 10_000
RECORDS = 1_000_000_000

# The least that any indexer must do for a file.
BARE_INDEXER = """
import os, sys
for name in sorted(os.listdir(sys.argv[1])):
    with open(f"{sys.argv[1]}/{name}", "rb") as data, open(f"{sys.argv[2]}/{name}.part", "wb") as index:
        index.write(data.read())
    os.rename(index.name, f"{sys.argv[2]}/{name}.tfidx")
"""


def startup(harness: Harness) -> Iterator[Row]:
    path, output = harness.data.small_records(10), harness.work / "output"
    runs = {
        "numpy": ["-c", "import numpy"],
        "index": ["-m", "tfrecord", "index", path, "--index-dir", output],
        "validate": ["-m", "tfrecord", "validate", path],
    }
    took = _fastest_processes(harness, runs, output)
    for name in ("index", "validate"):
        label = f"`tfrecord {name}` on a tiny file, in times `import numpy`"
        note = f"{seconds(took[name].seconds)} against {seconds(took['numpy'].seconds)}"
        yield quotient(label, "", took[name], took["numpy"], note=note)


def tiny_files(harness: Harness) -> Iterator[Row]:
    count, output = harness.data.scaled(FILES), harness.work / "output"
    folder = warm(harness.data.copies(harness.data.small_records(10), count))
    runs = {
        "bare": ["-c", BARE_INDEXER, folder, output],
        "validate": ["-m", "tfrecord", "validate", folder],
        "index": ["-m", "tfrecord", "index", folder, "--index-dir", output],
    }
    took = _fastest_processes(harness, runs, output)
    if (written := len(list(output.rglob("*.tfidx")))) != count:
        raise BenchmarkError(f"tfrecord index wrote {written} indexes for {count} files")
    for name in ("index", "validate"):
        label = f"`tfrecord {name}` on {count:,} tiny files, in times open, read, write and rename"
        note = f"{seconds(took[name].seconds)} against {seconds(took['bare'].seconds)}"
        yield quotient(label, "", took[name], took["bare"], note=note)


def costs(harness: Harness) -> Iterator[Row]:
    """Fits cost = fixed + shards * a + records * b to three sets, and extends the line."""
    data, index = harness.data, harness.work / "set.tfidx"
    long = max(100, data.scaled(RECORDS // FILES))
    sets = [(max(40, data.scaled(FILES)), 10), (2 * harness.threads, long), (20 + data.scaled(180), long)]
    model = np.array([[1, shards, shards * records] for shards, records in sets], float)

    measured: dict[tuple[str, str], list[float]] = {}
    for shards, records in sets:
        folder = warm(data.copies(data.small_records(records), shards))
        for name, job in {
            "`tfrecord index -o`": command(harness, "index", folder, "-o", index, "--force"),
            "`tfrecord validate`": command(harness, "validate", folder),
            "Open, and read a shuffled batch": call(
                "ours", "first_batch", path=folder, index=index, threads=harness.threads
            ),
        }.items():
            runs = [harness.footprint(job) for _ in range(harness.passes)]
            measured.setdefault((name, "time"), []).append(min(run["seconds"] for run in runs))
            held = "unmapped" if job.job == "first_batch" else "peak"  # the index has its own row
            measured.setdefault((name, "memory"), []).append(min(run[held] for run in runs))
        measured.setdefault(("The index file", "size"), []).append(index.stat().st_size)

    for (name, quantity), values in measured.items():
        fixed, per_shard, per_record = np.linalg.lstsq(model, values, rcond=None)[0].clip(0).tolist()
        total = fixed + per_shard * FILES + per_record * RECORDS
        if quantity == "time":
            figures = [(per_shard * 1e6, " µs"), (per_record * 1e9, " ns"), (total, " s")]
        else:
            figures = [(per_shard, " B"), (per_record, " B"), (total / MIB, " MiB")]
        columns = ("a shard", "a record", f"projected to {FILES:,} shards and a billion records")
        for column, (value, unit) in zip(columns, figures, strict=True):
            yield Row(f"{name}: {quantity}", column, value, unit, details={"sets": sets, "measured": values})


def _fastest_processes(harness: Harness, runs: dict[str, list], output: Path) -> dict[str, Timing]:
    """The commands take turns, and each finds `output` empty."""
    # An installed package has its bytecode, which a checkout may lack.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(harness.work / "bytecode")}

    def timed(arguments: list) -> Timing:
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        began = time.perf_counter()
        ended = subprocess.run(
            [sys.executable, *arguments],
            cwd=harness.work,
            env=environment(harness.work) | bytecode,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if ended.returncode:
            raise BenchmarkError(f"{arguments} ended with status {ended.returncode}:\n{ended.stderr}")
        return Timing(time.perf_counter() - began, None, call("process", "python", arguments=arguments))

    rounds, enough = [], time.perf_counter() + 2 * len(runs) * harness.seconds
    while len(rounds) < harness.rounds or time.perf_counter() < enough:
        rounds.append([timed(arguments) for arguments in runs.values()])
    return dict(zip(runs, best_of(rounds), strict=True))
