import gzip
import os
import threading
from pathlib import Path

import pytest

import tfrecord
from tests.support import files, wire
from tests.support.commands import spawned

PAYLOADS = wire.numbered(5)
AT = files.boundaries(PAYLOADS)


@pytest.fixture(autouse=True)
def shards(cli):
    os.mkdir("set")
    return [files.write(f"set/train-0000{number}-of-00003", PAYLOADS) for number in range(3)]


@pytest.mark.parametrize("threads", [1, 4])
def test_one_bad_file_does_not_stop_the_others_and_the_highest_status_wins(cli, shards, threads):
    files.flip(shards[1], AT[2] + 14)
    assert cli("validate", "set").status == 1
    ran = cli("validate", "--json", "-j", threads, shards[1], "absent", "none*", shards[0])
    summary = [(line["path"], line["ok"], line["records"], bool(line["error"])) for line in ran.lines]
    assert summary == [
        (shards[1], False, 4, False),
        ("absent", False, 0, True),
        ("none*", False, 0, True),
        (shards[0], True, 5, False),
    ]
    (damage,) = ran.lines[0]["damage"]
    assert damage == {
        "kind": "data_crc",
        "offset": AT[2],
        "end": AT[3],
        "record": 2,
        "id": 2,
        "message": damage["message"],
    }
    assert ran.status == 2
    assert f"{shards[1]}: record 2 at offset {AT[2]}: data_crc" in cli("validate", "set").out


def test_the_first_thousand_are_listed_and_all_are_counted(cli):
    Path("bad").write_bytes(files.flipped(files.frame(b"x"), 12) * 1500 + files.frame(b"good"))
    (line,) = cli("validate", "--json", "bad").lines
    assert (len(line["damage"]), line["damage_count"], line["records"]) == (1000, 1500, 1)
    report = tfrecord.validate(["bad", "bad"])
    assert (len(report.damage), report.damage_count, report.records) == (1000, 3000, 2)
    assert "500 more" in cli("validate", "bad").out


@pytest.mark.parametrize("paths", ["set", "set/train@3"])
def test_a_missing_shard_is_not_clean(cli, shards, paths):
    os.remove(shards[1])
    ran = cli("validate", "--json", paths)
    assert (ran.status, ran.damage, [line["path"] for line in ran.lines]) == (1, [("missing", 0)], shards)


@pytest.mark.parametrize("paths", ["set", Path("set"), b"set/train@3", ["set"]])
def test_python_gives_one_report_for_a_set(shards, paths):
    assert (tfrecord.validate(paths).ok, tfrecord.validate(paths).records) == (True, 15)
    os.remove(shards[0])
    files.write(shards[1], PAYLOADS, gzip.compress)
    files.flip(shards[2], AT[2] + 14)
    report = tfrecord.validate(paths)
    assert (report.ok, report.records, report.damage_count, report.compression) == (False, 9, 2, "gzip")
    assert [(each.path, each.kind) for each in report.damage] == [
        (shards[0], "missing"),
        (shards[2], "data_crc"),
    ]


def test_python_takes_globs_and_lists_and_raises_for_what_is_not_there(shards):
    assert tfrecord.validate("set/*1-of*") == tfrecord.Report("set/*1-of*", 5, "none", [], 0)
    assert tfrecord.validate(iter(shards * 2)).records == 30
    for paths in ("absent", "none*", "set/train@4", [shards[0], "absent"]):
        with pytest.raises(FileNotFoundError):
            tfrecord.validate(paths)
    with pytest.raises(ValueError, match="no paths"):
        tfrecord.validate([])


def test_a_cut_between_records_fails_the_expected_count(cli, shards):
    assert cli("validate", "set", "--expect-records", 15).status == 0
    os.truncate(shards[0], AT[4])
    ran = cli("validate", "--json", "set", "--expect-records", 15)
    assert (ran.status, len(ran.lines), ran.damage) == (1, 3, [("missing", 0)])
    assert "14 intact records, not the 15" in ran.out


def test_any_payload_passes_unless_examples_are_asked_for(cli):
    files.write("mixed", [PAYLOADS[0], b"\xff", wire.example(garbage=b"\x1a\x05")])
    assert cli("validate", "mixed").status == 0
    assert cli("validate", "--json", "--examples", "mixed").damage == [
        ("bad_example", AT[1]),
        ("bad_example", AT[1] + 17),
    ]


def test_an_empty_file_is_sound_but_gets_a_warning(cli):
    ran = cli("validate", files.write("empty", []))
    assert (ran.status, "empty is empty" in ran.err) == (0, True)


def test_pipes(cli, shards):
    data = files.flipped(files.framed(PAYLOADS), AT[3] + 1)
    assert spawned("validate", "--json", "-", input=data).damage == [("length_crc", AT[3])]
    os.mkfifo("fifo")
    writer = threading.Thread(target=Path("fifo").write_bytes, args=[gzip.compress(data)])
    writer.start()
    assert cli("validate", "--json", "fifo").damage == [("length_crc", AT[3])]
    writer.join()
    assert "only `validate` reads pipes" in cli("index", "fifo").err


def test_files_from(cli, shards):
    Path("list").write_text(f"\ufeff{shards[2]} \t\r\n \r\n  {shards[1]}\n{files.write('space ', [])}")
    assert [line["path"] for line in cli("count", "--json", shards[0], "--files-from", "list").lines] == [
        *(shards[n] for n in (0, 2, 1)),
        "space ",
    ]
    assert spawned("count", "--json", "--files-from", "-", input=b"set\n").out.count("\n") == 3


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_repair_copies_the_intact_records_to_a_new_plain_file(cli, compress):
    stored = compress(b"junk" + files.flipped(files.framed(PAYLOADS), AT[2] + 14)[:-1])
    Path("bad").write_bytes(stored)
    ran = cli("repair", "bad", "good")
    assert (ran.status, Path("bad").read_bytes()) == (1, stored)
    assert Path("good").read_bytes() == files.framed(PAYLOADS[n] for n in (0, 1, 3))
    assert all(kind in ran.out for kind in ("length_crc", "data_crc", "truncated"))
    assert cli("repair", "good", "again").status == 0
    for target in ("good", "bad"):
        assert cli("repair", "bad", target).status == 2
    assert tfrecord.validate("good").records == 3


def test_repair_writes_nothing_for_another_format(cli):
    Path("page").write_text("<html>Not found</html>")
    assert (cli("repair", "page", "out").status, os.path.exists("out")) == (1, False)


def test_python_takes_the_options_of_the_command(cli, shards):
    cli("index", "set", "-o", "set.tfidx")
    assert tfrecord.validate("set", examples=True, index="set.tfidx", expect_records=15, threads=3).ok
    files.write(shards[1], [*PAYLOADS[:2], b"\xff"])
    assert tfrecord.validate("set").ok
    assert tfrecord.validate("set", examples=True).ids == (7,)
    assert {each.kind for each in tfrecord.validate("set", index=Path("set.tfidx")).damage} == {
        "index_mismatch"
    }
    assert [each.kind for each in tfrecord.validate("set", expect_records=15).damage] == ["missing"]
