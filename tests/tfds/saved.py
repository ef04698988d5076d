"""Folders for `tfds.save` to write. real/record_saved.py records what the real TFDS reads from them."""

import numpy as np

import tfrecord
from tests.tfds.recorded import REAL
from tfrecord import (
    Bytes,
    BytesList,
    Fixed,
    Hash,
    Length,
    List,
    Lookup,
    Mask,
    Payload,
    Raw,
    Sequence,
    Stack,
    Tensor,
    Text,
    VarLen,
    tfds,
)

NAMES = ["cat", "café", "guinea pig"]


def numbers(*shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7


# Each spec, and its value in the record with the number n.
OUTPUTS = {
    **{dtype: (Fixed(dtype), lambda n: n % 2) for dtype in ("bool", "uint8", "int64", "uint64", "float16")},
    "listed float64": (Fixed("float64", 2), lambda n: [n, 0.5]),
    "absent": (Fixed("int32", (2, 2), default=7), lambda n: numbers(2, 2) if n else None),
    "renamed": (VarLen("float32", (-1, 2), key="a/b"), lambda n: numbers(n, 2)),
    "columns": (VarLen("int16", (2, -1)), lambda n: numbers(2, n)),
    "image": (Bytes(), lambda n: b"\xff" * n),
    "image/format": (Text("none"), lambda n: "é" * n or None),
    "objects/label": (List(Lookup(NAMES)), lambda n: range(n)),
    "objects/mask": (BytesList(), lambda n: [b"\xfe"] * n),
    "objects/box": (Stack(["x", "y"], VarLen("float32")), lambda n: numbers(n, 2)),
    "label": (Lookup(NAMES, unknown=-1), lambda n: n % 3),
    "spaced": (Lookup([" a", ""]), lambda n: n % 2),
    "pair": (List(Text(), 2, pad="zeros"), lambda n: ["a"] * n),
    "raw/float64": (Raw("float64", ()), lambda n: n / 10),
    "raw/bfloat16": (Raw("bfloat16", (-1,)), lambda n: numbers(n)),
    "raw/keyed": (Raw("uint8", ("h", "w", 3), compression="zlib"), lambda n: numbers(n, 2, 3)),
    "raw/bands": (Stack(["red", "green"], Raw("uint16", 2)), lambda n: numbers(2, 2) + n),
    "raw/listed": (List(Raw("int8", 2)), lambda n: numbers(n, 2)),
    "raw/varying": (List(Tensor("float32", (-1, -1))), lambda n: [numbers(i, 2) for i in range(1, n + 1)]),
    "tensor": (Tensor("int32", (-1, 2)), lambda n: numbers(n, 2)),
    "steps/reward": (Sequence(Fixed("float32")), numbers),
    "steps/first": (Sequence(Fixed("int64", 2), 2, pad="edge"), lambda n: numbers(n, 2)),
    "steps/tokens": (Sequence(VarLen("int32")), lambda n: [numbers(i) for i in range(n)]),
    "steps/words": (Sequence(List(Text())), lambda n: [["w"] * i for i in range(n)]),
    "steps/pairs": (Sequence(List(Text(), 2)), lambda n: [["a", "b"]] * n),
}
DERIVED = {"bucket": Hash(5, key="image"), "length": Length(key="x"), "real": Mask(), "payload": Payload()}
ADDED = {
    "return": (Fixed("float32", key="stored elsewhere"), len),
    "note": (Text(), lambda steps: "x" * len(steps)),
    "weights": (Raw("float32", -1), lambda steps: numbers(len(steps))),
    "features/deep/kind": (Lookup(NAMES), lambda steps: len(steps) % 3),
    "steps/value": (VarLen("float32"), lambda steps: numbers(len(steps))),
    "steps/observation/state": (Raw("float64", (-1, 2)), lambda steps: numbers(len(steps), 2) / 10),
    "steps/tokens": (Sequence(VarLen("int32")), lambda steps: [numbers(i) for i in range(len(steps))]),
    "steps/cloud": (List(Raw("int8", (-1, 2))), lambda steps: [numbers(i, 2) for i in range(len(steps))]),
}


def from_specs(path):
    features = {name: spec for name, (spec, _) in OUTPUTS.items()}
    with tfrecord.Writer(path, features=features) as writer:
        writer.write_batch([{name: make(n) for name, (_, make) in OUTPUTS.items()} for n in range(4)])
    return tfrecord.Dataset(path, features | DERIVED), None


def with_added_keys(path):
    like, added = REAL / "classic", {name: spec for name, (spec, _) in ADDED.items()}
    ds = tfds.load(like, "train", features={"payload": Payload(), "steps/action": VarLen("float32", (-1, 2))})
    with tfrecord.Writer(path, features={"payload": Payload(), **added}) as writer:
        for episode in ds:
            values = {name: make(episode["steps/action"]) for name, (_, make) in ADDED.items()}
            writer.write({"payload": episode["payload"], **values})
    return tfrecord.Dataset(path, tfds.info(like).features | added)[::-1], like


CASES = {
    "from_specs": from_specs,
    "with_added_keys": with_added_keys,
    "like": lambda _: (tfds.load(REAL / "classic", "train[1:]"), REAL / "classic"),
    "unlike": lambda _: (tfds.load(REAL / "zoo", "train[:3]"), None),
}


def save(case, parent):
    """The Dataset, and the folder that it was saved in."""
    ds, like = CASES[case](parent / f"{case}.tfrecord")
    tfds.save(folder := parent / case / "1.2.3", {"train": ds, "test": ds[:1]}, like=like)
    return ds, folder


def read_side_files(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir() if "tfrecord" not in path.name}
