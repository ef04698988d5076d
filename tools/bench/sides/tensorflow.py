"""TensorFlow's `TFRecordDataset` and `parse_example`."""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf

from bench.worker import Job, row_checksums

PACKAGES = ("tensorflow",)

tf.config.threading.set_inter_op_parallelism_threads(len(os.sched_getaffinity(0)))
tf.config.threading.set_intra_op_parallelism_threads(len(os.sched_getaffinity(0)))


def check(path: str, batch_size: int, buffer_size: int) -> Job:
    """The loop stays inside TensorFlow, which raises on damage."""
    batches = tf.data.TFRecordDataset(path, buffer_size=buffer_size).batch(batch_size)
    count = tf.function(lambda: batches.reduce(0, lambda total, batch: total + tf.size(batch)))
    traced = count.get_concrete_function()
    return Job(lambda: [traced()], lambda total: [int(total), 0])


def decode(path: str, outputs: list[dict[str, Any]], batch_size: int, threads: int, buffer_size: int) -> Job:
    features = {key: _feature(output) for output in outputs for key in output["keys"]}

    def parse(payloads: tf.Tensor) -> tuple[tf.Tensor, ...]:
        row = tf.io.parse_example(payloads, features)
        return tuple(_assemble(output, [row[key] for key in output["keys"]]) for output in outputs)

    batches = batches_of(path, batch_size, buffer_size, parse, threads)
    return Job(lambda: batches, lambda batch: row_checksums(map(_samples, batch)))


def batches_of(path: str, batch_size: int, buffer_size: int, parse: Any, threads: int) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(path, "GZIP" if path.endswith(".gz") else "", buffer_size)
    return records.batch(batch_size).map(parse, num_parallel_calls=threads).prefetch(2)


def _samples(output: tf.Tensor) -> Any:
    return output.numpy() if output.dtype == tf.string else output.numpy().reshape(len(output), -1)


def _feature(output: dict[str, Any]) -> tf.io.FixedLenFeature:
    if output["spec"] in ("Bytes", "Raw"):
        return tf.io.FixedLenFeature((), tf.string)
    return tf.io.FixedLenFeature(output["shape"], tf.float32 if output["dtype"] == "float32" else tf.int64)


def _assemble(output: dict[str, Any], tensors: list[tf.Tensor]) -> tf.Tensor:
    if output["spec"] == "Stack":
        return tf.stack(tensors, axis=1)
    if output["spec"] == "Raw":
        return tf.reshape(tf.io.decode_raw(tensors[0], output["dtype"]), [-1, *output["shape"]])
    return tensors[0] if output["spec"] == "Bytes" else tf.cast(tensors[0], output["dtype"])
