"""The shuffle, with so little memory that a few records need its buckets."""

import os
import random
from collections import Counter
from itertools import pairwise

import pytest

from tests.support import files
from tfrecord.scan import forward
from tfrecord.storage.streams import InMemory
from tfrecord.write import shuffle


@pytest.fixture
def shuffled(tmp_path):
    def run(payloads, seed):
        data, result = files.framed(payloads), []
        given = forward.read_sound("", InMemory(data), whole=False)
        for chunk in shuffle.arrange(
            given, len(payloads), len(data), shuffle.RandomOrder(seed), f"{tmp_path}/out"
        ):
            assert not os.listdir(tmp_path)
            joined = b"".join(chunk.pieces)
            result += [joined[begin + 12 : end - 4] for begin, end in pairwise(chunk.bounds)]
        return result

    return run


@pytest.mark.parametrize("memory", [1 << 20, 2 * (17 + shuffle.OVERHEAD)])
def test_every_order_is_as_likely(shuffled, monkeypatch, memory):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", memory)
    monkeypatch.setattr(shuffle, "BUCKETS", 2)
    counts = Counter(b"".join(shuffled([b"a", b"b", b"c", b"d"], seed)) for seed in range(720))
    assert len(counts) == 24
    assert sum((count - 30) ** 2 / 30 for count in counts.values()) < 49.7  # chi-squared, at 0.1%


def test_the_order_does_not_depend_on_how_the_records_arrive(shuffled, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", 2000)
    rng = random.Random(0)
    payloads = [b"%d " % n + bytes(rng.choice([0, 50, 50, 300, 3000])) for n in range(300)]
    usual = shuffled(payloads, 1)
    assert sorted(usual) == sorted(payloads)
    assert usual != shuffled(payloads, 2)
    monkeypatch.setattr(shuffle, "READ_SIZE", 200)
    for name in ("FIRST_READ_SIZE", "READ_SIZE", "MAX_COPIED_WHOLE"):
        monkeypatch.setattr(forward, name, 200)
    assert shuffled(payloads, 1) == usual


def test_a_bucket_that_comes_back_damaged_is_an_error(shuffled, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", 0)
    pread = os.pread
    monkeypatch.setattr(
        os, "pread", lambda *arguments: (data := pread(*arguments)) and files.flipped(data, 12)
    )
    with pytest.raises(OSError, match="came back damaged"):
        shuffled([b"a", b"b"], 0)
