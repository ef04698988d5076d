import gzip
import os
import subprocess
from pathlib import Path

import pytest

import tfrecord
from tests.support import files
from tests.support.commands import COMMAND, python
from tfrecord import index_writing

PAYLOADS = [b"one", b"two", b"three"]


@pytest.fixture(autouse=True)
def data(cli):
    for name in ("a.tfrecord", "b.tfrecord"):
        files.write(name, PAYLOADS)


def indexes():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.suffix != ".tfrecord")


def test_names_and_json(cli):
    ran = cli("index", "--json", "b.tfrecord", "a.tfrecord")
    clean = {"ok": True, "records": 3, "compression": "none", "error": None, "damage_count": 0, "damage": []}
    assert (ran.status, ran.lines) == (0, [{"path": "b.tfrecord", **clean}, {"path": "a.tfrecord", **clean}])
    cli("index", ".", "--format", "dali", "--index-dir", "new/folder")
    assert indexes() == [
        "a.tfrecord.tfidx",
        "b.tfrecord.tfidx",
        "new/folder/a.tfrecord.idx",
        "new/folder/b.tfrecord.idx",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.tfrecord"],
        ["a.tfrecord", "--format=dali"],
        ["a.tfrecord", "--verify"],
        ["a.tfrecord", "b.tfrecord"],
    ],
)
def test_a_current_index_is_left_alone_unless_forced(cli, arguments):
    def inode_after(*more):
        assert cli("index", *arguments, "-o", "index", *more).status == 0
        return os.stat("index").st_ino

    first = inode_after()
    assert inode_after() == first
    assert inode_after("--force") != first
    files.write("a.tfrecord", [b"changed"])
    inode_after()
    assert tfrecord.Index.load("index").sizes[0] == 23


def test_damage_gets_no_index_unless_it_is_skipped(cli):
    files.flip("a.tfrecord", 19 + 13)
    assert cli("index", "--verify", ".").status == 1
    assert indexes() == ["b.tfrecord.tfidx"]
    ran = cli("index", "--verify", ".", "-o", "set.tfidx")
    assert (ran.status, "--skip-damaged" in ran.err) == (1, True)
    assert indexes() == ["b.tfrecord.tfidx"]
    assert cli("index", "a.tfrecord").status == 0  # it checks length CRCs only

    for more in ([], ["--format", "dali"], ["b.tfrecord", "-o", "set.tfidx"]):
        ran = cli("index", "--json", "--skip-damaged", "a.tfrecord", *more)
        assert (ran.status, ran.damage, ran.lines[0]["records"]) == (1, [("data_crc", 19)], 2)
    assert Path("a.tfrecord.idx").read_text() == "0 19\n38 21\n"
    assert [damage.offset for damage in tfrecord.Index.load("set.tfidx").damage] == [19]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.tfrecord", "-o", "a.tfrecord"], "overwrite"),
        (["a.tfrecord", "-o", "link"], "overwrite"),
        (["-o", "a.tfrecord", "b.tfrecord"], "overwrite"),
        (["a.tfrecord", "b.tfrecord", "-o", "./b.tfrecord"], "overwrite"),
        (["a.tfrecord", "b.tfrecord", "-o", "x", "--format", "dali"], "describes one file"),
        (["a.tfrecord", "sub/a.tfrecord", "--index-dir", "x"], "would share the index"),
        (["sub/a.tfrecord", "--format", "dali"], "tfrecord repair sub/a.tfrecord"),
        (["a.tfrecord", "-o", "absent/index"], "absent/index: No such file"),
    ],
)
def test_refusals(cli, arguments, words):
    os.symlink("a.tfrecord", "link")
    os.mkdir("sub")
    files.write("sub/a.tfrecord", PAYLOADS, gzip.compress)
    ran = cli("index", *arguments)
    assert (ran.status, indexes()) == (2, ["link"])
    assert words in ran.err
    assert list(tfrecord.Dataset(["a.tfrecord", "b.tfrecord"])) == PAYLOADS * 2


def test_a_read_only_folder_names_the_cure(tmp_path):
    code = """if True:
        import contextlib, os, sys, tfrecord.cli, tfrecord.cli.commands, tfrecord.index_writing
        import tfrecord.storage.output
        from tfrecord.storage.local import LocalStore
        tfrecord.cli.parser().parse_args(["index"])
        LocalStore.resolve = lambda self, path: path  # the folders above this one are closed to others
        os.chmod(".", 0o555)
        if os.getuid() == 0:  # who may write anywhere
            os.setuid(65534)
        with contextlib.redirect_stderr(sys.stdout):
            print(tfrecord.cli.main(["index", "a.tfrecord"]))
    """
    message, status = python(code).splitlines()
    tmp_path.chmod(0o755)
    assert status == "2"
    assert "--index-dir" in message


@pytest.mark.parametrize("arguments", ["'index', '--force', 'a.tfrecord'", "'repair', 'a.tfrecord', 'copy'"])
def test_a_full_disk_leaves_the_old_file_or_none(cli, arguments):
    cli("index", "a.tfrecord")
    before = Path("a.tfrecord.tfidx").read_bytes()
    code = "import resource, sys, tfrecord.cli; sys.dont_write_bytecode = True; "  # the limit would cut it
    code += "resource.setrlimit(resource.RLIMIT_FSIZE, (30, 30)); "
    assert python(f"{code}print(tfrecord.cli.main([{arguments}]))") == "2\n"
    assert (indexes(), Path("a.tfrecord.tfidx").read_bytes()) == (["a.tfrecord.tfidx"], before)


def test_other_things_that_an_index_must_not_replace(cli):
    files.flip("b.tfrecord", 9)
    Path("list").write_text("a.tfrecord")
    assert cli("index", "a.tfrecord", "-o", "b.tfrecord").status == 2
    assert cli("index", "--files-from", "list", "-o", "list").status == 2
    with open("list", "ab") as log:
        subprocess.run([*COMMAND, "index", "a.tfrecord", "--format=dali", "-o", "/dev/stdout"], stdout=log)
    assert Path("list").read_text().startswith("a.tfrecord0 19\n")


@pytest.mark.parametrize("output", [[], ["-o", "set.tfidx"]], ids=["each", "set"])
def test_a_stray_file_in_a_folder_gets_its_own_cure(cli, output):
    Path("terms").write_text("Use these records as you like.\n")
    ran = cli("index", ".", *output)
    assert ran.status == 1
    assert "leave it out with a glob" in ran.out + ran.err
    assert "--skip-damaged" not in ran.out + ran.err
    assert cli("index", "*.tfrecord", *output).status == 0


def test_a_set_s_index_is_merged_from_the_current_ones_of_its_files(cli, monkeypatch):
    files.write("b.tfrecord", PAYLOADS, gzip.compress)
    files.write("c.tfrecord", PAYLOADS)
    cli("index", ".")
    files.write("c.tfrecord", PAYLOADS[1:])
    files.write("d.tfrecord", PAYLOADS)
    scanned, scan = [], index_writing.index_file
    monkeypatch.setattr(
        index_writing, "index_file", lambda file, options: scanned.append(file.path) or scan(file, options)
    )
    assert cli("index", "*.tfrecord", "-o", "merged.tfidx").status == 0
    assert sorted(scanned) == ["c.tfrecord", "d.tfrecord"]
    cli("index", "*.tfrecord", "-o", "scanned.tfidx", "--force")
    assert (len(scanned), Path("merged.tfidx").read_bytes()) == (6, Path("scanned.tfidx").read_bytes())


@pytest.mark.parametrize("renewed", [["a.tfrecord"], ["*.tfrecord", "-o", "set.tfidx"]])
def test_of_two_indexes_that_both_seem_current_the_stale_one_is_not_merged(cli, renewed):
    payloads = [bytes([n]) * 1000 for n in range(100)]
    files.write("a.tfrecord", payloads)
    cli("index", "a.tfrecord")
    cli("index", "*.tfrecord", "-o", "set.tfidx")
    files.write("a.tfrecord", [*payloads[:15], b"x" * 500, b"y" * 1484, *payloads[17:]])  # between samples
    cli("index", "--force", *renewed)
    cli("index", "*.tfrecord", "-o", "set.tfidx")
    assert tfrecord.Index.load("set.tfidx").sizes[15] == 516
