"""Records the pixels that the real TensorFlow Datasets gives for images of each layout, in images.json.gz.

Run it with a Python that has tensorflow, tensorflow-datasets and pillow. It was last run with TensorFlow
2.22.1 and TFDS 4.9.10.
"""

import gzip
import io
import json
import os
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

rng = np.random.default_rng(0)


def saved(mode, format, **options):
    image = Image.fromarray(rng.integers(0, 256, (3, 4, 4), np.uint8))
    file = io.BytesIO()
    (image if "A" in mode else image.convert("RGB")).convert(mode).save(file, format, **options)
    return file.getvalue()


images = {f"PNG {mode}": saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
images["PNG P with transparency"] = saved("P", "PNG", transparency=bytes(range(256)))
images |= {f"JPEG {mode}": saved(mode, "JPEG") for mode in ("L", "RGB", "CMYK")}
for channels in (1, 2, 3, 4):
    pixels = rng.integers(0, 1 << 16, (3, 4, channels), np.uint16)
    images[f"PNG of {channels} x 16 bits"] = tf.io.encode_png(pixels).numpy()
layouts = [(dtype, channels) for dtype in ("uint8", "uint16") for channels in (1, 3, 4)]
wanted = [(name, *layout) for name in images for layout in layouts]
# TFDS allows only uint8 for a JPEG, and TensorFlow gives a 1-bit image an alpha of 1.
wanted = [each for each in wanted if ("JPEG" not in each[0] or "uint8" in each) and each[::2] != ("PNG 1", 4)]
depth = tfds.features.Image(shape=(3, 4, 1), dtype=np.float32)
images["depth"] = depth.encode_example(rng.normal(size=(3, 4, 1)).astype(np.float32))

cases = []
for name, dtype, channels in [*wanted, ("depth", "float32", 1)]:
    feature = tfds.features.Image(shape=(None, None, channels), dtype=np.dtype(dtype).type)
    try:
        pixels = feature.decode_example(tf.constant(images[name])).numpy()
    except tf.errors.InvalidArgumentError:  # such as a JPEG with four channels
        continue
    cases.append({"image": name, "feature": feature.to_json(), "dtype": dtype, "pixels": pixels.tolist()})
recorded = {"images": {name: each.hex() for name, each in images.items()}, "cases": cases}
Path(__file__).with_name("images.json.gz").write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))
