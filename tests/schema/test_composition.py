"""Each way to read a string, alone and nested, against a plain statement of what it should give."""

import io
import random
import zlib
from typing import NamedTuple

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import epoch, passing
from tests.decode.gpu.compare import is_on_device
from tests.support import files, wire
from tests.support.files import crc32c
from tfrecord import Bytes, Fixed, Hash, Length, List, Lookup, Ragged, Raw, Sequence, Tensor, Text, VarLen


class Leaf(NamedTuple):
    spec: object
    make: object  # from a generator and the record's "h", to what is stored and what it reads as
    blank: object
    dense: bool = False


def text(rng):
    return "".join(rng.choices("a\0é😀", k=rng.randrange(4) ** 4))


def numbers(shape, store):
    """`shape` may have a "h", and a None for any length."""

    def make(rng, h):
        axes = [h if axis == "h" else rng.randrange(3) if axis is None else axis for axis in shape]
        value = np.frombuffer(rng.randbytes(2 * int(np.prod(axes))), np.int16).reshape(axes)
        return store(value), value

    return make


def raw(value):
    return value.tobytes()


def deflated(value):
    return zlib.compress(value.tobytes())


def proto(value):
    return wire.tensor(5, value.shape, value.tobytes())


def zeros(*shape):
    return np.zeros(shape, np.int16)


def as_bytes(rng, _):
    return (stored := text(rng).encode()), np.frombuffer(stored, np.uint8)


NAMES = ["cat", "", "é\0"]
STRINGS = {
    "bytes": Leaf(Bytes(), as_bytes, np.zeros(0, np.uint8)),
    "text": Leaf(Text(), lambda rng, _: ((value := text(rng)).encode(), value), ""),
    "hash": Leaf(
        Hash(1000), lambda rng, _: (s := text(rng).encode(), np.int64(crc32c(s) % 1000)), np.int64(0), True
    ),
    "lookup": Leaf(
        Lookup(NAMES), lambda rng, _: (NAMES[n := rng.randrange(3)].encode(), np.int64(n)), np.int64(0), True
    ),
    "raw": Leaf(Raw("int16", (2, 3)), numbers((2, 3), raw), zeros(2, 3), True),
    "open raw": Leaf(Raw("int16", (-1, 2)), numbers((None, 2), raw), zeros(0, 2)),
    "keyed raw": Leaf(Raw("int16", (2, "h", 3)), numbers((2, "h", 3), raw), zeros(2, 0, 3)),
    "raw with a stored shape": Leaf(Raw("int16", "shape"), numbers(("h", 2), raw), zeros(0)),
    "zlib": Leaf(Raw("int16", 3, compression="zlib"), numbers((3,), deflated), zeros(3), True),
    "open zlib": Leaf(Raw("int16", (2, -1), compression="zlib"), numbers((2, None), deflated), zeros(2, 0)),
    "keyed zlib": Leaf(Raw("int16", ("h", 2), compression="zlib"), numbers(("h", 2), deflated), zeros(0, 2)),
    "tensor": Leaf(Tensor("int16", (1, 2)), numbers((1, 2), proto), zeros(1, 2), True),
    "any tensor": Leaf(Tensor("int16"), numbers((None, None), proto), zeros(0)),
    "open tensor": Leaf(Tensor("int16", (-1, -1)), numbers((None, None), proto), zeros(0, 0)),
}
COUNTS = [(None, None), (2, None), (2, "zeros"), (3, "edge")]


def alone(leaf):
    """As a whole Feature."""

    def make(rng, h):
        stored, value = leaf.make(rng, h)
        return wire.strings(stored), value

    return leaf._replace(make=make)


FEATURES = {name: alone(leaf) for name, leaf in STRINGS.items()} | {
    "fixed": Leaf(
        Fixed("int16", 2), numbers((2,), lambda value: wire.integers(*value.tolist())), zeros(2), True
    ),
    "varlen": Leaf(VarLen("int16"), numbers((None,), lambda value: wire.integers(*value.tolist())), zeros(0)),
}


def repeated(kind, leaf, count, pad, store):
    def join(values):
        return np.array(values, leaf.blank.dtype).reshape(-1, *leaf.blank.shape) if leaf.dense else values

    def make(rng, h):
        made = [leaf.make(rng, h) for _ in range(rng.randrange(4) + (count if count and not pad else 0))]
        values = [value for _, value in made][:count]
        while count and len(values) < count:
            values.append(values[-1] if made and pad == "edge" else leaf.blank)
        return store([stored for stored, _ in made]), join(values)

    blank = join([leaf.blank] * (count or 0))
    return Leaf(kind(leaf.spec, count, pad=pad), make, blank, leaf.dense and bool(count))


def shapes_of(name):
    """Every nesting of this spec, each with the function that makes a payload of what it stores."""
    features = [FEATURES[name]]
    if name in STRINGS:
        features += [
            repeated(List, STRINGS[name], *each, lambda made: wire.strings(*made)) for each in COUNTS
        ]
    for feature in features:
        yield feature, lambda stored: wire.example(x=stored)
        for each in COUNTS:
            yield repeated(Sequence, feature, *each, list), lambda steps: wire.feature_lists(x=steps)


def exactly(value):
    if isinstance(value, list | Ragged):
        return list(map(exactly, value))
    if isinstance(value, str):
        return value
    value = np.asarray(value.get() if hasattr(value, "get") else value)
    return value.dtype, value.shape, value.tobytes()


def written(path, leaf, payload_of, rng):
    payloads, values = [], []
    for _ in range(7):
        h = rng.randrange(3)
        stored, value = leaf.make(rng, h)
        payloads.append(wire.example(h=wire.integers(h), shape=wire.integers(h, 2)) + payload_of(stored))
        values.append(value)
    return tfrecord.Dataset(files.write(path, payloads), {"x": leaf.spec}), exactly(values)


@pytest.mark.parametrize("name", FEATURES)
def test_by_id_and_in_batches(tmp_path, name):
    rng = random.Random(name)
    for leaf, payload_of in shapes_of(name):
        ds, expected = written(tmp_path / "data", leaf, payload_of, rng)
        assert [exactly(ds[n]["x"]) for n in range(len(ds))] == expected, leaf.spec
        batches = [batch["x"] for batch in tfrecord.Loader(ds, 4, threads=1)]
        assert [exactly(row) for batch in batches for row in batch] == expected, leaf.spec
        form = np.ndarray if leaf.dense else Ragged if isinstance(leaf.blank, np.ndarray) else list
        assert isinstance(batches[0], form), leaf.spec
        assert len(ds.read([])["x"]) == 0
        assert eval(leaf.spec.source("tfrecord.")) == leaf.spec


@pytest.mark.parametrize("name", FEATURES)
def test_on_a_gpu(gpu, tmp_path, name):
    rng = random.Random(name)
    for leaf, payload_of in [each for each in shapes_of(name) if each[0].spec.output_type.is_numeric][::2]:
        ds, expected = written(tmp_path / "data", leaf, payload_of, rng)
        (batch,) = tfrecord.Loader(ds, 8, device="cuda", threads=1)
        assert is_on_device(batch["x"]), leaf.spec
        assert [exactly(batch["x"][row]) for row in range(len(ds))] == expected, leaf.spec


@pytest.mark.parametrize("name", FEATURES)
def test_in_dali(tmp_path, name):
    dali, rng = pytest.importorskip("nvidia.dali"), random.Random(name)

    def leaves(value):
        if isinstance(value, str):
            value = exactly(np.frombuffer(value.encode(), np.uint8))
        return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list) else [value]

    def nodes(value):
        return [node for each in value for node in nodes(each)] if isinstance(value, list) else [value]

    for leaf, payload_of in shapes_of(name):
        output = leaf.spec.output_type
        if None in output.lists or (output.shape is None and output.lists):  # DALI needs one rank
            continue
        ds, expected = written(tmp_path / "data", leaf, payload_of, rng)
        with dali.Pipeline(8, 1, None) as pipe:
            pipe.set_outputs(*nodes(tfrecord.dali.external_source(tfrecord.Loader(ds, 8, threads=1))["x"]))
        outputs = pipe.run()
        rows = [[exactly(each.at(row)) for each in outputs] for row in range(len(ds))]
        assert rows == list(map(leaves, expected)), leaf.spec


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (List(Bytes("ab"), 2, pad="edge"), [[97, 98]] * 2),
        (List(Text("ab"), 2, pad="edge"), ["ab"] * 2),
        (List(Hash(9, 7), 2, pad="edge"), [7, 7]),
        (List(Hash(9, 7), 2, pad="zeros"), [0, 0]),
        (Sequence(Fixed("int16", 2, -1), 3, pad="edge"), [[-1, -1]] * 3),
        (Sequence(List(Bytes("a"), 2, pad="edge"), 3, pad="edge"), [[[97]] * 2] * 3),
    ],
)
def test_the_default_pads_where_there_is_no_item_to_repeat(dataset, spec, expected):
    is_list = isinstance(spec, List)
    ds = dataset(spec, wire.example(x=wire.strings()) if is_list else wire.feature_lists(x=[]))
    assert np.asarray(ds[0]["x"]).tolist() == expected


def test_frames_reach_dalis_image_decoder(dataset):
    dali, image = pytest.importorskip("nvidia.dali"), pytest.importorskip("PIL.Image")

    def png(grey):
        image.new("RGB", (3, 2), (grey,) * 3).save(encoded := io.BytesIO(), "PNG")
        return wire.strings(encoded.getvalue())

    ds = dataset(Sequence(Bytes(), 3, pad="edge"), wire.feature_lists(x=[png(1), png(2)]))
    with dali.Pipeline(1, 1, None) as pipe:
        frames = tfrecord.dali.external_source(tfrecord.Loader(ds, 1))["x"]
        pipe.set_outputs(dali.fn.stack(*map(dali.fn.decoders.image, frames)))
    video = pipe.run()[0].at(0)
    assert (video.shape, video[:, 0, 0, 0].tolist()) == ((3, 2, 3, 3), [1, 2, 2])


def test_length(dataset):
    payloads = [
        wire.example(x=wire.integers(1, -1, 300)),
        wire.example(x=wire.floats(1, 2)),
        wire.example(x=wire.strings(b"", b"a", b"", b"")),
        wire.feature_lists(x=[wire.integers(1, 2, 3), b""]),
        wire.example(x=b""),
        b"",
    ]
    ds = dataset(Length(), *payloads)
    assert (ds.read(range(6))["x"].tolist(), type(ds[0]["x"])) == ([3, 2, 4, 2, 0, 0], np.int64)
    assert [int(n) for (lengths,) in epoch(passing(tfrecord.Loader(ds, 6), 6)) for n in lengths] == [
        3,
        2,
        4,
        2,
        0,
        0,
    ]
