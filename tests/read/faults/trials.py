"""Reads through storage that fails, in every way there is to read. test_faults.py runs this.

usage: trials.py FOLDER STORAGE FIRST_SEED COUNT
"""

import ctypes
import gzip
import logging
import mmap
import os
import random
import sys
import warnings
import zlib
from collections import Counter
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

import tfrecord
from tests.support import files, wire
from tfrecord import Dataset, Fixed, Loader, Mask, Raw, RecordId
from tfrecord.read.gather import Gatherer
from tfrecord.storage.remote import connection

FLIP, SHORT, ERROR = range(3)
LASTING = 1 << 40
RECORDS = 12
CODECS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, 1),
    "zlib": lambda data: zlib.compress(data, 1),
}


class Fault:
    """The same interface as the shim's, for storage that is written in Python."""

    offset, spared, left = -1, 0, 0

    def set_fault(self, _, offset, kind, spared, count):
        self.offset, self.kind, self.spared, self.left = offset, kind, spared, count

    def faults_left(self):
        return self.left

    def strikes(self):
        self.spared -= 1
        if self.spared >= 0 or self.left <= 0:
            return False
        self.left -= 1
        return True


def local_reads():
    os.environ["TFRECORD_MMAP"] = "0"
    shim = ctypes.CDLL(None)
    shim.set_fault.argtypes, shim.faults_left.restype = [ctypes.c_long] * 5, ctypes.c_long
    return shim, str


def local_maps():
    """A map has no read to spoil, so the byte itself is wrong for as long as a batch is gathered."""
    fault, read_local, maps = Fault(), Gatherer._read_local, {}

    def spoiled(self, *arguments):
        path = self._table.paths[0]
        if not fault.strikes():
            return read_local(self, *arguments)
        maps[path][fault.offset] ^= 4
        try:
            return read_local(self, *arguments)
        finally:
            maps[path][fault.offset] ^= 4

    def name(path):
        with open(path, "r+b") as file:
            maps[str(path)] = view = mmap.mmap(file.fileno(), 0)
        view[:] = view[:]  # so that its change time moves now, and not later
        return str(path)

    Gatherer._read_local = spoiled
    return fault, name


def remote():
    fault = Fault()

    class Faulty(LocalFileSystem):
        protocol = "faulty"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("faulty://")

        def cat_file(self, path, start=None, end=None, **_):
            data, at = super().cat_file(path, start, end), fault.offset - start
            if path.endswith("idx") or not 0 <= at < len(data) or not fault.strikes():
                return data
            if fault.kind == ERROR:
                raise ConnectionResetError
            return data[:at] if fault.kind == SHORT else files.flipped(data, at, 2)

    fsspec.register_implementation("faulty", Faulty)
    connection.PAUSES = (0, 0)
    return fault, lambda path: f"faulty://{path}"


def batches(shuffle):
    return lambda ds, _: Loader(ds, 5, shuffle=shuffle, threads=1)


WAYS = {
    "repeated ids": lambda ds, rng: [ds.read([*rng.sample(range(RECORDS), RECORDS), *range(RECORDS)])],
    "one by one": lambda ds, _: (ds[n] for n in range(RECORDS)),
    "iteration": lambda ds, _: ds,
    "in order": batches(False),
    "shuffled": batches(True),
    "blocks": batches("blocks"),
}


def ids_read(batches, strings, may_shift):
    """Each row that comes out must be the record that it claims to be."""
    ids = set()
    for batch in batches:
        rows = [each.reshape(-1).tolist() for each in (batch["id"], batch["n"], batch["real"])]
        for record_id, n, real, string in zip(*rows, batch["x"].reshape(len(rows[0]), -1), strict=True):
            assert string.tobytes() == strings[n]
            assert record_id == n or may_shift
            ids.update([n] * real)
    return ids


class Noted(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


def trial(seed, folder, storage, fault, name, noted):
    rng = random.Random(seed)
    by_map = storage == "local_maps"
    codec, size = "none" if by_map else rng.choice(list(CODECS)), rng.choice((40, 3000, 70_000))
    strings = [bytes([n]) * (size // 2) + rng.randbytes(size // 2) for n in range(RECORDS)]
    payloads = [wire.example(n=wire.integers(n), x=wire.strings(each)) for n, each in enumerate(strings)]
    path = files.write(folder / f"{seed}", payloads, CODECS[codec])
    url, features = (
        name(path),
        {"n": Fixed("int64"), "x": Raw("uint8", size), "id": RecordId(), "real": Mask()},
    )

    kind, is_passing = FLIP if by_map else rng.choice((FLIP, FLIP, SHORT, ERROR)), rng.random() < 0.6
    framing = rng.choice(files.boundaries(payloads)) + rng.randrange(-4, 12)
    offset = (framing if rng.random() < 0.5 else rng.randrange(1 << 30)) % path.stat().st_size
    way, on_damage, at_opening = rng.choice(list(WAYS)), rng.choice(("raise", "skip")), rng.random() < 0.5

    def set_fault(count):
        fault.set_fault(path.stat().st_ino, offset, kind, rng.randrange(4) if at_opening else 0, count)

    def open_and_read():
        if not at_opening:
            Dataset(url)
        else:
            set_fault(1 if is_passing else LASTING)
        ds = Dataset(url, features, on_damage=on_damage)
        if not at_opening:
            ds[0]
            set_fault(1 if is_passing else LASTING)
        # Damage that is there when a file is indexed counts as one record, however many it holds.
        return ds, ids_read(WAYS[way](ds, rng), strings, at_opening and not is_passing)

    noted.messages.clear()
    try:
        ds, ids = open_and_read()
    except (tfrecord.TFRecordError, OSError, IndexError) as error:
        is_warranted = not is_passing or (kind != FLIP and isinstance(error, OSError))
        is_located = (
            path.name in str(error) or isinstance(error, IndexError) or "none can stand" in str(error)
        )
        if not (is_warranted and is_located):
            raise
        outcome = "raised"
    else:
        assert len(ids) == RECORDS or (ds.damage and on_damage == "skip" and not is_passing)
        assert not (is_passing and ds.damage)
        logged = any("passed them when read again" in each for each in noted.messages)
        if is_passing and kind == FLIP and codec == "none" and not at_opening:
            assert logged or way not in ("repeated ids", "iteration")  # which read only what they use
        outcome = "skipped" if ds.damage else "logged" if logged else "unharmed"
    set_fault(0)
    ds = Dataset(url, features)  # nothing of the fault has been kept
    assert len(ids_read(ds, strings, False)) == RECORDS
    return outcome


def main(folder, storage, first, count):
    warnings.simplefilter("ignore")
    logging.getLogger("tfrecord").addHandler(noted := Noted())
    fault, name = globals()[storage]()
    outcomes = Counter()
    for seed in range(int(first), int(first) + int(count)):
        print(f"seed {seed}", file=sys.stderr)
        outcomes[trial(seed, Path(folder), storage, fault, name, noted)] += 1
    print(*outcomes)


if __name__ == "__main__":
    main(*sys.argv[1:])
