"""Writes 64 records for the other examples: a reddish or bluish JPEG, its label, boxes and tokens."""

import io
import sys

import numpy as np
from PIL import Image

import tfrecord

random = np.random.default_rng(0)

with tfrecord.Writer(sys.argv[1]) as writer:
    for number in range(64):
        label = number % 2
        pixels = random.integers(0, 100, (*random.integers(32, 64, 2), 3), np.uint8)
        pixels[..., 2 * label] += 150
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG")
        corners = np.sort(random.random((1 + number % 3, 2, 2)), axis=1)  # left, top, right, bottom
        tokens = (number + np.arange(random.integers(8, 33))) % 99 + 1
        writer.write({"image/encoded": jpeg.getvalue(), "label": label, "boxes": corners, "tokens": tokens})
