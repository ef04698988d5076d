"""Trains a classifier on a TensorFlow Datasets folder with an `image` and a `label`, through DALI."""

import sys

import torch
from nvidia.dali import fn, pipeline_def

import tfrecord

BATCH_SIZE = 16
GPU = torch.cuda.is_available()

folder = sys.argv[1]
info = tfrecord.tfds.info(folder)
names = info.class_names["label"]
features = {name: info.features[name] for name in ("image", "label")}  # DALI has no type for some others


@pipeline_def(batch_size=BATCH_SIZE, num_threads=2, device_id=0 if GPU else None, seed=1)
def pipeline(loader, augment):
    row = tfrecord.dali.external_source(loader)
    images = fn.decoders.image(row["image"], device="mixed" if GPU else "cpu", adjust_orientation=False)
    images = fn.resize(images, size=(32, 32))
    mirror = fn.random.coin_flip() if augment else 0
    images = fn.crop_mirror_normalize(images, mean=[128.0], std=[64.0], mirror=mirror)
    return images, row["label"].gpu() if GPU else row["label"]


def batches_of(split, training):
    loader = tfrecord.Loader(
        tfrecord.tfds.load(folder, split, features=features), BATCH_SIZE, shuffle=training
    )
    return tfrecord.dali.Iterator(pipeline(loader, training), ["image", "label"])


train, validation = batches_of("train[:80%]", training=True), batches_of("train[80%:]", training=False)

torch.manual_seed(1)
layers = torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten()
model = torch.nn.Sequential(*layers, torch.nn.Linear(16, len(names))).to("cuda" if GPU else "cpu")
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)

print("classes:", ", ".join(names))
for epoch in range(3):
    for batch in train:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = torch.cat([model(batch["image"]).argmax(1) == batch["label"] for batch in validation])
    print(f"epoch {epoch}: {int(right.sum())} of {len(right)} validation images right")
