"""Reads any number of boxes for each image, and flips them together in DALI."""

import sys

from nvidia.dali import fn, pipeline_def

import tfrecord

BATCH_SIZE = 8
FEATURES = {
    "jpeg": tfrecord.Bytes(key="image/encoded"),
    "boxes": tfrecord.VarLen("float32", (-1, 4)),  # left, top, right, bottom, from 0 to 1
    "id": tfrecord.RecordId(),
}


@pipeline_def(batch_size=BATCH_SIZE, num_threads=2, device_id=None)
def flipped(loader):
    row = tfrecord.dali.external_source(loader)
    flip = fn.random.coin_flip()
    # By default DALI would turn an image by its EXIF tag, away from its boxes.
    images = fn.resize(fn.decoders.image(row["jpeg"], device="cpu", adjust_orientation=False), size=(64, 64))
    return fn.flip(images, horizontal=flip), fn.bb_flip(row["boxes"], horizontal=flip, ltrb=True), row["id"]


ds = tfrecord.Dataset(sys.argv[1], FEATURES)
pipe = flipped(tfrecord.Loader(ds, BATCH_SIZE, shuffle=True))

for batch in tfrecord.dali.Iterator(pipe, ["images", "boxes", "id"], ragged=["boxes"]):
    counts = batch["boxes"].lengths.tolist()  # each row is a tensor of shape (n, 4)
    first = ds.locate(batch["id"][0])
    print(f"{tuple(batch['images'].shape)} with {counts} boxes, the first from offset {first.offset}")
