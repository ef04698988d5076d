"""The records that a Dataset leaves out."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, distinct
from tfrecord.base.messages import log_event
from tfrecord.errors import Damage, DamageError

Region = tuple[Damage, Integers]  # with the ids that lie in it, in rising order
RegionKey = tuple[str, int, bool]


class SortedIds(NamedTuple):
    ids: Integers  # sorted
    regions: Integers  # the number of each id's region, or -1 if it is excluded

    def positions_of(self, ids: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        positions = np.searchsorted(self.ids, ids)
        return positions, self.ids.take(positions, mode="clip") == ids


class Omissions:
    """The ids that are excluded or known to be damaged, and the policy for further damage."""

    def __init__(
        self, skip: bool, max_damaged: int, excluded: Integers, regions: Iterable[Region] = ()
    ) -> None:
        self._skip, self._max_damaged = skip, max_damaged
        self._excluded = SortedIds(excluded, np.broadcast_to(np.int64(-1), len(excluded)))
        self._regions: list[Region] = []
        self._numbers: dict[RegionKey, int] = {}
        # Each is less than half as long as the one before, so adding an id takes logarithmic time.
        self._damaged: tuple[SortedIds, ...] = ()
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
        for damage, ids in regions:
            self._add(damage, ids)

    def state(self) -> dict[str, Any]:
        """The arguments that make this again."""
        return {
            "skip": self._skip,
            "max_damaged": self._max_damaged,
            "excluded": self._excluded.ids,
            "regions": list(self._regions),
        }

    def __bool__(self) -> bool:
        return bool(self._damaged) or len(self._excluded.ids) > 0

    @property
    def damage(self) -> list[Damage]:
        return [damage for damage, _ in list(self._regions)]

    def damage_to(self, record_id: int) -> Damage | None:
        for run in self._damaged:
            (position,), (found,) = run.positions_of(np.array([record_id]))
            if found:
                return self._regions[int(run.regions[position])][0]
        return None

    def among(self, ids: Integers) -> NDArray[np.bool_]:
        return _among(ids, (self._excluded, *self._damaged))

    def record_damage(self, found: Iterable[Region]) -> None:
        """Raises, or notes that the ids in each region are to be skipped."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            for damage, ids in found:
                if len(ids) == 0 or not _among(ids, [self._excluded]).all():
                    self._record(damage, ids)

    def _record(self, damage: Damage, ids: Integers) -> None:
        if not self._skip or damage.kind == "index_mismatch":
            raise DamageError(damage)
        is_new = _key_of(damage) not in self._numbers
        if is_new and len(self._regions) >= self._max_damaged:
            error = DamageError(
                f"more than max_damaged={self._max_damaged} records are damaged; now {damage}"
            )
            error.damage = damage
            raise error
        self._add(damage, ids)
        if is_new:
            log_event(
                f"skipping {damage}" + (f" ({len(ids)} indexed records lie there)" if len(ids) > 1 else "")
            )

    def _add(self, damage: Damage, ids: Integers) -> None:
        number = self._numbers.get(_key_of(damage), len(self._regions))
        if number == len(self._regions):
            self._regions.append((damage, ids))
            self._numbers[_key_of(damage)] = number
        else:  # its first record failed alone, or the file is listed twice
            known, known_ids = self._regions[number]
            self._regions[number] = (
                max(known, damage, key=lambda each: each.end),
                distinct(np.concatenate([known_ids, ids])),
            )
        runs, run = list(self._damaged), SortedIds(ids, np.full(len(ids), number))
        while runs and len(runs[-1].ids) <= 2 * len(run.ids):
            joined = SortedIds(*map(np.concatenate, zip(runs.pop(), run, strict=True)))
            order = joined.ids.argsort(kind="stable")
            run = SortedIds(joined.ids[order], joined.regions[order])
        self._damaged = (*runs, run) if len(run.ids) else tuple(runs)


def _among(ids: Integers, runs: Iterable[SortedIds]) -> NDArray[np.bool_]:
    found = np.zeros(len(ids), bool)
    for run in runs:
        if len(run.ids):
            found |= run.positions_of(ids)[1]
    return found


def _key_of(damage: Damage) -> RegionKey:
    return damage.path, damage.offset, damage.end > damage.offset
