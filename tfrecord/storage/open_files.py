"""Keeps recently used files open, within one budget for the whole process."""

from __future__ import annotations

import resource
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

MOST_OPEN = 4096

_everyones: set[weakref.ref[OpenFiles[Any]]] = set()


def descriptor_budget() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MOST_OPEN if limit == resource.RLIM_INFINITY else min(MOST_OPEN, max(8, limit // 4))


class OpenFiles(Generic[Value]):
    """Dropping a file closes it once no thread is reading it. Each step is atomic, so there is no lock."""

    def __init__(self, most: int = MOST_OPEN) -> None:
        self._most, self._budget = most, descriptor_budget()
        self._values: OrderedDict[int, Value] = OrderedDict()
        self.get = self._values.get
        _everyones.add(weakref.ref(self, _everyones.discard))

    def put(self, number: int, value: Value) -> None:
        self.drop(number)
        self._values[number] = value
        held = [files._values for reference in _everyones.copy() if (files := reference())]
        with suppress(KeyError):  # another thread emptied it meanwhile
            if len(self._values) > self._most:
                self._values.popitem(last=False)
            elif sum(map(len, held)) > self._budget:
                max(held, key=len).popitem(last=False)

    def drop(self, number: int) -> None:
        self._values.pop(number, None)

    def clear(self) -> None:
        self._values.clear()
