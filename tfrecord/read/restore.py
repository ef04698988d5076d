"""Makes a reader again from its state."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from tfrecord.order.picks import picks_of
from tfrecord.read.file_set import FileSet
from tfrecord.read.mix import Mix
from tfrecord.read.reader import Reader
from tfrecord.read.selection import Selection


def restored(state: Mapping[str, Any]) -> Reader:
    if "picks" in state:
        return Selection(restored(state["whole"]), picks_of(state["picks"]), state["was_opened"])
    if "sources" in state:
        shares = state["shares"] and [Fraction(*share) for share in state["shares"]]
        return Mix(list(map(restored, state["sources"])), shares, state["length"])
    return FileSet.restored(state)
