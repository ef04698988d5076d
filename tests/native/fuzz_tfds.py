"""The fuzz target for `dataset_info.json` and `features.json`: they give a result or a clean refusal.

An input is JSON, which is tried as each of the two files beside a sound copy of the other.
"""

import os
import tempfile
from functools import cache
from pathlib import Path

from tests.support import files, wire
from tfrecord import TFRecordError, tfds

SOUND = {
    "dataset_info.json": b'{"name": "a", "splits": [{"name": "train", "shardLengths": ["1"]}]}',
    "features.json": b'{"type": "tensorflow_datasets.core.features.FeaturesDict", "content": {}}',
}


@cache
def scratch():
    folder = tempfile.TemporaryDirectory()
    files.write(Path(folder.name, "a-train.tfrecord-00000-of-00001"), [wire.example(a=wire.integers(1))])
    return folder


def fuzz_tfds(data):
    folder = scratch().name
    for fuzzed in SOUND:
        for name, content in {**SOUND, fuzzed: data}.items():
            Path(folder, name).write_bytes(content)
        try:
            tfds.info(folder)
            tfds.load(folder, "all")[0]
        except (ValueError, OSError, TFRecordError) as error:
            check_refusal(error, folder)


def check_refusal(error, folder):
    """It names a file of the folder, and has nothing that a terminal would act on."""
    assert folder in str(error), error
    assert str(error).isprintable(), error
    assert os.path.normpath(getattr(error, "filename", None) or folder).startswith(folder), error
