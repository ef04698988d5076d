"""Uses a Dataset with PyTorch's own DataLoader, whose workers decode the images."""

import io
import sys

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import tfrecord


def decoded(record):
    image = Image.open(io.BytesIO(record["image/encoded"])).convert("RGB").resize((32, 32))
    return np.array(image), record["label"]


def collate(records):
    return default_collate([decoded(record) for record in records])


if __name__ == "__main__":
    ds = tfrecord.Dataset(sys.argv[1], {"image/encoded": tfrecord.Bytes(), "label": tfrecord.Fixed("int64")})
    for images, labels in DataLoader(ds, batch_size=16, shuffle=True, num_workers=2, collate_fn=collate):
        print(tuple(images.shape), labels.tolist())
