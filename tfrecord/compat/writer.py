"""`tfrecord.writer.TFRecordWriter`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.compat import example_pb2
from tfrecord.compat.messages import kind_named
from tfrecord.storage import Path

Datum = Mapping[str, tuple[Any, str]]  # for each key, a value and "byte", "float" or "int"


class TFRecordWriter:
    """Writes Examples and SequenceExamples straight into `file`.

    Unlike `tfrecord.Writer` it does not wait for `close()`: programs ask `file` where a record starts, read
    what they have flushed, and leave the closing to the interpreter.
    """

    def __init__(self, data_path: Path) -> None:
        self.file = open(data_path, "wb")  # noqa: SIM115

    def close(self) -> None:
        self.file.close()

    def write(self, datum: Datum, sequence_datum: Datum | None = None) -> None:
        """Writes an Example, or with `sequence_datum` a SequenceExample whose context is `datum`."""
        if sequence_datum is None:
            payload = self.serialize_tf_example(datum)
        else:
            payload = self.serialize_tf_sequence_example(datum, sequence_datum)
        length = len(payload).to_bytes(8, "little")
        self.file.writelines((length, self.masked_crc(length), payload, self.masked_crc(payload)))

    @staticmethod
    def masked_crc(data: bytes) -> bytes:
        """The four bytes that follow `data` in a record."""
        return _native.masked_crc32c(data).to_bytes(4, "little")

    @staticmethod
    def serialize_tf_example(datum: Datum) -> bytes:
        example = example_pb2.Example()
        _fill_features(example.features, datum)
        return bytes(example.SerializeToString(deterministic=True))

    @staticmethod
    def serialize_tf_sequence_example(context_datum: Datum, features_datum: Datum) -> bytes:
        """Each value of `features_datum` has an item for each step."""
        example = example_pb2.SequenceExample()
        _fill_features(example.context, context_datum)
        example.feature_lists.SetInParent()
        for key, (steps, typename) in features_datum.items():
            stored = example.feature_lists.feature_list[key].feature
            for step in steps:
                _fill(stored.add(), key, step, typename)
        return bytes(example.SerializeToString(deterministic=True))


def _fill_features(features: Any, datum: Datum) -> None:
    features.SetInParent()
    for key, (value, typename) in datum.items():
        _fill(features.feature[key], key, value, typename)


def _fill(feature: Any, key: str, value: Any, typename: str) -> None:
    stored = getattr(feature, kind_named(typename, key))
    stored.SetInParent()  # an empty list has a kind too
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iuf":
        value = value.tolist()  # protobuf takes Python's numbers several times as fast
    try:
        stored.value.extend(value if isinstance(value, list | tuple | np.ndarray) else [value])
    except (TypeError, ValueError) as error:
        raise type(error)(f"feature {key!r} cannot be written as {typename!r}: {error}") from None
