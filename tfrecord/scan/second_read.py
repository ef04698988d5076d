"""The one rule for second reads. A fault may lie on the way from the storage, and not in the file."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TypeVar

from tfrecord.base.messages import log_event

Result = TypeVar("Result")

MAX_READS = 5  # of something that fails in another way each time


def confirmed(
    read: Callable[[], Result],
    is_sound: Callable[[Result], bool],
    subject: str,
    *,
    first: Result | None = None,
    summary: Callable[[Result], object] = lambda result: result,
) -> Result:
    """The first result that is sound, or that two reads agree on. A read that differed is logged.

    `first` is a result that the caller has already. Results agree if their summaries are equal.
    """
    seen: list[object] = []
    result = read() if first is None else first
    while not is_sound(result) and summary(result) not in seen:
        seen.append(summary(result))
        if len(seen) == MAX_READS:
            problem = "It gives other bytes at each read: it is being changed, or the storage is failing"
            raise OSError(errno.EIO, problem, subject)
        result = read()
    if len(seen) > (0 if is_sound(result) else 1):
        log_event(
            f"{subject} failed its checks, and passed them when read again: "
            "the fault is in the memory or the storage path, not in the file"
            if is_sound(result)
            else f"{subject} gave other bytes when read again: suspect the memory or the storage path"
        )
    return result
