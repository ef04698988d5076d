"""Holds the windows of seek points in a temporary file, since those of a large data set outgrow memory."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import suppress

from tfrecord.base.process import Owner
from tfrecord.inflate.deflate import WINDOW_SIZE


class _Spool:
    """One nameless file for all the windows that this process holds at a time."""

    def __init__(self) -> None:
        import tempfile  # late, for the sake of start-up time

        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.slots, self.owner = itertools.count(), Owner()
        weakref.finalize(self, self.file.close).atexit = False  # another thread may still be at work


_latest: Callable[[], _Spool | None] = type(None)


def _shared_spool() -> _Spool:
    global _latest
    spool = _latest()
    if spool is None or not spool.owner.is_this_process:
        _latest = weakref.ref(spool := _Spool())
    return spool


class SpooledWindows:
    def __init__(self) -> None:
        self._windows: list[tuple[_Spool, int] | bytes] = []

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, number: int) -> bytes:
        window = self._windows[number]
        return (
            window if isinstance(window, bytes) else os.pread(window[0].file.fileno(), WINDOW_SIZE, window[1])
        )

    def add(self, window: bytes) -> int:
        """Returns its number. Where the temporary folder has no room, it stays in memory."""
        self._windows.append(window)
        with suppress(OSError):
            spool = _shared_spool()
            offset = next(spool.slots) * WINDOW_SIZE
            if os.pwrite(spool.file.fileno(), window, offset) == WINDOW_SIZE:
                self._windows[-1] = spool, offset
        return len(self._windows) - 1
