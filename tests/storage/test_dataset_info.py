"""TensorFlow Datasets folders."""

import json
import os
from pathlib import Path

import pytest

import tfrecord
from tests.support import files
from tests.support.commands import python
from tfrecord.shards import dataset_info
from tfrecord.storage import Storage

TRAIN = ["d/x-train.tfrecord-00000-of-00002", "d/x-train.tfrecord-00001-of-00002"]
TEST = "d/x-test.tfrecord-00000-of-00001"
SPLITS = [{"name": "train", "shardLengths": ["3", "2"]}, {"name": "test", "shardLengths": ["1"]}]


def declare(**info):
    Path("d/dataset_info.json").write_text(json.dumps({"name": "x", "splits": SPLITS, **info}))


@pytest.fixture(autouse=True)
def folder(cli):
    os.mkdir("d")
    for path, records in zip([*TRAIN, TEST], (3, 2, 1), strict=True):
        files.write(path, [path.encode()] * records)
    declare()


def missing(cli, paths):
    report, ran = tfrecord.validate(paths), cli("validate", "--json", paths)
    found = [(damage.path, damage.kind) for damage in report.damage]
    assert found == [(line["path"], each["kind"]) for line in ran.lines for each in line["damage"]]
    assert (ran.status, ran.err) == (int(bool(found)), "")
    return [path for path, kind in found if kind == "missing"]


@pytest.mark.parametrize("paths", ["d", "d/*", "**", "d/*.tfrecord-*"])
def test_joining_splits_is_a_warning_that_names_them_and_a_way_to_read_one(paths, caplog, cli):
    assert len(tfrecord.Dataset(paths)) == 6
    assert "splits train, test" in caplog.text
    assert "splits train, test" in cli("count", paths).err
    one = caplog.text.split("'")[1]
    caplog.clear()
    assert (len(tfrecord.Dataset(one)), caplog.text) == (5, "")


@pytest.mark.parametrize("paths", ["d", "d/x-train*", "d/x-train.tfrecord@2"])
def test_a_shard_that_was_cut_between_records(paths, cli):
    assert missing(cli, paths) == []
    files.write(TRAIN[0], [b"a", b"b"])
    assert missing(cli, paths) == [TRAIN[0]]
    assert "holds 2 records, and dataset_info.json says 3" in tfrecord.validate(paths).damage[0].message
    assert tfrecord.validate(TRAIN[0]).ok


def test_an_absent_split_and_an_absent_shard(cli):
    os.remove(TEST)
    os.remove(TRAIN[1])
    assert missing(cli, "d") == [TEST, TRAIN[1]]


def test_templates_and_older_forms():
    template = "{SPLIT}/{DATASET}_{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}"
    splits = [
        {"name": "a", "shard_lengths": [7], "filepathTemplate": template},
        {"name": "b", "numShards": "1"},
    ]
    declare(splits=splits, fileFormat="riegeli")
    assert dataset_info.read("d", Storage()).splits == {
        "a": [("a/x_00000_00001.riegeli", 7)],
        "b": [("x-b.riegeli-00000-of-00001", None)],
    }


@pytest.mark.parametrize("info", [{"splits": {"train": {"num_examples": 9}}}, {"name": "renamed"}])
def test_the_file_of_another_program_or_of_other_shards_is_ignored(info, cli, caplog):
    declare(**info)
    assert (missing(cli, "d"), len(tfrecord.Dataset("d")), caplog.text) == ([], 6, "")


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "x", "spl',
        '{"name": "x", "splits": [7]}',
        "[" * 5000,
        '{"name": "x", "splits": [{"name": "a", "numShards": 1e15}]}',
    ],
    ids=["cut", "type", "deep", "huge"],
)
def test_a_malformed_file_is_a_warning(text, caplog):
    Path("d/dataset_info.json").write_text(text)
    assert tfrecord.validate("d").records == 6
    assert "d/dataset_info.json is malformed" in caplog.text


def test_validating_imports_nothing_heavy():
    code = "import sys, tfrecord.cli; tfrecord.cli.main(['validate', 'd']); print(*sys.modules)"
    assert not {"numpy", "google.protobuf", "fsspec", "asyncio"} & set(python(code).split())
