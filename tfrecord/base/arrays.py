"""Array types, and offsets from lengths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native

Array = Any  # numpy's, or CuPy's
Integers = NDArray[np.int64]
Shape = tuple[int, ...]


def offsets_of(lengths: Integers) -> Integers:
    """Where each of these lengths starts when they are laid end to end, and then their total."""
    offsets = np.empty(len(lengths) + 1, np.int64)
    _native.fill_offsets(np.ascontiguousarray(lengths, np.int64), offsets)
    return offsets


def as_ids(ids: Iterable[SupportsIndex], count: int) -> Integers:
    """Checked ids, with the negative ones counted from the end."""
    given = _as_given(ids)
    if given.size == 0:
        return np.zeros(0, np.int64)
    too_large_for_numpy = given.dtype.kind == "O" and all(isinstance(each, int) for each in given.flat)
    if given.ndim != 1 or (given.dtype.kind not in "iu" and not too_large_for_numpy):
        raise TypeError(
            f"ids must be a flat sequence of integers, not {given.dtype} in the shape {given.shape}"
        )
    lowest, highest = int(given.min()), int(given.max())
    if lowest < -count or highest >= count:
        raise IndexError(f"id {highest if highest >= count else lowest} is out of range for {count} records")
    checked = given.astype(np.int64)
    return checked % count if lowest < 0 else checked


def first_true(mask: NDArray[np.bool_]) -> int | None:
    return int(mask.argmax()) if np.count_nonzero(mask) else None


def distinct(values: Integers) -> Integers:
    """Sorted. `np.unique` hashes in C++, and aborts the process if a daemon thread is in it at exit."""
    if (values[1:] > values[:-1]).all():
        return values.copy()
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def are_among(values: Integers, others: Integers) -> NDArray[np.bool_]:
    """`np.isin`, which calls `np.unique`."""
    ordered = np.sort(others)
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values)


def group_rows(numbers: Integers) -> Iterator[tuple[int, Integers]]:
    """Each of these small numbers once, in rising order, with the rows that have it."""
    counts = np.bincount(numbers)
    present = counts.nonzero()[0].tolist()
    if len(present) <= 4:  # a pass for each is cheaper than a sort
        return ((number, (numbers == number).nonzero()[0]) for number in present)
    order, ends = numbers.argsort(kind="stable"), counts[present].cumsum().tolist()
    return zip(present, map(order.__getitem__, map(slice, [0, *ends], ends)), strict=True)


def ranges_of(starts: Integers, lengths: Integers) -> Integers:
    """The ranges that have these starts and lengths, joined."""
    bounds = offsets_of(lengths)
    shifts: Integers = (starts - bounds[:-1]).repeat(lengths)
    return np.arange(len(shifts)) + shifts


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A flat view, or a copy if the array is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def as_selection(selection: Iterable[Any], count: int) -> Integers:
    """Checked ids, from ids or from a mask with a bool for each of `count` items."""
    given = _as_given(selection)
    if given.dtype.kind != "b":
        return as_ids(given, count)
    if given.shape != (count,):
        raise ValueError(
            f"a mask needs one bool for each of the {count} items, but has the shape {given.shape}"
        )
    return np.flatnonzero(given)


def as_chosen(name: str, chosen: Iterable[Any], count: int) -> Integers:
    """Checked ids, from what a user gave as the argument `name`. A masked value chooses nothing."""
    if hasattr(chosen, "filled"):  # which spares importing numpy.ma
        masked: Any = np.ma.asarray(chosen)
        chosen = masked.filled(False) if masked.dtype.kind == "b" else masked.compressed()
        length = masked.size
    else:
        chosen = _as_given(sorted(chosen) if isinstance(chosen, set | frozenset) else chosen)
        length = chosen.size
    given = np.asarray(chosen)
    if given.dtype.kind in "iu" and length == count > 2 and ((given == 0) | (given == 1)).all():
        raise ValueError(
            f"{name} has a 0 or a 1 for each record, and as ids those would name only two; "
            "a mask has bools, so write `values == 1`"
        )
    return as_selection(given, count)


def as_array(ids: range | Integers) -> Integers:
    return np.arange(ids.start, ids.stop, ids.step) if isinstance(ids, range) else ids


def _as_given(items: Iterable[Any]) -> NDArray[Any]:
    if isinstance(items, range) and max(abs(items.start), abs(items.stop), abs(items.step)) < 1 << 62:
        return as_array(items)
    return np.asarray(items if hasattr(items, "__array__") else list(items))
