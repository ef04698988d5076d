"""`infer_features` gives specs that read the records, and leaves no key out in silence."""

import shutil

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.wire import example, feature_lists, floats, integers, strings
from tests.tfds.recorded import REAL
from tfrecord import Bytes, BytesList, Fixed, List, Raw, Sequence, Tensor, Text, VarLen
from tfrecord.inspection.sample import sample_file
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import Style, suggest
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Storage

JPEG = b"\xff\xd8\xff\xe0" + bytes(8)


@pytest.fixture
def infer(tmp_path):
    """Each record goes into a file of its own, so that the samples are merged, and then all into one."""

    def infer(*payloads, **options):
        paths = [files.write(tmp_path / str(number), [each]) for number, each in enumerate(payloads)]
        specs = tfrecord.infer_features(paths, **options)
        assert specs == tfrecord.infer_features(files.write(tmp_path / "all", payloads), **options)
        assert len(list(tfrecord.Dataset(paths, specs))) == len(payloads)
        return specs

    return infer


def tensor(*shape, dtype=1):
    return wire.tensor(dtype, shape, bytes(4 * int(np.prod(shape))))


def pixels(count):
    return bytes(range(120, 120 + count))


@pytest.mark.parametrize(
    ("records", "plain", "decoded"),
    [
        ([["é\n".encode()], [b""]], Bytes(), Text()),
        ([[b"a"], None], Bytes(b""), Text("")),
        ([[b"a"], [b"b"], [b"stray \x1b"]], Bytes(), Text()),
        ([[b"a"], [b"b"], [b"\xff"]], Bytes(), Bytes()),
        ([[b"\0\1"], [b"\2\0"]], Bytes(), Bytes()),
        ([[b""]], Bytes(), Bytes()),
        ([[b"a", b"b"], [b"c"]], BytesList(), List(Text())),
        ([[b"a", b"b"], [b"c", b"d"]], BytesList(), List(Text())),
        ([[b"a", b"b"], None], BytesList(), List(Text())),
        ([[JPEG, JPEG], [JPEG, b"404"]], BytesList(), BytesList()),
        ([[b"\0", b"a", b"\xff"]] * 2, BytesList(), List(Raw("uint8", ()))),
        ([[tensor(2, 3)], [tensor(2, 3)]], Bytes(), Tensor("float32", (2, 3))),
        ([[tensor(2, 3)], [tensor(0, 3)]], Bytes(), Tensor("float32", (-1, 3))),
        ([[tensor(2, dtype=3)], [tensor(dtype=3)]], Bytes(), Tensor("int32")),
        ([[tensor()], None], Bytes(b""), List(Tensor("float32", ()))),
        ([[tensor(2)], [tensor(2, dtype=3)]], Bytes(), Bytes()),
        ([[tensor(2, dtype=2)]], Bytes(), Bytes()),  # too few bytes for float64
        ([[wire.tensor(7, [], rest=wire.field(8, b"a string"))]], Bytes(), Bytes()),
        ([[wire.tensor(1, [2**20, 2**20])]], Bytes(), Bytes()),
    ],
)
def test_byte_strings(infer, records, plain, decoded):
    payloads = [example(n=integers(1), **({"x": strings(*each)} if each else {})) for each in records]
    assert (infer(*payloads)["x"], infer(*payloads, decode=True)["x"]) == (plain, decoded)


HEIGHT_WIDTH = "image/height", "image/width"


@pytest.mark.parametrize(
    ("keys", "item_size", "expected"),
    [
        (lambda h: {"image/shape": (h, 3)}, 1, Raw("uint8", "image/shape")),
        (lambda h: {"image/shape": (h, 3), "a_shape": (3, h)}, 1, Raw("uint8", "image/shape")),
        (lambda h: {"a_shape": (h, 3), "b_shape": (3, h)}, 1, Bytes()),
        (lambda h: {"image/shape": (h, 3)}, 4, Bytes()),
        (lambda h: {"image/shape": (2, 3)}, 1, Bytes()),
        (lambda h: {"image/height": (h,), "image/width": (3,)}, 1, Raw("uint8", HEIGHT_WIDTH)),
        (lambda h: {"image/height": (h,), "image/width": (3,)}, 3, Raw("uint8", (*HEIGHT_WIDTH, 3))),
        (lambda h: {"image/height": (h,), "image/width": (3,)}, 4, Bytes()),
        (
            lambda h: {"height": (h,), "width": (3,), "depth": (4,)},
            4,
            Raw("uint8", ("height", "width", "depth")),
        ),
        (lambda h: {"height": (h,), "width": (3,)} if h == 2 else {}, 1, Bytes()),
    ],
)
def test_raw_beside_a_shape(infer, keys, item_size, expected):
    def record(height):
        shape = {key: integers(*values) for key, values in keys(height).items()}
        return example({"image/raw": strings(pixels(height * 3 * item_size)), **shape})

    assert infer(record(2), record(0), record(4), decode=True)["image/raw"] == expected


def test_text_and_images_are_not_raw_by_chance(infer):
    specs = infer(example(shape=integers(3, 4), a=strings(b"twelve bytes"), b=strings(JPEG)), decode=True)
    assert (specs["a"], specs["b"]) == (Text(), Bytes())


def test_feature_lists(infer, caplog):
    def record(steps):
        return example(height=integers(2), width=integers(5)) + feature_lists(
            frames=[strings(pixels(10))] * steps, words=[strings(b"a", b"b"), strings()], x=[floats(1)] * 3
        )

    plain, decoded = (infer(record(1), record(2), decode=decode) for decode in (False, True))
    assert [(plain[key], decoded[key]) for key in ("frames", "words", "x")] == [
        (Sequence(Bytes()), Sequence(Raw("uint8", ("height", "width")))),
        (Sequence(BytesList()), Sequence(List(Text()))),
        (Sequence(Fixed("float32")), Sequence(Fixed("float32"))),
    ]
    assert caplog.text == ""


def test_a_list_outside_the_sample_is_read_whole(tmp_path):
    def record(length):
        return example(tags=strings(*[b"a"] * length)) + feature_lists(steps=[floats(1)] * length)

    specs = tfrecord.infer_features(files.write(tmp_path / "sampled", [record(2)] * 2), decode=True)
    longer = tfrecord.Dataset(files.write(tmp_path / "other", [record(4)]), specs)[0]
    assert (len(longer["tags"]), len(longer["steps"])) == (4, 4)


def test_of_entries_with_one_key_the_last_counts(infer):
    assert infer(example(x=floats(1), n=integers(1)) + example(x=integers(1, 2)))["x"] == Fixed("int64", 2)


def test_a_tensor_that_repeats_one_value_is_not_expanded(tmp_path):
    zeros = wire.tensor(1, [2048, 2048], rest=wire.field(5, bytes(4)))
    path = str(files.write(tmp_path / "data", [example(t=strings(zeros))] * 2))
    _, sample = sample_file(path, 1, Storage(None), ScanOptions(), Detail.STATISTICS)
    assert suggest(sample, Style.DECODED).specs == {"t": Tensor("float32", (2048, 2048))}
    assert sample.context.keys["t"].numbers.summary().counts.sum() == 0


@pytest.mark.parametrize("decode", [False, True])
def test_a_key_in_both_halves(infer, decode):
    context, steps = example(x=integers(1)), feature_lists(x=[floats(2)])
    listed = Sequence(Fixed("float32"), key="x")
    assert infer(context + steps, context, decode=decode) == {"x": Fixed("int64"), "x/steps": listed}
    assert infer(context, steps, decode=decode) == {"x": VarLen("int64"), "x/steps": listed}
    assert infer(example(x=b""), steps, decode=decode) == {"x": VarLen("float32"), "x/steps": listed}
    assert infer(context, feature_lists(x=[]), decode=decode).keys() == {"x", "x/steps"}
    taken = example({"x/steps": integers(1)})
    assert infer(context + taken + steps, context, decode=decode)["x/steps/steps"] == listed


def test_a_key_of_several_kinds_is_refused(infer):
    with pytest.raises(
        ValueError, match="no spec reads 'x', which is stored as float_list and as int64_list"
    ):
        infer(example(x=integers(1), n=integers(1)), example(x=floats(1), n=integers(1)))
    with pytest.raises(ValueError, match="no spec reads the feature list 'y'"):
        infer(feature_lists(y=[floats(1), strings(b"")]))


@pytest.mark.parametrize("paths", ["shapes/1.0.0", "zoo/1.0.0/*-00001-of-*", "templated/*/*", "custom/1.0.0"])
def test_a_tfds_folders_own_specs(paths, caplog):
    name = paths.partition("/")[0]
    assert tfrecord.infer_features(REAL / paths, decode=True) == tfrecord.tfds.info(REAL / name).features
    assert caplog.text == ""


def test_what_a_tfds_folder_does_not_declare_comes_from_the_records(tmp_path):
    folder = shutil.copytree(REAL / "shapes/1.0.0", tmp_path / "shapes")
    own = tfrecord.infer_features(folder, decode=True)
    assert tfrecord.infer_features(REAL / "classic/1.0.0")["text"] == Bytes()
    files.write(folder / "shapes-test.tfrecord-00000-of-00002", [example(added=strings(b"a"))])
    assert tfrecord.infer_features(folder, decode=True) == {**own, "added": Text("")}
    (folder / "features.json").unlink()
    assert tfrecord.infer_features(folder, decode=True)["label"] == VarLen("int64")


@pytest.mark.parametrize("name", ["data", "data.gz"])
def test_a_key_that_one_record_of_many_has_gets_a_spec(tmp_path, name):
    with tfrecord.Writer(tmp_path / name) as writer:
        writer.write_batch({"n": np.arange(100_000)})
        writer.write({"n": 0, "rare": "text"})
        writer.write(example({"n": integers(1)}) + feature_lists(steps=[floats(1.5)]))
        writer.write_batch({"n": np.arange(777)})
    specs = tfrecord.infer_features(tmp_path / name, decode=True)
    assert specs == {"n": Fixed("int64"), "rare": Text(""), "steps": Sequence(Fixed("float32"))}
    ds = tfrecord.Dataset(tmp_path / name, specs)
    assert (ds[100_000]["rare"], ds[100_001]["steps"].tolist()) == ("text", [1.5])


def test_a_large_set_is_searched_too(tmp_path, monkeypatch):
    with tfrecord.Writer(tmp_path / "data") as writer:
        writer.write({"n": 0})
        writer.write({"n": 0, "rare": 1})
        writer.write_batch({"n": np.arange(100_000)})
    monkeypatch.setattr("tfrecord.inference.MAX_QUICK_BYTES", 1000)
    with pytest.warns(tfrecord.TFRecordWarning, match="for every key"):
        assert "rare" in tfrecord.infer_features(tmp_path / "data")
