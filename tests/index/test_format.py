import codecs
import gzip
import pickle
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
from tfrecord.scan import scanner
from tfrecord.storage import Storage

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
    sections = struct.iter_unpack("<4sIQQ", content[32:176])
    directory = b"".join(
        struct.pack("<4sIQQ", tag, crc, offset + 24, size) for tag, crc, offset, size in sections
    )
    directory += struct.pack("<4sIQQ", b"SEEK", files.crc32c(b"anything"), len(content) + 24, 8)
    header = content[:16] + struct.pack("<QI", len(content) + 32, 7)
    checksum = struct.pack("<I", files.crc32c(header + directory))
    (tmp_path / "index").write_bytes(header + checksum + directory + content[176:] + b"anything")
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


def test_what_was_stored_with_payload_crcs_still_opens(tmp_path, monkeypatch, cache):
    """Never regenerate these files either. The pickles hold "/proc/self/cwd" as their folder."""
    monkeypatch.chdir(shutil.copytree(STORED.with_name("with_crcs"), tmp_path / "moved"))
    stored, expected = (
        pickle.loads(Path("objects.pickle").read_bytes()),
        [2, 4, 11, 12, 25, 26, 34, 36, 37, 39],
    )
    assert stored["val"].column("n").tolist() == expected
    assert stored["mix"].column("n").tolist() == [*expected[1:3], 0]
    stored["index"].save("again.tfidx")
    for index in "set.tfidx", "again.tfidx":
        assert Dataset(["plain", "gzip"], index=index).split([0.75, 0.25])[1].ids.tolist() == expected
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("threads", [1, 3])
def test_the_crcs_are_those_that_the_records_store(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(scanner, "PIECE_SIZE", 5000)
    payloads = [b"%d" % n for n in range(70_000)]
    files.flip(path := files.write(tmp_path / "data", payloads), files.boundaries(payloads)[300])
    with Storage().open(str(path)) as file:
        crcs = scanner.scan_file(file, scanner.ScanOptions(threads=threads)).crcs
    assert bytes(crcs) == b"".join(bytes(4) if each == b"300" else files.masked(each) for each in payloads)


@pytest.mark.parametrize("format", ["binary", "dali"])
def test_an_index_pickles_as_its_image(data, tmp_path, format):
    build_index(data).save(tmp_path / "index", format=format)
    pickled = pickle.dumps(Index.load(tmp_path / "index"))
    assert b"tfrecord." not in pickled
    pickle.loads(pickled).save(tmp_path / "again", format=format)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "index").read_bytes()


def test_text_in_another_encoding_says_so(data, tmp_path):
    (tmp_path / "index").write_bytes(f"# café\n{TEXT}".encode("latin-1"))
    with pytest.raises(DamageError, match="UTF-8 or UTF-16"):
        Dataset(data, index=tmp_path / "index")
