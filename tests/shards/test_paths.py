import bz2
import gzip
import io
import os
import re
import tarfile
import zipfile
from pathlib import Path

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
        ("set/deep", ["set/deep/c"]),
        ("set/?", ["set/a", "set/b"]),
        ("set/{b,deep,a*}", ["set/b", "set/deep/c", "set/a"]),
        ("train-{00002..00000}-of-00003", ["2", "1", "0"]),
        ("train-0000{0..1}-of-*", ["0", "1"]),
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


@pytest.mark.parametrize(
    "paths", ["", "absent", "absent*", "set/*.json", "train@4", ["set/a", "absent"], "x{1..3}"]
)
def test_nothing_found_is_an_error(paths):
    with pytest.raises(FileNotFoundError):
        tfrecord.Dataset(paths)


def test_a_folder_of_folders_points_to_the_glob_that_recurses(tmp_path):
    (tmp_path / "splits" / "train").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match=r"a glob with \*\*.*'splits/\*\*'"):
        tfrecord.Dataset("splits")


def tree_of(*names):
    """Each file's one record is its name."""
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        files.write(name, [name.encode()])


def read(paths):
    return [payload.decode() for payload in tfrecord.Dataset(paths)]


OTHER_FORMATS = ["0.parquet", "a.index.npz", "a.labels", "a.array_record-00000-of-00001", "all.tar"]


def test_what_other_programs_leave_beside_the_data_is_left_out(cli):
    data = ["--.tfrecord", "_a.tfrecord", "__.tfrecord", "a", "b.part", "license_plates", "named.csv"]
    side = [
        "_committed_1",
        "_started_1",
        "_metadata",
        "x_$folder$",
        "a.spec",
        "LICENSE",
        "a._COPYING_",
        "a.tmp",
    ]
    tree_of(*(f"d/{name}" for name in [*data, *side, "_temporary/0/a", "a.tfidx"]))
    files.write("d/packed.log", [b"d/packed.log"], gzip.compress)
    for name in (
        texts := ["labels.csv", "label_map.pbtxt", "README.rst", "LICENSE-MIT", "a.md5", *OTHER_FORMATS]
    ):
        Path("d", name).write_text("some text, which is no record\n")
    texts.append(files.write("d/table.csv.gz", [], lambda _: gzip.compress(b"a,b\n" * 9))[2:])
    for paths in ("d", "d/*", "d/**"):
        assert read(paths) == [f"d/{name}" for name in sorted([*data, "packed.log"])]
    ran = cli("count", "d")
    assert ran.status == 0
    assert sorted(ran.err.strip().removeprefix("note: left out as not data: ").split(", ")) == sorted(
        f"d/{name}" for name in [*side, *texts, "_temporary/"]
    )
    assert "d/_temporary/0/a" in cli("count", "d/**").err


def test_spec_files_are_the_data_where_there_is_no_other():
    tree_of("d/a.spec", "d/b.spec")
    assert read("d") == ["d/a.spec", "d/b.spec"]


@pytest.mark.parametrize("folder", ["_temporary", "beam-temp-a-1f", "1.0.0.incompleteAB12", "__MACOSX"])
def test_a_glob_enters_a_work_folder_only_by_name(folder):
    tree_of("d/_kept/a", f"d/{folder}/0/a")
    assert read("d/**/a") == ["d/_kept/a"]
    assert read(f"d/{folder}/**") == read(f"*/{folder[:4]}*/0/a") == [f"d/{folder}/0/a"]


@pytest.mark.parametrize(("paths", "glob"), [("d[1]", "d[[]1]/**"), ("d*/*", "d*/**")])
def test_data_in_subfolders_is_not_passed_over(paths, glob, caplog, cli):
    tree_of("d[1]/a", "d[1]/_temporary/b", "d[1]/indexes/a.tfidx")
    Path("d[1]/indexes/no-data").write_text("a name says little")
    assert (read(paths), caplog.text) == (["d[1]/a"], "")
    os.remove("d[1]/indexes/no-data")
    tree_of("d[1]/year=1/day=2/b")
    with pytest.raises(ValueError, match=re.escape(f"'{glob}'")):
        read(paths)
    assert f"'{glob}'" in cli("validate", paths).err
    assert "d[1]/year=1/day=2/b" in read(glob)


@pytest.mark.parametrize("pattern", ["d/date=*", "d/date=*/", "d/*"])
def test_a_glob_that_matches_only_folders_takes_their_files(pattern, caplog):
    tree_of("d/date=2/a", "d/date=1/b", "d/date=1/a", "d/date=3/_SUCCESS", "d/_SUCCESS", "d/_temporary/a")
    assert (read(pattern), caplog.text) == (["d/date=1/a", "d/date=1/b", "d/date=2/a"], "")


@pytest.mark.parametrize("suffix", [".gz", ".tfrecord.gz", "_v2", "-x"])
def test_shards_with_a_suffix(suffix, cli):
    tree_of(*(names := [f"d/a.tfrecord-0000{number}-of-00002{suffix}" for number in range(2)]))
    assert read(f"d/a.tfrecord@2{suffix}") == names
    os.remove(names[0])
    assert cli("validate", "--json", f"d/a.tfrecord@2{suffix}").damage == [("missing", 0)]


def test_a_name_with_an_at_sign_is_still_a_name_or_a_glob():
    tree_of("d/a@2x.tfr", "d/b@2x.tfr")
    assert read("d/a@2x.tfr") == read("d/a@2*") == ["d/a@2x.tfr"]
    assert read("d/*@2x.tfr") == ["d/a@2x.tfr", "d/b@2x.tfr"]


@pytest.mark.parametrize("pattern", ["d/to*", "d/**", "d/*/c", "d/link*", "d/link-to-a-folder/"])
def test_a_file_url_finds_what_the_path_finds(pattern, tmp_path):
    tree_of("d/real", "d/.hidden/c")
    os.symlink("../set/a", "d/to-a-file")
    os.symlink("../set/deep", "d/link-to-a-folder")
    assert read(f"file://{tmp_path}/{pattern}") == read(f"file://{pattern}") == read(pattern)
    assert {"set/a", "set/deep/c"} & set(read(pattern))


def test_a_dangling_link_is_reported(tmp_path):
    os.symlink("nowhere", "set/deep/dangling")
    for paths in ("set/deep", f"file://{tmp_path}/set/deep"):
        with pytest.raises(FileNotFoundError, match="dangling"):
            tfrecord.Dataset(paths)


def test_a_folder_of_archives_is_to_be_unpacked():
    os.mkdir("d")
    Path("d/all.tar").write_bytes(archive("tar"))
    for paths in ("d", "d/*"):
        with pytest.raises(FileNotFoundError, match=r"unpack d/all\.tar"):
            read(paths)


def test_braces_cannot_stand_for_too_many_names():
    with pytest.raises(ValueError, match="more than 9,999,999 names"):
        read("a{0..99999}-{0..99999}")


def test_relative_paths_outlive_a_change_of_folder(monkeypatch):
    ds = tfrecord.Dataset("set/?")
    monkeypatch.chdir("set/deep")
    assert (ds[1], ds.locate(1).path) == (b"set/b", "set/b")


def archive(kind):
    stored, records = io.BytesIO(), files.framed([b"a", b"b"])
    if kind == "zip":
        with zipfile.ZipFile(stored, "w") as opened:
            opened.writestr("name", records)
    else:
        with tarfile.open(fileobj=stored, mode="w") as opened:
            member = tarfile.TarInfo("name")
            member.size = len(records)
            opened.addfile(member, io.BytesIO(records))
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
    damage = tfrecord.validate("data").damage
    assert (damage[0].offset, len(damage)) == (
        0,
        1 + (name in ("zip", "tar")),
    )  # before and after the records
    assert all(each.kind == "not_tfrecord" and name in each.message for each in damage)


def test_shards_may_each_carry_a_hash(tmp_path, cli):
    for number in (0, 1, 3):
        files.write(f"set/deep/part-0000{number}-of-00004-{number}af.tfrecord", [])
    missing = [line["path"] for line in cli("validate", "--json", "set/deep").lines if not line["ok"]]
    assert missing == ["set/deep/part-00002-of-00004*.tfrecord"]


def test_a_name_that_claims_ten_million_shards_costs_no_more_than_a_million():
    tree_of("d/x-0000000-of-9999999")
    assert len(read("d/x-0000000-*")) == 1
    with pytest.raises(tfrecord.DamageError, match="at least 99,999 more"):
        read("d")
