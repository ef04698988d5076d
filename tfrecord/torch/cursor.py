"""The rules of a loop that PyTorch programs expect: a shard for each rank, and a new order for each loop."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import Any

from tfrecord.feed.cursor import Cursor, Run
from tfrecord.feed.ranks import process_group
from tfrecord.order.order import Steps
from tfrecord.order.schedule import Position


class RankCursor(Cursor):
    """Unless it was given a `shard_id`, it asks the process group, which may be younger than the loader."""

    def __len__(self) -> int:
        return self._steps().count(self.schedule.length(self.position.epoch))

    @property
    def knows_shard(self) -> bool:
        return super().knows_shard or (not self.given.shard_id and process_group() is not None)

    def state(self) -> dict[str, Any]:
        # A state in block order names the number of shards, also if it is saved after the group has ended.
        if self.position.consumed == 0 and process_group():
            self._take_shard()
        return super().state()

    def restore(self, state: Mapping[str, Any]) -> None:
        self._take_shard()
        super().restore(state)

    def loop(self, start: Callable[[Position], Run]) -> Generator[Any, None, None]:
        self._take_shard()
        return super().loop(start)

    def next_loop_epoch(self) -> int:
        """A loop that was left early was an epoch too, unless it only looked at the first batch."""
        steps, (epoch, consumed) = self.schedule.steps, self.position
        return epoch + (not self.resumes and consumed > steps.batch_size * steps.num_shards)

    def _steps(self) -> Steps:
        steps = self.schedule.steps
        if self.given.shard_id:
            return steps
        rank, size = process_group() or (0, 1)
        if not self.given.num_shards or steps.num_shards == size:
            return replace(steps, shard_id=rank, num_shards=size)
        if 1 in (steps.num_shards, size):
            return replace(steps, shard_id=0)
        raise ValueError(
            f"num_shards={steps.num_shards} is not the number of ranks, {size}; give shard_id too"
        )

    def _take_shard(self) -> None:
        steps, before = self._steps(), self.schedule.steps
        if steps == before:
            return
        if self.resumes and self.position.consumed and self.schedule.order == "blocks":
            raise ValueError(
                f"the loaded state is of block order on {before.num_shards} shards, so it cannot resume on "
                f"{steps.num_shards}; call set_epoch to go on with the next epoch"
            )
        self._stop()
        self.schedule.steps = steps
