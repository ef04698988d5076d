"""A loader's settings as a series of steps, and a place in that series as a checkpoint."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import pairwise, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrecord.base.arrays import Integers, as_ids
from tfrecord.order.blend import Orderable
from tfrecord.order.course import Course, Deal
from tfrecord.order.epochs import Draw, Epoch, Positions, blended_epoch, block_epoch, list_ids, part_of
from tfrecord.order.order import BlockRules, Order, Position, Steps, digest_of, key_for

STATE_VERSION = 2
SPARES_AT_ONCE = 1024
DIGEST_PIECES, PIECE_IDS = 1024, 1024  # of a sampled epoch; a longer one is hashed at evenly spaced places


class Step(NamedTuple):
    """One step, or a group of neighbouring steps that are all full and do not end their epoch."""

    draw: Draw
    rows: int  # of a batch, if stand-ins take the place of what is missing
    at: Position
    then: Position
    is_last: bool  # of its epoch
    spares: Spares
    group_size: int = 1

    def list_ends(self) -> Iterator[Position]:
        """The position after each of a group's steps. It runs no Python code for one."""
        (epoch, first, _), last = self.at, self.then.consumed
        stride = (last - first) // self.group_size
        fields = zip(repeat(epoch), range(first + stride, last + 1, stride), repeat(()))
        return map(tuple.__new__, repeat(Position), fields)

    def split(self, bounds: Iterable[int] | None = None) -> Iterator[Step]:
        """A group as smaller ones, between these numbers of its steps; by default as single steps."""
        ids, places = cache(self.draw.ids), [self.at, *self.list_ends()]
        for first, end in pairwise(range(len(places)) if bounds is None else bounds):
            draw = Draw(partial(part_of, ids, first * self.rows, (end - first) * self.rows), *self.draw[1:])
            yield Step(draw, self.rows, places[first], places[end], False, self.spares, end - first)


GroupSizes = Iterator[int]  # the most steps that each group in turn may have
UNGROUPED = repeat(1)


class Ids(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> Any: ...


Sampler = Callable[[int], Ids]


class SampledIds:
    """The ids that a sampler gave for an epoch."""

    def __init__(self, ids: Ids, record_count: int) -> None:
        self._ids, self._record_count = ids, record_count

    def __len__(self) -> int:
        return len(self._ids)

    def draw(self, positions: Positions) -> Draw:
        """The user's sequence is read at once, and so only by the consumer's thread."""
        parts = [as_ids(self._ids[at.start : at.stop], self._record_count) for at in positions.list_ranges()]
        return Draw(partial(np.concatenate, parts))

    def peek(self) -> Integers:
        """The first ids, unchecked, since a bad one raises in its own batch's turn."""
        return np.asarray(self._ids[0 : min(PIECE_IDS, len(self))])

    @cached_property
    def digest(self) -> str:
        hashed = hashlib.blake2b(str(len(self)).encode(), digest_size=8)
        for first in range(0, len(self), max(PIECE_IDS, len(self) // DIGEST_PIECES)):
            piece = self._ids[first : min(first + PIECE_IDS, len(self))]
            hashed.update(np.asarray(piece).astype("<i8").tobytes())
        return hashed.hexdigest()


@dataclass(frozen=True)
class Schedule:
    view: Orderable
    course: Course
    steps: Steps
    order: Order
    seed: int
    sampler: Sampler | None
    blocks: BlockRules
    _samples: dict[int, SampledIds] = field(default_factory=dict)  # len() and the loop must see the same ids

    @property
    def shuffles(self) -> bool:
        return self.order in ("shuffled", "blocks")

    @property
    def epochs_differ(self) -> bool:
        return self.order != "sequential" or self.course.blend is not None

    def sample(self, epoch: int) -> SampledIds | None:
        if self.sampler is None:
            return None
        if epoch not in self._samples:
            for stale in list(self._samples)[:-1]:
                del self._samples[stale]
            self._samples[epoch] = SampledIds(self.sampler(epoch), len(self.view))
        return self._samples[epoch]

    def length(self, epoch: int) -> int:
        return self.course.length if (sample := self.sample(epoch)) is None else len(sample)

    def from_position(
        self, position: Position, repeat: bool, group_sizes: GroupSizes = UNGROUPED
    ) -> Iterator[Step]:
        steps_of_epoch = self.rewind(position)._steps  # noqa: SLF001
        yield from steps_of_epoch(position, group_sizes)
        while repeat:
            yield from steps_of_epoch(position := Position(position.epoch + 1), group_sizes)

    def rewind(self, position: Position) -> Schedule:
        return replace(self, course=self.course.rewind(position))

    def list_positions(self, epoch: int) -> Iterator[Position]:
        """Where each of an epoch's steps begins. It draws no ids."""
        at = Position(epoch)
        for _, then in self._cut(at, UNGROUPED):
            yield at
            at = then

    def state(self, position: Position) -> dict[str, Any]:
        """Flat and with fixed keys, since torch.distributed.checkpoint loads only those that it expects."""
        deal, in_blocks = self._find_special_deal(position.epoch), self.order == "blocks"
        return {
            "version": STATE_VERSION,
            "epoch": position.epoch,
            "consumed": position.consumed,
            "rest": list(position.rest),
            **self.identity(position.epoch if position.consumed else None),
            "num_shards": self.steps.num_shards if in_blocks else None,
            "block_order": self.blocks.version if in_blocks else None,
            "progress": deal and json.dumps(self.course.save(deal, position), separators=(",", ":")),
        }

    def describe(self, position: Position) -> dict[str, Any]:
        """What the shards of one loop must agree on."""
        deal = self._find_special_deal(position.epoch)
        marks = deal and [(mark.number, mark.drawn, mark.left) for mark in deal.marks]
        return {
            **self.identity(position.epoch),
            "batch_size": self.steps.batch_size,
            "last_batch": self.steps.last_batch,
            "epoch": position.epoch if self.epochs_differ else None,
            "consumed": position.consumed,
            "progress": marks and digest_of(marks),
        }

    def identity(self, epoch: int | None) -> dict[str, Any]:
        """What must be the same for a position to mean the same. An epoch adds what its sampler gave."""
        sample = None if epoch is None else self.sample(epoch)
        return {
            "records": len(self.view),
            "data": self.view.digest,
            "order": self.order,
            "seed": self.seed if self.shuffles else None,
            "block_bytes": self.blocks.run_bytes,
            "sampled": None if sample is None else sample.digest,
        }

    def restore(self, state: Mapping[str, Any]) -> tuple[Schedule, Position]:
        """This schedule with the rules that the state was saved under, and the state's place in it."""
        if not isinstance(state, Mapping) or not all(
            type(state.get(key)) is int for key in ("version", "epoch", "consumed")
        ):
            raise ValueError(f"this is not a Loader's state: {state!r}")
        if state["version"] > STATE_VERSION:
            raise ValueError(f"the state has version {state['version']}; upgrade tfrecord-gpu to read it")
        if state["version"] == 1:  # it may have been loaded over a newer one
            state = {**state, "rest": (), "block_order": 1, "progress": None, "sampled": None}
        position = Position(state["epoch"], state["consumed"], tuple(state.get("rest", ())))
        epoch, consumed, rest = position
        length = self.length(max(0, epoch))
        is_sampled = state.get("sampled") and epoch >= 0 and consumed not in (0, length)
        own = self.identity(epoch if is_sampled else None)
        differences = [key for key in own if state.get(key) != own[key] and (is_sampled or key != "sampled")]
        of_data = {"records", "data"}
        may_differ = of_data if self.course.blend and of_data <= state.keys() else set()
        if fatal := [key for key in differences if key not in may_differ]:
            raise ValueError(self._describe_misfit(state, own, fatal))
        fits = consumed <= length and (not rest or (len({*rest}) == length - consumed and max(rest) < length))
        if min(epoch, consumed, *rest) < 0 or not (fits or differences):
            raise ValueError(f"the state is at {position}, but that epoch has {length} ids")
        if not (loaded := self.course.load(state, position)):
            raise ValueError(self._describe_misfit(state, own, differences))
        blocks = self.blocks._replace(version=state.get("block_order") or self.blocks.version)
        return replace(self, course=loaded[0], blocks=blocks), loaded[1]

    def _describe_misfit(self, state: Mapping[str, Any], own: dict[str, Any], differences: list[str]) -> str:
        saved, ours = ({key: side.get(key) for key in differences} for side in (state, own))
        cause = ""
        if "data" in differences and state["version"] == 1 and self.view.content_splits:
            cause = ' Splits were by position when it was saved, so give split by="position".'
        elif "data" in differences:
            cause = f" {OTHER_DATA}." + f" {OTHER_ROWS}." * self.view.has_rows
        elif differences == ["sampled"]:
            cause = f" {UNREPEATABLE_SAMPLER}."
        return (
            f"the state does not fit this loader ({', '.join(differences)}): it has {saved}, the loader "
            f"{ours}.{cause} {START_AFRESH}"
        )

    def _find_special_deal(self, epoch: int) -> Deal | None:
        """None if the epoch's number says it all, as it does for one source that has not changed shards."""
        if not (self.course.blend or self.order == "blocks"):
            return None
        deal = self.course.deal(epoch, self.steps.num_shards, self.blocks.version)
        return deal if deal.is_mix or deal.begin else None

    def _steps(self, at: Position, group_sizes: GroupSizes) -> Iterator[Step]:
        steps, epoch, total = self.steps, at.epoch, self.length(at.epoch)
        if not steps.count(total):
            cause = f"last_batch='drop' leaves out all {total} ids, as a step takes {steps.size}"
            raise ValueError(f"epoch {epoch} has no batch: {cause if total else 'there are no records'}")
        sample, size = self.sample(epoch), steps.size
        draw = self._epoch(steps, epoch, sample, at.consumed)
        whole = self.rewind(Position(epoch))._epoch  # noqa: SLF001
        alone = replace(steps, shard_id=0, num_shards=1)
        spares = Spares(partial(whole, alone, epoch, sample), total, steps.shard_id)
        for own, then in self._cut(at, group_sizes):
            left = total - at.consumed
            if isinstance(own, Positions):
                try:
                    drawn = draw(own)
                except Exception:  # a sampler's error, which comes after the group's good steps
                    if own.steps == 1:
                        raise
                    yield from self._steps(at, UNGROUPED)
                    return
                yield Step(drawn, steps.batch_size, at, then, False, spares, own.steps)
            else:
                if left < size and steps.for_gather and self.order == "blocks":
                    drawn = self._draw_from_any_span(at, left)
                else:
                    drawn = draw(Positions(own)) if isinstance(own, range) else _draw_each(draw, own)
                rows = steps.rows(left) if left < size else len(own)
                yield Step(drawn, rows, at, then, then.consumed == total, spares)
            at = then

    def _cut(
        self, at: Position, group_sizes: GroupSizes
    ) -> Iterator[tuple[Positions | Sequence[int], Position]]:
        """This shard's places in the epoch for each step or group, and the position after it."""
        steps, (epoch, consumed, rest), total = self.steps, at, self.length(at.epoch)
        size, own_start = steps.size, steps.shard_id * steps.batch_size
        while not rest and consumed + 2 * size <= total:  # only the last two steps can be special
            count = min(next(group_sizes), (total - consumed) // size - 1)
            first, consumed = consumed + own_start, consumed + count * size
            yield Positions(range(first, first + steps.batch_size), count, size), Position(epoch, consumed)
        left: Sequence[int] = rest or range(consumed, total)
        for remaining in reversed(range(steps.count(len(left)))):
            own, left = steps.cut(left)
            left = left if remaining else ()  # what "drop" leaves out counts as consumed
            yield own, Position(epoch, total - len(left), left if isinstance(left, tuple) else ())

    def _epoch(self, steps: Steps, epoch: int, sample: SampledIds | None, consumed: int) -> Epoch:
        seed = self.seed if self.order == "shuffled" else None
        if sample is not None:
            return sample.draw
        if self.order == "blocks":
            deal = self.course.deal(epoch, steps.num_shards, self.blocks.version)
            return block_epoch(self.course.sources, deal, steps.shard_id, self.seed, self.blocks, consumed)
        if self.course.blend:
            return blended_epoch(self.course, epoch, seed, steps.size)
        length, key = len(self.view), None if seed is None else key_for(seed, epoch)
        return lambda positions: Draw(partial(list_ids, positions, length, key))

    def _draw_from_any_span(self, at: Position, count: int) -> Draw:
        """In block order, the spans' last ids are split evenly, so a gathered step takes some of others'."""
        wanted, parts = self.steps.cut(range(count))[0], [np.zeros(0, np.int64)]
        for shard_id in range(self.steps.num_shards):
            share = self.steps.share(count, shard_id)
            if places := [each - share.start for each in wanted if each in share]:
                draw = self._epoch(replace(self.steps, shard_id=shard_id), at.epoch, None, at.consumed)
                parts.append(draw(Positions(share)).ids()[places])
        return Draw(np.concatenate(parts).copy)


class Spares:
    """Lists an epoch's ids, a piece at a time, for a batch that has no record to stand in."""

    def __init__(self, draw_from: Callable[[int], Epoch], total: int, shard_id: int) -> None:
        self._draw_from, self._total, self._shard_id = draw_from, total, shard_id
        self._searched = 0  # so many of the epoch's first ids were passed over, so they are all omitted

    def list_for(self, at: Position) -> Iterator[Integers]:
        """The first piece is the step's own, so that no record stands in again and again."""
        total = self._total
        start = key_for("spare", at.epoch, at.consumed, self._shard_id) % total
        yield self._draw_from(start)(Positions(range(start, min(start + SPARES_AT_ONCE, total)))).ids()
        draw = self._draw_from(start := self._searched)
        for first in range(start, total, SPARES_AT_ONCE):
            self._searched = first
            yield draw(Positions(range(first, min(first + SPARES_AT_ONCE, total)))).ids()


UNREPEATABLE_SAMPLER = (
    "A sampler must give the same ids whenever it is asked for the same epoch, so draw them from "
    "numpy.random.default_rng(epoch)"
)
OTHER_DATA = (
    "The files, their order or the selection have changed. Only a mix with weights goes on from other data, "
    "and only from a state of version 0.2.0 or later that has one of its sources"
)
OTHER_ROWS = (
    "Packed rows and windows also change when one more record is excluded, or is found damaged as they are "
    "made. To go on, keep the exclusions as they were, and fetch a damaged file again"
)
START_AFRESH = (
    "To start this loader afresh, do not load the state. Under Lightning, give your LightningModule "
    "`def on_load_checkpoint(self, checkpoint): checkpoint['loops']['fit_loop']['state_dict'].clear()` for "
    "this one run"
)


def _draw_each(draw: Epoch, positions: Sequence[int]) -> Draw:
    """For the few scattered positions of a last step that was evened out."""
    draws = [draw(Positions(range(each, each + 1))) for each in positions]
    ids = np.concatenate([np.zeros(0, np.int64), *(each.ids() for each in draws)])
    return Draw(ids.copy, tuple(window for each in draws for window in each.windows))
