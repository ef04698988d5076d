"""Splits hold the records that they do in TFDS, in shard order."""

import json
import pickle

import pytest

import tfrecord
from tests.support import files
from tests.tfds.recorded import CASES, REAL, ids
from tfrecord import tfds

SHARD = "numbered-train.tfrecord-0000{}-of-00004".format  # of 12, 13, 13 and 12 records


def test_every_recorded_split():
    for split, expected in CASES["splits"].items():
        if expected:
            assert ids(tfds.load(REAL / "numbered", split)) == expected, split
        else:
            with pytest.raises(ValueError, match=r"numbered/1\.10\.0: .*" + "no records" * (expected == [])):
                tfds.load(REAL / "numbered", split)


def test_a_file_name_template():
    assert {split: ids(tfds.load(REAL / "templated", split)) for split in CASES["templated"]} == CASES[
        "templated"
    ]


def test_info():
    assert list(tfds.info(REAL / "numbered").splits.items()) == [("train", 50), ("test", 10), ("dev-2", 4)]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("trian[:5]", r"no split 'trian' \(did you mean 'train'\?\); the splits are train, test, dev-2"),
        ("train[:51]", "reaches past the split, which has 50 records"),
        ("train[3]", r"write one as train, train\[:1000\]"),
        ("all[:5]", "slice each split"),
    ],
)
def test_an_error_says_what_is_there(split, message):
    with pytest.raises(ValueError, match=message):
        tfds.load(REAL / "numbered", split)


def test_a_list_of_splits_is_refused():
    with pytest.raises(TypeError, match="load each split in turn"):
        tfds.load(REAL / "numbered", ["train", "test"])


def test_only_the_shards_of_the_slice_are_needed(copy):
    folder = copy("numbered")
    for path in set(folder.glob("*.tfrecord-*")) - {folder / SHARD(1), folder / SHARD(2)}:
        path.unlink()
    ds = tfds.load(folder, "train[12:38]")
    assert ids(pickle.loads(pickle.dumps(ds))) == list(range(12, 38))
    assert tfds.info(folder).splits["test"] == 10
    with pytest.raises(FileNotFoundError, match=SHARD(3)):
        tfds.load(folder, "train[12:39]")


@pytest.mark.parametrize("split", ["train", "train[20:]", "test[5:]+train[20:]"])
def test_exclude_takes_the_ids_of_what_load_returns(split):
    features = {"id": tfrecord.Fixed("int64"), "real": tfrecord.Mask()}
    every = ids(tfds.load(REAL / "numbered", split))
    batches = tfrecord.Loader(tfds.load(REAL / "numbered", split, features=features, exclude=[7, -1]), 64)
    (batch,) = batches
    assert batch["id"][batch["real"]].tolist() == every[:7] + every[8:-1]
    part = pickle.loads(pickle.dumps(tfds.load(REAL / "numbered", split)[7:9]))
    assert tfrecord.mix([part, part[1:]]).ids.tolist() == [7, 8, 8]


def test_a_shard_that_was_cut_between_records_moves_no_record_into_another_slice(copy, caplog):
    folder = copy("numbered")
    files.write(folder / SHARD(1), list(tfrecord.Dataset(folder / SHARD(1)))[:10])
    with pytest.raises(
        tfrecord.DamageError, match=r"00001-of-00004.*holds 10 records, and dataset_info.json says 13"
    ):
        tfds.load(folder, "train[:30]")
    assert ids(tfds.load(folder, "train[:30]", on_damage="skip")) == [*range(22), *range(25, 30)]
    assert "holds 10 records" in caplog.text
    assert ids(tfds.load(folder, "train[23:]", on_damage="skip")) == list(range(25, 50))
    ds = tfds.load(folder, "train[20:]", on_damage="skip", exclude=[2])
    assert [ds[1]["id"], ds[3]["id"]] == [21, 26]
    with pytest.raises(tfrecord.TFRecordError, match="excluded"):
        ds[2]


def test_one_index_serves_every_split(copy, cli, cache):
    folder = copy("numbered")
    cli("index", folder, "-o", "set.tfidx")
    assert ids(tfds.load(folder, "test[8:]+train[:2]", index="set.tfidx")) == [58, 59, 0, 1]
    assert not list(cache.iterdir())


def test_the_earliest_folders_have_no_shard_lengths(copy):
    folder = copy("numbered")
    splits = [{"name": "train", "numShards": "4"}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "numbered", "splits": splits}))
    assert (tfds.info(folder).splits, ids(tfds.load(folder, "train[-4%:]"))) == ({"train": 50}, [48, 49])
