"""Records what the real TensorFlow Datasets reads from folders that `tfds.save` has written.

Run `python -m tests.tfds.real.record_saved tests/tfds/real/saved.json.gz` where this package is installed
beside what record.py needs.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests.tfds import saved
from tests.tfds.real.record import described, tfds


def main(path):
    cases = {}
    with tempfile.TemporaryDirectory() as parent:
        for case in saved.CASES:
            ds, folder = saved.save(case, Path(parent))
            builder = tfds.builder(case, data_dir=parent)
            counts = {name: split.num_examples for name, split in builder.info.splits.items()}
            assert counts == {"train": len(ds), "test": 1}
            cases[case] = described(builder) | {"side_files": saved.read_side_files(folder)}
    with gzip.GzipFile(path, "wb", mtime=0) as file:
        file.write(json.dumps(cases).encode())


if __name__ == "__main__":
    main(sys.argv[1])
