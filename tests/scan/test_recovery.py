"""Damage a sound file, and check exactly which bytes are lost."""

import gzip
import random
import struct
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord
from tests.support import files
from tests.support.files import flipped, frame, framed, header, spans
from tfrecord import _native
from tfrecord.scan import scanner
from tfrecord.storage import Storage
from tfrecord.storage.streams import Source

PAYLOADS = [b"first record", b"", b"the third is a little longer", b"4", b"and the last"]
DATA, AT = framed(PAYLOADS), files.boundaries(PAYLOADS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def damage_in(path, data):
    path.write_bytes(data)
    return tfrecord.validate(path).damage


def test_a_flipped_bit_anywhere_is_reported_at_its_record(path):
    for record, (begin, end) in enumerate(pairwise(AT)):
        for offset in range(begin, end):
            kind = "length_crc" if offset < begin + 12 else "data_crc"
            for bit in (0, offset % 8, 7):
                assert spans(damage_in(path, flipped(DATA, offset, bit))) == [(kind, begin, end, record)]
            with pytest.raises(tfrecord.DamageError) as raised:
                list(tfrecord.Dataset(path))
            assert spans([raised.value.damage]) == [(kind, begin, end, record)]


def test_a_cut_anywhere_inside_a_record_is_reported_at_that_record(path):
    for record, (begin, end) in enumerate(pairwise(AT)):
        assert damage_in(path, DATA[:begin]) == []
        for size in range(begin + 1, end):
            assert spans(damage_in(path, DATA[:size])) == [("truncated", begin, size, record)]


def test_a_data_crc_message_gives_both_crcs_and_tensorflows_offset(path):
    (damage,) = damage_in(path, flipped(DATA, AT[2] + 12))
    for crc in (files.masked(PAYLOADS[2]), files.masked(flipped(PAYLOADS[2], 0))):
        assert f"{struct.unpack('<I', crc)[0]:#010x}" in damage.message
    assert f"offset {AT[2] + 12}" in damage.message


MIDDLE = AT[2] + 20


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (DATA[:MIDDLE] + b"+++" + DATA[MIDDLE:], [("data_crc", AT[2], AT[3] + 3, 2)]),
        (DATA[:MIDDLE] + DATA[MIDDLE + 5 :], [("data_crc", AT[2], AT[3] - 5, 2)]),
        (b"junk!" + DATA, [("length_crc", 0, 5, 0)]),
        (DATA[: AT[2]] + b"?" + DATA[AT[2] :], [("length_crc", AT[2], AT[2] + 1, 2)]),
        (DATA + b"trailing rubbish", [("length_crc", AT[5], AT[5] + 16, 5)]),
        (header(1 << 62) + DATA, [("truncated", 0, 12, 0)]),
        (header(2**64 - 8) + DATA, [("truncated", 0, 12, 0)]),
        (
            flipped(flipped(DATA, MIDDLE), AT[3] + 12),
            [("data_crc", AT[2], AT[3], 2), ("data_crc", AT[3], AT[4], 3)],
        ),
    ],
)
def test_only_the_damaged_bytes_are_lost(path, data, expected):
    assert spans(damage_in(path, data)) == expected
    assert spans(damage_in(path, gzip.compress(data))) == expected


@pytest.mark.parametrize(("begin", "kind", "record"), [(AT[1], "length_crc", 1), (AT[0] + 15, "data_crc", 0)])
def test_a_zero_filled_range_is_one_entry(path, begin, kind, record):
    (damage,) = damage_in(path, DATA[:begin] + bytes(AT[4] - begin) + DATA[AT[4] :])
    assert spans([damage]) == [(kind, AT[record], AT[4], record)]
    assert "zeros" in damage.message


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("piece_size", [40, 131, 1000])
def test_files_inside_payloads_read_right_with_any_thread_count(path, monkeypatch, threads, piece_size):
    monkeypatch.setattr(scanner, "PIECE_SIZE", piece_size)
    payloads = [framed([DATA] * (number % 4)) for number in range(40)]
    with Storage().open(str(files.write(path, payloads))) as file:
        for verify in (False, True):
            scan = scanner.scan_file(file, scanner.ScanOptions(verify=verify, threads=threads))
            assert (scan.boundaries.tolist(), scan.damage) == (files.boundaries(payloads), [])


@pytest.mark.parametrize("odd_size", [0, 1 << 19, (1 << 19) + 1])
def test_a_wrong_guess_that_large_records_are_of_one_size_changes_nothing(path, monkeypatch, odd_size):
    monkeypatch.setattr(scanner, "PIECE_SIZE", 700_000)
    nested = frame(b"") * (1 << 15)  # it has a sound header at every multiple of 16
    payloads = [nested] * 3 + [bytes(odd_size)] + [bytes(4) + nested[:-4]] * 4
    with Storage().open(str(files.write(path, payloads))) as file:
        scan = scanner.scan_file(file, scanner.ScanOptions(threads=3))
    assert (scan.boundaries.tolist(), scan.damage) == (files.boundaries(payloads), [])


def test_a_payload_full_of_records_is_one_record_even_when_it_fails_its_crc(path):
    data = flipped(frame(DATA), 12 + 14) + frame(b"next")
    assert spans(damage_in(path, data)) == [("data_crc", 0, len(DATA) + 16, 0)]


class Counting(Source):
    def __init__(self, data):
        self.data, self.size, self.bytes_read = data, len(data), 0

    def pieces(self, offset, size):
        self.bytes_read += size
        return [self.data[offset : offset + size]]


@pytest.mark.parametrize("between", [b"", frame(b"intact")], ids=["one search", "many searches"])
def test_recovery_reads_an_amount_linear_in_the_file(between):
    def bytes_read(count):
        step = 12 + len(between)
        data = b"".join(header((count - number) * step + 3000) + between for number in range(count))
        source = Counting(b"?" + data + b"\xff" * 4000)
        scan = _native.scan(source, True, False, False, 0, 1, 1, None)
        assert scan.records - scan.flaw_count == (count if between else 0)
        return source.bytes_read

    assert bytes_read(8000) < 5 * bytes_read(2000)


def vandalise(data, random):
    at, size = random.randrange(len(data) + 1), random.choice([1, 2, 5, 16, 40, 300])
    new, replaced = random.choice(
        [
            (bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1]), 1),
            (random.randbytes(size), 0),
            (b"", size),
            (bytes(size), size),
            (b"", len(data) if random.random() < 0.2 else 1),
        ]
    )
    data[at : at + replaced] = new


@settings(max_examples=400)
@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([bytes, gzip.compress]))
def test_random_damage(tmp_path_factory, seed, acts, compress):
    chance = random.Random(seed)
    payloads = [bytes([n]) + chance.randbytes(chance.choice([0, 3, 30, 200, 5000])) for n in range(25)]
    data = bytearray(framed(payloads))
    for _ in range(acts):
        vandalise(data, chance)
    path = tmp_path_factory.mktemp("random") / "data"
    path.write_bytes(compress(data))

    index = tfrecord.build_index(path, verify=True, on_damage="skip")
    assert index.offsets.tolist() == tfrecord.build_index(path, on_damage="skip").offsets.tolist()
    assert index.damage == tfrecord.validate(path).damage

    returned = list(tfrecord.Dataset(path, on_damage="skip", max_damaged=len(data)))
    assert set(returned) <= set(payloads)
    places = [(data.find(frame(payload)), len(payload) + 16) for payload in returned]
    pieces = sorted(
        [(at, at + size) for at, size in places] + [(each.offset, each.end) for each in index.damage]
    )
    assert [0, *(end for _, end in pieces)] == [*(begin for begin, _ in pieces), len(data)]

    def is_one_record(damage):
        framing = header(max(0, damage.end - damage.offset - 16))
        return damage.kind == "data_crc" and data[damage.offset : damage.offset + 12] == framing

    for payload in set(payloads) - set(returned):
        at = data.find(frame(payload))
        assert at < 0 or any(each.offset < at < each.end and is_one_record(each) for each in index.damage)
