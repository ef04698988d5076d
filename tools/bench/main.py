"""Times tfrecord beside TensorFlow, DALI and the `tfrecord` package.

The exit status is 1 if a job failed or two sides gave different values.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from bench import (
    bounds,
    cold,
    compat,
    compressed,
    formats,
    many,
    ratios,
    remote,
    report,
    scale,
    training,
    writing,
)
from bench.harness import Harness, Row
from bench.processes import PEERS, TOOLS, BenchmarkError, environment
from bench.report import Run
from bench.rows import rows as packed_rows
from bench.workloads import MIB, WORKLOADS
from tfrecord import _native

EXAMPLE = (
    "example:\n  tools/benchmark --rows validate loader --workloads tokens --peers tensorflow --scale 0.25"
)
TRAINING, MEMORY, START = "Subsets and `DataLoader`", "Memory", "Start-up and tiny files"

# For each name: the table that its rows go to, what measures them, and whether it does so for each workload.
SECTIONS: dict[str, tuple[str, Callable[..., Iterator[Row]], bool]] = {
    "large": (scale.TITLE, scale.large_set, True),
    "small-batches": (scale.TITLE, scale.small_batches, True),
    "cores": (scale.TITLE, scale.cores, True),
    "fuse": (scale.TITLE, scale.fuse, False),
    "loader": (report.WARM, ratios.loader, True),
    "dali": (report.WARM, ratios.dali, True),
    "dali-lists": (report.WARM, ratios.short_lists, False),
    "index": (report.WARM, ratios.index, True),
    "validate": (report.WARM, ratios.validate, True),
    "compat": (report.WARM, compat.compat, True),
    "logs": (report.WARM, training.logs, False),
    "narrow": (report.WARM, training.narrow_tokens, False),
    "formats": ("Against other formats", formats.formats, True),
    "cold": ("With a cold page cache", cold.cold, True),
    "gzip": ("gzip", compressed.gzip, True),
    "subsets": (TRAINING, training.subsets, True),
    "dataloader": (TRAINING, training.dataloader, False),
    "rows": ("Packed rows and windows", packed_rows, False),
    "writing": ("Writing", writing.writing, False),
    "remote": ("Object storage", remote.remote, False),
    "memory": (MEMORY, bounds.memory, True),
    "index-memory": (MEMORY, bounds.index_memory, False),
    "growth": ("Time for ten times the data", bounds.growth, True),
    "startup": (START, many.startup, False),
    "tiny-files": (START, many.tiny_files, False),
    "costs": ("The cost of a shard and of a record", many.costs, False),
}


def main() -> int:
    options = _options()
    try:
        if options.docs:
            report.around_marks(options.docs)  # before the run, not after it
        run = Run.from_json(json.loads(options.load.read_text())) if options.load else _measure(options)
        print("", *(f"{name}: {value}" for name, value in run.setting.items()), sep="\n")
        if options.json:
            options.json.write_text(json.dumps(run.as_json(), indent=1, default=str) + "\n")
        if run.failures:
            unwritten = "; the docs were left as they are" if options.docs else ""
            raise BenchmarkError(f"failed: {', '.join(run.failures)}{unwritten}")
        if options.docs:
            report.write_docs(run, options.docs)
    except (BenchmarkError, OSError) as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 1
    return 0


def _measure(options: argparse.Namespace) -> Run:
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    os.environ["TFRECORD_CACHE_DIR"] = environment(work)["TFRECORD_CACHE_DIR"]
    peers = {peer: sys.executable if peer in options.here else None for peer in options.peers}

    run, began = Run({}), time.monotonic()
    harness = Harness(
        work, options.scale, options.threads, peers, options.passes, options.seconds, options.rounds
    )
    # Every process inherits this, so no side can use more cores than another.
    os.sched_setaffinity(0, harness.all_cores[: options.threads])
    with closing(harness):
        for name, (title, measure, for_each_workload) in SECTIONS.items():
            if name not in options.rows:
                continue
            print(f"{title}: {name} (at {time.monotonic() - began:.0f} s)", flush=True)
            parts = {
                f"{name} on {each}": partial(measure, workload=WORKLOADS[each]) for each in options.workloads
            }
            for part, rows in (parts if for_each_workload else {name: measure}).items():
                try:
                    for row in rows(harness):
                        run.tables.setdefault(title, []).append(row)
                        print(report.line(row), flush=True)
                except BenchmarkError as error:
                    run.failures.append(part)
                    print(f"  {part} FAILED: {error}", file=sys.stderr)
        harness.worker("ours")
    run.setting = _setting(options, harness)
    print(f"finished in {time.monotonic() - began:.0f} s")
    return run


def _setting(options: argparse.Namespace, harness: Harness) -> dict[str, str]:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    versions = {
        side: ", ".join(f"{name} {version}" for name, version in sorted(packages.items()))
        for side, packages in harness.versions.items()
    }
    files = [
        f"{name} {harness.data.scaled(WORKLOADS[name].size) / MIB:.4g} MiB" for name in options.workloads
    ]
    return {
        "Machine": f"{model[1] if model else 'unnamed'} ({platform.machine()}), {os.cpu_count()} cores, "
        f"{memory:.0f} GiB of memory, Linux {platform.release().partition('-')[0]}",
        "Threads": f"{options.threads} on each side",
        "Back end": f"{_native.backend()}, zlib {_native.zlib_version()}",
        "Versions": f"Python {platform.python_version()}, {versions.pop('ours')}",
        "Peers": "; ".join(versions.values()) or "none",
        "Files": f"{', '.join(files)} (scale {options.scale:g})",
    }


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/benchmark", description=__doc__, epilog=EXAMPLE, formatter_class=argparse.RawTextHelpFormatter
    )
    cores = len(os.sched_getaffinity(0))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")

    def choice(flag: str, names: dict, count: str) -> None:
        names = list(names)
        parser.add_argument(
            flag,
            nargs=count,
            choices=names,
            default=names,
            metavar="NAME",
            help=f"default: {' '.join(names)}",
        )

    choice("--rows", SECTIONS, "+")
    choice("--workloads", WORKLOADS, "+")
    choice("--peers", PEERS, "*")
    add = parser.add_argument
    add(
        "--here",
        nargs="+",
        choices=["dali", "tensorflow"],
        default=[],
        help="take these peers from this environment",
    )
    add("--scale", type=float, default=1, help="multiplies the sizes and the numbers of files")
    add("--threads", type=int, default=min(2, cores), help="cores for each side (default: %(default)s)")
    add("--passes", type=int, default=2, help="the least passes in a turn (default: %(default)s)")
    add(
        "--seconds", type=float, default=0.5, help="the least length of the slowest side's turn (%(default)s)"
    )
    add("--rounds", type=int, default=4, help="turns for each side of a ratio (default: %(default)s)")
    add(
        "--work",
        type=Path,
        default=cache / "tfrecord-benchmark",
        help="for data and environments (%(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="save the run, with CPU times and the settings that won")
    add("--load", type=Path, metavar="FILE", help="take a saved run instead of measuring")
    page = TOOLS.parent / "docs" / "performance.md"
    add("--docs", type=Path, nargs="?", const=page, metavar="PAGE", help="write the results and the chart")
    options = parser.parse_args()
    if not options.scale > 0 or min(options.passes, options.rounds) < 1:
        parser.error("--scale, --passes and --rounds must be positive")
    if not 1 <= options.threads <= cores:
        parser.error(f"--threads must be from 1 to {cores}, the number of usable cores")
    return options
