"""A large Raw string is read straight into its output, on a guess that the decoder has to confirm."""

import gzip
import random

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.wire import entry, example, integers, strings
from tfrecord import Dataset, Fixed, Raw

SIZE = 300_001
FEATURES = {"n": Fixed("int64"), "x": Raw("uint8", SIZE)}
STRINGS = [random.Random(n).randbytes(SIZE) for n in range(6)]
DECOY = strings(wire.tag(1, 2) + wire.varint(SIZE))

PAYLOADS = [
    example(n=integers(0), x=strings(STRINGS[0])),
    example(x=strings(STRINGS[1]), n=integers(1)),
    example(decoy=DECOY, x=strings(STRINGS[2]), n=integers(2)),
    example(n=integers(3), x=wire.field(1, wire.field(1, STRINGS[3], length_size=5))),
    wire.field(
        1, entry("x", strings(STRINGS[0])) + entry("x", strings(STRINGS[4])) + entry("n", integers(4))
    ),
    example(n=integers(5), x=strings(STRINGS[5]) + wire.field(9, b"unknown")),
]


def check(batch, ids):
    assert batch["n"].tolist() == ids
    assert list(map(bytes, batch["x"])) == [STRINGS[n] for n in ids]


@pytest.fixture
def paths(tmp_path):
    return [files.write(tmp_path / "a", PAYLOADS[:1]), files.write(tmp_path / "b", PAYLOADS[1:])]


def test_usual_records_are_not_copied_twice(paths):
    fetcher = Dataset(paths, FEATURES).__tfrecord__().reader()
    records = fetcher.gather(np.array([1, 0, 1]))
    output, holes = records.bypass
    assert holes.min() > 0
    batch = fetcher.decoder.decode(records)
    assert np.shares_memory(batch["x"], output)
    check(batch, [1, 0, 1])


@pytest.mark.parametrize("ids", [[1, 2, 0], [3, 0], [0, 4], [5, 1], []])
def test_a_wrong_guess_changes_no_value(paths, ids):
    check(Dataset(paths, FEATURES).read(ids), ids)


def test_compressed_files_and_other_readers_of_the_string(tmp_path, paths):
    check(Dataset(files.write(tmp_path / "z", PAYLOADS, gzip.compress), FEATURES).read([1, 0]), [1, 0])
    for spec, expected in ((tfrecord.Bytes(key="x"), STRINGS[0]), (tfrecord.Payload(), PAYLOADS[0])):
        assert bytes(Dataset(paths, {**FEATURES, "also": spec})[0]["also"]) == expected


@pytest.mark.parametrize("offset", [20, 100_000, 290_000, len(PAYLOADS[1]) + 11])
def test_damage_before_in_and_after_the_string(paths, offset):
    files.flip(paths[1], offset)
    with pytest.raises(tfrecord.DamageError, match="data_crc"):
        Dataset(paths, FEATURES)[1]
    check(Dataset(paths, FEATURES, on_damage="skip").read([1, 0]), [0])


def test_padding(paths):
    (batch,) = tfrecord.Loader(Dataset(paths[0], FEATURES), 3, last_batch="pad")
    check(batch, [0, 0, 0])
