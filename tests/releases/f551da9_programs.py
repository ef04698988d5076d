"""What the recorder of f551da9 and its tests both build. An upgrade step may be applied here."""

from pathlib import Path

import tfrecord
from tfrecord import Fixed, Length, List, Mask, Raw, RecordId, Sequence, Stack, Tensor, Text, VarLen

TFDS = Path(__file__).parents[1] / "tfds" / "real"
NUMBERS = {"n": Fixed("int64")}
FEATURES = {
    **NUMBERS,
    "tokens": VarLen("int32"),
    "length": Length(key="tokens"),
    "text": Text(),
    "words": List(Text()),
    "raw": Raw("int16", (2,), compression="zlib"),
    "tensor": Tensor("float32", (1, 2)),
    "bands": Stack(["red", "green"], Fixed("float32", (2,))),
    "steps": Sequence(Fixed("int64", (2,))),
    "id": RecordId(),
    "real": Mask(),
}


def datasets():
    first, second, shards = (tfrecord.Dataset(path, NUMBERS) for path in ("plain", "gzip", "part@3"))
    files = tfrecord.Dataset(["plain", "gzip", "part@3"], NUMBERS)
    train, val, test = files.split([0.6, 0.2, 0.2], seed=3, by="position")
    weighted = tfrecord.mix([first, second], weights=[0.75, 0.25], length=40)
    return {
        "plain": first,
        "gzip": second,
        "files": files,
        "slice": files[5:80:3],
        "listed": files.select([70, 3, 3, 41, 12, 88, 0, 35, 36, 9, 50, 64]),
        "train": train,
        "val": val,
        "test": test,
        "part of a part": train.split([0.5, 0.5], by="position")[1],
        "joined": tfrecord.mix([second, first]),
        "weighted": weighted,
        "slice of weighted": weighted[::2],
        "nested": tfrecord.mix([weighted, shards[:20]], weights=[0.5, 0.5]),
    }


def loader(ds, arguments):
    return tfrecord.Loader(ds, 4, threads=1, **arguments)


def plain(batches):
    return [batch["n"].tolist() for batch in batches]
