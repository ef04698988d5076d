"""Shards: what each gets, and what is left when something goes wrong."""

import gzip
import itertools
import os
import random
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import tfrecord
from tests.support.commands import python, spawned
from tests.support.files import framed
from tfrecord.storage import Storage
from tfrecord.write.output import ShardedOutput
from tfrecord.write.sets import shard_paths

EXPAND = {"none": bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write(folder, payloads, shards=3, **options):
    with ShardedOutput(shard_paths(f"{folder}/a", shards), Storage(), **options) as output:
        output.write_framed(framed(payloads))


@pytest.mark.parametrize("codec", EXPAND)
@pytest.mark.parametrize("shards", [1, 3])
def test_records_are_dealt_in_turn_however_they_are_handed_over(tmp_path, codec, shards):
    rng = random.Random(shards)
    payloads = [rng.randbytes(rng.choice([0, 1, 50])) * rng.choice([1, 100]) for _ in range(2000)]
    payloads[700] = bytes(600_000)
    write(tmp_path, payloads, shards, codec=codec)
    at_once = contents(tmp_path)
    assert {name: EXPAND[codec](data) for name, data in at_once.items()} == {
        f"a-0000{n}-of-0000{shards}": framed(payloads[n::shards]) for n in range(shards)
    }
    with ShardedOutput(shard_paths(f"{tmp_path}/a", shards), Storage(), codec) as output:
        for begin, end in itertools.pairwise([0, *sorted(rng.choices(range(2000), k=100)), 2000]):
            output.write_framed(framed(payloads[begin:end]))
    assert contents(tmp_path) == at_once


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_the_set_is_read_by_its_name_even_with_empty_shards(tmp_path, compression):
    with tfrecord.Writer(tmp_path / "a", compression, shards=4) as writer:
        writer.write(b"0")
        writer.write(b"1")
    assert list(tfrecord.Dataset(f"{tmp_path}/a@4")) == [b"0", b"1"]
    assert tfrecord.validate(tmp_path / "a-00000-of-00004").compression == (compression or "none").lower()


@pytest.mark.parametrize("shards", [0, True, 1.5, 10**7])
def test_bad_numbers_of_shards(tmp_path, shards):
    with pytest.raises((TypeError, ValueError), match="shards must be"):
        tfrecord.Writer(tmp_path / "a", shards=shards)


def test_it_can_be_told_never_to_overwrite(tmp_path):
    output = ShardedOutput(shard_paths(f"{tmp_path}/a", 3), Storage(), overwrite=False)
    (tmp_path / "a-00001-of-00003").write_bytes(b"another's")
    for step in (output.commit, lambda: write(tmp_path, [], overwrite=False)):
        with pytest.raises(FileExistsError, match="a-00001-of-00003"):
            step()
        assert contents(tmp_path) == {"a-00001-of-00003": b"another's"}


@pytest.mark.parametrize("has_old", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_commit_may_stop_before_or_after_any_step(tmp_path, monkeypatch, has_old, error):
    if has_old:
        write(tmp_path, [b"old"] * 3)
        os.chmod(tmp_path / "a-00001-of-00003", 0o400)
    before = contents(tmp_path)

    def watched(step):
        def run(*arguments):
            for part in (lambda: None, lambda: step(*arguments)):
                part()
                # This is what a kill would leave.
                visible = {name: data for name, data in contents(tmp_path).items() if name[0] != "."}
                assert set(visible.values()) in (set(), {framed([b"old"])}, {framed([b"new"])})
                assert len(visible) == 3 or "a-00000-of-00003" not in visible
                if next(moments) == stop:
                    raise error

        return run

    for name in ("fsync", "rename", "link"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    if isinstance(error, OSError):  # a link that fails gives way to a rename, so try a disk that has no links
        monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    for stop in itertools.count():  # noqa: B007 (the steps read it)
        moments = itertools.count()
        try:
            write(tmp_path, [b"new"] * 3)
            break
        except type(error):
            assert contents(tmp_path) == before
    assert stop >= 15
    assert list(contents(tmp_path).values()) == [framed([b"new"])] * 3
    assert not has_old or os.stat(tmp_path / "a-00001-of-00003").st_mode & 0o777 == 0o400


def test_a_shard_whose_start_was_removed_is_not_committed(tmp_path):
    output = ShardedOutput(shard_paths(f"{tmp_path}/a", 2), Storage())
    output.write_framed(framed([bytes(300_000)] * 2))
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(FileNotFoundError, match="-of-00002"):
        output.commit()
    assert contents(tmp_path) == {}


def test_more_shards_than_descriptors_and_a_disk_that_fills_at_the_last_one(tmp_path):
    code = """if True:
        import resource, sys, tfrecord
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        sys.dont_write_bytecode = True  # or the limit would cut it short, for every later test
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for path, compression in (("plain", None), ("gzip", "gzip"), (f"file://{sys.argv[1]}/url", "zlib")):
            with tfrecord.Writer(path, compression, shards=50) as writer:
                for number in range(100):
                    writer.write(bytes([number]))
        try:
            with tfrecord.Writer("plain", shards=50) as writer:
                for number in range(50):
                    writer.write(bytes(60_000 if number == 49 else 1))
        except OSError as error:
            print(error)
    """
    assert "plain-00049-of-00050" in python(code, tmp_path, cwd=tmp_path)
    assert len(os.listdir(tmp_path)) == 150
    for name in ("plain", "gzip", "url"):
        assert b"".join(tfrecord.Dataset(f"{tmp_path}/{name}@50")) == bytes(
            first + later for first in range(50) for later in (0, 50)
        )


def test_interrupts_forks_and_exits_among_writing_threads(tmp_path):
    ran = spawned(18, command=[sys.executable, Path(__file__).with_name("disturb.py")], cwd=tmp_path)
    assert (ran.status, ran.out) == (0, "18 trials\n"), ran.err


@pytest.mark.parametrize(("older", "newer"), [(3, 2), (3, 1), (1, 2)])
def test_an_older_set_of_another_size_is_refused_at_the_start_and_at_the_end(tmp_path, older, newer):
    early = tfrecord.Writer(tmp_path / "a", shards=newer)
    write(tmp_path, [b"old"], shards=older)
    for step in (early.close, lambda: tfrecord.Writer(tmp_path / "a", shards=newer)):
        with pytest.raises(FileExistsError, match=f"a-00000-of-0000{older} is of an older set"):
            step()
    assert len(contents(tmp_path)) == older
    for name, shards in (("a", older), ("a-2", newer), ("a", None), ("a-00001-of-00007", None)):
        tfrecord.Writer(tmp_path / name, shards=shards).close()


@pytest.mark.parametrize("scheme", ["", "file://", "memory://"])
@pytest.mark.parametrize("shards", [None, 3])
@pytest.mark.parametrize("has_old", [False, True])
def test_of_two_writers_the_first_to_close_wins(tmp_path, scheme, shards, has_old):
    folder = f"{scheme}{tmp_path}/new/folder"

    def begin(payload):
        writer = tfrecord.Writer(f"{folder}/a", shards=shards)
        writer.write_batch([payload] * 3)
        return writer

    if has_old:
        begin(b"older").close()
    loser, winner = begin(b"lost"), begin(b"won")
    winner.close()
    with pytest.raises(FileExistsError, match="Another writer"):
        loser.close()
    assert list(tfrecord.Dataset(folder)) == [b"won"] * 3
    assert len(Storage().at(folder).entries(folder).files) == (shards or 1)


@pytest.mark.parametrize("has_old", [False, True])
def test_writers_that_close_at_the_same_moment(tmp_path, has_old):
    if has_old:
        write(tmp_path, [b"older"], shards=20)
    outputs = [ShardedOutput(shard_paths(f"{tmp_path}/a", 20), Storage()) for _ in range(4)]
    together = threading.Barrier(len(outputs))

    def close(number):
        outputs[number].write_framed(framed([bytes([number])] * 20))
        together.wait()
        with suppress(FileExistsError):
            outputs[number].commit()
            return bytes([number])

    with ThreadPoolExecutor(len(outputs)) as threads:
        (winner,) = filter(None, threads.map(close, range(len(outputs))))
    assert list(contents(tmp_path).values()) == [framed([winner])] * 20


@pytest.mark.parametrize("meanwhile", [Path.touch, Path.unlink, lambda path: path.chmod(0o600)])
def test_tending_the_older_files_is_no_rival(tmp_path, meanwhile):
    write(tmp_path, [b"old"] * 3)
    with tfrecord.Writer(tmp_path / "a", shards=3) as writer:
        writer.write_batch([b"new"] * 3)
        meanwhile(tmp_path / "a-00001-of-00003")
    assert list(contents(tmp_path).values()) == [framed([b"new"])] * 3


def test_ctrl_c_while_the_older_shards_are_removed(tmp_path, monkeypatch):
    write(tmp_path, [b"old"] * 3)
    unlink, interrupts = os.unlink, [KeyboardInterrupt]

    def interrupted(path):
        if path.endswith(".old") and interrupts:
            raise interrupts.pop()
        unlink(path)

    monkeypatch.setattr(os, "unlink", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, [b"new"] * 3)
    assert list(contents(tmp_path).values()) == [framed([b"new"])] * 3


def write_by_size(folder, payloads):
    writer = tfrecord.Writer(folder / "a", shard_bytes=300_000)
    for payload in payloads:
        writer.write(payload.ljust(140_000))
    return writer


def test_shards_by_size_appear_together_or_not_at_all(tmp_path):
    for word in (b"old", b"new"):
        write_by_size(tmp_path, [word] * 5).close()
        assert [each[:3] for each in tfrecord.Dataset(f"{tmp_path}/a@3")] == [word] * 5
    before = contents(tmp_path)
    with suppress(ZeroDivisionError), write_by_size(tmp_path, [b"lost"] * 5):
        assert len(tfrecord.Dataset(tmp_path)) == 5
        raise ZeroDivisionError
    assert contents(tmp_path) == before
    write_by_size(tmp_path / "empty", []).close()
    assert contents(tmp_path / "empty") == {"a-00000-of-00001": b""}


@pytest.mark.parametrize("count", [3, 7])
def test_of_two_writers_of_shards_by_size_the_first_wins(tmp_path, count):
    late = write_by_size(tmp_path, [b"late"] * count)
    write_by_size(tmp_path, [b"1st"] * 3).close()
    with pytest.raises(FileExistsError, match="Another writer"):
        late.close()
    assert [each[:3] for each in tfrecord.Dataset(tmp_path)] == [b"1st"] * 3
    assert len(os.listdir(tmp_path)) == 2


def test_records_are_kept_if_an_older_set_turns_out_to_have_other_shards(tmp_path):
    write_by_size(tmp_path, [b"old"] * 3).close()
    with pytest.raises(FileExistsError, match="older set") as raised, write_by_size(tmp_path, [b"new"] * 5):
        pass
    for path, expected in ((tmp_path, [b"old"] * 3), (raised.value.strerror.split()[-1], [b"new"] * 5)):
        assert [each[:3] for each in tfrecord.Dataset(path)] == expected


def test_a_writer_that_a_child_process_leaves_open_names_its_records(tmp_path):
    code = """if True:
        import multiprocessing, tfrecord
        def work():
            global writer
            writer = tfrecord.Writer("data")
            writer.write(b"kept")
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """
    said = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stderr
    assert list(tfrecord.Dataset(said.partition("are kept in ")[2].splitlines()[0])) == [b"kept"]
