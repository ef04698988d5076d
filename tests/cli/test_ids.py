"""The `id` of damage in `--json` is the one that a Dataset of the same paths has."""

import gzip
import os
from pathlib import Path

import pytest

import tfrecord
from tests.support import files, wire

PAYLOADS = wire.numbered(5)
AT = files.boundaries(PAYLOADS)
DAMAGED = files.flipped(files.framed(PAYLOADS), AT[2] + 3)


def ids(ran):
    return [each["id"] for line in ran.lines for each in line["damage"]]


@pytest.fixture(autouse=True)
def folder(cli):
    os.mkdir("set")


@pytest.mark.parametrize("command", ["validate", "count", "index", "inspect"])
def test_ids_count_through_the_files(cli, command):
    Path("set/a").write_bytes(DAMAGED)
    Path("set/b").write_bytes(b"")
    Path("set/c").write_bytes(gzip.compress(DAMAGED))
    Path("set/d").write_bytes(files.framed(PAYLOADS)[:-1])
    found = ids(cli(command, "--json", "set"))
    assert found == [2, 7, 14]
    assert len(list(tfrecord.Dataset("set", exclude=found))) == 12


def test_damage_that_is_no_record_has_no_id_and_shifts_none(cli):
    Path("set/a-00000-of-00003").write_bytes(gzip.compress(files.framed(PAYLOADS))[:-3])
    Path("set/a-00002-of-00003").write_bytes(DAMAGED)
    assert ids(cli("validate", "--json", "set")) == [None, None, 7]
    assert tfrecord.Dataset("set/a-0000[02]-*", on_damage="skip").locate(7).offset == AT[2]


def test_there_are_no_ids_after_a_file_that_could_not_be_read(cli):
    Path("a-00000-of-00003").write_bytes(DAMAGED)
    Path("a-00002-of-00003").write_bytes(DAMAGED)
    assert ids(cli("validate", "--json", "a@3")) == [2, None, None]
    assert ids(cli("validate", "--json", "none*", "a-00000-of-00003")) == [None]


def test_damage_that_is_not_listed_counts(cli):
    Path("set/a").write_bytes(gzip.compress(files.flipped(files.frame(b"x"), 12) * 1500 + files.frame(b"")))
    Path("set/b").write_bytes(DAMAGED)
    assert ids(cli("validate", "--json", "set"))[-2:] == [999, 1503]


def test_an_index_from_before_the_damage_gives_other_ids_so_there_are_none(cli):
    payloads = wire.numbered(3000)
    cli("index", files.write("set/a", payloads))
    for record in (500, 501):
        files.flip("set/a", files.boundaries(payloads)[record])
    ran = cli("validate", "--json", "set")
    assert (ids(ran), "has 3,000 records where the file now has 2,999" in ran.err) == ([None], True)
    Path("ids").write_text("600")
    assert cli("copy", "set", "-o", "out", "--skip-damaged", "--exclude", "ids").status == 2
    cli("index", "--skip-damaged", "set")
    assert ids(cli("validate", "--json", "set")) == [500]
