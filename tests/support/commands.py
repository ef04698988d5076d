"""Runs the command line."""

import json
import subprocess
import sys
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "tfrecord"]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def damage(self):
        return [(each["kind"], each["offset"]) for line in self.lines for each in line["damage"]]


def spawned(*arguments, command=COMMAND, **options):
    """In a process of its own; the `cli` fixture is quicker."""
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, timeout=300, **options)
    return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())


def python(code, *arguments, **options):
    ran = spawned(*arguments, command=[sys.executable, "-c", code], **options)
    assert ran.status == 0, ran.err
    return ran.out
