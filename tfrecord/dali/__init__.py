"""Feeds NVIDIA DALI pipelines. DALI itself is imported on first use."""

from tfrecord.dali.iterator import Iterator
from tfrecord.dali.source import external_source
from tfrecord.dali.translation import FixedLenFeature, VarLenFeature, float32, int64, reader, string

__all__ = [
    "FixedLenFeature",
    "Iterator",
    "VarLenFeature",
    "external_source",
    "float32",
    "int64",
    "reader",
    "string",
]
