"""A progress bar, in a terminal or a notebook, for work that lasts."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from tfrecord.base.process import Owner

QUIET_SECONDS = 0.5  # work that is done by then shows no bar, and never imports one
MAX_FILES_TO_MEASURE = 5000

_drawn: dict[Progress, Owner] = {}  # those that have a bar now, and the process that draws it


class Progress(AbstractContextManager["Progress"]):
    """Counts bytes where the files' sizes are cheap to learn, and otherwise files. Threads may share it."""

    def __init__(self, paths: Sequence[str], label: str = "", sizes: dict[str, int] | None = None) -> None:
        self._paths, self._label, self._sizes = paths, label, sizes or {}
        self._is_shown = _is_watched()
        self._due = time.monotonic() + QUIET_SECONDS
        self._done: dict[str, int | None] = {}  # bytes passed, or None for all
        self._lock = threading.RLock()
        self._bar: Any = None

    def __exit__(self, *_: object) -> None:
        self._is_shown = False
        if self._bar is not None:
            _drawn.pop(self, None)
            self._bar.close()

    def within(self, path: str) -> Callable[[int], None] | None:
        """For a scan, which is faster without a callback."""
        return partial(self.advance, path) if self._is_shown else None

    def advance(self, path: str, done: int | None = None) -> None:
        """Notes that `done` bytes of the file are behind us, or all of it."""
        if not self._is_shown:
            return
        with self._lock:
            before = self._share(path)
            self._done[path] = done
            if self._bar is not None:
                self._bar.update(self._share(path) - before)
            elif time.monotonic() >= self._due:
                self._open_bar()

    @contextmanager
    def hide(self) -> Iterator[None]:
        """It holds no lock of tqdm's meanwhile, which a program's own logging may need."""
        with self._lock:
            self._bar.clear()
            yield
            self._bar.refresh()

    def _share(self, path: str) -> int:
        done = self._done.get(path, 0)
        if done is None:
            return self._sizes.get(path, 1)
        return done if self._sizes or len(self._paths) == 1 else 0

    def _open_bar(self) -> None:
        import tqdm

        paths = self._paths
        if not self._sizes and len(paths) <= MAX_FILES_TO_MEASURE and all(map(os.path.isfile, paths)):
            self._sizes = {path: os.path.getsize(path) for path in paths}
        in_bytes = bool(self._sizes) or len(paths) == 1  # a pipe has a rate, though no total
        self._bar = tqdm.tqdm(
            desc=self._label,
            total=sum(self._sizes.values()) if in_bytes else len(paths),
            initial=sum(map(self._share, self._done)),
            unit="B" if in_bytes else " files",
            unit_scale=in_bytes,
            leave=False,
            dynamic_ncols=True,
        )
        _drawn[self] = Owner()


@contextmanager
def clear_bars() -> Iterator[None]:
    """For writing a line, below which the bars are drawn again."""
    with ExitStack() as stack:
        for progress, owner in _drawn.copy().items():
            if owner.is_this_process:  # in a forked child, the lock may be held for ever
                stack.enter_context(progress.hide())
        yield


def _is_watched() -> bool:
    """A notebook's standard error is no terminal, but draws a bar of text as one does."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))
