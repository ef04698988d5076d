"""`tfds.save` writes a folder from which the real TFDS reads the same values, or writes nothing."""

import gzip
import json
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import tfrecord
from tests.schema.test_composition import exactly
from tests.support import files
from tests.support.wire import example, integers
from tests.tfds import saved
from tests.tfds.recorded import CASES, REAL
from tfrecord import Fixed, List, Payload, Raw, Tensor, Text, VarLen, tfds

SHAPES = REAL / "shapes"


@pytest.fixture(scope="module", params=["stored", "live"])
def read_by_tfds(request, tmp_path_factory):
    path = REAL / "saved.json.gz"
    if request.param == "live":
        if not find_spec("tensorflow_datasets") or not find_spec("tensorflow"):
            pytest.skip("TensorFlow Datasets is not installed")
        path = tmp_path_factory.mktemp("live") / path.name
        subprocess.run(
            [sys.executable, "-m", "tests.tfds.real.record_saved", path], cwd=REAL.parents[2], check=True
        )
    return json.loads(gzip.decompress(path.read_bytes()))


def plain(value, dtype):
    if isinstance(value, list):
        return [plain(item, dtype) for item in value]
    if dtype in ("string", "bytes"):
        return (value.encode() if isinstance(value, str) else bytes(value)).hex()
    assert value.dtype.name == dtype
    return value.tolist()


def without_sizes(side_files):
    """The size of a zlib stream may differ between processors."""
    return {name: re.sub(r'"numBytes": "\d+"', "", text) for name, text in side_files.items()}


def payloads(ds):
    return ds.column("payload").tolist()


@pytest.mark.parametrize("case", saved.CASES)
def test_tfds_reads_the_values_that_were_saved_and_so_do_we(tmp_path, read_by_tfds, case):
    (ds, folder), theirs = saved.save(case, tmp_path), read_by_tfds[case]
    assert without_sizes(saved.read_side_files(folder)) == without_sizes(theirs["side_files"])
    assert theirs["values"].keys() == ds.features.keys() - {"real", "payload"}
    for records in map(list, (ds, tfds.load(folder, "train"))):
        for name, values in theirs["values"].items():
            assert [plain(record[name], theirs["dtypes"][name]) for record in records] == values, name
    assert tfds.info(folder).class_names == theirs["class_names"]


def test_class_names_come_from_a_lookup_and_from_like(read_by_tfds):
    assert read_by_tfds["from_specs"]["class_names"] == {"label": saved.NAMES, "objects/label": saved.NAMES}
    wanted = CASES["classic"]["class_names"] | {"features/deep/kind": saved.NAMES}
    assert read_by_tfds["with_added_keys"]["class_names"] == wanted


def test_like_keeps_the_payloads_in_order_in_shards_of_a_bounded_size(tmp_path, monkeypatch, copy):
    like = copy("shapes")
    about = json.loads((like / "dataset_info.json").read_text()) | {"citation": "Somebody, 2020"}
    (like / "dataset_info.json").write_text(json.dumps(about))
    monkeypatch.setattr(tfds.saving, "SHARD_SIZE", 5000)
    features = {"payload": Payload()}
    ds = tfds.load(like, "train", features=features, exclude=[3, 4])[::-1]
    tfds.save(folder := tmp_path / "My data", {"train": ds}, like=like)
    assert payloads(tfds.load(folder, "train", features=features)) == list(filter(None, payloads(ds)))
    assert len(list(folder.glob("my_data-train.tfrecord-0000?-of-00004"))) == 4
    assert json.loads((folder / "dataset_info.json").read_text())["citation"] == "Somebody, 2020"
    assert tfrecord.validate(folder).records == 94


@pytest.mark.parametrize("form", CASES["forms"])
def test_like_may_have_an_older_form_of_features(tmp_path, copy, form):
    ((like := copy("classic")) / "features.json").write_text(json.dumps(CASES["forms"][form]))
    ds, _ = saved.with_added_keys(tmp_path / "edited")
    tfds.save(tmp_path / "new", {"train": ds}, like=like)
    assert tfds.info(tmp_path / "new").features.keys() == ds.features.keys()


@pytest.mark.parametrize(
    ("features", "like", "words"),
    [
        (None, None, "give its Dataset features, or give like="),
        ({"x": List(Tensor("int8"), key="video")}, None, "'x' of 'train': TFDS needs the number of its axes"),
        ({"label": Fixed("int64", key="unnamed")}, "classic", "has this feature under another key"),
        ({"steps": Fixed("int64", key="label")}, "classic", "a group of features has that name"),
        ({"steps/x": Fixed("int64", key="label")}, "classic", "needs an axis with a value for each step"),
        ({"steps/x": VarLen("int64", key="audio")}, "classic", r"id \d: 'steps/x' has \d steps and 'steps/"),
        ({"packed/value": Text(key="text")}, "classic", "would replace the key 'packed/value'"),
        ({"objects/x": List(Raw("int8", -1), key="video")}, "classic", "varying shapes in such lists"),
        (None, "shapes", "classic-train.*record 0.*'radius'"),
    ],
)
def test_what_tfds_could_not_read_is_refused_and_leaves_nothing(tmp_path, features, like, words):
    ds = tfrecord.Dataset(REAL / "classic/1.0.0", features)
    with pytest.raises((ValueError, tfrecord.FeatureError), match=words):
        tfds.save(tmp_path / "1.0.0", {"train": ds}, like=like and REAL / like)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["classic", "reach", "zoo"])
def test_a_folder_of_tfds_can_be_saved_like_itself(tmp_path, name):
    tfds.save(tmp_path / "new", {"train": (ds := tfds.load(REAL / name, "train"))}, like=REAL / name)
    new = tfds.load(tmp_path / "new", "train")
    assert all(exactly(new.column(key)) == exactly(ds.column(key)) for key in ds.features)


@pytest.mark.parametrize("change", [lambda rewards: rewards[1:], lambda rewards: None])
def test_an_edit_that_leaves_the_steps_uneven_is_refused(tmp_path, change):
    specs = {"payload": Payload(), "steps/reward": VarLen("float32")}
    with tfrecord.Writer(tmp_path / "edited", features=specs) as writer:
        for episode in tfds.load(REAL / "reach", "train", features=specs):
            writer.write({**episode, "steps/reward": change(episode["steps/reward"])})
    with pytest.raises(ValueError, match=r"id 0: .*'steps/reward' has \d"):
        tfds.save(tmp_path / "new", {"train": tfrecord.Dataset(tmp_path / "edited")}, like=REAL / "reach")


def test_a_text_that_some_records_lack_is_stored_and_one_that_all_lack_is_refused(tmp_path):
    with tfrecord.Writer(tmp_path / "data") as writer:
        writer.write_batch({"id": [0, 1, 2], "note": ["a", None, None]})
    ds, like = (
        tfrecord.Dataset(tmp_path / "data", {"id": Fixed("int64"), "note": Text("")}),
        tmp_path / "like",
    )
    tfds.save(like, {"train": ds})
    tfds.save(tmp_path / "new", {"test": ds[2:], "train": ds[:2]}, like=like)
    strict = tfds.load(tmp_path / "new", "train+test", features={"id": Fixed("int64"), "note": Text()})
    assert [(record["id"], record["note"]) for record in strict] == [(0, "a"), (1, ""), (2, "")]
    with pytest.raises(ValueError, match="declares 'note', and no record has that key"):
        tfds.save(tmp_path / "refused", {"train": ds[1:]}, like=like)
    assert not (tmp_path / "refused").exists()


def test_tensors_of_any_rank_must_all_have_one(tmp_path):
    with tfrecord.Writer(tmp_path / "data", features=(features := {"x": Tensor("int8")})) as writer:
        writer.write_batch({"x": [[1], [2, 3], 4]})
    with pytest.raises(ValueError, match="id 2: 'x' has 0 axes, and the first record 1"):
        tfds.save(tmp_path / "new", {"train": tfrecord.Dataset(tmp_path / "data", features)})


def test_windows_and_packed_rows_are_saved_from_their_outputs(tmp_path):
    episodes = tfds.load(REAL / "reach", "train")
    rewards = tfds.load(REAL / "reach", "train", features={"steps/reward": VarLen("float32")})
    for name, rows in {"windows": episodes.windows(2, pad="edge")[::-1], "packed": rewards.pack(4)}.items():
        tfds.save(tmp_path / name, {"train": rows})
        saved_rows = tfds.load(tmp_path / name, "train")
        assert {key: exactly(saved_rows.column(key)) for key in saved_rows.features} == {
            key: exactly(rows.column(key)) for key in rows.features
        }
        with pytest.raises(ValueError, match="leave like= out"):
            tfds.save(tmp_path / "new", {"train": rows}, like=REAL / "reach")


def test_bad_splits_are_refused(tmp_path):
    ds, other = tfds.load(SHAPES, "test"), tfds.load(SHAPES, "test", features={"label": Fixed("int8")})
    for splits, words in [
        (ds, "must map names"),
        ({}, "at least one"),
        ({"../a": ds}, "a split's name"),
        ({"all": ds}, "a split's name"),
        ({"train": ds, "test": ds[:0]}, "'test' has no records"),
        ({"train": ds, "test": other}, "the same outputs"),
        ({"train": tfrecord.mix([ds, ds], [1, 3])}, "weights"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            tfds.save(tmp_path / "new", splits)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_folder_is_whole_or_absent_and_is_never_overwritten(tmp_path, scheme):
    path = files.write(tmp_path / "data", [example(n=integers(n)) for n in range(3)] + [example()])
    ds, folder = tfrecord.Dataset(path, {"n": Fixed("int64")}), f"{scheme}{tmp_path}/name/1.0.0"
    with pytest.raises(tfrecord.FeatureError):
        tfds.save(folder, {"train": ds[:3], "test": ds})
    with pytest.raises(FileNotFoundError):
        tfds.info(folder)
    tfds.save(folder, {"train": ds[:3]})
    with pytest.raises(FileExistsError):
        tfds.save(folder, {"train": ds[:1]})
    assert np.array_equal(tfds.load(folder, "all").column("n"), range(3))


KILLED = """
import os, signal, sys, tfrecord
os.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
tfrecord.tfds.save(sys.argv[1], {"train": tfrecord.tfds.load(sys.argv[2], "test")})
"""


def test_a_killed_save_does_not_pass_for_the_latest_version(copy):
    folder = copy("shapes").with_name("2.0.0")
    assert subprocess.run([sys.executable, "-c", KILLED, folder, SHAPES]).returncode == -signal.SIGKILL
    assert not folder.exists()
    assert tfds.info(folder.parent).splits == {"train": 96, "test": 24}
