"""Writes three sources for packed.py. Their documents differ in length, and count in steps of 1, 2 and 3."""

import sys
from pathlib import Path

import numpy as np

import tfrecord

folder, random = Path(sys.argv[1]), np.random.default_rng(0)
folder.mkdir(exist_ok=True)

for number, (name, mean_length) in enumerate({"chat": 6, "web": 40, "books": 400}.items()):
    with tfrecord.Writer(folder / f"{name}.tfrecord") as writer:
        for length in 2 + random.poisson(mean_length, 2000 // mean_length):
            counted = (random.integers(31) + (number + 1) * np.arange(length)) % 31
            writer.write({"tokens": 32 * number + 1 + counted})
