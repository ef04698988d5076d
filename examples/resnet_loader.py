"""An ImageNet loader as one writes it for DALI's own reader, but for the two lines that import tfrecord.

With DALI's in their place, it prints the same counts; DALI then needs the index, which
`tfrecord index --format dali` writes. One process plays each of the ranks in turn.
"""

import os
import sys

import torch
from nvidia.dali import Pipeline, pipeline_def, types

import tfrecord.dali as tfrec
from tfrecord.dali import DALIClassificationIterator, LastBatchPolicy, fn, ops

BATCH_SIZE, RANKS, CROP, CLASSES = 8, 3, 32, 2
DEVICE_ID = 0 if torch.cuda.is_available() else None
DECODER = {"device": "cpu" if DEVICE_ID is None else "mixed", "adjust_orientation": False}
NORMALIZED = {"crop": (CROP, CROP), "mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}

path = sys.argv[1]
FILES = {"path": [path], "index_path": [f"{path}.idx"] if os.path.exists(f"{path}.idx") else None}
FEATURES = {
    "image/encoded": tfrec.FixedLenFeature((), tfrec.string, ""),
    "label": tfrec.FixedLenFeature([1], tfrec.int64, -1),
}


@pipeline_def(batch_size=BATCH_SIZE, num_threads=2, device_id=DEVICE_ID)
def training_pipeline(rank):
    row = fn.readers.tfrecord(
        **FILES, features=FEATURES, shard_id=rank, num_shards=RANKS, random_shuffle=True, name="Reader"
    )
    images = fn.decoders.image_random_crop(row["image/encoded"], random_area=[0.1, 1], **DECODER)
    images = fn.resize(images, size=(CROP, CROP), interp_type=types.INTERP_TRIANGULAR)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **NORMALIZED), row["label"]


class ValidationPipeline(Pipeline):
    """In DALI's older style, with operators as objects."""

    def __init__(self, rank):
        super().__init__(BATCH_SIZE, num_threads=2, device_id=DEVICE_ID)
        self.read = ops.readers.TFRecord(
            **FILES, features=FEATURES, shard_id=rank, num_shards=RANKS, pad_last_batch=True
        )
        self.decode = ops.decoders.Image(**DECODER)

    def define_graph(self):
        row = self.read(name="Reader")
        images = fn.resize(self.decode(row["image/encoded"]), resize_shorter=CROP * 8 // 7)
        return fn.crop_mirror_normalize(images, **NORMALIZED), row["label"]


class OneHot(DALIClassificationIterator):
    def __init__(self, pipe, policy):
        super().__init__(pipe, reader_name="Reader", last_batch_policy=policy)

    def __next__(self):
        (batch,) = super().__next__()
        return batch["data"], torch.nn.functional.one_hot(batch["label"].squeeze(1), CLASSES)


def run_epoch(loaders):
    """A line about the steps of all ranks, and the targets that they gave."""
    targets = [[target for _, target in loader] for loader in loaders]
    for loader in loaders:
        loader.reset()
    steps, joined = list(map(len, targets)), torch.cat([torch.cat(each) for each in targets])
    return f"{steps} of {list(map(len, loaders))} steps, {len(joined)} images", joined


pipes = [training_pipeline(rank, seed=12 + rank) for rank in range(RANKS)]
print(f"{pipes[0].epoch_size('Reader')} records")
training = [OneHot(pipe, LastBatchPolicy.DROP) for pipe in pipes]
validation = [OneHot(ValidationPipeline(rank), LastBatchPolicy.PARTIAL) for rank in range(RANKS)]

for epoch in range(2):
    print(f"epoch {epoch}, training: {run_epoch(training)[0]}")
    counts, targets = run_epoch(validation)
    print(f"epoch {epoch}, validation: {counts}, {targets.sum(0).tolist()} of each class")
