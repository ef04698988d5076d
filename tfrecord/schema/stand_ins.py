"""Remembers which rows of a batch are stand-ins, so that a `Writer` can leave them out.

A batch stays a plain dict, as JAX and many trainers need. So the mark is on each of its outputs, and also
survives a copy of the dict in which some outputs are added or replaced. What a program computes from a batch
has no mark, so a `Writer` refuses a record for each row of the batch in hand, or of a whole loop.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arguments import BytesLike

_real_rows: dict[int, NDArray[np.bool_]] = {}  # by the identity of an output, for as long as that lives


class _MarkedList(list[Any]):
    """A plain list cannot be referred to weakly."""

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return list, (list(self),)


def mark_stand_ins(batch: Any, real: NDArray[np.bool_] | None) -> Any:
    """Returns the batch, with the rows that are not `real` marked. A list of payloads is a batch too."""
    if real is None or real.all():
        return batch
    real = real.copy()  # a Mask output may share it
    if isinstance(batch, list):
        return _mark(batch, real)
    if isinstance(batch, dict):
        batch.update({name: _mark(output, real) for name, output in batch.items()})
    return batch


def find_real_rows(batch: Any) -> NDArray[np.bool_] | None:
    """True for each row that is no stand-in, or None if the batch has no stand-in."""
    if not _real_rows:
        return None
    marks = map(_real_rows.get, map(id, batch.values() if isinstance(batch, Mapping) else [batch]))
    return next((real for real in marks if real is not None), None)


@dataclass
class _Written:
    records: int = 0
    crcs: OrderedDict[int, bytes] = field(default_factory=OrderedDict)  # of the records near the stand-ins


class Tally:
    """Rows that were handed over, beside the records that each output has been given since the first."""

    def __init__(self) -> None:
        self.rows, self.is_over = 0, False
        self._first, self._real = 0, np.zeros(0, bool)  # of the latest batch that has stand-ins
        self._written = weakref.WeakKeyDictionary[object, _Written]()

    def add(self, rows: int, real: NDArray[np.bool_] | None = None) -> None:
        if real is not None:
            self._first, self._real = self.rows, real
        self.rows += rows

    def count(self, output: object, framed: BytesLike) -> None:
        written, data = self._written.setdefault(output, _Written()), memoryview(framed).cast("B")
        ends, first = _native.sound_bounds(data).view(np.int64)[1:], written.records
        written.records += len(ends)
        near = range(self._first - len(self._real), self._first + len(self._real))
        for number in range(max(first, near.start), min(written.records, near.stop)):
            written.crcs[number] = bytes(data[: ends[number - first]][-4:])
            if len(written.crcs) > len(near):
                written.crcs.popitem(last=False)

    def has_record_for_each_row(self, output: object) -> bool:
        return output in self._written and self._written[output].records == self.rows

    def has_copies(self, output: object) -> bool:
        """Whether records that otherwise differ are alike just as the stand-ins and their original are."""
        if not (self.has_record_for_each_row(output) and self._real.any()):
            return False
        crcs, alike = self._written[output].crcs, [self._real.argmax(), *np.flatnonzero(~self._real)]
        return len({crcs.get(self._first + int(row)) for row in alike}) == 1 < len(set(crcs.values()))

    def describe(self) -> str:
        return (
            f"a batch of the loader has {np.count_nonzero(~self._real)} stand-ins among its "
            f"{len(self._real)} rows, and a record for each row would store those copies as data. Use "
            'last_batch="partial"; or give the features a tfrecord.Mask(), and leave out the rows where it '
            "is False"
        )


class Padding(Tally):
    """Of one batch. Without a `Mask`, the program cannot have told its stand-ins from the other rows."""

    def __init__(self, real: NDArray[np.bool_], has_mask: bool) -> None:
        super().__init__()
        self.add(len(real), real)
        self._has_mask = has_mask

    def hold(self, batch: Any) -> Iterator[Any]:
        """Yields the batch, which is in hand while the body of the program's loop runs."""
        watched[self] = threading.get_ident()
        try:
            yield batch
        finally:
            del watched[self]

    def count(self, output: object, framed: BytesLike) -> None:
        """The rows' order may have changed, so none is dropped."""
        before = self._written.setdefault(output, _Written()).records
        super().count(output, framed)
        if self.has_copies(output) if self._has_mask else self.has_record_for_each_row(output):
            self._written[output].records = before
            raise ValueError(self.describe())


# Each batch in hand, with the thread that has taken it, and the latest loop that may have stand-ins.
watched: dict[Tally, int | None] = {}


def watch_loop() -> Tally:
    for earlier in _list_watched(None):
        watched.pop(earlier, None)
    watched[tally := Tally()] = None
    return tally


def count_written(output: object, framed: BytesLike) -> None:
    for tally in _list_watched(threading.get_ident()) + _list_watched(None):
        tally.count(output, framed)


def describe_copies(output: object) -> str | None:
    """For an output that is complete. The first that is sound settles the loops that have ended."""
    for tally in _list_watched(None):
        if tally.has_copies(output):
            return tally.describe()
        if tally.is_over:
            watched.pop(tally, None)
    return None


def _list_watched(thread: int | None) -> list[Tally]:
    return [tally for tally, own in watched.copy().items() if own == thread]


def _mark(output: Any, real: NDArray[np.bool_]) -> Any:
    if type(output) is list:
        output = _MarkedList(output)
    if type(output).__weakrefoffset__:
        weakref.finalize(output, _real_rows.pop, id(output), None)
        _real_rows[id(output)] = real
    return output
