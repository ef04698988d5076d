"""Trains a tiny language model on a weighted mix of packed sources, under torchrun. Run again to resume."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tfrecord

WEIGHTS, LENGTH, VOCABULARY, WIDTH = {"chat": 0.6, "web": 0.3, "books": 0.1}, 64, 96, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--steps", type=int, default=10, help="to take in this run")
parser.add_argument("--init-method", default="env://", help="how the processes find each other")
arguments = parser.parse_args()

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", arguments.init_method, rank=rank, world_size=ranks)

features = {"tokens": tfrecord.VarLen("int64"), "id": tfrecord.RecordId()}
sources = [tfrecord.Dataset(arguments.folder / f"{name}.tfrecord", features).pack(LENGTH) for name in WEIGHTS]
rows = tfrecord.mix(sources, WEIGHTS.values())  # of packed rows, the weights are shares of tokens
loader = tfrecord.torch.Loader(rows, 5, shuffle=True, seed=0, repeat=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 1, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, segment_ids, positions):
        x = self.tokens(tokens) + 0.1 * self.positions(positions)
        # A token sees only the earlier ones of its own document.
        is_seen = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        return self.head(x + self.attention(x, x, x, attn_mask=~is_seen)[0])


model = nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
if arguments.checkpoint.exists():
    for name, state in torch.load(arguments.checkpoint).items():
        parts[name].load_state_dict(state)

# The range comes first, or zip would take one batch more than is trained on.
for _, batch in zip(range(arguments.steps), loader, strict=False):
    tokens, segment_ids, positions = batch["tokens"], batch["segment_ids"], batch["positions"]
    has_target = positions[:, 1:] > 0  # the next token is no padding, and begins no other document
    logits = model(tokens, segment_ids, positions)
    loss = nn.functional.cross_entropy(logits[:, :-1][has_target], tokens[:, 1:][has_target])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"rank {rank}: loss {loss:.3f} on {batch['id'].tolist()}\n", end="", flush=True)

if rank == 0:  # the loader's state is the same on every rank
    unfinished = arguments.checkpoint.with_suffix(".tmp")
    torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
    os.replace(unfinished, arguments.checkpoint)
dist.destroy_process_group()
