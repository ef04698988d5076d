"""The pass that finds the lengths, and rows of damaged records."""

import io
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfrecord
from tests.read.rows import models
from tests.read.rows.models import TOKENS, as_outputs, make_documents, open_documents, plain, rows_in
from tests.support import files, numbered
from tfrecord import DamageError, Dataset, Loader, Tensor, TFRecordError, VarLen
from tfrecord.base import progress
from tfrecord.index_writing import Settings, index_each, index_set
from tfrecord.read.gather import Gatherer
from tfrecord.read.rows import measures
from tfrecord.survey import Survey

DOCUMENTS = make_documents([5, 9, 3000, 2, 7, 11])


@pytest.fixture
def measured(monkeypatch):
    """The names of the files that the pass has read."""
    names, measure_file = [], measures.measure_file

    def note(reader, position, *rest):
        names.append(Path(reader.table.paths[position]).name)
        return measure_file(reader, position, *rest)

    monkeypatch.setattr(measures, "measure_file", note)
    return names


def pack(documents, length=16):
    return [as_outputs(row, length) for row in models.join(documents, length)]


def test_one_pass_serves_all_rows_until_a_file_changes(tmp_path, measured):
    ds = open_documents(tmp_path, DOCUMENTS)
    ds[:2].pack(16)
    assert measured == ["0.tfrecord"]
    rows = ds.pack(16)
    Dataset(tmp_path, {"x": VarLen("int64", key="tokens")}).windows(3)
    pickled = pickle.dumps(rows)
    assert list(map(plain, pickle.loads(pickled))) == pack(DOCUMENTS)
    assert measured == ["0.tfrecord", "1.tfrecord"]

    changed = [*DOCUMENTS[:3], *DOCUMENTS[:2:-1]]  # the file keeps its size
    other = open_documents(tmp_path / "other", changed)
    Path(other.locate(-1).path).replace(tmp_path / "1.tfrecord")
    assert list(map(plain, Dataset(tmp_path / "*.tfrecord", TOKENS).pack(16))) == pack(changed)
    assert measured[2:] == ["1.tfrecord"]
    with pytest.raises(TFRecordError, match="has changed"):
        pickle.loads(pickled)[0]


def test_lengths_that_need_decoding_are_cached_too(tmp_path, measured):
    features = {"x": Tensor("int32", (-1,))}
    with tfrecord.Writer(tmp_path / "a", features=features) as writer:
        writer.write({"x": [1, 2, 3]})
    assert [len(Dataset(tmp_path / "a", features).pack(length)) for length in (1, 2)] == [3, 2]
    assert measured == ["a"]


def test_ranks_that_start_together_share_one_pass(tmp_path, measured):
    open_documents(tmp_path, DOCUMENTS)
    with ThreadPoolExecutor(4) as pool:  # the lock is a file's, so it treats threads as it does processes
        assert len(set(pool.map(lambda _: len(Dataset(tmp_path, TOKENS).pack(16)), range(4)))) == 1
    assert sorted(measured) == ["0.tfrecord", "1.tfrecord"]


def test_a_damaged_cache_is_made_again(tmp_path, cache, measured):
    ds = open_documents(tmp_path, DOCUMENTS, 1)
    ds.pack(16)
    (path,) = cache.glob("*.tflen")
    sound = path.read_bytes()
    for damaged in [b"", sound[:-9], *(files.flipped(sound, at) for at in range(0, len(sound), 17))]:
        path.write_bytes(damaged)
        assert plain(ds.pack(16)[100]) == pack(DOCUMENTS)[100]
    assert len(measured) > 10


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, monkeypatch):
    ds = open_documents(tmp_path, DOCUMENTS)
    monkeypatch.setenv("TFRECORD_CACHE_DIR", str(tmp_path / "0.tfrecord" / "cache"))
    with pytest.warns(tfrecord.TFRecordWarning, match="TFRECORD_CACHE_DIR"):
        assert list(map(plain, ds.pack(16))) == pack(DOCUMENTS)


def test_the_pass_shows_progress(tmp_path, monkeypatch):
    ds, terminal = open_documents(tmp_path, DOCUMENTS), io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal)
    ds.pack(16)
    assert "measuring" in terminal.getvalue()


def test_excluded_and_damaged_records_give_no_rows(tmp_path):
    ds = open_documents(tmp_path, DOCUMENTS)
    ds.pack(16)
    location = numbered.damage(ds, 4)
    with pytest.raises(DamageError) as raised:
        Dataset(tmp_path, TOKENS).pack(16)
    assert (raised.value.damage.path, raised.value.damage.offset) == (location.path, location.offset)

    rows = Dataset(tmp_path, TOKENS, exclude=[1], on_damage="skip").pack(16)
    for each in rows, pickle.loads(pickle.dumps(rows)):
        assert list(map(plain, each)) == pack([DOCUMENTS[n] for n in (0, 2, 3, 5)])
        assert [damage.offset for damage in each.damage] == [location.offset]
    numbered.damage(ds, 4)
    assert list(map(plain, Dataset(tmp_path, TOKENS).pack(16))) == pack(DOCUMENTS)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_file_that_is_cut_short_gives_its_intact_records(tmp_path, suffix):
    open_documents(tmp_path, DOCUMENTS[:3], 1, suffix)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-2000])
    assert list(map(plain, Dataset(path, TOKENS, on_damage="skip").pack(16))) == pack(DOCUMENTS[:2])


def test_a_text_index_may_list_only_some_records(tmp_path):
    open_documents(tmp_path, DOCUMENTS, 1)
    tfrecord.build_index(tmp_path).save(index := tmp_path / "a.idx", "dali")
    Dataset(tmp_path, TOKENS).pack(16)
    index.write_text("".join(index.read_text().splitlines(True)[::2]))
    rows = Dataset(tmp_path / "0.tfrecord", TOKENS, index=index)
    assert list(map(plain, rows.pack(16))) == pack(DOCUMENTS[::2])


@pytest.fixture
def flip_on_read(monkeypatch):
    """Damage that no stamp shows. It flips a bit of what is read at that offset, so many times."""

    def install(offset, times=-1):
        read = Gatherer._read_local

        def read_and_flip(self, records, file_numbers, offsets, check, prepared):
            nonlocal times
            read(self, records, file_numbers, offsets, False, prepared)
            for row in ((offsets <= offset) & (offset < offsets + records.sizes)).nonzero()[0]:
                records.buffer[records.starts[row] + offset - offsets[row]] ^= times != 0
                times -= times > 0
            if check:
                tfrecord._native.check(records.buffer, records.starts, records.sizes, records.status)

        monkeypatch.setattr(Gatherer, "_read_local", read_and_flip)

    return install


@pytest.mark.parametrize("place", ["action", "frames"])
def test_every_byte_of_a_window_is_checked(tmp_path, flip_on_read, place):
    (episode,) = episodes = models.make_episodes([200], 900)
    ds = models.open_episodes(tmp_path, episodes, 1)
    clips = ds.windows(2)
    skipping = Dataset(tmp_path, models.STEPS, on_damage="skip", max_damaged=1).windows(2)
    flip_on_read((tmp_path / "0.tfrecord").read_bytes().index(bytes(episode[place][100])) + 5)
    with pytest.raises(DamageError, match=r"0\.tfrecord.*record 0"):
        clips[99]

    rows, expected = rows_in(Loader(skipping, 16)), models.slide([plain(episode)], {"action": 2, "frames": 2})
    assert rows == [expected[row["step"]] for row in rows]
    assert {0, 198} <= {row["step"] for row in rows} <= set(range(199)) - {99, 100}
    assert len(skipping.damage) == 1
    with pytest.raises(DamageError):
        skipping[100]


def test_a_fault_that_passes_costs_no_row(tmp_path, flip_on_read, caplog):
    ds = open_documents(tmp_path, DOCUMENTS, 1)
    flip_on_read(ds.locate(2).offset + 500, times=1)  # in the pass
    assert list(map(plain, rows := ds.pack(16))) == pack(DOCUMENTS)
    flip_on_read(ds.locate(4).offset + 20, times=1)
    assert rows_in(Loader(rows, 64)) == pack(DOCUMENTS)
    assert "passed them when read again" in caplog.text


def index_with_lengths(folder, target=None, **settings):
    survey, told = Survey(folder), []
    settings = Settings(
        **{"format": "binary", "verify": False, "skip_damaged": False, "force": False} | settings,
        lengths=True,
    )
    if target:
        return index_set(survey, settings, str(target), told.append)
    index_each(survey, settings, None, None, told.append)
    return " ".join(outcome.remark for outcome in told)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", [None, "set.tfidx"])
def test_stored_lengths_spare_the_pass_wherever_the_set_moves(tmp_path, measured, name, suffix):
    open_documents(folder := tmp_path / "data", DOCUMENTS, 2, suffix)
    assert ".tfidx.tflen" in index_with_lengths(folder, name and folder / name)
    assert "wrote" not in index_with_lengths(folder, name and folder / name)
    assert len(measured) == 2
    moved = folder.rename(tmp_path / "moved")
    assert list(map(plain, Dataset(moved, TOKENS, index=name and moved / name).pack(16))) == pack(DOCUMENTS)
    assert len(measured) == 2


def test_stored_lengths_are_not_used_for_other_records(tmp_path, measured):
    open_documents(folder := tmp_path / "data", DOCUMENTS)
    index_with_lengths(folder, index := tmp_path / "set.tfidx")
    changed = [*DOCUMENTS[:3], *DOCUMENTS[:2:-1]]
    open_documents(tmp_path / "other", changed)
    (tmp_path / "other/1.tfrecord").replace(folder / "1.tfrecord")
    tfrecord.build_index(folder).save(index)
    assert list(map(plain, Dataset(folder, TOKENS, index=index).pack(16))) == pack(changed)
    index_with_lengths(folder, index)
    assert measured[2:] == ["1.tfrecord"] * 2


def test_stored_lengths_leave_damage_to_the_dataset(tmp_path):
    numbered.damage(open_documents(folder := tmp_path / "data", DOCUMENTS), 4)
    index_with_lengths(folder, index := tmp_path / "set.tfidx")
    with pytest.raises(DamageError):
        Dataset(folder, TOKENS, index=index).pack(16)
    rows = Dataset(folder, TOKENS, index=index, on_damage="skip").pack(16)
    assert list(map(plain, rows)) == pack(DOCUMENTS[:4] + DOCUMENTS[5:])


def test_the_stored_sample_of_version_1_is_read(measured):
    """It has the documents above, and is never made again."""
    sample = Path(__file__).with_name("stored")
    rows = Dataset(sample / "documents.tfrecord.gz", TOKENS, index=sample / "documents.tfidx").pack(16)
    assert list(map(plain, rows)) == pack(DOCUMENTS)
    assert measured == []


@pytest.mark.parametrize("case", json.loads((Path(__file__).parent / "stored/states.json").read_text()))
def test_a_stored_state_goes_on_with_the_same_rows(case):
    ds = Dataset(Path(__file__).parent / "stored/documents.tfrecord.gz", TOKENS)
    with Loader(getattr(ds, case["method"])(**case["arguments"]), 1, shuffle="blocks", seed=1) as loader:
        loader.load_state_dict(case["state"])
        assert next(iter(loader))["tokens"][0, :3].tolist() == case["next"]
