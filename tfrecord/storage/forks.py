"""Lets a process fork while other threads use object storage.

A child has only the thread that forked, so any lock that another thread held stays held there: that of a
module being imported, of the resolver, or of OpenSSL. So a fork waits until no such work is under way.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

MAX_WAIT = 5.0  # seconds, after which the fork takes its chance


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.busy = 0
        self.pauses: list[Callable[[ExitStack], None]] = []
        self.forking = ExitStack()
        self.depth = 0  # the hooks are registered several times, and only the outermost acts


_gate = _Gate()


@contextmanager
def postpone() -> Iterator[None]:
    """Forks wait for this block. Any number of threads may be in one."""
    gate = _gate
    with gate.changed:
        gate.busy += 1
    try:
        _go_first()
        yield
    finally:
        with gate.changed:
            gate.busy -= 1
            gate.changed.notify_all()


def pause_for_each(pause: Callable[[ExitStack], None]) -> None:
    """`pause` is called before each fork of this process, and the parent then closes its stack."""
    _gate.pauses.append(pause)


@cache
def _go_first() -> None:
    """These modules take a lock before a fork, which the work that we wait for may need."""
    for module in ("logging", "concurrent.futures.thread"):
        import_module(module)
        _register()  # the latest hook runs first


def _register() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def _before() -> None:
    _gate.changed.acquire()
    if not _gate.depth:
        _gate.changed.wait_for(lambda: not _gate.busy, MAX_WAIT)
        for pause in _gate.pauses:
            pause(_gate.forking)
    _gate.depth += 1


def _in_parent() -> None:
    if _gate.depth:  # a hook that was registered while the fork waited has no `_before`
        _gate.depth -= 1
        _gate.forking.close()
        _gate.changed.release()


def _in_child() -> None:
    global _gate
    _gate = _Gate()


_register()
