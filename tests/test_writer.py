import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.commands import python, spawned
from tests.support.wire import floats, integers, strings


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (3, integers(3)),
        ([True, np.False_], integers(1, 0)),
        (np.array([[1, -2], [3, 4]], np.int8).T, integers(1, 3, -2, 4)),
        ([[0, 1], np.array([2, 3])], integers(0, 1, 2, 3)),
        ([0.5, 2], floats(0.5, 2)),
        (np.float16(1.5), floats(1.5)),
        (b"a\0", strings(b"a\0")),
        (["é", bytearray(b"b")], strings("é".encode(), b"b")),
        (np.array(["a", "bc"]), strings(b"a", b"bc")),
        (np.zeros(0, np.int32), integers()),
        (np.zeros((0, 4)), floats()),
        (np.zeros(0, "S1"), strings()),
        ([], b""),
    ],
)
def test_values_become_examples(path, value, stored):
    with tfrecord.Writer(path) as writer:
        writer.write({"key": value})
    assert path.read_bytes() == files.frame(wire.example(key=stored))


def test_a_refused_record_leaves_the_writer_sound(path):
    with tfrecord.Writer(path) as writer:
        writer.write(b"")
        for bad in (
            "text",
            np.array([b"a"], object),
            {"k": [None]},
            {"k": [1, "a"]},
            {1: 1},
            {"k": 2**63},
            {"k": np.uint64(2**63)},
            {"k": 1j},
        ):
            with pytest.raises((TypeError, ValueError)):
                writer.write(bad)
        writer.write(np.arange(4, dtype=np.uint8)[::2])
    assert path.read_bytes() == bytes.fromhex("0000000000000000 29039807 d8ea82a2") + files.frame(b"\0\2")
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


def test_an_exception_keeps_the_old_file(path):
    path.write_bytes(b"old")

    def fail():
        with tfrecord.Writer(path) as writer:
            writer.write(bytes(1 << 20))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["data"])


def kept_draft(message):
    return list(tfrecord.Dataset(str(message).partition("its records are kept in ")[2].splitlines()[0]))


@pytest.mark.parametrize("scheme", ["", "memory://"])
@pytest.mark.parametrize("shards", [None, 2])
def test_a_dropped_writer_closes_as_a_file_does_but_replaces_nothing(path, scheme, shards):
    folder = f"{scheme}{path}"
    tfrecord.Writer(f"{folder}/a", shards=shards).write(b"first")
    with pytest.warns(tfrecord.TFRecordWarning, match="never closed and the name has other data") as caught:
        tfrecord.Writer(f"{folder}/a", shards=shards).write(b"second")
    assert list(tfrecord.Dataset(folder)) == [b"first"]
    assert kept_draft(caught[0].message) == [b"second"]


def test_a_dropped_writer_leaves_its_name_to_a_later_one(path):
    """As when a notebook's cell is run again."""
    writer = tfrecord.Writer(path)
    writer.write(b"first try")
    with pytest.warns(tfrecord.TFRecordWarning, match="never closed"):
        writer = tfrecord.Writer(path)
    with writer:
        writer.write(b"second try")
    assert list(tfrecord.Dataset(path)) == [b"second try"]


@pytest.mark.parametrize(
    "ending", ["", "sys.exit()", "sys.exit(0)", "1 / 0", "sys.exit(1)", "sys.exit(main())"]
)
def test_a_writer_that_is_open_at_exit(path, ending):
    code = f"""if True:
        import numpy, sys, tfrecord
        with tfrecord.Writer(sys.argv[1] + "-closed") as closed:
            numpy.keep = lambda: closed  # so that it outlives this package's modules
        def main():
            local = globals().pop("writer")
            raise SystemExit(2)
        writer = tfrecord.Writer(sys.argv[1])
        writer.write(b"record")
        {ending}
    """
    ran = spawned(path, command=[sys.executable, "-c", code])
    assert bool(ran.status) == (ending not in ("", "sys.exit()", "sys.exit(0)"))
    if ran.status:
        assert (path.exists(), kept_draft(ran.err)) == (False, [b"record"])
    else:
        assert (ran, list(tfrecord.Dataset(path))) == ((0, "", ""), [b"record"])


@pytest.mark.parametrize(
    ("name", "compression", "codec"),
    [("a.gz", None, "gzip"), ("A.GZ", None, "gzip"), ("a.gz", "zlib", "zlib"), ("a.gz/b", None, "none")],
)
def test_gz_means_gzip(tmp_path, name, compression, codec):
    with tfrecord.Writer(tmp_path / name, compression) as writer:
        writer.write(b"record")
    assert tfrecord.validate(tmp_path / name).compression == codec


@pytest.mark.parametrize(("name", "cure"), [("~/a", "expanduser"), (Path("s3://bucket/a"), "URL as a str")])
def test_no_folder_is_made_from_a_slip(tmp_path, monkeypatch, name, cure):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=cure):
        tfrecord.Writer(name)
    assert not os.listdir()


def test_a_kill_keeps_the_old_file(path):
    files.write(path, [b"old"])
    code = """if True:
        import os, sys, tfrecord
        with tfrecord.Writer(sys.argv[1]) as writer:
            writer.write(bytes(10**6))
            os.kill(os.getpid(), 9)
    """
    assert spawned(path, command=[sys.executable, "-c", code]).status == -signal.SIGKILL
    assert list(tfrecord.Dataset(path.parent)) == [b"old"]


def test_a_full_disk_keeps_the_old_file_even_if_the_error_is_swallowed(path):
    path.write_bytes(b"old")
    code = """if True:
        import resource, sys, tfrecord
        sys.dont_write_bytecode = True  # or the limit would cut it short, for every later test
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        writer = tfrecord.Writer(sys.argv[1])
        for step in (lambda: writer.write(bytes(10**6)), writer.close):
            try:
                step()
            except OSError as error:
                print(error)
    """
    assert python(code, path).count(str(path)) == 2
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["data"])


def test_links_and_pipes_are_written_through(path):
    path.with_name("link").symlink_to(path)
    os.mkfifo(path.with_name("pipe"))
    reader = os.open(path.with_name("pipe"), os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        with tfrecord.Writer(path.with_name(name)) as writer:
            writer.write(b"through")
    assert path.read_bytes() == os.read(reader, 100) == files.frame(b"through")
    os.close(reader)


def test_threads_may_share_a_writer(path):
    payloads = [os.urandom(20_000) for _ in range(600)]
    with tfrecord.Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, payloads))
    assert sorted(tfrecord.Dataset(path)) == sorted(payloads)
