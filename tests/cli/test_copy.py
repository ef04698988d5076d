import gzip
import os
import random
import shutil
import signal
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tests.support.commands import python, spawned
from tests.test_limits import PEAK, footer_of_zeros
from tfrecord import copying
from tfrecord.cli.arguments import parser
from tfrecord.scan import forward
from tfrecord.storage.local import LocalFile
from tfrecord.write import shuffle
from tfrecord.write.sets import shard_paths

PAYLOADS = [b"%d " % number * (number % 7) ** 2 + b"%d" % number for number in range(23)]
AT = files.boundaries(PAYLOADS)


@pytest.fixture(autouse=True)
def sources(cli):
    os.mkdir("set")
    files.write("set/a", PAYLOADS[:10])
    files.write("set/b", [])
    files.write("set/c", PAYLOADS[10:], gzip.compress)


def read_at_a_time(monkeypatch, size):
    for name in ("FIRST_READ_SIZE", "READ_SIZE", "MAX_COPIED_WHOLE"):
        monkeypatch.setattr(forward, name, size)


def read(paths):
    return list(tfrecord.Dataset(paths))


@pytest.mark.parametrize("read_size", [50, 1 << 20])
def test_shards_are_even_and_keep_the_order(cli, monkeypatch, read_size):
    read_at_a_time(monkeypatch, read_size)
    assert cli("copy", "set", "-o", "one") == (0, "ok: one: wrote 23 records\n", "")
    assert Path("one").read_bytes() == files.framed(PAYLOADS)
    for name, expand in (("gzip", gzip.decompress), ("zlib", zlib.decompress)):
        assert cli("copy", "set", "-o", f"{name}/train", "--shards", 4, "--compression", name).status == 0
        shards = [expand(Path(f"{name}/train-0000{n}-of-00004").read_bytes()) for n in range(4)]
        assert shards == [files.framed(PAYLOADS[first : first + 6]) for first in range(0, 23, 6)]
    assert "empty file" in cli("copy", "set", "-o", "many", "--shards", 25).err
    assert [line["records"] for line in cli("count", "--json", "many@25").lines] == [1] * 23 + [0] * 2


@pytest.mark.parametrize(
    ("memory", "start"), [(shuffle.MAX_IN_MEMORY, [11, 3, 20, 13, 2, 21]), (500, [20, 16, 3, 13, 1, 17])]
)
def test_a_shuffle_depends_on_the_seed_and_the_records_alone(cli, monkeypatch, memory, start):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", memory)
    cli("copy", "set", "-o", "usual", "--shuffle")
    cli("copy", "set", "-o", "other", "--shuffle", "--seed", 1)
    cli("copy", files.write("whole", PAYLOADS), "-o", "same", "--shuffle", "--seed", 0, "--shards", 3)
    assert read("usual") == read("same@3") != read("other")
    assert sorted(read("other")) == sorted(PAYLOADS)
    assert [PAYLOADS.index(each) for each in read("usual")[:6]] == start  # as it must stay


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
@pytest.mark.parametrize("read_size", [50, 1 << 20])
def test_exclude_takes_the_ids_of_a_dataset(cli, monkeypatch, read_size, flags):
    read_at_a_time(monkeypatch, read_size)
    files.flip("set/a", AT[3] + 2)
    Path("ids").write_text("\ufeff22\r\n 3 \n\n6\n6\n10\n0")
    ran = cli("copy", "set", "-o", "out", "--exclude", "ids", "--shards", 2, *flags)
    assert ran == (0, "ok: out@2: wrote 18 records, 5 excluded\n", "")
    kept = [payload for n, payload in enumerate(PAYLOADS) if n not in (0, 3, 6, 10, 22)]
    assert (sorted(read("out@2")), read("out@2") == kept) == (sorted(kept), not flags)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("set/a -o set/a", "never overwrites"),
        ("set -o old --shards 2", "old-00001-of-00002: It exists"),
        ("set -o set", "is a folder"),
        ("set -o new/ --shards 2", "as in new/train"),
        ("set -o out@4", "the name out and ask for 4 shards"),
        ("set/ -o set/clean --shards 2", "each record twice"),
        ("set/* -o set/clean", "each record twice"),
        ("set/**/? -o set/d", "each record twice"),
        ("set -o old --shards 3", "older set"),
        ("set -o -", "standard output"),
        ("- -o out", "standard input"),
        ("set -o out --seed 1", "add --shuffle"),
        ("set absent -o out --skip-damaged", "absent: No such file"),
        ("set -o out --exclude absent", "absent: No such file"),
        ("set -o out --exclude null", "line 2 of null is 'null'"),
        ("set -o out --exclude negative", "line 1 of negative"),
        ("set -o out --exclude large", "the id 23 is to be excluded, and these paths have 23 records"),
    ],
)
def test_wrong_use_changes_nothing(cli, arguments, said):
    for name, text in {
        "null": "1\nnull\n",
        "negative": "-1",
        "large": "23",
        "old-00001-of-00002": "",
    }.items():
        Path(name).write_text(text)

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before, ran = contents(), cli("copy", *arguments.split())
    assert (ran.status, said in ran.err, contents()) == (2, True, before), ran.err


def test_a_name_that_ends_in_gz_means_gzip(cli):
    assert cli("copy", "set", "-o", "out.gz")[::2] == (0, "")
    assert gzip.decompress(Path("out.gz").read_bytes()) == files.framed(PAYLOADS)


def test_python_copies_what_the_command_copies(cli, caplog):
    files.flip("set/a", AT[4] + 12)
    with pytest.raises(tfrecord.DamageError, match="record 4"):
        tfrecord.copy("set", "out/train")
    assert not os.path.exists("out")
    options = {"shards": 3, "shuffle": True, "seed": 7, "compression": "zlib", "exclude": [0, 22]}
    report = tfrecord.copy(Path("set"), Path("out/train"), on_damage="skip", **options)
    assert (report.path, report.records, report.compression, report.ids) == ("out/train@3", 20, "zlib", (4,))
    assert "skipping set/a: record 4" in caplog.text
    Path("ids").write_text("0\n22\n", "utf-16")
    flags = "--shards 3 --shuffle --seed 7 --compression zlib --exclude ids --skip-damaged"
    cli("copy", "set", "-o", "same/train", *flags.split())
    assert read(report.path) == read("same/train@3")
    assert tfrecord.copy("set", "clean", exclude=tfrecord.validate("set").ids).ok


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"shards": 0},
        {"shard_bytes": 0},
        {"shard_bytes": 9, "shards": 2},
        {"compression": "zstd"},
        {"exclude": [-1]},
        {"on_damage": "ignore"},
    ],
)
def test_python_refuses_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tfrecord.copy("set", "out", **options)
    assert os.listdir() == ["set"]


def test_damage_stops_it_unless_it_is_skipped(cli):
    files.flip("set/a", AT[4] + 12)
    os.truncate("set/c", os.path.getsize("set/c") - 4)
    ran = cli("copy", "set", "-o", "out")
    assert (ran.status, os.listdir(), "--skip-damaged" in ran.err) == (1, ["set"], True)
    assert all(words in ran.out for words in (f"set/a: record 4 at offset {AT[4]}: data_crc", "truncated"))
    assert cli("copy", "set", "-o", "out", "--skip-damaged").status == 1
    assert read("out") == PAYLOADS[:4] + PAYLOADS[5:]


def test_a_tfds_folder_is_held_to_what_it_declares(cli):
    shutil.copytree(Path(__file__).parents[1] / "tfds/real/shapes/1.0.0", "tfds")
    ran = cli("copy", "tfds", "-o", "all")
    assert (ran.status, "must not be read as one" in ran.err) == (2, True)
    assert cli("copy", "tfds/*-train.*", "-o", "train")[::2] == (0, "")
    shard = "tfds/shapes-train.tfrecord-00001-of-00002"
    files.write(shard, read(shard)[:-1])
    assert cli("copy", "tfds/*-train.*", "-o", "short").status == 1
    os.remove(shard)
    assert cli("copy", "tfds/*-train.*", "-o", "short").status == 1
    assert not os.path.exists("short")


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_source_that_changes_after_its_scan_is_not_copied(cli, monkeypatch, is_noticed):
    if not is_noticed:
        monkeypatch.setattr(tfrecord._native, "stamp", lambda fd: 1)
        monkeypatch.setattr(LocalFile, "portable_stamp", 1)
    write = copying.Copy.write

    def change_and_write(*arguments):
        if is_noticed:
            files.write("set/a", PAYLOADS[9::-1] + PAYLOADS[:1])
        else:
            files.flip("set/a", AT[9] + 12)
        write(*arguments)

    monkeypatch.setattr(copying.Copy, "write", change_and_write)
    ran = cli("copy", "set", "-o", "out")
    assert (ran.status, "set/a: It was different" in ran.err, os.listdir()) == (2, True, ["set"])


@pytest.mark.parametrize(
    "payloads", [PAYLOADS[:10], [bytes(AT[10] - 16)], [b""] * 20 + [bytes(AT[10] - 336)]]
)
def test_another_mount_may_give_a_source_another_inode_but_no_other_records(cli, monkeypatch, payloads):
    write, status = copying.Copy.write, os.stat("set/a")

    def replace_and_write(*arguments):
        os.replace(files.write("other", payloads), "set/a")
        os.utime("set/a", ns=(status.st_atime_ns, status.st_mtime_ns))
        return write(*arguments)

    monkeypatch.setattr(copying.Copy, "write", replace_and_write)
    ran = cli("copy", "set", "-o", "out", "--shuffle")
    assert (ran.status, "It was different" in ran.err) == ((0, False) if len(payloads) == 10 else (2, True))


def test_a_full_disk_or_a_signal_leaves_no_output():
    files.write("large", wire.numbered(1) + [bytes(300_000)] * 4)
    code = """if True:
        import os, resource, sys
        from tfrecord.cli import main
        from tfrecord.write import output, shuffle
        shuffle.MAX_IN_MEMORY = 0
        for number, flags in enumerate(["", "--shuffle", "--shuffle 15", "--shuffle 9"]):
            os.mkdir(str(number))
            if not os.fork():
                if ending := flags.split()[1:]:
                    write = output.ShardFile.write
                    output.ShardFile.write = lambda *data: write(*data) or os.kill(os.getpid(), int(*ending))
                else:
                    sys.dont_write_bytecode = True  # or the limit would cut it short, for every later test
                    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
                sys.exit(main(["copy", "large", "-o", f"{number}/out", "--shards", "2", *flags.split()[:1]]))
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    ran = spawned(command=[sys.executable, "-c", code])
    assert list(map(int, ran.out.split())) == [2, 2, 128 + signal.SIGTERM, -signal.SIGKILL]
    assert "0/out-00000-of-00002: File too large\nerror: 1: File too large; the shuffle" in ran.err
    assert [[name[:10] for name in os.listdir(folder)] for folder in "0123"] == [
        [],
        [],
        [],
        [".tfrecord-"] * 2,
    ]


def test_no_record_has_to_fit_in_memory():
    size = 100 << 20
    with open("large", "wb") as file:
        file.write(files.framed(PAYLOADS) + files.header(size))
        file.seek(size, os.SEEK_CUR)
        file.write(footer_of_zeros(size))
    code = f"""if True:
        from tfrecord.cli import main
        from tfrecord.write import shuffle
        shuffle.MAX_IN_MEMORY = 1 << 20
        assert main(["copy", "large", "-o", "out", "--shuffle", "--compression", "gzip"]) == 0
        {PEAK}
    """
    assert int(python(code).split()[-1]) < size >> 10
    assert sorted(tfrecord.build_index("out", verify=True).sizes - 16) == sorted([*map(len, PAYLOADS), size])


def shards_of(path):
    stem, count = path.split("@")
    return [Path(each).read_bytes() for each in shard_paths(stem, int(count))]


@pytest.mark.parametrize("read_size", [50, 1 << 20])
@pytest.mark.parametrize("limit", [1, AT[3], AT[3] + 1, 200, 10**30])
def test_a_shard_is_filled_until_the_next_record_would_not_fit(monkeypatch, read_size, limit):
    read_at_a_time(monkeypatch, read_size)
    expected = [b""]
    for record in map(files.frame, PAYLOADS):
        if expected[-1] and len(expected[-1] + record) > limit:
            expected.append(b"")
        expected[-1] += record
    report = tfrecord.copy("set", "out/train", shard_bytes=limit)
    assert (shards_of(report.path), len(os.listdir("out"))) == (expected, len(expected))
    with pytest.raises(FileExistsError, match="never overwrites"):
        tfrecord.copy("set", "out/train", shard_bytes=77)
    with tfrecord.Writer("written", "gzip", shard_bytes=limit) as writer:
        writer.write_batch(PAYLOADS)
    assert list(map(gzip.decompress, shards_of(f"written@{len(expected)}"))) == expected


def test_sizes_as_people_type_them(capsys):
    def parse(text):
        return parser().parse_args(["copy", "set", "-o", "out", f"--shard-bytes={text}"]).shard_bytes

    assert {parse(text) for text in ("256M", "256MiB", "256 mib", "256Mi", "0.25G", "268435456")} == {1 << 28}
    assert [parse(text) for text in ("256MB", "1.5kB", "7B")] == [256_000_000, 1500, 7]
    for text in ("0", "-1", "M", "1e9", "256X", "1,5G"):
        with pytest.raises(SystemExit):
            parse(text)
        assert "is not a size" in capsys.readouterr().err


@pytest.mark.parametrize("memory", [shuffle.MAX_IN_MEMORY, 0])
def test_a_dataset_is_copied_as_it_iterates(monkeypatch, memory):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", memory)
    monkeypatch.setattr(shuffle, "BUCKETS", 3)
    tfrecord.build_index("set/a")
    files.flip("set/a", AT[4] + 12)
    Path("listed.idx").write_text("".join(f"{AT[n]} {AT[n + 1] - AT[n]}\n" for n in (7, 2, 5)))
    ds = tfrecord.Dataset("set", exclude=[2, 12], on_damage="skip")
    listed = tfrecord.Dataset("set/a", index="listed.idx")
    parts = [ds, ds[::-1], ds.select([22, 4, 0, 22, 12, 11]), *ds.split([0.5, 0.5]), listed]
    for number, part in enumerate([*parts, tfrecord.mix([ds[15:], listed, ds])]):
        report = tfrecord.copy(part, f"out/{number}", shards=2)
        assert (read(report.path), report.records) == (list(part), len(list(part)))
        assert sorted(read(tfrecord.copy(part, f"out/mixed{number}", shuffle=True).path)) == sorted(part)
    assert [each.record for each in report.damage] == [4]
    assert read(tfrecord.copy(ds[::-1], "fewer", exclude=[0, 1]).path) == list(ds[20::-1])
    tfrecord.copy("set", "of-paths", shuffle=True, exclude=[2, 4, 12])
    assert read("of-paths") == read("out/mixed0")


@pytest.mark.parametrize("path", ["set/a", "set/c"])
def test_only_damage_in_the_selection_stops_its_copy(path):
    files.write(
        "set/c", PAYLOADS[:10], lambda data: gzip.compress(data[: AT[4]], 0) + gzip.compress(data[AT[4] :], 0)
    )
    ds = tfrecord.Dataset(path, {"absent": tfrecord.Fixed("int64")})
    status = os.stat(path)
    files.flip(path, Path(path).read_bytes().index(PAYLOADS[6]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(tfrecord.DamageError, match=path):
        tfrecord.copy(ds, "out")
    assert os.listdir() == ["set"]
    assert read(tfrecord.copy(ds[:4], "start").path) == PAYLOADS[:4]
    report = tfrecord.copy(ds, "out", on_damage="skip")
    assert (read("out"), report.ok, ds.damage) == (list(tfrecord.Dataset(path, on_damage="skip")), False, [])


def test_exclude_may_be_a_mask():
    mask = np.ma.masked_array(np.arange(23) >= 20, np.arange(23) == 21)
    for number, source in enumerate(["set", tfrecord.Dataset("set")]):
        for wrong in (mask[1:], [False] * 24, mask.astype(int)):
            with pytest.raises((ValueError, IndexError), match="mask"):
                tfrecord.copy(source, "out", exclude=wrong)
        assert read(tfrecord.copy(source, f"out{number}", exclude=mask).path) == [
            *PAYLOADS[:20],
            PAYLOADS[21],
        ]


def test_weights_and_rows_that_are_not_records_are_refused():
    path = files.write("texts", [wire.example(tokens=wire.integers(1, 2, 3))] * 4)
    with pytest.raises(ValueError, match="not stored records"):
        tfrecord.copy(tfrecord.Dataset(path, {"tokens": tfrecord.VarLen("int32")}).pack(2)[1:], "out")
    with pytest.raises(ValueError, match="weights"):
        tfrecord.copy(tfrecord.mix([tfrecord.Dataset("set")] * 2, [1, 3]), "out")


def test_a_reordered_selection_inflates_its_files_twice(monkeypatch, inflated):
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", 100_000)
    payloads = [b"%1000d" % number for number in range(5000)]
    ds = tfrecord.Dataset(files.write("large", payloads, gzip.compress))
    ids = random.Random(0).sample(range(5000), 5000)
    inflated.clear()
    tfrecord.copy(ds.select(ids), "out")
    assert sum(inflated) == 2 * os.path.getsize("out")
    assert read("out") == [payloads[each] for each in ids]
