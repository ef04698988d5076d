"""Tells what a payload, or a byte string in it, holds."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Array, Shape
from tfrecord.format.encoding import widen_bfloat16
from tfrecord.format.example import message_type
from tfrecord.schema.arguments import as_dtype
from tfrecord.schema.tensor import TENSOR_DTYPES

MAX_GROWTH = 16  # a TensorProto may repeat its last value, and so claim far more than it stores

_IMAGES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II\*\0|MM\0\*",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
IMAGE_FORMATS = tuple(_IMAGES)
_IMAGE = re.compile(b"|".join(b"(%s)" % start for start in _IMAGES.values()), re.DOTALL)
_TENSOR = re.compile(rb"\x08[\x01-\x17]\x12")  # a dtype, and then a shape
_EVENT = re.compile(rb"\x09.{8}(\x10\x00)?\x1a.brain\.Event:", re.DOTALL)  # a time, and then the version


class StoredTensor(NamedTuple):
    dtype: str
    shape: Shape
    values: Array | None  # flat; None if numpy has no such dtype, or there are too many to look at


def parse(payload: bytes) -> Any:
    """The payload as a SequenceExample, of which an Example is a special case; or None if it is neither.

    Protobuf takes any message for an Example whose fields are all unknown, so most of it must be understood.
    """
    from google.protobuf.message import DecodeError

    try:
        example = message_type("SequenceExample").FromString(payload)
    except DecodeError:
        return None
    size = example.ByteSize()
    example.DiscardUnknownFields()
    features = example.context.feature
    if any(feature.WhichOneof("kind") for feature in features.values()):
        return example if 2 * example.ByteSize() > size else None
    # In a message that holds Examples, whole map entries pass for keys.
    return example if example.ByteSize() == size and all(map(str.isprintable, features)) else None


def image_format(value: bytes) -> str | None:
    start = _IMAGE.match(value)
    return IMAGE_FORMATS[start.lastindex - 1] if start and start.lastindex else None


def opens_event_file(payload: bytes) -> bool:
    """Whether it is the first record of one of TensorBoard's logs."""
    return _EVENT.match(payload) is not None


def has_numpy_dtype(tensor_dtype: str) -> bool:
    if tensor_dtype == "bfloat16":
        return find_spec("ml_dtypes") is not None
    return tensor_dtype.startswith(("bool", "int", "uint", "float", "complex"))


def as_tensor(value: bytes) -> StoredTensor | None:
    if not _TENSOR.match(value):
        return None
    string = np.frombuffer(value, np.uint8), np.zeros(1, np.int64), np.array([len(value)])
    numbers, _, axes, counts = (each.view(np.int64) for each in _native.tensor_headers(*string))
    number, shape = int(numbers[0]), tuple(axes.tolist())
    if number not in TENSOR_DTYPES:
        return None
    if not has_numpy_dtype(dtype := TENSOR_DTYPES[number]):
        return StoredTensor(dtype, shape, None)
    sizes = counts * as_dtype(dtype).itemsize
    if sizes[0] > MAX_GROWTH * len(value):
        return StoredTensor(dtype, shape, None)
    values = np.empty(sizes[0], np.uint8)
    fits = _native.tensor_values(*string, number, values, sizes) < 0
    return StoredTensor(dtype, shape, widen_bfloat16(values.view(dtype))) if fits else None
