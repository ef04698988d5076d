"""How the folder 298a5e2 was filled, with that release installed.

The files in a release's folder stand for what users have stored, so they are never made again.
"""

import gzip
import json
import os
import pickle
from pathlib import Path

import numpy as np
from interface import interface

import tfrecord
from tfrecord import Bytes, BytesList, Fixed, Mask, Payload, Raw, RecordId, Sequence, Stack, VarLen

FEATURES = {
    "n": Fixed("int64"),
    "absent": Fixed("float16", (2,), default=[0.5, 1]),
    "pair": Stack(["n", "absent"], "int16", default=-1),
    "tokens": VarLen("int32"),
    "columns": VarLen("uint8", (1, -1), key="tokens"),
    "name": Bytes(),
    "note": Bytes("none"),
    "names": BytesList(1, key="name"),
    "raw": Raw("int16", (2,)),
    "shaped": Raw("uint8", "shape", key="raw"),
    "steps": Sequence(Fixed("float32"), key="absent"),
    "payload": Payload(),
    "id": RecordId(),
    "real": Mask(),
}


def write_data():
    for name, compression, numbers in (("plain", None, range(4)), ("gzip", "gzip", range(4, 7))):
        with tfrecord.Writer(name, compression) as writer:
            for n in numbers:
                raw = np.int16([n, -n]).tobytes()
                writer.write({"n": n, "tokens": range(n), "name": f"#{n}", "raw": raw, "shape": [2, 2]})
    damaged = bytearray(gzip.decompress(Path("gzip").read_bytes()))
    damaged[20] ^= 1
    Path("damaged").write_bytes(damaged)
    tfrecord.build_index("plain").save("plain.idx", format="dali")
    tfrecord.build_index(["plain", "gzip"]).save("set.tfidx")


def error_of(work):
    try:
        work()
    except tfrecord.TFRecordError as error:
        return error


def objects():
    ds = tfrecord.Dataset(["plain", "gzip", "damaged"], FEATURES, on_damage="skip", exclude=[2])
    batch = ds.read([5, 1, 7])
    index = tfrecord.build_index(["plain", "damaged"], verify=True, on_damage="skip")
    assert len(index.offsets) == 7  # which the pickle then holds too
    return {
        "specs": FEATURES,
        "dataset": ds,
        "indexed-datasets": [
            tfrecord.Dataset(["plain", "gzip"], index="set.tfidx", storage_options={"anon": True}),
            tfrecord.Dataset("plain", index=["plain.idx"]),
        ],
        "batch": batch,
        "location": ds.locate(5),
        "report": tfrecord.validate("damaged"),
        "index": index,
        "text-index": tfrecord.Index.load("plain.idx"),
        "errors": [error_of(lambda: ds[7]), error_of(lambda: tfrecord.Dataset("plain", {"x": Bytes()})[1])],
        "dali-kinds": [tfrecord.dali.int64, tfrecord.dali.string, tfrecord.dali.float32],
    }


if __name__ == "__main__":
    os.getcwd = lambda: "/proc/self/cwd"  # pickles hold the folder, which must mean something on any machine
    write_data()
    Path("interface.json").write_text(json.dumps(interface(["tfrecord", "tfrecord.dali"]), indent=1) + "\n")
    for name, value in objects().items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
