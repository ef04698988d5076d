"""count, inspect and show."""

import base64
import gzip
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tfrecord
from tests.support import files, wire
from tests.support.wire import example, floats, integers, strings
from tfrecord import Bytes, BytesList, Fixed, List, Sequence, Text, VarLen

JPEG, PNG = b"\xff\xd8\xff\xe0" + bytes(300), b"\x89PNG\r\n\x1a\n"


def test_count_checks_length_crcs_only(cli):
    files.write("a", [b"1", b"2"])
    files.write("b", [b"3"], gzip.compress)
    files.flip("a", 12)
    assert cli("count", "a", "b")[:2] == (
        0,
        "ok: a: 2 records\nok: b: 1 record, gzip\ntotal: 3 records in 2 files\n",
    )
    files.flip("a", 17)
    assert cli("count", "a").status == 1


def test_count_uses_an_index_only_while_it_is_current(cli):
    payloads = wire.numbered(3000)
    cli("index", files.write("a", payloads))
    files.flip("a", files.boundaries(payloads)[500])  # which only a scan would notice
    assert cli("count", "--json", "a").lines[0]["records"] == 3000
    files.write("a", payloads[:7])
    assert cli("count", "--json", "a").lines[0]["records"] == 7


def test_inspect_samples_every_file_to_its_end(cli):
    usual = {
        "label": integers(1),
        "box": floats(1, 2),
        "image": strings(JPEG),
        "tags": strings(b"a"),
        "odd": floats(1),
    }
    last = {
        **usual,
        "box": floats(),
        "image": strings(PNG),
        "tags": strings(),
        "odd": integers(1),
        "rare": strings(b""),
    }
    files.write("a", [example(usual)] * 3000)
    files.write("b", [example(usual)] * 3000 + [example(last) + wire.feature_lists(label=[floats(1, 2)])])
    features = {
        "box": VarLen("float32"),
        "image": Bytes(),
        "label": Fixed("int64"),
        "rare": Bytes(default=b""),
        "tags": BytesList(),
        "label/steps": Sequence(Fixed("float32", (2,)), key="label"),
    }
    ran, names = cli("inspect", "."), {"tfrecord": tfrecord}
    exec(ran.out[ran.out.index("features = {") :], names)
    with pytest.raises(ValueError, match="no spec reads 'odd'"):
        tfrecord.infer_features(".")
    decoded = {**features, "tags": List(Text())}
    assert names["features"] == tfrecord.inspect(".").features == decoded
    assert len(list(tfrecord.Dataset(".", features))) == 6001
    assert all(words in ran.out for words in ("6,001 records", "JPEG or PNG", "no spec reads 'odd'", "0-2"))
    first, second = cli("inspect", "--json", ".").lines
    assert (first["payload"], second["payload"]) == ("example", "sequence_example")
    assert first["features"]["image"] == {
        "kinds": ["bytes_list"],
        "lengths": [1, 1],
        "steps": None,
        "images": ["JPEG"],
        "share": 1,
    }


def test_an_event_file_is_not_taken_for_examples(cli):
    files.write("events", [wire.tag(1, 1) + bytes(8) + wire.field(3, b"brain.Event:2")])
    assert tfrecord.infer_features("events") == {"payload": tfrecord.Payload()}
    assert json.loads(cli("show", "events").out)["features"] is None


def test_inspect_reports_the_damage_that_it_meets(cli):
    files.flip(files.write("a", wire.numbered(3)), 14)
    assert cli("inspect", "--json", "a").damage == [("data_crc", 0)]
    assert "'n'" in cli("inspect", "a").out
    os.truncate("a", 20)
    with pytest.raises(tfrecord.DamageError):
        tfrecord.infer_features("a")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_show(cli, compress):
    stored = {
        "n": integers(*range(20)),
        "f": floats(0.1, float("nan")),
        "s": strings(b"a" * 500, JPEG),
        "none": b"",
    }
    payload = example(stored) + wire.feature_lists(steps=[integers(1), integers()])
    files.write("a", [b"", payload, b""], compress)
    assert json.loads(cli("show", "a", "--record", 1).out) == {
        "record": 1,
        "offset": 16,
        "size": len(payload) + 16,
        "features": {
            "f": [0.1, "nan"],
            "n": [*range(16), "... 4 more"],
            "none": None,
            "s": ["a" * 200 + "... (500 bytes)", "<JPEG, 304 bytes>"],
        },
        "feature_lists": {"steps": [[1], []]},
    }
    full = json.loads(cli("show", "a", "--record", 1, "--full").out)["features"]
    assert (full["n"], full["s"]) == (
        list(range(20)),
        ["a" * 500, {"base64": base64.b64encode(JPEG).decode()}],
    )
    offsets = [15, 16, 16 + 12, len(payload) + 31, len(payload) + 32]
    assert [json.loads(cli("show", "a", "--offset", at).out)["record"] for at in offsets] == [0, 1, 1, 1, 2]
    assert cli("show", "a", "--record", 3).status == cli("show", "a", "--offset", 10**6).status == 2


def test_show_reports_a_damaged_record_and_shows_its_neighbour(cli):
    files.flip(files.write("a", wire.numbered(2)), 14)
    ran = cli("show", "a", "--offset", 12)
    assert (ran.status, ran.out, "record 0 at offset 0: data_crc" in ran.err) == (1, "", True)
    assert json.loads(cli("show", "a", "--record", 1).out)["features"]["n"] == [1]


def test_show_counts_through_a_folder_from_either_end(cli):
    os.mkdir("set")
    for name, count, first in (("a", 3, 0), ("b", 0, 3), ("c", 2, 3)):
        files.write(f"set/{name}", wire.numbered(count, first), gzip.compress if name == "c" else bytes)
    shown = [json.loads(cli("show", "set", "--record", number).out) for number in range(-5, 5)]
    assert [each["features"]["n"] for each in shown] == [[n] for n in range(5)] * 2
    assert (shown[3]["path"], shown[3]["record"], shown[3]["offset"]) == ("set/c", 0, 0)
    assert json.loads(cli("show", "set/a", "--record", -1).out)["record"] == 2
    for number in (5, -6):
        assert cli("show", "set", "--record", number)[::2] == (
            2,
            f"error: set has 5 records, so none is number {number}\n",
        )
    assert "name the one" in cli("show", "set", "--offset", 0).err


def test_letters_are_shown_as_letters_and_tables_line_up(cli):
    texts, controls = ["café", "Привет", "你好"], "\x1b\x7f\x9b\u202e\U000e0001"
    stored = {"名前": strings(*map(str.encode, texts)), "name": strings(controls.encode())}
    shown = cli("show", files.write("a", [example(stored)])).out
    assert (all(text in shown for text in texts), shown.replace("\n", "").isprintable()) == (True, True)
    assert json.loads(shown)["features"] == {"名前": texts, "name": [controls]}
    rows = cli("inspect", "a").out.splitlines()
    assert {"name  bytes_list", "名前  bytes_list"} <= {row[: row.find("list") + 4] for row in rows}


def test_python_inspects_as_the_command_does(cli):
    files.flip(files.write("a", wire.numbered(30)), 14)
    found, ran = tfrecord.inspect("a"), cli("inspect", "a", "--html", "command.html")
    damage, description = str(found).split("\n", 1)
    assert (damage in ran.out, ran.out.endswith(f"{description}\n")) == (True, True)
    assert found.features == tfrecord.infer_features("a", decode=True)
    assert (found.report.records, found.report.ids, "data_crc" in repr(found)) == (29, (0,), True)
    assert json.loads(json.dumps(found.as_dict())).items() <= cli("inspect", "--json", "a").lines[0].items()
    found.save_html("python.html")
    page = Path("python.html").read_text()
    assert (
        page == Path("command.html").read_text() == ElementTree.fromstring(found._repr_html_()).get("srcdoc")
    )
    with pytest.raises(FileExistsError):
        found.save_html("a")
