"""A FUSE mount of a folder, on which each read takes a while, as on gcsfuse."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DELAY = 0.010


class NoMount(Exception):
    """This machine has no FUSE, or does not let this user mount."""


@contextmanager
def mount_slowly(folder: Path, at: Path) -> Iterator[Path]:
    """Gives a file that gets a line for each read: how many were under way with it."""
    at.mkdir(exist_ok=True)
    log = at.with_suffix(".reads")
    with subprocess.Popen(
        [sys.executable, __file__, folder, at, log], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            while not at.is_mount():
                if server.poll() is not None:
                    raise NoMount(server.stderr.read().strip().rpartition("\n")[2])
                time.sleep(0.02)
            yield log
        finally:
            server.terminate()  # on which libfuse unmounts


def _serve(folder: str, at: str, log_path: str) -> None:
    from mfusepy import FUSE, Operations

    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    under_way: list[int] = []

    class Slow(Operations):
        use_ns = True

        def getattr(self, path: str, fh: int | None = None) -> dict[str, Any]:
            status = os.stat(folder + path)
            times = dict.fromkeys(("st_mtime", "st_ctime"), status.st_mtime_ns)
            return {"st_mode": status.st_mode, "st_size": status.st_size, "st_nlink": 1, **times}

        def readdir(self, path: str, fh: int) -> list[str]:
            return os.listdir(folder + path)

        def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
            under_way.append(offset)
            os.write(log, b"%d\n" % len(under_way))
            time.sleep(DELAY)
            under_way.pop()
            with open(folder + path, "rb") as file:
                return os.pread(file.fileno(), size, offset)

    FUSE(Slow(), at, foreground=True, ro=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
