"""A `Payload` among a Writer's specs is edited by the other outputs, and keeps every other key."""

import random
import zlib

import numpy as np
import pyarrow as pa
import pytest

import tfrecord
from tests.schema.test_composition import FEATURES, exactly, shapes_of, written
from tests.support import files, oracle
from tests.support.wire import example, feature_lists, floats, integers, strings
from tfrecord import (
    BytesList,
    Fixed,
    Hash,
    List,
    Lookup,
    Payload,
    Raw,
    RecordId,
    Sequence,
    Stack,
    Text,
    VarLen,
)
from tfrecord.schema.spec import allowing_either_half
from tfrecord.write.encoder import Encoder

CONTEXT = {
    "n": integers(2),
    "x": floats(0.1),
    "y": floats(0.2),
    "words": strings(b"a", b"b", b"c"),
    "name": strings(b"yak"),
    "image": strings(b"\1\2"),
    "mask": strings(zlib.compress(b"\0\1", 0)),
    "no kind": b"",
}
STEPS = {"n": [floats(1), floats(2)], "rare": [strings(b"z")]}
PAYLOAD = example(CONTEXT) + feature_lists(**STEPS)
LOSSY = {
    "first": BytesList(2, key="words"),
    "padded": List(Text(), 4, pad="edge", key="words"),
    "xy": Stack(["x", "y", "z"], "float16", default=1),
    "absent": Fixed("int8", default=3),
    "empty": VarLen("int8"),
    "unknown": Fixed("float32", 2, default=[np.nan, 0]),
    "id": RecordId(),
    "hash": Hash(7, key="name"),
    "name": Lookup(["cat", "dog"], unknown=-1),
    "n": Fixed("int8"),
    "steps": Sequence(Fixed("float32"), key="n"),
    "image": Raw("uint8", ("n",)),
    "mask": Raw("bool", ("n",), compression="zlib"),
    "payload": Payload(),
}


@pytest.fixture
def ds(tmp_path):
    features = allowing_either_half(LOSSY) | {"payload": Payload()}
    return tfrecord.Dataset(files.write(tmp_path / "data", [PAYLOAD] * 3), features, optional=["empty", "z"])


def edited(features, record):
    return oracle.parse(bytes(Encoder(features).record(record))[12:-4])


def expected(context=(), steps=()):
    kept = [
        {key: value for key, value in each.items() if value is not None}
        for each in (CONTEXT | dict(context), STEPS | dict(steps))
    ]
    return oracle.parse(example(kept[0]) + feature_lists(**kept[1]))


def test_outputs_that_were_only_read_change_no_byte(ds):
    encoder, batch = Encoder(LOSSY), ds.read(range(3))
    assert bytes(encoder.record(ds[0])) == files.frame(PAYLOAD)
    assert bytes(encoder.batch(batch)) == files.framed([PAYLOAD] * 3)
    assert bytes(Encoder().batch(ds.to_arrow())) == files.framed([PAYLOAD] * 3)
    as_lists = {name: each if isinstance(each, list) else each.tolist() for name, each in batch.items()}
    assert bytes(encoder.batch(as_lists)) == files.framed([PAYLOAD] * 3)


@pytest.mark.parametrize(
    ("edits", "context", "steps"),
    [
        ({"absent": 4}, {"absent": integers(4)}, {}),
        ({"name": 1}, {"name": strings(b"dog")}, {}),
        ({"name": None}, {"name": None}, {}),
        ({"first": [b"d", b"e"]}, {"words": strings(b"d", b"e")}, {}),
        ({"xy": [0.1, 5, 1]}, {"y": floats(5)}, {}),
        ({"xy": [None, 0.2, 2]}, {"x": None, "z": floats(2)}, {}),
        ({"xy": None}, {"x": None, "y": None}, {}),
        ({"steps": [3]}, {}, {"n": [floats(3)]}),
        ({"steps": None}, {}, {"n": None}),
        ({"image": None}, {"image": None}, {}),
        ({"image": [3, 4]}, {"image": strings(b"\3\4")}, {}),
        ({"image": [5], "mask": None}, {"image": strings(b"\5"), "n": integers(1), "mask": None}, {}),
    ],
    ids=str,
)
def test_only_the_keys_that_differ_change(ds, edits, context, steps):
    assert edited(LOSSY, ds[0] | edits) == expected(context, steps)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"image": [5]}, "'image' and 'mask' are stored under the key 'n'"),
        ({"n": 3}, "'n' and 'image' and 'mask' are stored under the key 'n'"),
        ({"first": [b"d", b"e"], "padded": ["f"]}, "'first' and 'padded' are stored under the key 'words'"),
        ({"n": None}, "'image' in row 1: its shape needs the key 'n'"),
        ({"hash": 100}, "'hash' in row 1: a Hash cannot be stored"),
        ({"absent": 300}, "'absent' in row 1: 300 does not fit int8"),
        ({"nmae": None}, "'nmae' in row 1: .* did you mean 'name'"),
        ({"payload": 3}, "'payload' in row 1: it must be bytes"),
    ],
    ids=str,
)
def test_an_edit_that_would_not_read_back_is_refused(ds, edits, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Encoder(LOSSY).batch([ds[0], ds[0] | edits])


def test_a_key_may_change_its_kind_or_name_and_an_example_may_gain_steps():
    features = {"p": Payload(), "name": Fixed("int64"), "x": Fixed("float32"), "renamed": Fixed("float32")}
    record = {"p": PAYLOAD, "name": 7, "x": None, "renamed": 0.1}
    assert edited(features, record) == expected({"name": integers(7), "x": None, "renamed": floats(0.1)})
    features = {"p": Payload(), "steps": Sequence(Text())}
    assert edited(features, {"p": example(CONTEXT), "steps": ["a"]}) == oracle.parse(
        example(CONTEXT) + feature_lists(steps=[strings(b"a")])
    )


def test_a_list_that_is_emptied_leaves_the_keys_of_its_shape():
    features = {"p": Payload(), "image": List(Raw("uint8", ("n",)))}
    assert edited(features, {"p": PAYLOAD, "image": []}) == expected({"image": strings()})


def test_an_edit_gives_the_bytes_of_a_fresh_record_and_keeps_unknown_fields():
    encoder, unknown = Encoder({"p": Payload(), "ab": Fixed("int64")}), b"\x1a\x02hi"
    old, new = {"a": 1, "abc": [0.5], "b": "s"}, {"ab": 2}
    payload, fresh = (bytes(Encoder().record(each))[12:-4] for each in (old, old | new))
    assert bytes(encoder.record({"p": payload + unknown, **new})) == files.frame(fresh + unknown)


def test_a_batch_may_mix_rows_that_lack_the_key_or_the_payload_and_none_may_be_a_column():
    features = {"p": Payload(), "t": Text(), "n": Fixed("int64")}
    payloads = [example(t=strings(text), n=integers(1)) for text in (b"a", b"\xff", b"b", b"\xfe")]
    batch = {"p": [*payloads, example(n=integers(1)), None], "t": ["a"] * 6, "n": None}
    assert bytes(Encoder(features).batch(batch)) == files.framed([example(t=strings(b"a"))] * 6)


def test_another_payload_is_copied_but_not_edited():
    encoder = Encoder({"p": Payload(), "q": Payload(), "n": Fixed("int64")})
    assert bytes(encoder.record({"p": b"\xff", "q": b"\xff"})) == files.frame(b"\xff")
    with pytest.raises(ValueError, match="'p': it is no Example"):
        encoder.record({"p": b"\xff", "n": 1})
    with pytest.raises(ValueError, match="'q': the record has another payload too"):
        encoder.record({"p": b"\xff", "q": b""})


def test_a_table_with_a_payload_is_edited(tmp_path):
    features = {"payload": Payload(), "x": Fixed("float32"), "absent": Fixed("int8")}
    table = pa.table(tfrecord.Dataset(files.write(tmp_path / "a", [PAYLOAD]), features, optional=["absent"]))
    assert bytes(Encoder().batch(table)) == files.frame(PAYLOAD)
    table = table.set_column(1, "x", pa.array([None], pa.int8())).append_column("new", pa.array(["b"]))
    assert oracle.parse(bytes(Encoder().batch(table))[12:-4]) == expected({"x": None, "new": strings(b"b")})


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "hash"])
def test_every_nesting_takes_another_records_value(tmp_path, name):
    rng = random.Random(name)
    for leaf, payload_of in list(shapes_of(name))[::3]:
        ds, values = written(tmp_path / "data", leaf, payload_of, rng)
        payloads = [each + example(rare=integers(1)) for each in tfrecord.Dataset(tmp_path / "data")]
        batch = ds.read(range(len(ds))) | {"payload": payloads[::-1]}
        (tmp_path / "new").write_bytes(bytes(Encoder(ds.features | {"payload": Payload()}).batch(batch)))
        new = tfrecord.Dataset(tmp_path / "new", ds.features | {"rare": Fixed("int8")}, optional=["x"])
        assert [exactly(record["x"]) for record in new] == values, leaf.spec
