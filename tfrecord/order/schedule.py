"""A loader's settings as a series of steps, and a place in that series as a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

from tfrecord.base.arrays import as_ids
from tfrecord.order.epochs import BlendedBlocks, Draw, Epoch, blended_epoch, block_epoch, plain_epoch
from tfrecord.order.order import Steps, key_for
from tfrecord.order.source import Orderable

STATE_VERSION = 1


class Position(NamedTuple):
    epoch: int
    consumed: int  # ids, by all shards together


class Step(NamedTuple):
    draw: Draw
    rows: int
    at: Position
    then: Position


class Ids(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> Any: ...


Sampler = Callable[[int], Ids]
Order = Literal["sequential", "shuffled", "blocks", "sampler"]


@dataclass
class Schedule:
    reader: Orderable
    steps: Steps
    order: Order
    seed: int
    sampler: Sampler | None
    block_bytes: int | None = None

    def __post_init__(self) -> None:
        self._blend = self.reader.blend()
        if self.sampler is not None:
            self.sampler = lru_cache(maxsize=2)(self.sampler)  # len() and the loop must see the same ids

    def length(self, epoch: int) -> int:
        if self.sampler:
            return len(self.sampler(epoch))
        return self._blend.length if self._blend else len(self.reader)

    def step_count(self, epoch: int) -> int:
        return self.steps.count(self.length(epoch))

    def from_position(self, position: Position, repeat: bool) -> Iterator[Step]:
        while True:
            if repeat and self.step_count(position.epoch) == 0:
                raise ValueError(f"epoch {position.epoch} has no batch, so repeat=True would never yield one")
            yield from self._steps(*position)
            if not repeat:
                return
            position = Position(position.epoch + 1, 0)

    def _steps(self, epoch: int, consumed: int) -> Iterator[Step]:
        steps, total, draw = self.steps, self.length(epoch), self._epoch(epoch, consumed)
        for remaining in reversed(range(steps.count(total - consumed))):
            after = steps.after(consumed, total)
            share = steps.share(after - consumed)
            then = Position(epoch, after) if remaining else Position(epoch + 1, 0)
            positions = range(consumed + share.start, consumed + share.stop)
            yield Step(draw(positions), steps.rows(len(share)), Position(epoch, consumed), then)
            consumed = after

    def _epoch(self, epoch: int, consumed: int) -> Epoch:
        reader, blend, key, shuffled = (
            self.reader,
            self._blend,
            key_for(self.seed, epoch),
            self.order == "shuffled",
        )
        if self.sampler:
            sampled = self.sampler(epoch)
            return lambda positions: Draw(as_ids(sampled[positions.start : positions.stop], len(reader)).copy)
        if self.order == "blocks" and blend:
            return BlendedBlocks(blend, self.steps, epoch, self.seed, self.block_bytes, consumed)
        if self.order == "blocks":
            return block_epoch(reader.layout(), self.steps, key, self.block_bytes, consumed)
        if blend:
            return blended_epoch(
                blend, epoch, self.seed if shuffled else None, self.steps.batch_size * self.steps.num_shards
            )
        return plain_epoch(len(reader), key if shuffled else None)

    def state(self, position: Position) -> dict[str, Any]:
        identity = self._identity()
        if self.block_bytes is None:
            del identity["block_bytes"]  # so that the state is what the first release wrote
        return {"version": STATE_VERSION, **position._asdict(), **identity}

    def position(self, state: Mapping[str, Any]) -> Position:
        if not isinstance(state, Mapping) or not all(
            type(state.get(key)) is int for key in ("version", *Position._fields)
        ):
            raise ValueError(f"this is not a Loader's state: {state!r}")
        if state["version"] > STATE_VERSION:
            raise ValueError(f"the state has version {state['version']}; upgrade tfrecord-gpu to read it")
        own = self._identity()
        saved = {key: state.get(key) for key in own}
        if saved != own:
            differences = ", ".join(key for key in own if saved[key] != own[key])
            raise ValueError(
                f"the state does not fit this loader ({differences}): it has {saved}, the loader {own}"
            )
        position = Position(state["epoch"], state["consumed"])
        if position.epoch < 0 or not 0 <= position.consumed <= self.length(position.epoch):
            raise ValueError(
                f"the state is at {position}, but that epoch has {self.length(max(0, position.epoch))} ids"
            )
        return position

    def _identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same."""
        return {
            "records": len(self.reader),
            "data": self.reader.digest,
            "order": self.order,
            "seed": self.seed if self.order in ("shuffled", "blocks") else None,
            "num_shards": self.steps.num_shards if self.order == "blocks" else None,
            "block_bytes": self.block_bytes,
        }
