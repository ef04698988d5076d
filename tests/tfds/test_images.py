"""`decode_image` gives the pixels that TFDS gives; see real/record_images.py."""

import gzip
import json

import numpy as np
import pytest

from tests.tfds.recorded import REAL
from tfrecord import tfds

RECORDED = json.loads(gzip.decompress((REAL / "images.json.gz").read_bytes()))


def test_each_stored_layout_as_each_declared_one(copy):
    folder, cases = copy("templated"), RECORDED["cases"]
    members = {str(number): case["feature"] for number, case in enumerate(cases)}
    root = {"type": "tensorflow_datasets.core.features.features_dict.FeaturesDict", "content": members}
    (folder / "features.json").write_text(json.dumps(root))
    info = tfds.info(folder)
    for number, case in enumerate(cases):
        pixels = info.decode_image(str(number), bytes.fromhex(RECORDED["images"][case["image"]]))
        expected = np.array(case["pixels"], case["dtype"])
        assert (pixels.dtype, pixels.shape) == (expected.dtype, expected.shape), case["image"]
        assert abs(pixels.astype(float) - expected).max() <= 3 * ("JPEG" in case["image"]), case["image"]


def test_images_masks_and_frames_of_a_real_folder():
    info, record = tfds.info(REAL / "zoo"), tfds.load(REAL / "zoo", "train")[0]
    decoded = [info.decode_image(name, record[name]) for name in ("image", "mask", "depth")]
    decoded.append(info.decode_image("clip", record["clip"][0]))
    assert [(each.dtype, each.shape[2]) for each in decoded] == [("u1", 3), ("u1", 1), ("f4", 1), ("u1", 3)]
    with pytest.raises(ValueError, match=r"no image 'label'; its images are .*'depth'"):
        info.decode_image("label", record["image"])
    with pytest.raises(ValueError, match="image of 'image' cannot be decoded"):
        info.decode_image("image", record["image"][:40])
    with pytest.raises(ValueError, match="stored as an RGBA PNG"):
        info.decode_image("depth", record["image"])
