"""Reading forward gives what an index of the same bytes gives, whatever the damage."""

import gzip
import random
import zlib

import pytest

import tfrecord
from tests.support import files
from tfrecord.scan import forward
from tfrecord.scan.scanner import ScanOptions, scan_file
from tfrecord.storage import Storage
from tfrecord.storage.files import File
from tfrecord.storage.streams import ReadAhead


def in_members(data):
    return b"".join(gzip.compress(data[at : at + 700]) for at in range(0, len(data), 700))


def spoiled(data, rng):
    at, size = rng.randrange(len(data)), rng.randrange(1, 200)
    before, after = data[:at], data[at + size :]
    return (
        rng.choice([data, files.flipped(data, at), before, before + after, before + bytes(size) + after])
        or b"\0"
    )


def split(content):
    content = list(content)
    chunks = [each for each in content if isinstance(each, forward.Chunk)]
    records = [
        (number, offset, bytes(payload)) for each in chunks for number, offset, payload in each.records()
    ]
    return records, [each for each in content if isinstance(each, tfrecord.Damage)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress, in_members])
def test_it_agrees_with_the_index(tmp_path, monkeypatch, compress):
    rng = random.Random(0)
    for trial in range(60):
        for name in ("FIRST_READ_SIZE", "READ_SIZE", "MAX_COPIED_WHOLE"):
            monkeypatch.setattr(forward, name, rng.choice([17, 100, 1000, 1 << 20]))
        data = files.framed(rng.randbytes(rng.choice([0, 5, 84, 87, 400])) for _ in range(20))
        path = tmp_path / str(trial)
        path.write_bytes(spoiled(compress(spoiled(data, rng)), rng))
        index = tfrecord.build_index(path, verify=True, on_damage="skip")
        index.save(f"{path}.tfidx")
        damaged = {each.record for each in index.damage if each.end > each.offset}
        ds = tfrecord.Dataset(path, on_damage="skip", max_damaged=10_000)
        expected = [(n, index.offsets[n], ds[n]) for n in range(len(index)) if n not in damaged]
        with Storage().open(str(path)) as file:
            assert split(forward.read_forward(file)) == (expected, index.damage)
            chunks = forward.read_scanned(file, scan_file(file, ScanOptions(verify=True)))
            copied = b"".join(bytes(piece) for chunk in chunks for piece in chunk.pieces)
            assert copied == files.framed(payload for _, _, payload in expected)
        with open(path, "rb") as pipe:
            records, damage = split(forward.read_pipe("-", pipe.fileno()))
        assert (records, bool(damage)) == (expected[: len(records)], bool(index.damage))
        assert len(records) >= min([len(expected), *(each.record for each in index.damage)])


class Garbling(File):
    """Flips a bit in the reads that have these numbers. A scan gets the true bytes."""

    path, stamp = "a", 0

    def __init__(self, data, bad_reads):
        self.size, self._data, self._bad_reads, self._reads = len(data), data, bad_reads, 0

    def read(self, offset, size):
        self._reads += size > 1000
        is_bad = size > 1000 and self._reads in self._bad_reads
        return (files.flipped(self._data, 35) if is_bad else self._data)[offset : offset + size]

    def for_scan(self):
        sound = Garbling(self._data, ())
        return ReadAhead(sound), sound.read

    def close(self):
        pass


def test_a_bad_read_is_no_damage_but_bytes_that_keep_changing_are_an_error(caplog):
    data = files.framed([b"first", b"second"])
    assert split(forward.read_forward(Garbling(data, [1]))) == ([(0, 0, b"first"), (1, 21, b"second")], [])
    assert "passed them when read again" in caplog.text
    with pytest.raises(OSError, match="different when it was read again"):
        list(forward.read_forward(Garbling(data, range(100))))


def test_what_is_copied_is_checked_again_and_a_bad_read_is_mended():
    data = files.framed([b"first", b"second"])
    scan = scan_file(Garbling(data, ()), ScanOptions(verify=True))
    assert b"".join(chunk.data for chunk in forward.read_scanned(Garbling(data, [1]), scan)) == data
    with pytest.raises(OSError, match="different when it was read again"):
        list(forward.read_scanned(Garbling(data, [1, 2]), scan))
