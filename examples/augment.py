"""Decodes and augments JPEGs with Pillow on the loader's threads, and trains on them. It needs no DALI."""

import io
import math
import sys

import numpy as np
import torch
from PIL import Image

import tfrecord

SIZE = 32


def cropped(jpeg, rng):
    """A random square of the image, as SIZE by SIZE pixels, and mirrored half of the time."""
    image, share = Image.open(io.BytesIO(jpeg)), rng.uniform(0.6, 1)
    image.draft(
        "RGB", (math.ceil(SIZE / share),) * 2
    )  # a large JPEG is then decoded at a fraction of its size
    if image.mode != "RGB":
        image = image.convert("RGB")
    side = min(image.size) * share
    left, top = rng.uniform(0, np.subtract(image.size, side))
    box = left, top, left + side, top + side
    pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box))  # this releases the GIL
    return pixels[:, ::-1] if rng.random() < 0.5 else pixels


def augment(batch, rng):
    """Every random number comes from `rng`, so a resumed run sees the same images."""
    return np.stack([cropped(jpeg, rng) for jpeg in batch["image/encoded"]]), batch["label"]


ds = tfrecord.Dataset(sys.argv[1], {"image/encoded": tfrecord.Bytes(), "label": tfrecord.Fixed("int64")})
loader = tfrecord.torch.Loader(ds, 16, shuffle=True, transform=augment)

torch.manual_seed(1)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for epoch in range(3):
    total = 0.0
    for pixels, labels in loader:
        images = pixels.permute(0, 3, 1, 2) / 64 - 2  # with a GPU, move the uint8 there first
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.4f}")
