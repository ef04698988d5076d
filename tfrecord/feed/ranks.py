"""Which shard is this process's. Asking imports nothing: a program that uses PyTorch or JAX has done so."""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

from tfrecord.base.process import Owner

# What torchrun, Open MPI, MPICH and srun tell each process that they start.
RANK_COUNT_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
# Names of a device mesh's axes along which ranks need the same batch.
MODEL_AXIS = re.compile(r"(^|[^a-z])([tpscm]p($|[^a-z])|tensor|pipe|seq|context|model)", re.IGNORECASE)
BOTH_CURES = "Pass shard_id and num_shards to split the records, or num_shards=1 to read them all here"


class Rank(NamedTuple):
    id: int
    of: int


class ShardChoice(NamedTuple):
    shard_id: int = 0
    num_shards: int = 1
    doubt: str | None = None  # why no loop may go beyond a look at one batch
    is_given: bool = False


class ShardRequest:
    """What a program said about its shard. The rest is found late, since a group may be made after a loader.

    Args:
        follows_group: False where a loop may just as well be meant to see every record.
    """

    def __init__(self, shard_id: int | None, num_shards: int | None, follows_group: bool) -> None:
        self._shard_id, self._num_shards, self._follows_group = shard_id, num_shards, follows_group
        self.maker: Owner | None = Owner()  # None in a pickle's copy
        self._model_axis: str | None = None
        self._has_sought_mesh = False

    def choose(self, seek_mesh: bool = False) -> ShardChoice:
        """Seeking a device mesh takes a pass over the heap, so it is done once, when a loop begins."""
        choice = self._choose_for_process(seek_mesh)
        workers = count_workers()
        if workers < 2:
            return choice
        is_workers_own = self.maker is not None and self.maker.is_this_process and choice.is_given
        if is_workers_own and not 1 < choice.num_shards < workers * self._count_data_ranks():
            return choice
        return choice._replace(
            doubt=f"each of the DataLoader's {workers} workers loops over this loader, so each record would "
            f"come {workers} times. A loader has threads of its own: use it in place of the DataLoader, or "
            "with num_workers=0. Or make it in the worker, with a shard for each worker of each rank"
        )

    def _choose_for_process(self, seek_mesh: bool) -> ShardChoice:
        shard_id, num_shards = self._shard_id, self._num_shards
        if num_shards is not None and (shard_id is not None or num_shards == 1):
            return ShardChoice(shard_id or 0, num_shards, is_given=True)
        rank = find_rank()
        if num_shards is not None and (rank is None or rank.of != num_shards):
            there = "there is no process group" if rank is None else f"the process group has {rank.of}"
            doubt = f"num_shards={num_shards} does not say which shard is this process's, and {there}"
            return ShardChoice(0, num_shards, f"{doubt}. {BOTH_CURES}")
        if rank is None:
            launched = _find_launcher_variable()
            return ShardChoice(
                doubt=launched
                and f"{launched} says that several processes run, but no process group says whether they are "
                f"one job. {BOTH_CURES}; or initialize torch.distributed or jax.distributed before the loop"
            )
        if rank.of == 1:
            return ShardChoice()
        if axis := self._find_model_axis(seek_mesh):
            return ShardChoice(
                doubt=f"the ranks along the device mesh's axis {axis!r} need the same batch. Pass the "
                "data-parallel rank and size as shard_id and num_shards"
            )
        if shard_id is not None or not (self._follows_group or num_shards):
            cause = "has no num_shards" if shard_id is not None else "is in order, as for an evaluation"
            return ShardChoice(doubt=f"{rank.of} ranks are running, and this loader {cause}. {BOTH_CURES}")
        return ShardChoice(*rank)

    def _count_data_ranks(self) -> int:
        rank = find_torch_group() and find_rank()
        return 1 if rank is None or self._find_model_axis(True) else rank.of

    def _find_model_axis(self, seek_mesh: bool) -> str | None:
        if seek_mesh and not self._has_sought_mesh:
            self._has_sought_mesh = True
            self._model_axis = next(filter(MODEL_AXIS.search, _list_axes_across_ranks()), None)
        return self._model_axis


def find_torch_group() -> ModuleType | None:
    """`torch.distributed`, if its default group has been made."""
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def find_rank() -> Rank | None:
    if distributed := find_torch_group():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    jax = sys.modules.get("jax")
    is_initialized = getattr(getattr(jax, "distributed", None), "is_initialized", lambda: False)
    return Rank(jax.process_index(), jax.process_count()) if jax and is_initialized() else None


def find_group_with_store() -> Any:
    """A forked child sees its parent's group, but would garble their one connection to the store."""
    group = _find_group()
    return None if group is None or count_workers() or group in _inherited else group


def _find_group() -> Any:
    distributed = find_torch_group()
    return distributed.group.WORLD if distributed else _find_jax_group()


def _note_inherited_group() -> None:
    if (group := _find_group()) is not None:
        _inherited.add(group)


_inherited: WeakSet[object] = WeakSet()
os.register_at_fork(after_in_child=_note_inherited_group)


def count_workers() -> int:
    """Of the DataLoader that this process works for, or 0."""
    worker = _find_worker()
    return int(worker.num_workers) if worker else 0


def find_workers_seed() -> int | None:
    """What a DataLoader drew for all its workers when it started them. None outside a worker."""
    worker = _find_worker()
    return int(worker.seed - worker.id) if worker else None


def _find_worker() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def _list_axes_across_ranks() -> Iterator[str]:
    for mesh in _list_instances("torch.distributed.device_mesh", "DeviceMesh"):
        for number, name in enumerate(getattr(mesh, "mesh_dim_names", None) or ()):
            if mesh.size(number) > 1 and _is_alive(mesh, number):
                yield name
    for mesh in _list_instances("jax.sharding", "Mesh"):
        for number, name in enumerate(mesh.axis_names):
            lines = mesh.devices.swapaxes(number, -1).reshape(-1, mesh.devices.shape[number])
            if any(len({device.process_index for device in line}) > 1 for line in lines):
                yield str(name)


def _list_instances(module: str, name: str) -> list[Any]:
    """Neither library lists its meshes, but each instance refers to its class."""
    kind = getattr(sys.modules.get(module), name, None)
    return [each for each in gc.get_referrers(kind) if type(each) is kind] if kind else []


def _is_alive(mesh: Any, axis: int) -> bool:
    """A mesh may outlive the process group that it was made in."""
    try:
        group, distributed = mesh.get_group(axis), sys.modules["torch.distributed"]
        return bool(distributed.get_backend(group) and group.size() == mesh.size(axis))
    except (RuntimeError, ValueError):
        return False


def _find_jax_group() -> Any:
    """What `jax.distributed.initialize` has filled in. JAX has no public way to its store."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if state and state.client else None


def _find_launcher_variable() -> str | None:
    counts = {name: os.environ.get(name, "") for name in RANK_COUNT_VARIABLES}
    return next(
        (f"{name}={count}" for name, count in counts.items() if count.isdecimal() and int(count) > 1), None
    )
