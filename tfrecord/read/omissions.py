"""The records that a Dataset leaves out."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers, distinct
from tfrecord.base.messages import log_event
from tfrecord.base.process import PerProcess
from tfrecord.errors import Damage, DamageError

RegionKey = tuple[str, int, bool]


class Region(NamedTuple):
    damage: Damage
    ids: Integers  # that lie in it, in rising order
    lost: int = 1  # records; an estimate if the index was built after the damage, and so has one id for it


class SortedIds(NamedTuple):
    ids: Integers  # sorted
    regions: Integers  # the number of each id's region, or -1 if it is excluded

    def positions_of(self, ids: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        positions = np.searchsorted(self.ids, ids)
        return positions, self.ids.take(positions, mode="clip") == ids


class Omissions:
    """The ids that are excluded or known to be damaged, and the policy for further damage."""

    def __init__(
        self, skip: bool, max_damaged: int, excluded: Integers, regions: Iterable[tuple[Any, ...]] = ()
    ) -> None:
        self._skip, self._max_damaged = skip, max_damaged
        self._excluded = SortedIds(excluded, np.broadcast_to(np.int64(-1), len(excluded)))
        self._regions: list[Region] = []
        self._numbers: dict[RegionKey, int] = {}
        # Each is less than half as long as the one before, so adding an id takes logarithmic time.
        self._damaged: tuple[SortedIds, ...] = ()
        self._lost = 0
        self._lock = PerProcess[threading.Lock]()  # a fork may copy one that is held
        for region in regions:
            self._add(Region(*region))

    def state(self) -> dict[str, Any]:
        """The arguments that make this again."""
        return {
            "skip": self._skip,
            "max_damaged": self._max_damaged,
            "excluded": self._excluded.ids,
            "regions": list(map(tuple, list(self._regions))),
        }

    def __bool__(self) -> bool:
        return bool(self._damaged) or len(self._excluded.ids) > 0

    @property
    def are_possible(self) -> bool:
        return self._skip or bool(self)

    @property
    def damage(self) -> list[Damage]:
        return [region.damage for region in list(self._regions)]

    def damage_to(self, record_id: int) -> Damage | None:
        for run in self._damaged:
            (position,), (found,) = run.positions_of(np.array([record_id]))
            if found:
                return self._regions[int(run.regions[position])].damage
        return None

    def among(self, ids: Integers) -> NDArray[np.bool_]:
        return _find_among(ids, (self._excluded, *self._damaged))

    def record_damage(self, found: Iterable[Region]) -> None:
        """Raises, or notes that the ids in each region are to be skipped."""
        with self._lock.get(threading.Lock):
            for region in found:
                excluded = int(np.count_nonzero(_find_among(region.ids, [self._excluded])))
                if len(region.ids) == 0 or excluded < len(region.ids):
                    self._record(region._replace(lost=region.lost - excluded))

    def add(self, region: Region) -> None:
        """For damage that has been judged and logged elsewhere."""
        with self._lock.get(threading.Lock):
            self._add(region)

    def _record(self, region: Region) -> None:
        damage, _, lost = region
        if not self._skip or damage.kind == "index_mismatch":
            raise DamageError(damage)
        number = self._numbers.get(_key_of(damage))
        extent = "" if lost == 1 else f" ({'about ' * (len(region.ids) <= 1)}{lost} records lie there)"
        if self._lost + lost - (0 if number is None else self._regions[number].lost) > self._max_damaged:
            error = DamageError(
                f"more than max_damaged={self._max_damaged} records are damaged; now {damage}{extent}"
            )
            error.damage = damage
            raise error
        self._add(region)
        if number is None:
            log_event(f"skipping {damage}{extent}")

    def _add(self, region: Region) -> None:
        ids, number = region.ids, self._numbers.setdefault(_key_of(region.damage), len(self._regions))
        if number == len(self._regions):
            self._regions.append(region)
            self._lost += region.lost
        else:  # its first record failed alone, or the file is listed twice
            known = self._regions[number]
            damage = max(known.damage, region.damage, key=lambda each: each.end)
            self._regions[number] = Region(
                damage, distinct(np.concatenate([known.ids, ids])), max(known.lost, region.lost)
            )
            self._lost += max(0, region.lost - known.lost)
        runs, run = list(self._damaged), SortedIds(ids, np.full(len(ids), number))
        while runs and len(runs[-1].ids) <= 2 * len(run.ids):
            joined = SortedIds(*map(np.concatenate, zip(runs.pop(), run, strict=True)))
            order = joined.ids.argsort(kind="stable")
            run = SortedIds(joined.ids[order], joined.regions[order])
        self._damaged = (*runs, run) if len(run.ids) else tuple(runs)


def _find_among(ids: Integers, runs: Iterable[SortedIds]) -> NDArray[np.bool_]:
    found = np.zeros(len(ids), bool)
    for run in runs:
        if len(run.ids):
            found |= run.positions_of(ids)[1]
    return found


def _key_of(damage: Damage) -> RegionKey:
    return damage.path, damage.offset, damage.end > damage.offset
