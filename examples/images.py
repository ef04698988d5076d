"""Trains a classifier on JPEGs that DALI decodes, on the GPU if there is one."""

import sys

import torch
from nvidia.dali import fn, pipeline_def

import tfrecord

BATCH_SIZE = 16
GPU = torch.cuda.is_available()


@pipeline_def(batch_size=BATCH_SIZE, num_threads=2, device_id=0 if GPU else None, seed=1)
def augmented(loader):
    row = tfrecord.dali.external_source(loader)
    images = fn.decoders.image(
        row["image/encoded"], device="mixed" if GPU else "cpu", adjust_orientation=False
    )
    images = fn.random_resized_crop(images, size=(32, 32))
    images = fn.crop_mirror_normalize(images, mean=[128.0], std=[64.0], mirror=fn.random.coin_flip())
    return images, row["label"].gpu() if GPU else row["label"]


ds = tfrecord.Dataset(sys.argv[1], {"image/encoded": tfrecord.Bytes(), "label": tfrecord.Fixed("int64")})
batches = tfrecord.dali.Iterator(augmented(tfrecord.Loader(ds, BATCH_SIZE, shuffle=True)), ["image", "label"])

torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
model.to("cuda" if GPU else "cpu")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for epoch in range(3):
    total = 0.0
    for batch in batches:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(batches):.4f}")
