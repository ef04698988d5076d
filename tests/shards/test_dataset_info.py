"""TensorFlow Datasets folders."""

import json
import os
import shlex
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
def test_joining_splits_is_refused_with_a_way_to_read_one(paths, cli):
    with pytest.raises(ValueError, match="splits train, test") as refusal:
        tfrecord.Dataset(paths)
    assert len(tfrecord.Dataset(shlex.split(str(refusal.value))[-1])) == 5
    assert cli("count", paths).status == 0


@pytest.mark.parametrize("paths", ["d", "d/x-train*", "d/x-train.tfrecord@2"])
def test_a_shard_that_was_cut_between_records(paths, cli):
    assert missing(cli, paths) == []
    files.write(TRAIN[0], [b"a", b"b"])
    assert missing(cli, paths) == [TRAIN[0]]
    assert "holds 2 records, and dataset_info.json says 3" in tfrecord.validate(paths).damage[0].message
    assert missing(cli, TRAIN[0]) == [TRAIN[0]]


def test_an_absent_split_and_an_absent_shard(cli):
    os.remove(TEST)
    os.remove(TRAIN[1])
    assert missing(cli, "d") == [TRAIN[1], TEST]


def test_a_folder_with_only_one_of_its_splits_opens(cli):
    os.remove(TEST)
    assert (len(tfrecord.Dataset("d")), missing(cli, "d")) == (5, [TEST])


def test_a_folder_with_none_of_its_shards_is_not_whole(cli):
    declare(name="renamed")
    assert len(missing(cli, "d")) == 3
    assert missing(cli, "d/x-*") == []


@pytest.mark.parametrize(
    "template", ["../a", "/etc/a", "b/../../a", "%2e%2e/a", "..\\a", "file://a", "a::b", "{SPLIT}/a"]
)
def test_a_name_cannot_lead_out_of_the_folder(template):
    declare(splits=[{"name": "..", "shardLengths": ["1"], "filepathTemplate": template}])
    with pytest.raises(ValueError, match="leads out of its folder"):
        tfrecord.tfds.load("d", "all", features={})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_any_usual_encoding_is_read(encoding):
    expected, path = dataset_info.read("d", Storage()), Path("d/dataset_info.json")
    path.write_text(path.read_text() + "\r\n", encoding)
    assert dataset_info.read("d", Storage()) == expected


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


def test_the_file_of_another_program_is_ignored(cli):
    declare(splits={"train": {"num_examples": 9}})
    assert (missing(cli, "d"), len(tfrecord.Dataset("d/*train*"))) == ([], 5)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "x", "spl',
        '{"name": "x", "splits": [7]}',
        "[" * 5000,
        '{"name": "x", "splits": [{"name": "a", "numShards": 1e15}]}',
        json.dumps({"name": "x", "splits": [{"name": f"s{n}", "numShards": 900_000} for n in range(20)]}),
    ],
    ids=["cut", "type", "deep", "huge", "huge in all"],
)
def test_a_malformed_file_is_refused_unless_the_shards_are_named(text):
    Path("d/dataset_info.json").write_text(text)
    with pytest.raises(ValueError, match=r"d/dataset_info\.json is malformed"):
        tfrecord.validate("d")
    assert tfrecord.validate(TRAIN).records == 5


def test_validating_imports_nothing_heavy():
    code = "import sys, tfrecord.cli; tfrecord.cli.main(['validate', 'd']); print(*sys.modules)"
    assert not {"numpy", "google.protobuf", "fsspec", "asyncio"} & set(python(code).split())
