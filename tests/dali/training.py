"""A small training run whose pixels are random. As a program, it is one of two ranks."""

import hashlib
import json
import sys

import torch
from nvidia.dali import fn, pipeline_def

import tfrecord
import tfrecord.dali as tfrec

BATCH, EPOCHS = 4, 3
FEATURES = {"jpeg": tfrecord.Bytes(), "n": tfrecord.Fixed("int64")}


@pipeline_def(batch_size=BATCH, num_threads=1, device_id=None, enable_checkpointing=True)
def augmenting(path, name=None, shard_id=None, num_shards=None):
    shard = {"name": name, "shard_id": shard_id, "num_shards": num_shards}
    row = tfrec.reader(path=path, features=FEATURES, random_shuffle=True, shuffle_after_epoch_seed=1, **shard)
    images = fn.resize(fn.decoders.image_random_crop(row["jpeg"]), size=(4, 4))
    return fn.crop_mirror_normalize(images, std=255.0, mirror=fn.random.coin_flip()), row["n"]


def digest(*tensors):
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in tensors)).hexdigest()[:12]


def train(batches, saved=None):
    """Each step's records and pixels, the final weights, and what it saved after each step and each epoch."""
    torch.manual_seed(0)
    model = torch.nn.Linear(48, 1)
    epoch, seen, saves = 0, [], []
    if saved:
        epoch, seen, weights, state = json.loads(saved)
        torch.nn.utils.vector_to_parameters(torch.tensor(weights), model.parameters())
        batches.load_state_dict(state)
    parallel, optimizer = (
        torch.nn.parallel.DistributedDataParallel(model),
        torch.optim.SGD(model.parameters()),
    )

    def save():
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
        saves.append(json.dumps([epoch, seen, weights, batches.state_dict()]))

    while epoch < EPOCHS:
        for batch in batches:
            pixels, ids = (batch[0] if isinstance(batch, list) else batch).values()
            optimizer.zero_grad()
            (parallel(pixels.flatten(1))[:, 0] - ids).square().mean().backward()
            optimizer.step()
            seen.append([ids.tolist(), digest(pixels)])
            save()
        epoch += 1
        save()
    return (seen, digest(*model.parameters())), saves


def main(path, store, rank):
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    results = {}
    for name, make in {
        "Iterator": lambda: tfrec.Iterator(augmenting(path), ["data", "label"]),  # whose seed is the clock
        "DALIClassificationIterator": lambda: tfrec.DALIClassificationIterator(
            augmenting(path, name="Reader", shard_id=rank, num_shards=2, seed=rank), reader_name="Reader"
        ),
    }.items():
        result, saves = train(make())
        results[name] = [result, *(train(make(), saved)[0] for saved in saves[:8])]
    print(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
