"""Side by side with `fn.readers.tfrecord`."""

import inspect
from functools import partial

import numpy as np
import pytest

import tfrecord
import tfrecord.dali as ours
from tests.dali.pipelines import arrays, epoch, exactly, pipeline
from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat, steps


@pytest.fixture
def theirs():
    return pytest.importorskip("nvidia.dali.tfrecord")


@pytest.fixture
def their_reader():
    return pytest.importorskip("nvidia.dali").fn.readers.tfrecord


def reading(reader, batch_size, **arguments):
    return pipeline(lambda: tuple(map(reader(**arguments).get, arguments["features"])), batch_size)


def indexed(path, folder, **options):
    index = folder / f"{path.name}.idx"
    tfrecord.build_index(path, **options).save(index, format="dali")
    return str(index)


def columns(batches):
    return [exactly(flat(column)) for column in zip(*batches, strict=True)]


def just_n(tfrec):
    return {"n": tfrec.FixedLenFeature([], tfrec.int64, -1)}


def numbers(pipe):
    return [list(map(int, batch[0])) for batch in epoch(pipe)]


def declared(tfrec):
    return {
        "n": tfrec.FixedLenFeature((), tfrec.int64, -1),
        "label": tfrec.FixedLenFeature([1], tfrec.int64, -1),
        "matrix": tfrec.FixedLenFeature([2, 3], tfrec.float32, 0.0),
        "image": tfrec.FixedLenFeature((), tfrec.string, ""),
        "name": tfrec.FixedLenFeature([1], tfrec.string, ""),
        "tokens": tfrec.VarLenFeature(tfrec.int64, 0),
        "scores": tfrec.VarLenFeature(tfrec.float32, 0.0),
        "boxes": tfrec.VarLenFeature([4], tfrec.float32, 0.0),
        "grids": tfrec.VarLenFeature([2, 2], tfrec.int64, 0),
    }


def record(n):
    random = np.random.default_rng(n)
    return {
        "label": -n,
        "matrix": random.random(6),
        "image": random.bytes(50 * n),
        "name": f"record {n}",
        "tokens": random.integers(-(2**63), 2**63 - 1, n % 5),
        "scores": random.random(3),
        "boxes": random.random(4 * (n % 3 + 1)),
        "grids": random.integers(0, 9, 4 * (n % 2 + 1)),
    }


def test_the_tensors_are_those_of_dalis_reader_on_our_index(tmp_path, theirs, their_reader):
    paths = numbered.write(tmp_path, 7, 1, 12, fill=record)
    where = {"path": list(map(str, paths)), "index_path": [indexed(path, tmp_path) for path in paths]}
    pipe = reading(their_reader, 5, features=declared(theirs), **where)
    expected = columns([arrays(pipe.run()) for _ in range(4)])
    assert columns(epoch(reading(ours.reader, 5, features=declared(ours), **where))) == expected
    assert columns(epoch(reading(ours.reader, 3, features=declared(ours), path=paths))) == expected


def test_the_tensors_are_the_same_on_real_files(corpus, tmp_path, theirs, their_reader):
    def declare(tfrec, entry):
        """The features that DALI can read safely: in every record, and no list of strings."""
        kinds = {"int64_list": (tfrec.int64, 0), "float_list": (tfrec.float32, 0.0)}
        return {
            key: tfrec.VarLenFeature(*kinds[seen["kind"]])
            if seen["kind"] in kinds
            else tfrec.FixedLenFeature((), tfrec.string, "")
            for key, seen in list(entry["features"].items())[:20]
            if seen["present"] == entry["records"]
            and not seen["no_kind"]
            and (seen["kind"] in kinds or (seen["kind"], seen["min"], seen["max"]) == ("bytes_list", 1, 1))
        }

    entries = [
        entry
        for entry in corpus.values()
        if entry["payload"] == "example" and entry["compression"] == "none" and declare(ours, entry)
    ]
    assert entries
    for entry in entries:
        where = {"path": str(entry["path"]), "index_path": indexed(entry["path"], tmp_path)}
        expected = reading(their_reader, entry["records"], features=declare(theirs, entry), **where).run()
        actual = epoch(reading(ours.reader, 64, features=declare(ours, entry), **where))
        assert columns(actual) == columns([arrays(expected)]), entry["file"]


def test_dalis_reader_follows_an_index_that_leaves_damage_out(tmp_path, theirs, their_reader):
    (path,) = numbered.write(tmp_path, 12)
    offsets = tfrecord.build_index(path).offsets.tolist()
    files.flip(path, offsets[0] + 14)
    files.flip(path, offsets[5] + 1)  # a length
    path.write_bytes(path.read_bytes()[:-3])
    where = {"path": str(path), "index_path": indexed(path, tmp_path, on_damage="skip", verify=True)}
    intact = [1, 2, 3, 4, 6, 7, 8, 9, 10]

    pipe = reading(their_reader, 9, features=just_n(theirs), name="reader", **where)
    assert pipe.run()[0].as_array().tolist() == intact
    assert pipe.epoch_size("reader") == 9
    assert numbers(reading(ours.reader, 9, features=just_n(ours), **where)) == [intact]


def test_a_flipped_bit_that_dali_trains_on_is_an_error(tmp_path, theirs, their_reader):
    (path,) = numbered.write(tmp_path, 2)
    where = {"path": str(path), "index_path": indexed(path, tmp_path)}
    files.flip(path, path.stat().st_size - 5, bit=3)
    assert reading(their_reader, 2, features=just_n(theirs), **where).run()[0].as_array().tolist() == [0, 9]
    with pytest.raises(tfrecord.DamageError, match="record 1 at offset"):
        reading(ours.reader, 2, features=just_n(ours), **where).run()


def test_every_argument_of_dalis_reader_is_taken(tmp_path, their_reader):
    (path,) = numbered.write(tmp_path, 5)
    parameters = inspect.signature(their_reader).parameters
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    assert len(defaults) > 15
    pipe = reading(ours.reader, 4, path=path, features=just_n(ours), **defaults)
    assert numbers(pipe) == [[0, 1, 2, 3], [4]]


FIRST_OF_TWO = {"shard_id": 0, "num_shards": 2}


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"shard_id": 1, "num_shards": 3, "stick_to_shard": True}, {"shard_id": 1, "num_shards": 3}),
        ({"pad_last_batch": True}, {"last_batch": "pad"}),
        ({"last_batch": "drop", "shard_id": None, "num_shards": None}, {"last_batch": "drop"}),
        ({"random_shuffle": True, "seed": 5, "num_shards": None}, {"shuffle": True, "seed": 5}),
        ({"random_shuffle": True, "initial_fill": 2}, {"shuffle": True, "seed": 0}),
        ({"random_shuffle": True, "seed": 5}, {"shuffle": True, "seed": 5}),
        (
            {"shuffle_after_epoch": True, "shuffle_after_epoch_seed": 6, "seed": 5, **FIRST_OF_TWO},
            {"shuffle": True, "seed": 6, **FIRST_OF_TWO},
        ),
    ],
)
def test_the_order_is_the_loaders(tmp_path, arguments, options):
    loader = tfrecord.Loader(numbered.dataset(tmp_path, 12, 10), 4, **options)
    batches = ours.Iterator(reading(ours.reader, 4, path=tmp_path, features=FEATURES, **arguments), FEATURES)
    for _ in range(2):
        assert [batch["n"].tolist() for batch in batches] == [batch["n"].tolist() for batch in loader]


def test_damaged_and_excluded_records_are_left_out(tmp_path):
    ds = numbered.dataset(tmp_path, 10)
    numbered.damage(ds, 2)
    read = partial(reading, ours.reader, 4, path=tmp_path, features=FEATURES, on_damage="skip", exclude=[5])
    assert flat(steps(ours.Iterator(read(), FEATURES))) == [0, 1, 3, 4, 6, 7, 8, 9]
    with pytest.raises(tfrecord.TFRecordError, match="max_damaged"):
        list(ours.Iterator(read(max_damaged=0), FEATURES))


def test_a_key_that_no_record_has_must_be_called_optional(tmp_path):
    features = {"boxes": ours.VarLenFeature(ours.float32, 0.0)}
    read = partial(reading, ours.reader, 4, path=numbered.write(tmp_path, 4), features=features)
    with pytest.raises(tfrecord.FeatureError, match="optional="):
        list(ours.Iterator(read(), features))
    (batch,) = ours.Iterator(read(optional=["boxes"]), features)
    assert batch["boxes"].shape == (4, 0)


def test_padding_needs_a_mask_under_iterator(tmp_path):
    pipe = reading(
        ours.reader, 4, path=numbered.write(tmp_path, 5), features=just_n(ours), pad_last_batch=True
    )
    with pytest.raises(ValueError, match="Mask"):
        ours.Iterator(pipe, ["n"])


@pytest.mark.parametrize("given", [{}, {"shard_id": None, "num_shards": None}])
def test_several_ranks_need_the_shard_arguments(tmp_path, monkeypatch, given):
    monkeypatch.setenv("WORLD_SIZE", "2")
    pipe = reading(ours.reader, 4, path=numbered.write(tmp_path, 4), features=FEATURES, **given)
    with pytest.raises(ValueError, match="WORLD_SIZE=2"):
        pipe.run()


def test_ranks_with_seeds_of_their_own_still_see_each_record_once(tmp_path):
    numbered.write(tmp_path, 30)
    shard = partial(
        reading, ours.reader, 4, path=tmp_path, features=FEATURES, num_shards=3, random_shuffle=True
    )
    with pytest.warns(UserWarning, match="shuffle_after_epoch_seed"):
        pipes = [shard(shard_id=rank, seed=12 + rank) for rank in range(3)]
    assert sorted(flat(flat(steps(ours.Iterator(pipe, FEATURES)) for pipe in pipes))) == list(range(30))


def test_twenty_sorted_classes_mix_where_dalis_buffer_gives_two(tmp_path, theirs, their_reader):
    (path,) = numbered.write(tmp_path, 20)
    path = files.write(path, [payload for payload in tfrecord.Dataset(path) for _ in range(1000)])
    where = {"path": str(path), "index_path": indexed(path, tmp_path), "random_shuffle": True, "seed": 1}
    classes = [
        len(set(reading(reader, 256, features=just_n(tfrec), **where).run()[0].as_array()))
        for reader, tfrec in ((their_reader, theirs), (ours.reader, ours))
    ]
    assert classes == [2, 20]


def test_defaults_are_honoured(tmp_path):
    features = {
        "a": ours.FixedLenFeature([1], ours.int64, -1),
        "b": ours.FixedLenFeature([2], ours.float32, [0.5, 2]),
        "c": ours.FixedLenFeature((), ours.string, "hi"),
        "d": ours.FixedLenFeature((), ours.string, ""),
        "e": ours.VarLenFeature(ours.int64, 7),
    }
    (outputs,) = epoch(
        reading(ours.reader, 1, path=numbered.write(tmp_path, 1), features=features, optional=["e"])
    )
    assert [sample.tolist() for (sample,) in outputs] == [[-1], [0.5, 2], list(b"hi"), [], []]


@pytest.mark.parametrize(
    "feature",
    [
        ours.FixedLenFeature([2], ours.int64, 0),
        ours.FixedLenFeature([], ours.float32, 0.0),
        ours.FixedLenFeature([], ours.string, ""),
        ours.VarLenFeature([3], ours.int64, 0),
    ],
)
def test_a_wrong_feature_raises(tmp_path, feature):
    with pytest.raises(tfrecord.FeatureError, match="record 0 at offset 0"):
        reading(ours.reader, 1, path=numbered.write(tmp_path, 1), features={"n": feature}).run()


def test_wrong_use_is_explained(tmp_path, theirs):
    read = partial(reading, ours.reader, 1, path=numbered.write(tmp_path, 1))
    with pytest.raises(TypeError, match=r"import tfrecord\.dali as tfrec"):
        read(features=just_n(theirs))
    with pytest.raises(TypeError, match="random_shufle"):
        read(features=FEATURES, random_shufle=True)
    with pytest.raises(ValueError, match="give only one"):
        read(features=FEATURES, pad_last_batch=True, last_batch="drop")
    with pytest.raises(ValueError, match="runs on the CPU"):
        read(features=FEATURES, device="gpu")
    with pytest.raises(ValueError, match="BytesList"):
        ours.FixedLenFeature([2], ours.string, "")
    with pytest.raises(ValueError, match="BytesList"):
        ours.VarLenFeature(ours.string, "")
    with pytest.raises(TypeError, match="int64, float32 or string"):
        ours.FixedLenFeature([], "int64", 0)
    assert (ours.int64, ours.float32, ours.string) == (theirs.int64, theirs.float32, theirs.string)
