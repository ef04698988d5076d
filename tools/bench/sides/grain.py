"""Grain's two packers, over documents that are in memory, and without its prefetching threads."""

from __future__ import annotations

import grain
import numpy as np

from bench.sides.segments import segment_checksums
from bench.worker import Job

PACKAGES = ("grain",)


def packed(path: str, whole: bool, length: int, batch_size: int) -> Job:
    arrays = np.load(path)
    documents = [{"tokens": each} for each in np.split(arrays["values"], arrays["offsets"][1:-1])]
    source = grain.MapDataset.source(documents).to_iter_dataset(grain.ReadOptions(0, 0))
    lengths = {"tokens": length}
    if whole:
        rows = grain.experimental.FirstFitPackIterDataset(
            source, length_struct=lengths, num_packing_bins=64, shuffle_bins=False
        )
    else:
        rows = grain.experimental.ConcatThenSplitIterDataset(source, length_struct=lengths)
    batches = rows.batch(batch_size)
    return Job(lambda: batches, lambda batch: segment_checksums(batch["tokens"], batch["tokens_segment_ids"]))
