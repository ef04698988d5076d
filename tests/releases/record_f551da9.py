"""How the folder f551da9 was filled, with that release installed.

The files in a release's folder stand for what users have stored, so they are never made again.
"""

import json
import os
import pickle
from itertools import product
from pathlib import Path

import numpy as np
from interface import interface
from record_298a5e2 import error_of

import tfrecord
from tests.releases.f551da9_programs import FEATURES, NUMBERS, TFDS, datasets, loader, plain
from tfrecord import Bytes


def write_data():
    written = {name: spec for name, spec in FEATURES.items() if name not in ("id", "real", "length")}
    for name, compression, numbers in (("plain", None, range(30)), ("gzip", "gzip", range(30, 50))):
        with tfrecord.Writer(name, compression, features=written) as writer:
            for n in numbers:
                writer.write(record(n))
    with tfrecord.Writer("part", "zlib", shards=3) as writer:
        writer.write_batch({"n": np.arange(50, 90)})
    with tfrecord.Writer("long", "gzip") as writer:  # long enough for several seek points
        for n in range(20):
            writer.write({"n": n, "filler": bytes([n]) * (256 << 10)})
    damaged = bytearray(Path("plain").read_bytes())
    damaged[tfrecord.Dataset("plain").locate(3).offset + 20] ^= 1
    Path("damaged").write_bytes(damaged)
    tfrecord.build_index("plain").save("plain-text.idx", format="dali")
    tfrecord.build_index("long").save("long.tfidx")
    tfrecord.build_index(["plain", "gzip", "part@3"]).save("set.tfidx")


def record(n):
    return {
        "n": n,
        "tokens": list(range(n % 5)),
        "text": f"№{n}",
        "words": ["a", "b"][: n % 3],
        "raw": np.int16([n, -n]),
        "tensor": np.float32([[n, 0.5]]),
        "bands": np.float32([[n, 1], [2, 3]]),
        "steps": np.full((n % 3, 2), n),
    }


def objects():
    sets = datasets()
    shapes = tfrecord.tfds.info(TFDS / "shapes")
    resumed = tfrecord.torch.Loader(sets["files"], 4, shuffle=True, seed=5)
    resumed.set_epoch(2)
    next(iter(resumed))
    specs = FEATURES | {"hash": tfrecord.Hash(100, key="text"), "bytes": tfrecord.BytesList(key="words")}
    return {
        "specs": specs,
        "tfds-specs": {name: tfrecord.tfds.info(TFDS / name).features for name in ("zoo", "custom")},
        "tfds-info": shapes,
        "datasets": sets,
        "dataset": tfrecord.Dataset(["plain", "gzip"], specs),
        "omitting": tfrecord.Dataset("damaged", NUMBERS, on_damage="skip", exclude=[1]),
        "indexed-datasets": [
            tfrecord.Dataset(
                ["plain", "gzip", "part@3"], NUMBERS, index="set.tfidx", storage_options={"anon": True}
            ),
            tfrecord.Dataset("plain", NUMBERS, index=["plain-text.idx"]),
        ],
        "batch": tfrecord.Dataset(["plain", "gzip"], specs).read([31, 2]),
        "torch-loader": resumed,
        "location": sets["files"].locate(31),
        "report": tfrecord.validate("damaged"),
        "index": tfrecord.build_index(["long", "damaged"], verify=True, on_damage="skip"),
        "loaded-indexes": [
            tfrecord.Index.load(name) for name in ("long.tfidx", "set.tfidx", "plain-text.idx")
        ],
        "errors": [
            error_of(lambda: tfrecord.Dataset("damaged")[3]),
            error_of(lambda: tfrecord.Dataset("plain", {"x": Bytes()})[1]),
        ],
    }


def loops():
    """For each kind of data and order: an epoch, a state from within it, and what comes after that state."""
    orders = [{}, {"shuffle": True}, {"shuffle": "blocks"}, {"shuffle": "blocks", "block_bytes": 400}]
    shards = [{"num_shards": 1}, {"shard_id": 1, "num_shards": 2}]
    for (name, ds), order, shard in product(datasets().items(), orders, shards):
        arguments = {"seed": 11, **order, **shard}
        whole, stopped = loader(ds, arguments), loader(ds, arguments)
        whole.set_epoch(1), stopped.set_epoch(1)
        epoch, following = plain(whole), plain(whole)
        next(iter(stopped))
        yield {"data": name, "loader": arguments, "state": stopped.state_dict(), "epochs": [epoch, following]}


if __name__ == "__main__":
    os.getcwd = lambda: "/proc/self/cwd"  # pickles hold the folder, which must mean something on any machine
    write_data()
    Path("interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    for name, value in objects().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
    records = {name: ds.column("n").tolist() for name, ds in datasets().items()}
    Path("records.json").write_text(json.dumps(records) + "\n")
    Path("loops.jsonl").write_text("".join(json.dumps(each) + "\n" for each in loops()))
