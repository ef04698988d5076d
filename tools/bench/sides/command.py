"""This project's command line, in a process that imports nothing else of weight."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Iterator

from bench.worker import Job


def command(arguments: list[str]) -> Job:
    def run() -> Iterator[None]:
        sys.argv[1:] = arguments
        try:
            yield runpy.run_module("tfrecord", run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise RuntimeError(f"tfrecord {' '.join(arguments)} ended with {end.code}") from None

    return Job(run)
