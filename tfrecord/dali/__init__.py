"""Feeds NVIDIA DALI pipelines. DALI itself is imported on first use."""

from tfrecord.base.messages import require
from tfrecord.dali import fn as fn
from tfrecord.dali import ops as ops
from tfrecord.dali.iterator import DALIClassificationIterator, DALIGenericIterator, Iterator
from tfrecord.dali.source import external_source
from tfrecord.dali.translation import FixedLenFeature, VarLenFeature, float32, int64, reader, string

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "FixedLenFeature",
    "Iterator",
    "VarLenFeature",
    "external_source",
    "float32",
    "int64",
    "reader",
    "string",
]


def __getattr__(name: str) -> object:
    if name == "LastBatchPolicy":  # DALI's own, which programs import on one line with its iterators
        return require("nvidia.dali.plugin.base_iterator", "dali", "tfrecord.dali").LastBatchPolicy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
