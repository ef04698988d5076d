"""Loops over pipelines for PyTorch: by a `Loader`'s rules, or as DALI's own iterators do."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfrecord.dali.runner import Runner, ZippedRun
from tfrecord.dali.source import Pipeline, PipelineInput, dali, inputs_of
from tfrecord.feed.loop import EpochSetter, Looping
from tfrecord.order.order import LastBatch

if TYPE_CHECKING:
    from typing_extensions import Self

LAST_BATCHES: dict[str, LastBatch] = {"FILL": "pad", "DROP": "drop", "PARTIAL": "partial"}


class _PipelineLooping(Looping):
    """The first pipeline's loop drives them all."""

    def __init__(self, pipes: list[Pipeline], output_map: Iterable[str], ragged: Iterable[str]) -> None:
        self.output_map, ragged = _as_names(output_map), _as_names(ragged)
        if len(set(self.output_map)) != len(self.output_map):
            raise ValueError(f"the names in output_map must differ, but are {self.output_map}")
        if unknown := [name for name in ragged if name not in self.output_map]:
            raise ValueError(f"ragged names {unknown}, but output_map is {self.output_map}")
        try:
            import_module("torch")
        except ImportError as error:
            raise ImportError("tfrecord.dali's iterators need PyTorch: pip install torch") from error
        from tfrecord.dali.outputs import Outputs

        self._runners = []
        for pipe in pipes:
            source = _find_input(pipe, self.output_map)
            outputs = Outputs(self.output_map, ragged, source.whole_batch, pipe.exec_dynamic)
            self._runners.append(Runner(pipe, source, outputs.convert))
        self._loop = self._runners[0].feed.loop
        self._epoch_setter = EpochSetter(self._loop)
        self._batches: Generator[list[dict[str, Any]], None, None] | None = None

    def state_dict(self) -> dict[str, Any]:
        """A `Loader`'s state. With `enable_checkpointing=True`, it has this rank's random state too."""
        state = self._loop.state()
        if any(runner.checkpoint for runner in self._runners):
            state["random"] = [runner.save_random_state() for runner in self._runners]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on with exactly the records that had not come out, and the same random draws."""
        saved = state.get("random") if isinstance(state, Mapping) else None
        if saved and any(runner.checkpoint and not runner.can_restore for runner in self._runners):
            raise ValueError(
                "with exec_dynamic=False, DALI restores a pipeline's random state only before its first "
                "batch; load the state into a new pipeline"
            )
        self._loop.restore(state)
        for number, runner in enumerate(self._runners):
            if number and runner.feed.view.digest == self._runners[0].feed.view.digest:
                runner.feed.loop.restore(state)  # for the rules of order that it was saved under
            runner.load_random_state(saved[number % len(saved)] if saved else None, number < len(saved or ()))

    def _begin_loop(self) -> Generator[list[dict[str, Any]], None, None]:
        self._runners[0].source.check_restored()
        self._batches = self._loop.batches(partial(ZippedRun, self._runners))
        return self._batches

    def _take_step(self) -> list[dict[str, Any]]:
        try:
            return next(self._batches or self._begin_loop())
        except BaseException:
            self._batches = None
            raise

    def _load_pipelines_checkpoint(self) -> bool:
        """A pipeline that was made with one of `checkpoints()` holds the position too."""
        if stored := getattr(self._runners[0].pipe, "_iterator_data", None):
            self.load_state_dict(json.loads(stored))
        return bool(stored)


class Iterator(_PipelineLooping):
    """Runs a pipeline that has one `external_source` or `reader`. A loop is an epoch.

    A batch is a dict of PyTorch tensors, and comes from `__next__`, which a subclass may override. The state
    counts what has come out of the pipeline, not what has gone in.

    Args:
        output_map: a name for each of the pipeline's outputs.
        ragged: the outputs whose samples may differ in shape. Each is a `Ragged` of tensors, in every batch.
    """

    def __init__(self, pipe: Pipeline, output_map: Iterable[str], *, ragged: Iterable[str] = ()) -> None:
        super().__init__([pipe], output_map, ragged)
        self._runners[0].source.check_padding()
        self._load_pipelines_checkpoint()

    def __iter__(self) -> Generator[Any, None, None]:
        return self._follow(self._begin_loop())

    def __next__(self) -> dict[str, Any]:
        return self._take_step()[0]

    def _follow(self, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """An object of its own, so that leaving the loop ends it."""
        try:
            while True:
                self._batches = batches  # which raises if a later loop has begun
                batch = next(self)
                batches = self._batches or batches  # a subclass may have gone on into the next epoch
                yield batch
                del batch
        except StopIteration:
            return
        finally:
            batches.close()
            if self._batches is batches:
                self._batches = None


class DALIGenericIterator(_PipelineLooping):
    """Stands in for `nvidia.dali.plugin.pytorch.DALIGenericIterator`, with its arguments and its counts.

    A batch is a list with a dict for each pipeline. As in DALI, a loop that is left goes on in the next.

    Args:
        size: without `reader_name`, the samples of an epoch, in all these pipelines together. With neither, a
            `reader` never ends, and an `external_source` ends with its loader's epoch.
        last_batch_policy: DALI's `LastBatchPolicy`, by default `FILL`. It replaces the loader's `last_batch`.
        dynamic_shape, last_batch_padded, prepare_first_batch: have no effect.
        ragged: as for `Iterator`.
    """

    def __init__(
        self,
        pipelines: Pipeline | list[Pipeline],
        output_map: Iterable[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = None,
        prepare_first_batch: bool = True,
        *,
        ragged: Iterable[str] = (),
    ) -> None:
        self._pipes = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
        if auto_reset not in (True, False, None, "yes", "no"):
            raise ValueError(f"auto_reset must be True or False, not {auto_reset!r}")
        if not self._pipes or int(size) == 0 or (reader_name and int(size) > 0):
            raise ValueError("give at least one pipeline, and either reader_name or a size above 0, not both")
        super().__init__(self._pipes, output_map, ragged)
        self.batch_size: int = self._runners[0].feed.batch_size
        self._resets_itself, self._given_size = auto_reset in (True, "yes"), int(size)
        self._step_limit: int | None = None  # of a loop, where `size` is not that of an epoch
        self._steps = 0  # since the last reset
        self._is_spent = self._has_stopped = False  # the last batch has come; StopIteration has come
        self._check_readers(reader_name)
        self._choose_end(_choose_last_batch(last_batch_policy, fill_last_batch), bool(reader_name))
        if self._load_pipelines_checkpoint() and self._has_had_last_batch():
            self._is_spent = True  # as it was, so that the next loop takes the next epoch, as in DALI
            self._begin_loop()

    def __iter__(self) -> Self:
        self.reset()
        return self

    def __next__(self) -> list[dict[str, Any]]:
        loop = self._loop
        if not self._has_stopped and self._steps != self._step_limit:
            try:
                batch = self._take_step()
            except StopIteration:
                pass
            except BaseException:
                if loop.knows_epoch:  # the next call tries this step again, and skips no record
                    loop.seek(loop.position, resumes=False)
                raise
            else:
                self._steps += 1
                self._is_spent = self._has_had_last_batch()
                return batch
        self._is_spent = self._has_stopped = True
        if self._resets_itself:
            self.reset()
        raise StopIteration

    def __len__(self) -> int:
        return super().__len__() if self._step_limit is None else self._step_limit

    @property
    def size(self) -> int:
        """The samples of a shard, rounded as DALI rounds them; or the `size` that was given."""
        source, (records, shards) = self._runners[0].source, self._count_records()
        if self._given_size > 0 or self._loop.repeat:
            return self._given_size
        if self._loop.schedule.steps.last_batch == "drop":
            return records // shards
        return -(-records // shards) if source.reader and source.reader.pads else len(self) * self.batch_size

    _size = size  # many programs written for DALI read this

    def next(self) -> list[dict[str, Any]]:
        """The same as `next(self)`."""
        return self.__next__()

    def reset(self) -> None:
        """Goes on to the next epoch. Before the epoch's last batch it does nothing, as in DALI."""
        if self._is_spent:
            if self._batches and not self._loop.repeat:
                next(self._batches, None)  # which ends the loop
                self._batches = None
            self._steps, self._is_spent, self._has_stopped = 0, False, False

    def checkpoints(self) -> list[bytes]:
        """One for each pipeline's `checkpoint=`. They hold the position too."""
        state = self.state_dict()
        if state.pop("random", None) is None:
            raise ValueError(
                "checkpoints() needs pipelines with enable_checkpointing=True; or use state_dict()"
            )
        return [pipe._get_checkpoint(iterator_data=json.dumps(state)) for pipe in self._pipes]  # noqa: SLF001

    def state_dict(self) -> dict[str, Any]:
        """As `Iterator`'s."""
        return super().state_dict() | ({} if self._step_limit is None else {"steps": self._steps})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As `Iterator`'s."""
        super().load_state_dict(state)
        self._batches, self._steps = None, min(state.get("steps", 0), self._step_limit or 0)
        self._is_spent = self._has_stopped = False

    def _has_had_last_batch(self) -> bool:
        loop = self._loop
        is_last = not loop.repeat and loop.position.consumed == loop.schedule.length(loop.position.epoch)
        return is_last or self._steps == self._step_limit

    def _check_readers(self, name: str | None) -> None:
        def describe(runner: Runner) -> dict[str, Any]:
            steps, records = runner.feed.loop.schedule.steps, len(runner.feed.view)
            return {"batch_size": steps.batch_size, "num_shards": steps.num_shards, "records": records}

        for runner in self._runners:
            if name and (reader := runner.source.reader) and reader.name != name:
                raise ValueError(
                    f"reader_name is {name!r}, but the pipeline's reader has name={reader.name!r}"
                )
            if (own := describe(runner)) != (first := describe(self._runners[0])):
                raise ValueError(
                    f"the pipelines must take the same steps, but one has {first}, and one {own}"
                )

    def _choose_end(self, last_batch: LastBatch, is_named: bool) -> None:
        """DALI's reader never ends, and its iterator counts. Here an epoch ends, unless it has to go on."""
        loop, size, pipes = self._loop, self._given_size, len(self._pipes)
        if size > 0:
            records, shards = self._count_records()
            if abs(size * shards - records * pipes) >= pipes * shards:  # more than rounding explains
                if last_batch == "partial":
                    raise ValueError(
                        f"PARTIAL counts each record once, but size={size} is not these pipelines' share of "
                        f"{records} records on {shards} shards; give reader_name in place of size"
                    )
                full, rest = divmod(size, pipes * self.batch_size)
                self._step_limit, loop.repeat = full + (rest > 0 and last_batch == "pad"), True
        elif not is_named and self._runners[0].source.reader:
            loop.repeat = True
        elif not is_named and last_batch == "pad":  # DALI fills no batch of an external source either
            return
        for runner in self._runners:
            own = runner.feed.loop
            own.schedule = replace(own.schedule, steps=replace(own.schedule.steps, last_batch=last_batch))
            own.repeat = loop.repeat
            if reader := runner.source.reader:
                runner.feed.is_trimmed = last_batch == "partial"
                runner.wraps_around = last_batch == "pad" and not (reader.pads or runner.feed.has_mask)

    def _count_records(self) -> tuple[int, int]:
        """In an epoch, and the shards that share them."""
        loop = self._loop
        return loop.schedule.length(loop.position.epoch), loop.shard.choose().num_shards


class DALIClassificationIterator(DALIGenericIterator):
    """A `DALIGenericIterator` whose outputs are "data" and "label"."""

    def __init__(self, pipelines: Pipeline | list[Pipeline], *arguments: Any, **options: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *arguments, **options)


def _as_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _find_input(pipe: Pipeline, names: list[str]) -> PipelineInput:
    if not isinstance(pipe, dali().Pipeline):
        raise TypeError(f"expected one DALI pipeline, not {type(pipe).__name__}")
    pipe.build()
    if (count := len(pipe.output_dtype())) != len(names):
        raise ValueError(f"the pipeline has {count} outputs, but output_map is {names}")
    if len(inputs := inputs_of.get(pipe, [])) != 1:
        raise ValueError(
            f"the pipeline needs one tfrecord.dali.external_source or reader, not {len(inputs)}; "
            "tfrecord.dali.fn and tfrecord.dali.ops have that reader in place of DALI's"
        )
    return inputs[0]


def _choose_last_batch(policy: Any, fills: bool | None) -> LastBatch:
    if fills is not None:
        return "pad" if fills else "partial"
    if policy is not None and type(policy).__name__ != "LastBatchPolicy":
        raise ValueError(f"last_batch_policy must be one of DALI's LastBatchPolicy, not {policy!r}")
    return LAST_BATCHES["FILL" if policy is None else policy.name]
