"""Compares the loops of PyTorch's or JAX's ranks through their group's store, which needs no collective.

Each rank watches the next, in a ring, so its work does not grow with the job. Under each loop's description,
a rank publishes how often it has begun and finished that loop, and under its own rank, which loop it is in.
A rank may be ahead, or peek at a few batches alone, so two ranks disagree only if each is well into a loop
that the other has not taken, or has left several short ones that the other has not begun.
"""

from __future__ import annotations

import json
import math
import secrets
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from tfrecord.base.messages import log_event
from tfrecord.feed.ranks import Rank, find_group_with_store, find_rank, find_torch_group
from tfrecord.order.order import digest_of
from tfrecord.order.schedule import UNREPEATABLE_SAMPLER

FAR = 8  # batches; fewer may be a peek
MARGIN = 4  # ranks that leave a loop at the same step may have read further ahead by this factor
SHORT_LOOPS, SHORT_LOOPS_KEPT = 3, 8  # left before that; so many count as one that has come far
QUIET_SECONDS = 5  # of waiting, before it is logged
JAX_TIMEOUT = 600  # seconds; JAX has none of its own for a collective, and this is PyTorch's for NCCL

CURES = {
    "seed": "Give every rank the same seed; the loader makes their batches differ",
    "data": "Give every rank all the files, in one order, and each split the same seed; or pass num_shards=1 "
    "if each rank has files of its own",
    "sampled": UNREPEATABLE_SAMPLER,
    "epoch": "A loop that one rank runs alone uses up an epoch; give it its own loader, with num_shards=1",
    "consumed": "Load the same state on every rank, and give a loop that one rank runs alone its own loader",
    "progress": "Load the same state on every rank",
}

_boards: WeakKeyDictionary[object, Board] = WeakKeyDictionary()  # by process group


class TorchStore:
    def __init__(self, distributed: ModuleType) -> None:
        self._store = distributed.distributed_c10d._get_default_store()  # noqa: SLF001
        self.timeout = _find_timeout(distributed.group.WORLD, self._store)

    def write(self, key: str, value: str) -> None:
        self._store.set(key, value)

    def read(self, key: str) -> Any:
        return self._store.get(key) if self._store.check([key]) else None  # or `get` would wait


class JaxStore:
    timeout = JAX_TIMEOUT

    def __init__(self, group: Any) -> None:
        self._group = group

    def write(self, key: str, value: str) -> None:
        self._group.client.key_value_set(key, value, allow_overwrite=True)

    def read(self, key: str) -> Any:
        try:
            return self._group.client.key_value_try_get(key)
        except RuntimeError as error:
            if "NOT_FOUND" in str(error):
                return None
            raise


class Board:
    """What this rank has published in one group, and its view of the next rank."""

    def __init__(self, rank: Rank, store: TorchStore | JaxStore) -> None:
        self.rank, self.other = rank.id, (rank.id + 1) % rank.of
        self._store, self.timeout = store, store.timeout
        self.begun: Counter[str] = Counter()  # each by the key of a loop
        self.finished: Counter[str] = Counter()
        self.furthest: dict[str, float] = {}
        self.unmatched: dict[str, dict[str, Any]] = {}  # short loops that the next rank had not begun
        # A store can outlive a job. What this rank left there then says which of the other's notes are old.
        self._run, self._others_run = secrets.token_hex(8), None
        self._stale_run = (self._read(f"rank/{self.rank}") or {}).get("others_run")

    def publish_counts(self, key: str) -> None:
        self._write(f"{self._run}/{key}", [self.begun[key], self.finished[key]])

    def publish_loop(self, loop: dict[str, Any] | None) -> None:
        others_run = self._others_run or self._stale_run
        self._write(f"rank/{self.rank}", {"run": self._run, "others_run": others_run, "loop": loop})

    def read_other(self, key: str) -> tuple[dict[str, Any] | None, int, int]:
        """The loop that the next rank is in, and how often that rank has begun and finished this one."""
        note = self._read(f"rank/{self.other}")
        if note is None or note["run"] == self._stale_run:
            return None, 0, 0
        self._others_run = note["run"]
        begun, finished = self._read(f"{note['run']}/{key}") or (0, 0)
        return note["loop"], begun, finished

    def note_short_loop(self, key: str, description: dict[str, Any]) -> None:
        self.unmatched = dict([*self.unmatched.items(), (key, description)][-SHORT_LOOPS_KEPT:])
        self._write(f"{self._run}/unmatched", self.unmatched)

    def find_short_mismatch(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """A description of each side, if both ranks keep leaving loops that the other does not take."""
        if len(self.unmatched) >= SHORT_LOOPS:
            self.unmatched = {
                key: each for key, each in self.unmatched.items() if not self.read_other(key)[1]
            }
        if len(self.unmatched) < SHORT_LOOPS:
            return None
        noted: dict[str, dict[str, Any]] = self._read(f"{self._others_run}/unmatched") or {}
        theirs = [each for key, each in noted.items() if not self.begun[key]]
        if len(theirs) < SHORT_LOOPS:
            return None
        return min(product(self.unmatched.values(), theirs), key=lambda pair: len(_list_differences(*pair)))

    def _write(self, name: str, value: object) -> None:
        self._store.write(f"tfrecord/{name}", json.dumps(value))

    def _read(self, name: str) -> Any:
        return json.loads(self._store.read(f"tfrecord/{name}") or "null")


class Comparison:
    """One loop of this rank, against the next rank's. Disagreement is a ValueError.

    The store's own failures, which are RuntimeErrors, end the comparison in silence: the rank that hosts the
    store may have finished its work and gone.
    """

    def __init__(self, board: Board, description: dict[str, Any], waits: bool) -> None:
        self._board, self._description, self._waits = board, description, waits
        self._key, self._began = digest_of(json.dumps(description)), time.monotonic()
        self._is_confirmed = self._is_over = False
        self._theirs: dict[str, Any] | None = None  # the other rank's loop, at the last look
        self._due = 0  # the count of batches at which to publish next
        self._round = board.finished[self._key] + 1
        board.begun[self._key] += 1

    @classmethod
    def begin(cls, shard: Rank, description: dict[str, Any], waits: bool) -> Comparison | None:
        """None unless the shards are the ranks of a group whose store this process may use."""
        group, distributed = find_group_with_store(), find_torch_group()
        if group is None or shard != find_rank():
            return None
        if distributed and distributed.get_backend() == "fake":  # its other ranks do not exist
            return None
        with suppress(RuntimeError):
            if group not in _boards:
                _boards[group] = Board(shard, TorchStore(distributed) if distributed else JaxStore(group))
            return cls(_boards[group], description, waits)
        return None

    @property
    def _is_open(self) -> bool:
        return not self._is_over and find_group_with_store() is not None

    def compare(self, taken: int) -> None:
        """Touches the store only when the count of batches has doubled, and never waits."""
        if taken >= self._due and self._is_open:
            is_first, self._due = not self._due, 2 * max(1, taken)
            with suppress(RuntimeError):
                if is_first:
                    self._board.publish_counts(self._key)
                self._publish(taken)
                self._look(taken)
                if is_first and not self._is_confirmed and (sides := self._board.find_short_mismatch()):
                    self._board.unmatched, self._is_over = {}, True  # its note stays, for the other rank
                    raise ValueError(self._describe_mismatch(*sides))

    def finish(self) -> None:
        """At the loop's end. Waits for a rank that has not begun it."""
        if not self._is_open:
            return
        self._board.finished[self._key] = self._round
        with suppress(RuntimeError):
            self._board.publish_counts(self._key)
            self._publish(math.inf)
            self._look(math.inf)
            if self._waits:
                self._wait()
        self.leave()

    def leave(self) -> None:
        if self._is_open:
            self._is_over = True
            with suppress(RuntimeError):
                self._board.publish_loop(None)
                if not self._is_confirmed and self._board.furthest.get(self._key, 0) < FAR:
                    self._board.note_short_loop(self._key, self._description)

    def _publish(self, taken: float) -> None:
        furthest = self._board.furthest
        furthest[self._key] = max(furthest.get(self._key, 0), taken)
        self._board.publish_loop({"key": self._key, "taken": taken, "description": self._description})

    def _look(self, taken: float) -> None:
        if self._is_confirmed:
            return
        board = self._board
        theirs, begun, finished = board.read_other(self._key)
        self._theirs = theirs
        self._is_confirmed = begun >= board.begun[self._key] or finished >= self._round
        if begun or theirs is None or min(taken, theirs["taken"]) < FAR:
            return
        if theirs["taken"] > MARGIN * board.furthest.get(theirs["key"], 0):
            self._publish(math.inf)  # and it stays, so that the other rank raises too
            board.furthest[theirs["key"]], self._is_over = math.inf, True
            raise ValueError(self._describe_mismatch(self._description, theirs["description"]))

    def _wait(self) -> None:
        board, since = self._board, time.monotonic()
        # The others may have been waiting in a collective since this loop began.
        deadline = max(self._began + 0.9 * board.timeout, since + 0.05 * board.timeout)
        is_logged = False
        while not self._is_confirmed:
            waited = time.monotonic() - since
            if since + waited > deadline:
                raise ValueError(self._describe_absence())
            if not is_logged and waited > min(QUIET_SECONDS, (deadline - since) / 2):
                is_logged = True
                log_event(f"waiting for up to {deadline - since:.0f} s: {self._describe_absence()}")
            time.sleep(min(0.001 + waited / 10, 0.2))
            self._look(math.inf)

    def _describe_absence(self) -> str:
        board, theirs = self._board, self._theirs
        if theirs and theirs["key"] not in board.furthest:
            return self._describe_mismatch(self._description, theirs["description"])
        return (
            f"rank {board.rank} has come to the end of its shard, but rank {board.other} has not begun that "
            "loop. A loop that one rank runs alone, such as an evaluation, needs num_shards=1 to see every "
            "record"
        )

    def _describe_mismatch(self, ours: dict[str, Any], theirs: dict[str, Any]) -> str:
        board, names = self._board, _list_differences(ours, theirs)
        own, other = (", ".join(f"{name}={side.get(name)!r}" for name in names) for side in (ours, theirs))
        cure = next((CURES[name] for name in names if name in CURES), "Give every rank the same settings")
        return (
            f"the ranks cut their shards from different orders, so records would be lost or repeated: rank "
            f"{board.rank} has {own}, and rank {board.other} has {other}. {cure}"
        )


def _list_differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    return [name for name in ours if ours[name] != theirs.get(name)]


def _find_timeout(group: Any, store: Any) -> float:
    """Of the group's collectives, in seconds. PyTorch has no public way to it, and the store's is near."""
    with suppress(AttributeError, RuntimeError, ValueError):
        backends = map(group._get_backend, group._device_types)  # noqa: SLF001
        return float(min(each.options._timeout for each in backends).total_seconds())  # noqa: SLF001
    return float(store.timeout.total_seconds())
