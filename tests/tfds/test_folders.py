"""Which folder is meant, and what is said of one that cannot be read."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tfrecord
from tests.support.commands import python
from tests.tfds.recorded import REAL, ids
from tfrecord import tfds


def test_a_data_sets_folder_means_its_latest_version(copy, monkeypatch):
    folder = copy("numbered").parent
    shutil.copytree(REAL / "templated/1.0.0", folder / "1.9.0")
    (folder / "incomplete.X1Y2_2.0.0").mkdir()
    monkeypatch.setenv("HOME", str(folder.parent))
    assert len(tfds.load(folder, "train")) == len(tfds.load("~/numbered/", "train")) == 50
    assert len(tfds.load(folder / "1.9.0", "train")) == 3
    (folder / "2.0.0").mkdir()  # an older version must not stand in for one that is half there
    with pytest.raises(FileNotFoundError, match=r"No dataset_info\.json .* It has nothing.*2\.0\.0"):
        tfds.load(folder, "train")


def test_a_config_must_be_named_if_there_are_several(copy, tmp_path):
    copy("numbered")
    (tmp_path / ".config").mkdir()
    assert len(tfds.load(tmp_path, "test")) == 10
    copy("templated")
    with pytest.raises(FileNotFoundError, match=r"It has numbered/, templated/\. Name the folder of one"):
        tfds.load(tmp_path, "test")


def test_another_file_format(copy):
    folder = copy("arrays")
    with pytest.raises(
        ValueError, match=r"holds array_record files.*tfds build arrays --file_format=tfrecord"
    ):
        tfds.load(folder, "train")
    declared = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(
        json.dumps({**declared, "alternativeFileFormats": ["tfrecord"]})
    )
    with tfrecord.Writer(folder / "arrays-train.tfrecord-00000-of-00001") as writer:
        writer.write({"id": 7})
    assert ids(tfds.load(folder, "train")) == [7]


def test_a_folder_from_before_features_json_has_inferred_specs_and_its_class_names(copy):
    folder = copy("shapes")
    declared, (first,) = tfds.info(folder), tfds.load(folder, "test[:1]")
    (folder / "features.json").unlink()
    assert tfds.info(folder) == declared
    assert bytes(tfds.load(folder, "test")[0]["image"]) == bytes(first["image"])


def test_names_from_the_folder_are_escaped_and_quoted(copy):
    folder = copy("arrays")
    declared = {**json.loads((folder / "dataset_info.json").read_text()), "name": "a; b\x1b"}
    (folder / "dataset_info.json").write_text(json.dumps(declared))
    with pytest.raises(ValueError, match=re.escape(r"tfds build 'a; b\x1b' --file")):
        tfds.info(folder)


def test_folders_of_other_kinds(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        tfds.info(tmp_path / "absent")
    (tmp_path / "a.tfrecord").touch()
    with pytest.raises(FileNotFoundError, match=r"It has a\.tfrecord\. .* tfrecord\.Dataset"):
        tfds.info(tmp_path)
    with pytest.raises(NotADirectoryError):
        tfds.info(tmp_path / "a.tfrecord")
    (tmp_path / "dataset_info.json").write_text('{"splits": {"train": {"num_examples": 9}}}')
    with pytest.raises(ValueError, match="is not TensorFlow Datasets'"):
        tfds.info(tmp_path)


def test_it_is_imported_on_first_use_and_needs_no_protobuf():
    code = "import sys, tfrecord; tfrecord.tfds.load(sys.argv[1], 'train')[0]; print(*sys.modules)"
    assert not {"google.protobuf", "fsspec"} & set(python(code, REAL / "zoo").split())


def test_where_a_server_denies_the_class_names_they_are_not_made_up():
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(403) if self.path.endswith(".txt") else super().send_head()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=REAL)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            info = tfds.info(f"http://127.0.0.1:{server.server_port}/shapes/1.0.0")
        finally:
            server.shutdown()
    assert (info.features, info.class_names) == (tfds.info(REAL / "shapes").features, {})
