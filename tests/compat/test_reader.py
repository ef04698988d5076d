"""What the reader does beyond the other package, and where it differs from it."""

import copy
import gzip
import pickle
import random
import zlib
from itertools import islice

import numpy as np
import pytest

import tfrecord
from tests.compat.programs import shown
from tests.support import files, wire
from tests.support.oracle import parse
from tfrecord.compat import rows, stream
from tfrecord.compat.messages import KINDS
from tfrecord.scan import forward

PAYLOADS = wire.numbered(30)
BOUNDS = files.boundaries(PAYLOADS)


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(forward, "FIRST_READ_SIZE", 40)
    monkeypatch.setattr(forward, "READ_SIZE", 700)
    files.write("data", PAYLOADS)


@pytest.fixture
def small_is_large(monkeypatch):
    """Gives a list, to which each block that is read with its strings apart adds them."""
    apart, strings = [], stream.Block.strings
    monkeypatch.setattr(stream, "MIN_STRING_SIZE", 2)
    monkeypatch.setattr(stream, "MIN_RECORD_SIZE", 0)
    monkeypatch.setattr(stream, "PEEK_SIZE", 1)
    monkeypatch.setattr(stream, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(
        stream.Block, "strings", lambda *given: apart.extend(given[0].apart) or strings(*given)
    )
    return apart


def numbers(*arguments, **options):
    return [int(record["n"][0]) for record in tfrecord.tfrecord_loader(*arguments, **options)]


def write_index(offsets):
    np.savetxt("index", [(offset, 16) for offset in offsets], "%d")
    return "index"


def until_failure(records):
    taken = []
    with pytest.raises(tfrecord.DamageError) as raised:
        taken.extend(map(bytes, records))
    assert isinstance(raised.value, RuntimeError)
    return taken, raised.value.damage


def random_payload(rng, oddness):
    def feature(kind):
        count = rng.choice([0, 1, 1, 3])
        return [
            wire.integers(*(rng.getrandbits(64) for _ in range(count))),
            wire.floats(*(rng.random() for _ in range(count))),
            wire.strings(*(rng.randbytes(rng.randrange(3)) for _ in range(count))),
            b"",
        ][rng.randrange(4) if rng.random() < oddness else kind]

    def keys(usual):
        return [
            (kind, key) for kind, key in enumerate(usual + "?") if (rng.random() < oddness) == (key == "?")
        ]

    lists = {key: [feature(kind) for _ in range(rng.randrange(8))] for kind, key in keys("xyz")}
    return wire.example({key: feature(kind) for kind, key in keys("abc")}) + wire.feature_lists(**lists)


@pytest.mark.parametrize(
    "descriptions",
    [(None, None), (["c", "a"], ["z"]), ({"a": "int", "b": "float"}, {"x": "int", "z": "byte"})],
)
@pytest.mark.parametrize("oddness", [0, 0.02, 0.3])
@pytest.mark.parametrize("is_large", [False, True])
def test_native_decoding_gives_what_protobuf_gives(descriptions, oddness, is_large, request):
    apart = request.getfixturevalue("small_is_large") if is_large else []
    rng, payloads, expected = random.Random(0), [], []
    for _ in range(150):
        message = parse(payload := random_payload(rng, oddness))
        halves = zip((message.context, message.feature_lists), descriptions, strict=True)
        try:
            expected.append(tuple(tfrecord.extract_feature_dict(*half, KINDS) for half in halves))
            payloads.append(payload)
        except (KeyError, TypeError) as error:
            with pytest.raises(
                type(error), match=f"odd: the record at offset {files.boundaries(payloads[-2:])[-1]}"
            ):
                list(
                    tfrecord.sequence_loader(
                        files.write("odd", [*payloads[-2:], payload]), None, *descriptions
                    )
                )
    assert len(payloads) > 5
    files.write("data", payloads)
    assert shown(list(tfrecord.sequence_loader("data", None, *descriptions))) == shown(expected)
    contexts = [context for context, _ in expected]
    assert shown(list(tfrecord.example_loader("data", None, descriptions[0]))) == shown(contexts)
    assert bool(apart) == is_large


@pytest.mark.parametrize("description", [None, ["n"], {"n": "int", "empty": "float"}])
def test_records_that_are_alike_are_not_parsed_by_protobuf(description, monkeypatch):
    parsed, parse_one = [], rows._parse
    monkeypatch.setattr(rows, "_parse", lambda *arguments: parsed.append(1) or parse_one(*arguments))
    files.write("data", [wire.example(n=wire.integers(n), empty=wire.floats()) for n in range(99)])
    assert numbers("data", None, description) == list(range(99))
    assert not parsed


def test_a_feature_of_no_kind_is_empty():
    files.write("data", [wire.example(n=b"")])
    assert shown(next(tfrecord.tfrecord_loader("data", None, {"n": "int"}))) == {"n": "ndarray int64 []"}
    assert shown(next(tfrecord.tfrecord_loader("data", None))) == {"n": "ndarray float32 []"}


def test_strings_keep_their_trailing_nuls_in_an_array_that_is_still_numpys():
    strings = [b"a\0", b"\0\0", b"a", b"bc"]
    files.write("data", [wire.example(s=wire.strings(*strings))])
    array = next(tfrecord.tfrecord_loader("data", None))["s"]
    assert (array.dtype, array.tobytes()) == ("S2", b"a\0\0\0a\0bc")
    for same in (
        array,
        pickle.loads(pickle.dumps(array)),
        copy.deepcopy(array),
        array.copy(),
        array[::-1][::-1],
    ):
        assert list(same) == same.tolist() == [same[n] for n in range(4)] == strings
    assert (
        parse(tfrecord.TFRecordWriter.serialize_tf_example({"s": (array, "byte")}))
        .context.feature["s"]
        .bytes_list.value
        == strings
    )
    assert np.frombuffer(array[1], np.uint8).tolist() == [0, 0]
    assert (array == b"bc").tolist() == [False, False, False, True]
    array[0] = b"x"
    assert array[:2].tolist() == [b"x", b"\0\0"]


def test_payloads_stay_as_they_were(monkeypatch):
    monkeypatch.setattr(forward, "READ_SIZE", 1 << 16)  # from this size on, buffers are reused
    payloads = [bytes([n]) * size for n, size in enumerate([0, 70_000, 0, 3, *[30_000] * 12, 0])]
    assert list(tfrecord.tfrecord_iterator(files.write("data", payloads))) == payloads


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize("count", [1, 4, 31])
def test_shards_need_no_index_and_compression_no_name(compress, count):
    files.write("data", PAYLOADS, compress)
    tfrecord.tools.create_index("data", "index")
    for index in (None, "index"):
        shards = [numbers("data", index, shard=(number, count)) for number in range(count)]
        assert shards == [list(range(30 * n // count, 30 * (n + 1) // count)) for n in range(count)]


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0)])
def test_a_shard_that_cannot_be_is_refused(shard):
    with pytest.raises(ValueError, match="shard must be"):
        numbers("data", None, shard=shard)


@pytest.mark.parametrize("count", [0, 1])
def test_tiny_files_open_with_their_indexes(count):
    files.write("data", PAYLOADS[:count])
    tfrecord.tools.create_index("data", "index")
    for index in (None, "index"):
        assert numbers("data", index) == list(range(count))
        assert [n for part in range(3) for n in numbers("data", index, shard=(part, 3))] == list(range(count))


@pytest.mark.parametrize(
    "offsets", [BOUNDS[:20], BOUNDS[:-1:7], BOUNDS[-2::-1]], ids=["old", "sparse", "reversed"]
)
def test_an_index_only_says_where_to_cut(offsets):
    index = write_index(offsets)
    assert [n for part in range(3) for n in numbers("data", index, shard=(part, 3))] == list(range(30))
    assert sorted(numbers("data", index)) == list(range(30))


@pytest.mark.parametrize(
    ("offsets", "problem"),
    [
        ([0, 7], "no record starts"),
        ([0, BOUNDS[-1]], "the data ends"),
        ([], "is empty"),
        ([0, -9], "negative"),
    ],
)
def test_an_index_that_does_not_fit_is_named(offsets, problem):
    _, damage = until_failure(tfrecord.tfrecord_iterator("data", write_index(offsets), (1, 2)))
    assert damage.kind == "index_mismatch"
    assert problem in damage.message
    assert "tfrecord2idx data index" in damage.message


def test_data_given_as_the_index_is_refused():
    assert "no text index" in until_failure(tfrecord.tfrecord_iterator("data", "data"))[1].message


def test_each_flipped_byte_and_each_cut_fails_after_the_records_before_it():
    data = files.framed(PAYLOADS[:3])
    for offset in range(len(data)):
        record = np.searchsorted(BOUNDS, offset, "right") - 1
        for damaged in [files.flipped(data, offset)] + [data[:offset]] * (offset not in BOUNDS):
            files.write("data", [], lambda _, damaged=damaged: damaged)
            taken, damage = until_failure(tfrecord.tfrecord_iterator("data"))
            assert (taken, damage.path, damage.offset) == (PAYLOADS[:record], "data", BOUNDS[record])


def test_a_record_whose_strings_are_read_apart_has_every_byte_checked(small_is_large):
    strings = [b"first", b"second" * 30, b"third"]
    payloads = [wire.example(x=wire.strings(each), n=wire.integers(1)) for each in strings]
    data, bounds = files.framed(payloads), files.boundaries(payloads)
    for offset in range(len(data)):
        record = np.searchsorted(bounds, offset, "right") - 1
        for damaged in [files.flipped(data, offset)] + [data[:offset]] * (offset not in bounds):
            files.write("data", [], lambda _, damaged=damaged: damaged)
            taken, damage = until_failure(each["x"] for each in tfrecord.example_loader("data", None))
            assert (taken, damage.record, damage.offset) == (strings[:record], record, bounds[record])
    assert small_is_large


def test_large_and_small_records_in_one_file_come_once_in_every_shard():
    strings = [bytes([n]) * size for n, size in enumerate([300_000, 9, 700_000, *[9] * 40, 400_000, 70_000])]
    files.write("data", payloads := [wire.example(x=wire.strings(each)) for each in strings])
    index = write_index(files.boundaries(payloads)[:-1])
    for count in 1, 2, 22:
        shards = (tfrecord.example_loader("data", index, None, (n, count)) for n in range(count))
        assert [record["x"] for shard in shards for record in shard] == strings


def test_a_damaged_gzip_file_is_never_read_in_part_without_an_error():
    data = gzip.compress(files.framed(PAYLOADS[:3])) + gzip.compress(files.framed(PAYLOADS[3:6]))
    between_members = len(gzip.compress(files.framed(PAYLOADS[:3])))
    for offset in set(range(1, len(data), 2)) - {between_members}:
        for damaged in (data[:offset], files.flipped(data, offset)):
            files.write("data", [], lambda _, damaged=damaged: damaged)
            if tfrecord.validate("data").ok:  # a header has bytes that mean nothing
                assert list(tfrecord.tfrecord_iterator("data")) == PAYLOADS[:6]
            else:
                taken, _ = until_failure(tfrecord.tfrecord_iterator("data", compression_type="gzip"))
                assert taken == PAYLOADS[: len(taken)]


@pytest.mark.parametrize("bad_reads", [1, 100])
def test_a_fault_on_the_way_is_not_blamed_on_the_file(bad_reads, monkeypatch, caplog):
    read, faults = forward._fill, [True] * bad_reads

    def faulty(*arguments):
        data = read(*arguments)
        if faults and faults.pop():
            data[0] ^= 1
        return data

    monkeypatch.setattr(forward, "_fill", faulty)
    if bad_reads == 1:
        assert numbers("data", None) == list(range(30))
        assert "passed them when read again" in caplog.text
    else:
        with pytest.raises(OSError, match="storage is failing"):
            numbers("data", None)


def test_a_small_file_keeps_its_weight_in_every_shard_of_an_endless_mix():
    files.write("small", wire.numbered(1, 100))
    np.random.seed(0)
    for number in range(2):
        mixed = tfrecord.multi_tfrecord_loader("{}", None, {"data": 1, "small": 1}, shard=(number, 2))
        seen = [int(record["n"][0]) for record in islice(mixed, 100)]
        assert 35 < seen.count(100) < 65
        assert set(seen) == {100, *range(15 * number, 15 * number + 15)}


def test_a_mix_neither_hangs_nor_fails_on_what_it_cannot_draw():
    files.write("empty", [])
    splits = {"data": 1, "empty": 1, "absent": 0}
    assert len(list(tfrecord.multi_tfrecord_loader("{}", None, splits, infinite=False))) == 30
    with pytest.raises(ValueError, match="empty has no records"):
        list(tfrecord.multi_tfrecord_loader("{}", None, splits))
    with pytest.raises(ValueError, match="gives no items"):
        next(tfrecord.cycle(list))
    for ratios in ([0, 0], [1, -1], [1]):
        with pytest.raises(ValueError, match="ratios"):
            next(tfrecord.sample_iterators([list, list], ratios))
