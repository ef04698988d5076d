"""Remembers which rows of a batch are stand-ins, so that a `Writer` can leave them out.

A batch stays a plain dict, as JAX and many trainers need. So the mark is on each of its outputs, and also
survives a copy of the dict in which some outputs are added or replaced. What a program computes
from a batch has no mark. For that, a loop tells its thread of the batch that is in hand.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


class Padding:
    """Of a batch that has stand-ins and no `Mask`, so that the program cannot tell which rows they are."""

    def __init__(self, records: int, stand_ins: int) -> None:
        self._rows, self._stand_ins = records + stand_ins, stand_ins
        self._written: Counter[int] = Counter()  # by the identity of a writer

    def hold(self, batch: Any) -> Iterator[Any]:
        """Yields the batch, which is in hand while the body of the program's loop runs."""
        in_hand[self] = threading.get_ident()
        try:
            yield batch
        finally:
            del in_hand[self]

    def count_written(self, writer: object, records: int) -> None:
        """A record for each row includes the stand-ins. Their order may have changed, so none is dropped."""
        self._written[id(writer)] += records
        if records and self._written[id(writer)] == self._rows:
            self._written[id(writer)] -= records
            raise ValueError(
                f"the loader's batch has {self._stand_ins} stand-ins among its {self._rows} rows, and a "
                'record for each row would store those copies as data. Use last_batch="partial"; or add '
                "a tfrecord.Mask() to the features, and leave out the rows where it is False"
            )


in_hand: dict[Padding, int] = {}  # with the thread that has taken the batch


def _mark(output: Any, real: NDArray[np.bool_]) -> Any:
    if type(output) is list:
        output = _MarkedList(output)
    if type(output).__weakrefoffset__:
        weakref.finalize(output, _real_rows.pop, id(output), None)
        _real_rows[id(output)] = real
    return output
