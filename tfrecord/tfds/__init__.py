"""Reads and writes the folders of TensorFlow Datasets, without TensorFlow or that library."""

from tfrecord.tfds.loading import info, load
from tfrecord.tfds.saving import save

__all__ = ["info", "load", "save"]
