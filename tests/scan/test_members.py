"""Damage in files of several gzip members or zlib streams, and telling such files from plain ones."""

import contextlib
import dataclasses
import gzip
import itertools
import os
import random
import struct
import zlib

import pytest

import tfrecord
from tests.support import files, wire
from tests.support.files import flipped, framed, spans
from tfrecord.inflate.seek import SeekPoints

TRIALS = int(os.environ.get("TFRECORD_TRIALS", 250))
MAKERS = {
    "text": lambda rng, size: " ".join(str(rng.randrange(9999)) for _ in range(size // 5)).encode(),
    "random": lambda rng, size: rng.randbytes(size),
    "repetitive": lambda rng, size: bytes(size),
}


def compressed(codec, data, level=6):
    deflater = zlib.compressobj(level, wbits=31 if codec == "gzip" else 15)
    return deflater.compress(data) + deflater.flush()


def spoiled(rng, member):
    at = rng.choice((rng.randrange(12), rng.randrange(len(member)), len(member) - rng.randint(1, 9)))
    length = rng.choice((1, 16, 5000))
    return rng.choice(
        (
            member[: max(at, 1)],
            member[:at] + member[at + length :],
            member[:at] + bytes(len(member[at : at + length])) + member[at + length :],
            flipped(member, at, rng.randrange(8)),
        )
    )


@pytest.mark.parametrize("codec", ["gzip", "zlib"])
def test_every_record_of_an_untouched_member_is_recovered(tmp_path, codec):
    for seed in (*range(TRIALS // 4), 105, 3153, 4426):  # in those, a cut member falls into step with another
        rng, path, index = random.Random(seed), tmp_path / f"{seed}", tmp_path / "index"
        make, size, level = (
            MAKERS[rng.choice(list(MAKERS))],
            rng.choice((10, 100, 1500)),
            rng.choice((0, 1, 6)),
        )
        count, spread = rng.choice((1, 3, 30)), rng.choice((1, 1, 20))
        payloads = [b"%6d" % n + make(rng, size + rng.randrange(spread)) for n in range(5 * count)]
        groups = [payloads[at : at + count] for at in range(0, len(payloads), count)]
        members = [compressed(codec, framed(group), level) for group in groups]
        path.write_bytes(b"".join(members))
        tfrecord.build_index(path).save(index)
        touched = rng.sample(range(5), rng.choice((1, 1, 2)))
        path.write_bytes(
            b"".join(spoiled(rng, each) if n in touched else each for n, each in enumerate(members))
        )

        ds = tfrecord.Dataset(path, on_damage="skip", max_damaged=1000)
        read, report = list(ds), tfrecord.validate(path)
        assert {each for n, group in enumerate(groups) if n not in touched for each in group} <= set(read), (
            seed
        )
        assert read == sorted(set(read) & set(payloads)), seed
        assert report.records == len(read), seed
        assert report.ok <= (
            len(read) == len(payloads) or path.stat().st_size in ends_of(members, touched)
        ), seed

        for record in rng.sample(range(len(payloads)), 3):
            with contextlib.suppress(tfrecord.DamageError):
                assert tfrecord.Dataset(path, index=index)[record] == payloads[record], seed


def ends_of(members, touched):
    """The sizes that the file has if whole members are gone, which leaves no trace."""
    total, sizes = sum(map(len, members)), [len(members[n]) for n in touched]
    return {total - sum(sizes), *(total - size for size in sizes)}


@pytest.mark.parametrize("has_seek_points", [True, False])
def test_a_flip_that_shifts_whole_records_gives_none_under_anothers_id(tmp_path, has_seek_points):
    rng, path = random.Random(0), tmp_path / "data"
    payloads = [b"%016d" % rng.randrange(4) for _ in range(60_000)]
    stored = gzip.compress(framed(payloads))
    path.write_bytes(stored)
    index = tfrecord.build_index(path)
    if not has_seek_points:
        index._files = [dataclasses.replace(index._files[0], seek_points=SeekPoints())]
    index.save(tmp_path / "index")

    def shifts(data):
        with contextlib.suppress(zlib.error):
            moved = len(zlib.decompressobj(-15).decompress(data[10:])) - 32 * len(payloads)
            return moved != 0 and moved % 32 == 0

    assert len(stored) > 20_000  # so that the fingerprint samples it
    flips = (flipped(stored, at, bit) for at in range(4200, 5000) for bit in range(8))
    shifting = list(itertools.islice(filter(shifts, flips), 3))
    assert shifting
    for data in shifting:
        path.write_bytes(data)
        ds = tfrecord.Dataset(path, index=tmp_path / "index")
        with pytest.raises(tfrecord.DamageError, match="the data file is at fault"):
            ds[30_000]


def test_a_cut_member_and_repair_agree(tmp_path, cli):
    groups = [[random.Random(10 * k + n).randbytes(1000) for n in range(10)] for k in range(3)]
    members = [gzip.compress(framed(group)) for group in groups]
    (tmp_path / "bad").write_bytes(members[0][:2500] + members[1] + members[2])
    assert cli("repair", "bad", "good").status == 1
    assert list(tfrecord.Dataset("good")) == groups[0][:2] + groups[1] + groups[2]


def test_a_compressed_file_inside_a_payload_is_no_member(tmp_path):
    payloads = [b"first" * 99, gzip.compress(framed([b"inner"])), b"last"]
    stored = compressed("gzip", framed(payloads), level=0)
    (tmp_path / "data").write_bytes(flipped(stored, 100))
    assert list(tfrecord.Dataset(tmp_path / "data", on_damage="skip")) == payloads[1:]
    files.flip(files.write(tmp_path / "plain", payloads), 1)
    assert list(tfrecord.Dataset(tmp_path / "plain", on_damage="skip")) == payloads[1:]


def test_a_gzip_file_with_a_record_header_where_a_plain_one_would_have_its_second(tmp_path):
    """Read as a length, gzip's first bytes are 559,903."""
    rng, second = random.Random(0), 0x088B1F + 16
    large, rest = rng.randbytes(second), [rng.randbytes(2000) for _ in range(9)]

    def stored(size):
        return compressed("gzip", framed([large[:size], *rest]), level=0)

    size = second - 1000
    size += second - stored(size).index(files.frame(rest[0])[:20])
    assert stored(size)[second:].startswith(files.header(2000))
    (tmp_path / "data").write_bytes(stored(size))
    assert list(tfrecord.Dataset(tmp_path / "data")) == [large[:size], *rest]


def test_a_gzip_header_that_passes_for_a_records(tmp_path):
    """The time is chosen so that the CRC of the first eight bytes is the next four."""
    stored = gzip.compress(framed([b"payload"]), mtime=0)

    def crc_with(time):
        return files.crc32c(stored[:4] + struct.pack("<I", time))

    rotated = (int.from_bytes(stored[8:12], "little") - 0xA282EAD8) & 0xFFFFFFFF
    missing, basis = ((rotated << 15 | rotated >> 17) & 0xFFFFFFFF) ^ crc_with(0), []
    for time in (1 << bit for bit in range(32)):  # Gaussian elimination, since a CRC is linear
        effect = crc_with(time) ^ crc_with(0)
        for other_effect, other_time in basis:
            effect, time = min((effect, time), (effect ^ other_effect, time ^ other_time))
        basis.append((effect, time))
    time = 0
    for effect, part in basis:
        missing, time = min((missing, time), (missing ^ effect, time ^ part))
    stored = stored[:4] + struct.pack("<I", time) + stored[8:]
    assert stored[8:12] == files.masked(stored[:8])
    (tmp_path / "data").write_bytes(stored)
    assert list(tfrecord.Dataset(tmp_path / "data")) == [b"payload"]


def test_an_offset_in_a_compressed_file_says_what_it_counts(tmp_path):
    content = flipped(framed([bytes(1000), b"\xff"]), 1028)
    (tmp_path / "data").write_bytes(gzip.compress(content))
    (damage,) = tfrecord.validate(tmp_path / "data").damage
    assert spans([damage]) == [("data_crc", 1016, 1033, 1)]
    assert "counts uncompressed bytes" in damage.message
    with pytest.raises(tfrecord.DamageError) as caught:
        tfrecord.Dataset(tmp_path / "data")[1]
    assert caught.value.damage == damage


def snappy_block(data):
    literals = (data[at : at + 60] for at in range(0, len(data), 60))
    return wire.varint(len(data)) + b"".join(bytes([len(each) - 1 << 2]) + each for each in literals)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data, block: struct.pack(">II", len(data), len(block)) + block,
        lambda data, block: struct.pack(">I", len(block)) + block,
        lambda data, block: b"\xff\x06\0\0sNaPpY" + block,
    ],
    ids=["Hadoop", "TensorFlow", "framed"],
)
@pytest.mark.parametrize("size", [4, 500])
def test_snappy_is_named(tmp_path, wrap, size):
    data = framed([bytes([n]) * size for n in range(30)])
    (tmp_path / "data").write_bytes(wrap(data, snappy_block(data)))
    with pytest.raises(tfrecord.DamageError, match=r"not_tfrecord.*Snappy"):
        tfrecord.Dataset(tmp_path / "data")
