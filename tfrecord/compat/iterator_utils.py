"""`tfrecord.iterator_utils`: repeating, mixing and shuffling.

These draw from numpy's global generator, just as often and in the same turns as the other package does, so
a seeded program sees the order that it saw before.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from tfrecord.base.arguments import at_least
from tfrecord.base.messages import warn

__all__ = ["cycle", "sample_iterators", "shuffle_iterator"]

Item = TypeVar("Item")


def cycle(iterator_fn: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    """The items of `iterator_fn()`, which is called anew each time that they run out."""
    while True:
        items = iter(iterator_fn())
        try:
            yield next(items)
        except StopIteration:
            raise ValueError(f"{iterator_fn!r} gives no items, so it cannot be repeated") from None
        yield from items


def sample_iterators(
    iterators: Sequence[Callable[[], Iterator[Item]]], ratios: Sequence[float], infinite: bool = True
) -> Iterator[Item]:
    """Takes each item from a source drawn by `ratios`. A source that ends starts again, or else drops out."""
    weights = np.asarray(ratios, np.float64)
    if weights.shape != (len(iterators),):
        raise ValueError(f"{len(iterators)} sources need as many ratios, not {ratios!r}")
    if len(weights) and not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"ratios must be finite, at least 0 and not all 0, unlike {ratios!r}")
    sources = [cycle(start) if infinite else start() for start in iterators]
    while weights.any():
        totals = weights.cumsum()
        bounds = (totals / totals[-1]).tolist()
        try:
            while True:
                drawn = bisect_right(bounds, np.random.random())
                yield next(sources[drawn])
        except StopIteration:
            weights = np.where(np.arange(len(weights)) == drawn, 0, weights)


def shuffle_iterator(iterator: Iterable[Item], queue_size: int) -> Iterator[Item]:
    """Holds `queue_size` items, and gives a random one of them for each that it takes in."""
    rest = iter(iterator)
    queue = list(islice(rest, at_least(1, "queue_size", queue_size)))
    if len(queue) < queue_size:
        warn(f"the shuffle queue holds {queue_size} items, and only {len(queue)} came")
    while queue:
        slot = np.random.randint(len(queue))
        item = queue[slot]
        try:
            queue[slot] = next(rest)
        except StopIteration:
            del queue[slot]
        yield item
