"""An index and its data disagree: say which is at fault, and never return wrong bytes."""

import gzip
import os
import shlex

import pytest

from tests.support import files, wire
from tests.support.files import spans
from tfrecord import DamageError, Dataset, build_index
from tfrecord.index import files as index_files

PAYLOADS = wire.numbered(3000)
AT = files.boundaries(PAYLOADS)
INDEX, DATA = "the index is at fault", "the data file is at fault"


@pytest.fixture
def data(tmp_path):
    return files.write(tmp_path / "data", PAYLOADS)


@pytest.fixture
def index(data):
    build_index(data).save(data.with_name("the.index"))
    return data.with_name("the.index")


def complaints(cli, data, index):
    """What reading says, and what `validate --index` says."""
    with pytest.raises(DamageError) as raised:
        list(Dataset(data, index=index, on_damage="skip"))
    damage = raised.value.damage
    assert (damage.kind, damage.path) == ("index_mismatch", str(data))
    ran = cli("validate", "--json", data, "--index", index)
    assert ran.status == 1
    messages = [
        damage.message,
        next(d["message"] for d in ran.lines[0]["damage"] if d["kind"] == "index_mismatch"),
    ]
    assert all(str(index) in message for message in messages)
    return messages


def swap_two_in_an_unsampled_place(payloads):
    return [*payloads[:500], payloads[501], payloads[500], *payloads[502:]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (files.framed(wire.numbered(2500, 7)), [INDEX, "another file", "tfrecord index --force"]),
        (files.framed(PAYLOADS[::-1]), [INDEX, "same size"]),
        (files.framed(each.replace(b"x", b"y") for each in PAYLOADS), [INDEX, "same size"]),
        (files.framed(swap_two_in_an_unsampled_place(PAYLOADS)), [INDEX]),
        (files.framed([*PAYLOADS, b"more"]), [INDEX, "appended"]),
        (gzip.compress(files.framed(PAYLOADS)), [INDEX]),
        (files.framed(PAYLOADS[:2000]), [DATA, "cut", "Fetch the file again"]),
        (files.framed(PAYLOADS)[:-3], [DATA, "truncated"]),
        (b"", [DATA, "cut"]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_the_data_changed_under_a_binary_index(cli, data, index, content, words):
    data.write_bytes(content)
    for message in complaints(cli, data, index):
        assert all(word in message for word in words), message


@pytest.mark.parametrize("record", [0, 500, 2999], ids=["first", "unsampled", "last"])
@pytest.mark.parametrize(("within", "kind"), [(2, "length_crc"), (15, "data_crc"), (-1, "data_crc")])
@pytest.mark.parametrize("format", ["binary", "dali"])
def test_a_flipped_bit_in_the_data_is_not_blamed_on_the_index(cli, data, index, record, within, kind, format):
    build_index(data).save(index, format=format)
    files.flip(data, AT[record + (within < 0)] + within)
    ds = Dataset(data, index=index, on_damage="skip")
    assert list(ds) == PAYLOADS[:record] + PAYLOADS[record + 1 :]
    assert spans(ds.damage) == [(kind, AT[record], AT[record + 1], record)]
    assert cli("validate", "--json", data, "--index", index).damage == [(kind, AT[record])]


@pytest.mark.parametrize("format", ["binary", "dali"])
@pytest.mark.parametrize(
    ("begin", "end", "kind"),
    [(AT[10], 900, "length_crc"), (AT[10] + 20, 900, "data_crc"), (0, 3000, "not_tfrecord")],
)
def test_a_range_zeroed_after_indexing_is_one_region_and_shifts_no_id(data, index, format, begin, end, kind):
    build_index(data).save(index, format=format)
    with open(data, "r+b") as file:
        file.seek(begin)
        file.write(bytes(AT[end] - begin))
    first = 10 if begin else 0
    with pytest.raises(DamageError, match=rf"max_damaged.*\({end - first} records lie there"):
        list(Dataset(data, index=index, on_damage="skip", max_damaged=end - first - 1))
    ds = Dataset(data, index=index, on_damage="skip", max_damaged=end - first)
    assert list(ds) == PAYLOADS[:first] + PAYLOADS[end:]
    assert (len(ds), spans(ds.damage)) == (3000, [(kind, AT[first], AT[end], first)])
    with pytest.raises(DamageError, match=kind):
        ds[500]


def test_a_shard_that_was_empty_when_the_set_was_indexed_is_not_dropped(data, index):
    late = files.write(data.with_name("late"), [])
    build_index([data, late]).save(index)
    files.write(late, [b"arrived"])
    for paths in ([data, late], [late]):
        with pytest.raises(DamageError, match="index_mismatch"):
            Dataset(paths, index=index)[0]


def test_a_named_index_that_marks_mended_damage(cli, data, index):
    files.flip(data, AT[500] + 15)
    build_index(data, verify=True, on_damage="skip").save(index)
    files.flip(data, AT[500] + 15)
    assert all("no longer there" in message for message in complaints(cli, data, index))


@pytest.mark.parametrize("name", ["data.tfidx", "data.idx", "other name.idx", "other"])
def test_the_cure_cures(cli, data, name):
    build_index(data).save(name, format="dali" if name.endswith(".idx") else "binary")
    files.write(data, PAYLOADS[1:])
    with pytest.raises(DamageError) as raised:
        Dataset("data", index=name)
    assert cli(*shlex.split(str(raised.value).split("`")[1])[1:]).status == 0
    assert len(Dataset("data", index=name)) == 2999


def test_data_cut_between_records_is_at_fault_under_a_text_index(cli, data, index):
    build_index(data).save(index, format="dali")
    os.truncate(data, AT[2000])
    assert all(DATA in message for message in complaints(cli, data, index))


def lines(**changed):
    entries = {f"n{n}": f"{AT[n]} {AT[n + 1] - AT[n]}" for n in range(3000)}
    return "\n".join({**entries, **changed}.values())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (lines(n9=f"{AT[9]} 15"), "under 16"),
        (lines(n9=f"{AT[-1] - 8} 16"), "the data ends"),
        (lines(n9=f"{2**40} {2**40}"), "the data ends"),
        (lines(n9=f"{AT[9] + 1} 40"), "no record starts there"),
        (lines(n9=f"{AT[9]} {AT[11] - AT[9]}"), "the record there has"),
        (lines(n9=f"{2**32 - 10} 50", n10="40 50"), "wrapped at 32 bits"),
        (lines(n9=f"{-(2**31) + 7} 50"), "wrapped at 32 bits"),
        (lines()[:-1], "under 16"),
        (lines()[:-3], "line 3000"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_wrong_text_index(cli, data, index, text, words):
    index.write_text(text)
    for message in complaints(cli, data, index):
        assert INDEX in message
        assert words in message


def test_a_text_index_that_stops_early_is_refused_unless_only_damage_follows(cli, data, index):
    build_index(data).save(index, format="dali")
    files.write(data, [*PAYLOADS, b"appended"])
    with pytest.raises(DamageError, match=r"stops after 3000 of 3001 .*appended.*ds\[:3000\]"):
        Dataset(data, index=index, on_damage="skip")
    assert cli("validate", "--json", data, "--index", index).damage == [("index_mismatch", AT[-1])]
    files.flip(data, AT[-1] + 13)
    assert list(Dataset(data, index=index)) == PAYLOADS


def test_swapped_arguments(cli, data, index):
    with pytest.raises(DamageError, match="is a TFRecord file, not an index"):
        Dataset(index, index=data)


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr(index_files, "MAX_READ_WHOLE", 100)


@pytest.mark.parametrize("bit", [0, 9, 33, 63])
def test_a_flipped_offset_in_a_mapped_index_is_caught_at_the_read(data, index, mapped, bit):
    files.flip(index, index.stat().st_size - 4 * 3000 - 8 * 1001 + bit // 8, bit % 8)
    ds = Dataset(data, index=index, on_damage="skip")
    assert ds[1998] == PAYLOADS[1998]
    for record in (1999, 2000):
        with pytest.raises(DamageError, match=INDEX):
            ds[record]


def test_a_mapped_index_that_shrinks_raises_instead_of_faulting(data, index, mapped):
    ds = Dataset(data, index=index)
    os.truncate(index, 0)
    with pytest.raises(DamageError, match="overwritten while it was in use"):
        ds[2999]


def test_a_mapped_index_that_shrinks_is_noticed_before_an_empty_shard_is_checked(data, tmp_path, mapped):
    paths = [data, files.write(tmp_path / "empty", [])]
    build_index(paths).save(tmp_path / "set")
    ds = Dataset(paths, index=tmp_path / "set")
    os.truncate(tmp_path / "set", 0)
    with pytest.raises(DamageError, match="overwritten while it was in use"):
        ds[0]


def test_a_file_that_grows_after_it_was_opened_is_to_be_opened_again(data):
    ds = Dataset(data)
    with open(data, "ab") as file:
        file.write(files.frame(b"one more event"))
    with pytest.raises(DamageError, match=r"index_mismatch: the file has changed .* Open it again$"):
        ds[0]
    assert Dataset(data)[-1] == b"one more event"


def test_an_index_may_be_named_by_bytes(data, index):
    assert Dataset(os.fsencode(data), index=os.fsencode(index))[5] == PAYLOADS[5]
