"""Trains a policy on windows of an RLDS folder's episodes, under torchrun. Run it again to resume.

From the camera's frame at each step, it predicts the next few actions.
"""

import argparse
import io
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn

import tfrecord

IMAGE, ACTION, HORIZON, SIDE = "steps/observation/image", "steps/action", 3, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--steps", type=int, default=10, help="to take in this run")
parser.add_argument("--init-method", default="env://", help="how the processes find each other")
arguments = parser.parse_args()

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", arguments.init_method, rank=rank, world_size=ranks)

declared = tfrecord.tfds.info(arguments.folder).features
features = {IMAGE: declared[IMAGE], ACTION: declared[ACTION], "id": tfrecord.RecordId()}
episodes = tfrecord.tfds.load(arguments.folder, "train", features=features)
clips = episodes.windows({IMAGE: 1, ACTION: HORIZON}, pad="edge")  # each reads only its own frame


def decode_frames(batch, rng):
    frames = [Image.open(io.BytesIO(frame)).convert("RGB").resize((SIDE, SIDE)) for (frame,) in batch[IMAGE]]
    return {**batch, IMAGE: np.stack(frames).astype(np.float32) / 255}


loader = tfrecord.torch.Loader(clips, 3, shuffle=True, seed=0, repeat=True, transform=decode_frames)
chunk = clips.features[ACTION].shape
layers = nn.Flatten(), nn.Linear(3 * SIDE * SIDE, np.prod(chunk)), nn.Unflatten(1, chunk)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
if arguments.checkpoint.exists():
    for name, state in torch.load(arguments.checkpoint).items():
        parts[name].load_state_dict(state)

# The range comes first, or zip would take one batch more than is trained on.
for _, batch in zip(range(arguments.steps), loader, strict=False):
    errors = model(batch[IMAGE]) - batch[ACTION]
    loss = errors[batch["valid"]].square().mean()  # without the steps beyond an episode's end
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"rank {rank}: loss {loss:.3f} on {batch['id'].tolist()}\n", end="", flush=True)

if rank == 0:  # the loader's state is the same on every rank
    unfinished = arguments.checkpoint.with_suffix(".tmp")
    torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
    os.replace(unfinished, arguments.checkpoint)
dist.destroy_process_group()
