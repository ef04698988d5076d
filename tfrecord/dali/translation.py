"""The arguments of DALI's `fn.readers.tfrecord`, as a `Dataset` and a `Loader`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import partial
from typing import Any, SupportsIndex

from tfrecord.base.arguments import OnDamage
from tfrecord.base.messages import require, warn
from tfrecord.dali.source import (
    Pipeline,
    ReaderOptions,
    current_pipeline,
    external_source,
    inputs_of,
    unconverted,
)
from tfrecord.dataset import Dataset
from tfrecord.loader import Loader
from tfrecord.order.order import LastBatch
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.spec import Features, Spec
from tfrecord.schema.strings import Bytes
from tfrecord.storage import Paths, StorageOptions

WITHOUT_EFFECT = frozenset(
    {
        "bytes_per_sample_hint",
        "dont_use_mmap",
        "initial_fill",
        "lazy_init",
        "prefetch_queue_depth",
        "preserve",
        "read_ahead",
        "skip_cached_images",
        "stick_to_shard",
        "tensor_init_bytes",
        "use_o_direct",
    }
)


class Kind(IntEnum):
    """The values are those of `nvidia.dali.tfrecord`."""

    int64 = 0
    string = 1
    float32 = 2


int64, string, float32 = Kind


@unconverted
def FixedLenFeature(shape: Iterable[int], dtype: int, default_value: Any = None) -> Spec:
    """DALI's declaration of a feature of one shape, as a `Fixed` or a `Bytes`."""
    shape = tuple(shape)
    if isinstance(default_value, list | tuple) and len(default_value) <= 1:
        default_value = default_value[0] if default_value else None
    if _kind(dtype) is not string:
        return Fixed(_kind(dtype).name, shape, default_value)
    if shape not in ((), (1,)):
        raise ValueError(
            f"a string feature has the shape () or [1], not {shape}; use tfrecord.BytesList(count)"
        )
    return Bytes(default_value)


@unconverted
def VarLenFeature(*arguments: Any) -> Spec:
    """DALI's `VarLenFeature([partial_shape,] dtype, default_value)`, as a `VarLen`."""
    if len(arguments) not in (2, 3):
        raise TypeError("VarLenFeature takes (dtype, default_value) or (partial_shape, dtype, default_value)")
    partial_shape, kind = arguments[0] if len(arguments) == 3 else (), _kind(arguments[-2])
    if kind is string:
        raise ValueError("DALI has no type for any number of strings; use tfrecord.BytesList(count)")
    return VarLen(kind.name, (-1, *partial_shape))


@unconverted
def reader(
    *,
    path: Paths,
    features: Features,
    index_path: Paths | None = None,
    shard_id: int | None = None,
    num_shards: int | None = None,
    pad_last_batch: bool = False,
    random_shuffle: bool = False,
    shuffle_after_epoch: bool = False,
    seed: int | None = -1,
    shuffle_after_epoch_seed: int | None = None,
    device: str | None = None,
    name: str | None = None,
    storage_options: StorageOptions | None = None,
    last_batch: LastBatch | None = None,
    exclude: Iterable[SupportsIndex] = (),
    on_damage: OnDamage = "raise",
    max_damaged: int = 100,
    optional: Iterable[str] = (),
    **without_effect: Any,
) -> dict[str, Any]:
    """Stands in for `fn.readers.tfrecord`, and takes all its arguments.

    The tensors are the same. The order, the shards and the end of an epoch are the `Loader`'s, as is
    `last_batch`. `exclude`, `on_damage`, `max_damaged` and `optional` are the `Dataset`'s.
    """
    pipe = current_pipeline("reader")
    _check(features, device, without_effect)
    if pad_last_batch and last_batch not in (None, "pad"):
        raise ValueError(f"pad_last_batch=True means last_batch='pad', not {last_batch!r}; give only one")
    shuffle = bool(random_shuffle or shuffle_after_epoch)
    ds = Dataset(
        path,
        features,
        index=index_path,
        on_damage=on_damage,
        max_damaged=max_damaged,
        exclude=exclude,
        optional=optional,
        storage_options=storage_options,
    )
    loader = Loader(
        ds,
        pipe.max_batch_size,
        shuffle=shuffle,
        seed=_choose_seed(seed, shuffle_after_epoch_seed, num_shards or 1) if shuffle else None,
        shard_id=shard_id,
        num_shards=num_shards,
        last_batch=last_batch or ("pad" if pad_last_batch else "partial"),
    )
    nodes = external_source(loader)
    padding = -len(ds) % (num_shards or 1) if pad_last_batch else 0
    inputs_of[pipe][-1].reader = ReaderOptions(name, bool(pad_last_batch), len(ds) + padding)
    pipe.epoch_size = partial(_find_epoch_size, weakref.ref(pipe))
    return nodes


class TFRecord:
    """Stands in for `ops.readers.TFRecord`. It is `reader`, with the arguments given ahead of the call."""

    def __init__(
        self, path: Paths, index_path: Paths | None = None, features: Any = None, **options: Any
    ) -> None:
        self._options = {"path": path, "index_path": index_path, "features": features, **options}

    @unconverted
    def __call__(self, **options: Any) -> dict[str, Any]:
        return reader(**self._options, **options)


class Namespace:
    """One of DALI's modules, with some of its names replaced."""

    def __init__(self, module: str, **replaced: Any) -> None:
        self._module, self._replaced = module, replaced

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that probe every module must not import DALI
            raise AttributeError(name)
        return self._replaced.get(name) or getattr(require(self._module, "dali", "tfrecord.dali"), name)


def _find_epoch_size(reference: weakref.ref[Pipeline], name: str | None = None) -> Any:
    """`Pipeline.epoch_size`, which by itself knows only DALI's own readers."""
    pipe: Pipeline = reference()
    readers = [each.reader for each in inputs_of[pipe] if each.reader and each.reader.name]
    sizes = type(pipe).epoch_size(pipe) | {each.name: each.epoch_size for each in readers}
    return sizes if name is None else sizes[name]


def _kind(dtype: int) -> Kind:
    if dtype not in list(Kind):
        raise TypeError(f"a dtype is tfrecord.dali.int64, float32 or string, not {dtype!r}")
    return Kind(dtype)


def _check(features: Features, device: str | None, others: Mapping[str, Any]) -> None:
    if unknown := sorted(others.keys() - WITHOUT_EFFECT):
        raise TypeError(f"reader() got an unexpected keyword argument {unknown[0]!r}")
    if device not in (None, "cpu"):
        raise ValueError(f"reader runs on the CPU, not {device!r}; give external_source a Loader on the GPU")
    specs = features.values() if isinstance(features, Mapping) else ()
    if any(type(spec).__module__.startswith("nvidia.dali") for spec in specs):
        raise TypeError(
            "DALI's own feature objects cannot be read back; replace `import nvidia.dali.tfrecord as tfrec` "
            "with `import tfrecord.dali as tfrec`"
        )


def _choose_seed(seed: int | None, epoch_seed: int | None, num_shards: int) -> int | None:
    """DALI lets each rank have its own `seed`. Here the shards would then overlap, unnoticed."""
    if epoch_seed is not None:
        return epoch_seed
    if seed in (None, -1):
        return None
    if num_shards > 1:
        warn(
            "seed has no effect with num_shards > 1, since all ranks must share one order; "
            "choose it with shuffle_after_epoch_seed, the same on every rank"
        )
        return 0
    return seed
