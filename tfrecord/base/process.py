"""The one notice of a fork. A child has none of its parent's threads, and owns none of its files or locks."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Owner:
    """The process that made this object."""

    def __init__(self) -> None:
        self._id = os.getpid()

    @property
    def is_this_process(self) -> bool:
        return self._id == os.getpid()


class PerProcess(Generic[Value]):
    """A value that each process has for itself. A forked child starts without one, and so does a pickle."""

    def __init__(self) -> None:
        self._values: dict[int, Value] = {}  # a parent's value stays, so that no finalizer runs in the child

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcess, ()

    def get(self, make: Callable[[], Value]) -> Value:
        """Threads that race may each call `make`, but all get the same value."""
        value = self._values.get(os.getpid())
        return self._values.setdefault(os.getpid(), make()) if value is None else value

    def pop(self) -> Value | None:
        return self._values.pop(os.getpid(), None)
