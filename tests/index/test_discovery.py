"""Which index a Dataset uses."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import files, wire
from tests.support.commands import COMMAND
from tfrecord import DamageError, Dataset, TFRecordWarning, build_index
from tfrecord.index import discovery

PAYLOADS = wire.numbered(3000)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for shard in range(3):
        files.write(tmp_path / "data" / f"{shard}", PAYLOADS[1000 * shard :][:1000])
    return tmp_path / "data"


@pytest.fixture
def scanned(monkeypatch):
    names, index_file = [], discovery.index_file

    def noted(file, options):
        names.append(os.path.basename(file.path))
        return index_file(file, options)

    monkeypatch.setattr(discovery, "index_file", noted)
    return names


def test_only_files_without_a_current_index_are_scanned_and_nothing_is_written_beside_them(folder, scanned):
    build_index(folder / "1").save(folder / "1.tfidx")
    scanned.clear()
    assert list(Dataset(folder)) == list(Dataset(folder)) == PAYLOADS
    assert sorted(scanned) == ["0", "2"]
    assert sorted(os.listdir(folder)) == ["0", "1", "1.tfidx", "2"]

    scanned.clear()
    files.write(folder / "2", [b"new"])
    assert (Dataset(folder)[-1], scanned) == (b"new", ["2"])
    files.write(folder / "1", [b"newer"])
    assert Dataset(folder)[-2] == b"newer"


def test_a_copy_keeps_its_indexes(folder, scanned, cli):
    cli("index", folder)
    scanned.clear()
    moved = shutil.copytree(folder, folder.with_name("moved"), copy_function=shutil.copyfile)
    assert (list(Dataset(moved)), scanned) == (PAYLOADS, [])


def test_an_index_that_marks_mended_damage_is_rebuilt(folder, cli):
    unsampled = files.boundaries(PAYLOADS)[150] + 15
    files.flip(folder / "0", unsampled)
    cli("index", "--skip-damaged", folder)
    with pytest.raises(DamageError):
        Dataset(folder)
    files.flip(folder / "0", unsampled)
    assert list(Dataset(folder)) == PAYLOADS


def test_corrupt_indexes_that_were_only_found_are_rebuilt(folder, cache):
    Dataset(folder)
    for index in [*cache.glob("*.tfidx"), folder / "0.tfidx"]:
        index.write_bytes(b"\x89TFIDX\r\nbroken")
    assert list(Dataset(folder)) == PAYLOADS


def test_an_unwritable_cache_only_costs_the_caching(folder, monkeypatch):
    monkeypatch.setenv("TFRECORD_CACHE_DIR", str(folder / "0" / "under a file"))
    with pytest.warns(TFRecordWarning, match="TFRECORD_CACHE_DIR"):
        assert list(Dataset(folder)) == PAYLOADS


def test_a_sets_index_opens_without_touching_the_data_and_serves_any_subset(folder, tmp_path):
    build_index(folder).save(tmp_path / "set")
    moved = folder.rename(tmp_path / "moved")
    ds = Dataset([folder / "2", folder / "0"], index=tmp_path / "set")
    assert len(ds) == 2000
    with pytest.raises(FileNotFoundError):
        ds[0]
    assert (
        list(Dataset([moved / "2", moved / "0"], index=tmp_path / "set")) == PAYLOADS[2000:] + PAYLOADS[:1000]
    )
    with pytest.raises(DamageError, match="but not this file"):
        Dataset(files.write(moved / "3", []), index=tmp_path / "set")


def test_a_set_tells_files_of_one_name_apart(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        files.write(tmp_path / name / "part", [name.encode()] * ord(name))
    build_index(f"{tmp_path}/*/part").save(tmp_path / "set")
    assert list(Dataset(tmp_path / "b", index=tmp_path / "set")) == [b"b"] * 98


def test_lists_and_folders_of_either_format(folder, tmp_path, cli):
    cli("index", folder / "0", folder / "2", "--index-dir", "indexes")
    with pytest.raises(FileNotFoundError, match="--index-dir"):
        Dataset(folder, index="indexes")
    cli("index", folder / "1", "--index-dir", "indexes", "--format", "dali")
    listed = ["indexes/0.tfidx", "indexes/1.idx", "indexes/2.tfidx"]
    assert list(Dataset(folder, index="indexes")) == list(Dataset(folder, index=listed)) == PAYLOADS
    assert cli("validate", folder, "--index", "indexes").status == 0
    with pytest.raises(DamageError, match="index_mismatch"):
        list(Dataset(folder, index=listed[::-1]))
    with pytest.raises(ValueError, match="as many indexes"):
        Dataset(folder, index=listed[:2])


def test_one_process_builds_while_the_others_wait(folder):
    code = """if True:
        import sys, time, tfrecord
        from tfrecord.index import discovery
        index_file = discovery.index_file
        discovery.index_file = lambda *a: (sys.stdout.write("scan "), time.sleep(0.3), index_file(*a))[2]
        print(len(tfrecord.Dataset(sys.argv[1])))
    """
    ranks = [subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE) for _ in range(3)]
    words = b" ".join(rank.communicate()[0] for rank in ranks).split()
    assert sorted(words) == [b"3000"] * 3 + [b"scan"] * 3


def test_several_processes_writing_one_index_all_succeed(folder, tmp_path):
    command = [*COMMAND, "index", "--force", folder, "-o", tmp_path / "set"]
    writers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(5)]
    assert [writer.wait() for writer in writers] == [0] * 5
    assert list(Dataset(folder, index=tmp_path / "set")) == PAYLOADS
    assert sorted(os.listdir(tmp_path)) == ["data", "set"]
