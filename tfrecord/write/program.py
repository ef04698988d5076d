"""Whether the program has failed. Python tells a finalizer of an uncaught error, but not of `sys.exit`."""

from __future__ import annotations

import sys
import threading
from types import FrameType

_EXITS = ("exit", "quit", "SystemExit")


class Program:
    """The program, from now on."""

    def __init__(self) -> None:
        self._script, self._earlier_error = _find_script(), _find_uncaught_error()

    def has_failed(self) -> bool:
        """The status cannot be seen, so the only exits that succeed are a literal `exit()` and `exit(0)`."""
        if _find_uncaught_error() is not self._earlier_error:
            return True
        if self._script is None or self._script is _find_script():
            return False
        import dis  # late, for the sake of start-up time

        done = [
            each for each in dis.get_instructions(self._script.f_code) if each.offset <= self._script.f_lasti
        ]
        if done[-1].opname.startswith("RETURN"):
            return False
        *_, before, last = [None, None, *(each.argval for each in done if each.opname.startswith("LOAD"))]
        return not (last in _EXITS or (last in (0, None) and before in _EXITS))


def _find_uncaught_error() -> object:
    """The interpreter keeps the error that is ending the program, or the latest one in a notebook."""
    return getattr(sys, "last_value", None)


def _find_script() -> FrameType | None:
    """The main thread's outermost module. Its frame says afterwards where the program ended."""
    frame, script = sys._current_frames().get(threading.main_thread().ident or 0), None  # noqa: SLF001
    while frame:
        if frame.f_code.co_name == "<module>":
            script = frame
        frame = frame.f_back
    return script
