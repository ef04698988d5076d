import bz2
import gzip
import io
import tarfile
import zipfile

import pytest

import tfrecord
from tests.support import files


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set" / "deep").mkdir(parents=True)
    for name in ["set/b", "set/a", "set/deep/c", "my [1] данные *.tfr", "x@2"]:
        files.write(name, [name.encode()])
    for name in [".hidden", "_SUCCESS", "a.tfidx", "a.idx", "info.json", "n.txt", "README.md", "a.crc"]:
        files.write(f"set/{name}", [b"side"])
    for number in range(3):
        files.write(f"train-{number:05}-of-00003", [b"%d" % number])


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("set", ["set/a", "set/b"]),
        ("set/*", ["set/a", "set/b"]),
        ("set/**", ["set/a", "set/b", "set/deep/c"]),
        (["set/b", "set/deep", "set/a", "set/b"], ["set/b", "set/deep/c", "set/a", "set/b"]),
        ("set/info.json", ["side"]),
        ("train@3", ["0", "1", "2"]),
        ({"x@2", "set/b", "set/a"}, ["set/a", "set/b", "x@2"]),
        ("x@2", ["x@2"]),
        ("my [1] данные *.tfr", ["my [1] данные *.tfr"]),
    ],
)
def test_forms(paths, expected):
    assert [payload.decode() for payload in tfrecord.Dataset(paths)] == expected


@pytest.mark.parametrize("paths", ["", "absent", "absent*", "set/*.json", "train@4", ["set", "absent"]])
def test_nothing_found_is_an_error(paths):
    with pytest.raises(FileNotFoundError):
        tfrecord.Dataset(paths)


def test_a_folder_of_folders_points_to_the_glob_that_recurses(tmp_path):
    (tmp_path / "splits" / "train").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match=r"a glob with \*\*"):
        tfrecord.Dataset("splits")


def test_a_gap_in_a_folders_set_is_a_warning(tmp_path, caplog):
    (tmp_path / "train-00001-of-00003").unlink()
    assert len(tfrecord.Dataset(".")) == 4
    assert "train-00001-of-00003 is missing" in caplog.text


def test_relative_paths_outlive_a_change_of_folder(monkeypatch):
    ds = tfrecord.Dataset("set")
    monkeypatch.chdir("set/deep")
    assert (ds[1], ds.locate(1).path) == (b"set/b", "set/b")


def archive(kind):
    stored = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stored, "w") as opened:
            opened.writestr("name", "content")
    else:
        with tarfile.open(fileobj=stored, mode="w") as opened:
            opened.addfile(tarfile.TarInfo("name"))
    return stored.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
        (b"0 120\n120 97\n", "DALI text index"),
        (b"0 120\n", "DALI text index"),
        (b"\x89TFIDX\r\n" + bytes(40), "binary index"),
        (archive("zip"), "zip"),
        (archive("tar"), "tar"),
        (gzip.compress(archive("tar")), "tar"),
        (b"PAR1\x15\x04" + bytes(range(40)), "Parquet"),
        (bytes.fromhex("83af70d10d884a3f") + bytes(56), "Riegeli or ArrayRecord"),
        (b"\x28\xb5\x2f\xfd" + bytes(range(40)), "zstd"),
        (bz2.compress(b"data"), "bzip2"),
        (gzip.compress(gzip.compress(files.frame(b"x" * 99))), "compressed twice"),
        (bytes(5000), "zeros"),
        (b"hello\n", "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(tmp_path, content, name):
    (tmp_path / "data").write_bytes(content)
    (damage,) = tfrecord.validate("data").damage
    assert (damage.kind, damage.offset) == ("not_tfrecord", 0)
    assert name in damage.message


def test_shards_may_each_carry_a_hash(tmp_path, cli):
    for number in (0, 1, 3):
        files.write(f"set/part-0000{number}-of-00004-{number}af.tfrecord", [])
    missing = [line["path"] for line in cli("validate", "--json", "set").lines if not line["ok"]]
    assert missing == ["set/part-00002-of-00004*.tfrecord"]
