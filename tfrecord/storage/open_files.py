"""Keeps recently used files open, within one budget for the whole process."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any, Generic, TypeVar

from tfrecord.base.machine import MAX_OPEN, descriptor_budget

Value = TypeVar("Value")


_all_caches: dict[int, weakref.ref[OrderedDict[int, Any]]] = {}


class OpenFiles(Generic[Value]):
    """Dropping a file closes it once no thread is reading it. Each step is atomic, so there is no lock."""

    def __init__(self, capacity: int = MAX_OPEN) -> None:
        self._capacity, self._budget = capacity, descriptor_budget()
        self._values: OrderedDict[int, Value] = OrderedDict()
        self.get = self._values.get
        key = id(self._values)
        _all_caches[key] = weakref.ref(self._values, lambda _: _all_caches.pop(key, None))

    def put(self, number: int, value: Value) -> None:
        self.drop(number)
        self._values[number] = value
        held = [values for reference in _all_caches.copy().values() if (values := reference())]
        with suppress(KeyError):  # another thread emptied it meanwhile
            if len(self._values) > self._capacity:
                self._values.popitem(last=False)
            elif sum(map(len, held)) > self._budget:
                max(held, key=len).popitem(last=False)

    def drop(self, number: int) -> None:
        self._values.pop(number, None)

    def clear(self) -> None:
        self._values.clear()
