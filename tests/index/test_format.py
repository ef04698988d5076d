import codecs
import gzip
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.support import files
from tests.support.commands import spawned
from tests.support.files import spans
from tfrecord import DamageError, Dataset, Index, build_index

PAYLOADS = [b"one", b"", b"three" * 40]
TEXT = "0 19\n19 16\n35 216\n"
STORED = Path(__file__).parent / "version1"


@pytest.fixture
def data(tmp_path):
    return files.write(tmp_path / "data", PAYLOADS)


@pytest.mark.parametrize("format", ["binary", "dali"])
def test_round_trip(data, tmp_path, format):
    build_index(data).save(tmp_path / "index", format=format)
    index = Index.load(tmp_path / "index")
    assert (len(index), index.offsets.tolist(), index.sizes.tolist()) == (3, [0, 19, 35], [19, 16, 216])
    assert index.offsets.dtype == index.sizes.dtype == np.uint64
    assert list(Dataset(data, index=tmp_path / "index")) == PAYLOADS


def test_text_is_byte_for_byte_what_dalis_script_writes(data, tmp_path):
    theirs, ours = (
        Path(sys.executable).with_name("tfrecord2idx"),
        Path(__file__).parents[2] / "tools/tfrecord2idx",
    )
    for script, name in ((theirs, "theirs"), (ours, "ours")):
        assert spawned(data, tmp_path / name, command=[sys.executable, script]).status == 0
    assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text() == TEXT
    files.flip(data, 20)
    assert spawned(data, tmp_path / "none", command=[sys.executable, ours]).status == 1
    assert not (tmp_path / "none").exists()


def test_the_binary_index_marks_damage_and_the_text_leaves_it_out(data, tmp_path):
    files.flip(data, 14)
    assert build_index(data).damage == []
    with pytest.raises(DamageError):
        build_index(data, verify=True)
    index = build_index(data, verify=True, on_damage="skip")
    index.save(tmp_path / "binary")
    index.save(tmp_path / "text", format="dali")
    assert Index.load(tmp_path / "binary").damage == index.damage
    assert (len(index), spans(index.damage)) == (3, [("data_crc", 0, 19, 0)])
    assert (tmp_path / "text").read_text() == "19 16\n35 216\n"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\t").encode(),
        TEXT.replace(" ", ", ").encode(),
        TEXT.rstrip().encode(),
        "# offset size\n\n  0,19  # café\n\n19 16\n# more\n35 216\n\n".encode(),
    ],
)
def test_text_as_people_save_it(data, tmp_path, content):
    (tmp_path / "index").write_bytes(content)
    assert list(Dataset(data, index=tmp_path / "index")) == PAYLOADS


@pytest.mark.parametrize("line", ["19", "19 16 1", "19 1.6e1", "offset size", "19;16", "9" * 30 + " 16"])
def test_any_other_line_is_refused_with_its_number(tmp_path, line):
    (tmp_path / "index").write_text("0 19\n" * 300_000 + f"{line}\n35 216\n")
    with pytest.raises(DamageError, match="line 300001 "):
        Index.load(tmp_path / "index")


def test_a_text_index_may_list_a_subset_in_any_order(data, tmp_path):
    (tmp_path / "index").write_text("35 216\n0 19\n35 216")
    ds = Dataset(data, index=tmp_path / "index")
    assert (list(ds), ds.locate(1)) == ([PAYLOADS[2], PAYLOADS[0], PAYLOADS[2]], (str(data), 1, 0))


def test_every_flipped_bit_and_every_cut_of_a_binary_index_is_caught(data, tmp_path):
    index = tmp_path / "index"
    build_index(data).save(index)
    sound = index.read_bytes()
    for at in range(len(sound)):
        for broken in (files.flipped(sound, at, at % 8), sound[:at]):
            index.write_bytes(broken)
            with pytest.raises(DamageError) as raised:
                Dataset(data, index=index)
            damage = raised.value.damage
            assert (damage.kind, damage.path) == ("index_mismatch", str(data))
            assert str(index) in damage.message


def test_a_newer_version_says_so(data, tmp_path):
    build_index(data).save(tmp_path / "index")
    content = (tmp_path / "index").read_bytes()
    (tmp_path / "index").write_bytes(content[:8] + struct.pack("<I", 2) + content[12:])
    with pytest.raises(DamageError, match=r"newer format \(version 2.*upgrade"):
        Index.load(tmp_path / "index")


def test_an_unknown_section_is_ignored(data, tmp_path):
    build_index(data).save(tmp_path / "index")
    content = (tmp_path / "index").read_bytes()
    sections = struct.iter_unpack("<4sIQQ", content[32:152])
    directory = b"".join(
        struct.pack("<4sIQQ", tag, crc, offset + 24, size) for tag, crc, offset, size in sections
    )
    directory += struct.pack("<4sIQQ", b"SEEK", files.crc32c(b"anything"), len(content) + 24, 8)
    header = content[:16] + struct.pack("<QI", len(content) + 32, 6)
    checksum = struct.pack("<I", files.crc32c(header + directory))
    (tmp_path / "index").write_bytes(header + checksum + directory + content[152:] + b"anything")
    assert list(Dataset(data, index=tmp_path / "index")) == PAYLOADS


def test_saving_refuses_what_would_be_wrong(data, tmp_path):
    with pytest.raises(ValueError, match="is a data file"):
        build_index(data).save(data)
    assert list(Dataset(data)) == PAYLOADS
    with pytest.raises(ValueError, match=r"gzip-compressed.*tfrecord repair"):
        build_index(files.write(tmp_path / "z", PAYLOADS, gzip.compress)).save(
            tmp_path / "index", format="dali"
        )


def test_what_version_1_stored_still_opens(tmp_path, cache):
    """Never regenerate these files: they stand for what users have on their disks."""
    folder = shutil.copytree(STORED, tmp_path / "moved")
    ds = Dataset(folder, {"n": tfrecord.Fixed("int64")}, index=folder / "set.tfidx", on_damage="skip")
    assert spans(ds.damage) == [("data_crc", 30, 60, 1)]
    assert [int(row["n"]) for row in ds] == [0, 2, 3, 4, 5, 6, 7, 8, 9]
    assert len(list(Dataset(folder / "d-sampled"))) == 1
    assert list(cache.iterdir()) == []  # so the index beside it still counts as current
