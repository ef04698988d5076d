"""A record's part depends on the record, on a key, or on its position."""

import gzip
import json
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tfrecord
from tests.support import files, numbered, wire
from tests.support.numbered import FEATURES, flat
from tfrecord import Bytes, Dataset, Fixed, Loader, Text, VarLen, build_index, mix
from tfrecord.index import discovery
from tfrecord.index import files as index_files
from tfrecord.order.picks import MaskPicks
from tfrecord.read import splits

PAYLOADS = wire.numbered(3000)
SHARES = [0.7, 0.01, 0, 0.29]


def parts_of(ds, shares=SHARES, **options):
    return [set(part) for part in ds.split(shares, **options)]


@pytest.fixture
def path(tmp_path):
    return files.write(tmp_path / "data", PAYLOADS)


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "numbered", 60, 40)


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "releases/f551da9", tmp_path / "stored"))


@pytest.fixture
def scans(monkeypatch):
    paths, index_file = [], discovery.index_file
    monkeypatch.setattr(
        discovery, "index_file", lambda file, options: paths.append(file.path) or index_file(file, options)
    )
    return paths


@pytest.mark.parametrize("by", ["content", "position", "n"])
def test_the_parts_cover_the_set_in_its_order(path, by, monkeypatch):
    monkeypatch.setattr(splits, "CHUNK", 704)
    parts = Dataset(path, FEATURES).split(SHARES, seed=1, by=by)
    numbers = [part.column("n").tolist() for part in parts]
    assert sorted(flat(numbers)) == list(range(3000))
    assert (
        numbers
        == list(map(sorted, numbers))
        == [pickle.loads(pickle.dumps(each)).ids.tolist() for each in parts]
    )
    assert list(map(len, parts)) == pytest.approx([2100, 30, 0, 870], abs=0 if by == "position" else 60)


def test_a_split_never_changes(ds, tmp_path):
    """Users rebuild their validation sets from the seed alone."""
    assert ds.split([0.9, 0.1], by="position")[1].ids.tolist() == [2, 23, 24, 26, 37, 51, 76, 78, 87, 89]
    assert ds.split([0.9, 0.1], by="n")[1].ids.tolist() == [
        3,
        9,
        13,
        27,
        38,
        40,
        48,
        61,
        62,
        71,
        89,
        90,
        92,
        98,
        99,
    ]
    words = Dataset(
        files.write(tmp_path / "words", [b"%d" % n for n in range(100)]), {"w": tfrecord.Payload()}
    )
    assert words.split([0.9, 0.1])[1].ids.tolist() == [2, 35, 39, 45, 47, 59, 79, 84, 94]
    assert words.split([0.9, 0.1], by="w")[1].ids.tolist() == [10, 12, 15, 28, 29, 44, 49, 55, 61, 83, 87, 92]


def test_a_record_keeps_its_part_wherever_it_is_stored(path, tmp_path):
    before, order = parts_of(Dataset(path)), np.random.default_rng(0).permutation(3000)[:2500]
    moved = [PAYLOADS[n] for n in order] + wire.numbered(500, 3000) + PAYLOADS[:300]
    paths = [
        files.write(tmp_path / "a", moved[:900], gzip.compress),
        files.write(tmp_path / "b", moved[900:]),
    ]
    repeating = mix([Dataset(paths)[::-1], Dataset(path).select([5, 5, 6] * 100)])
    for ds in Dataset(paths), repeating:
        after = parts_of(ds)
        assert sum(map(len, after)) == len(set(ds))
        assert [part & set(PAYLOADS) for part in after] == [part & set(ds) for part in before]


@pytest.mark.parametrize("by", ["content", "position"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_each_record_is_as_likely_as_any_other_to_be_in_a_part(path, share, by):
    ds, seeds = Dataset(path)[:300], 400
    parts = [ds.split([share, 1 - share], seed, by=by)[0].ids for seed in range(seeds)]
    deviations = (np.bincount(np.concatenate(parts)) - seeds * share) / np.sqrt(seeds * share * (1 - share))
    assert len(deviations) == 300
    assert 0.8 < deviations.std() < 1.2


def test_a_part_splits_again_under_the_same_seed(path):
    train, val = Dataset(path).split([0.5, 0.5])
    for part in train, pickle.loads(pickle.dumps(val[::-1])), mix([train, val[:9]]), val.select(range(1400)):
        assert len(part.split([0.5, 0.5])[0]) / len(part) == pytest.approx(0.5, abs=0.05)


def test_all_records_of_one_user_stay_together_in_any_form_of_the_key(tmp_path):
    users = np.random.default_rng(0).integers(-200, 200, 3000)
    with tfrecord.Writer(path := tmp_path / "visits") as writer:
        writer.write_batch(
            {"user": users, "real": users.astype("f4"), "name": [f"ü{each}" for each in users]}
        )
    numbers = [Fixed("int64", key="user"), Fixed("int16", (1,), key="user"), Fixed("float32", key="real")]
    for forms in numbers, [Text(key="name"), Bytes(key="name")]:
        found = set()
        for spec in forms:
            train, val = Dataset(path, {"key": spec}).split([0.75, 0.25], by="key")
            assert set(users[train.ids]).isdisjoint(users[val.ids])
            assert 70 < len(set(users[val.ids])) < 130
            found.add(tuple(val.ids))
        assert len(found) == 1
        _, without_one = Dataset(path, {"key": forms[0]}, exclude=[val.ids[0]]).split([0.75, 0.25], by="key")
        assert set(without_one.ids) | {val.ids[0]} == set(val.ids)


@pytest.mark.parametrize(
    ("split", "error", "words"),
    [
        (lambda ds: ds[:3].split([0.999, 0.001]), ValueError, r'part 1, 0.001 of 3 .*by="position"'),
        (lambda ds: ds[:3].split([0.9, 0.1], by="position"), ValueError, "is empty. Give it a larger share"),
        (lambda ds: ds.split([0.5, 0.5], by="real"), ValueError, "same 'real' stay together"),
        (lambda ds: ds[:0].split([0.5, 0.5], by="n"), ValueError, "of 0 records, is empty"),
        (lambda ds: ds.split([0.5, 0.5], by="user"), ValueError, r"one of the outputs \['n'"),
        (
            lambda ds: mix([ds, ds], [1, 2])[1:].split([0.5, 0.5], by="position"),
            ValueError,
            "Split its sources",
        ),
        (
            lambda ds: Dataset(ds.locate(0).path, {"n": VarLen("int64")}).split([1], by="n"),
            TypeError,
            "not a list",
        ),
    ],
)
def test_what_cannot_be_split_is_explained(ds, split, error, words):
    with pytest.raises(error, match=words):
        split(ds)


def test_a_state_of_a_released_split_names_the_cure(released):
    cases = map(json.loads, Path("loops.jsonl").read_text().splitlines())
    case = next(each for each in cases if each["data"] == "train")
    train, _, _ = Dataset(["plain", "gzip", "part@3"], FEATURES).split([0.6, 0.2, 0.2], seed=3)
    with pytest.raises(ValueError, match='by="position"'):
        Loader(pickle.loads(pickle.dumps(train)), 4, **case["loader"]).load_state_dict(case["state"])


@pytest.mark.parametrize("way", ["read whole", "mapped", "one of many"])
def test_with_an_index_no_data_file_is_read(path, tmp_path, monkeypatch, way):
    paths = [
        files.write(tmp_path / "empty", []),
        path,
        files.write(tmp_path / "more", wire.numbered(77, 3000)),
    ]
    expected = [part.ids.tolist() for part in Dataset(paths[::-1]).split(SHARES)]
    for name in ("MAX_READ_WHOLE", "MAX_READ_WHOLE_AMONG_MANY") if way != "read whole" else ():
        monkeypatch.setattr(index_files, name, 100)
    build_index(paths).save(index := tmp_path / "index")
    ds = Dataset(paths[::-1], index=[index] * 3 if way == "one of many" else index)
    path.unlink()
    assert [part.ids.tolist() for part in ds.split(SHARES)] == expected


def test_an_older_index_costs_one_cached_pass(released, scans):
    paths = ["plain", "gzip", "part@3"]
    found = [parts_of(Dataset(paths, index="set.tfidx"), [0.5, 0.5]) for _ in range(2)]
    assert len(scans) == 5
    assert found == [parts_of(Dataset(paths), [0.5, 0.5])] * 2


def test_a_text_index_of_some_records_and_a_corrupt_section_give_the_same_parts(path, tmp_path, monkeypatch):
    expected, index = parts_of(Dataset(path)), build_index(path)
    lines = [f"{offset} {size}\n" for offset, size in zip(index.offsets, index.sizes, strict=True)]
    (tmp_path / "text").write_text("".join(lines[::-2]))
    assert parts_of(Dataset(path, index=tmp_path / "text")) == [
        part & set(PAYLOADS[::-2]) for part in expected
    ]
    index.save(tmp_path / "binary")
    files.flip(tmp_path / "binary", (tmp_path / "binary").stat().st_size - 100)
    monkeypatch.setattr(index_files, "MAX_READ_WHOLE", 100)
    assert parts_of(Dataset(path, index=tmp_path / "binary")) == expected


def test_a_part_takes_under_two_bits_a_record(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "CHUNK", 1024)
    with tfrecord.Writer(tmp_path / "many") as writer:
        writer.write_batch({"n": np.arange(400_000)})
    ds = Dataset(tmp_path / "many")
    tracemalloc.start()
    try:
        parts = ds.split([0.8, 0.19, 0.01])
        kept, peak = tracemalloc.get_traced_memory()
        assert kept < len(parts) * len(ds) * 2 / 8
        assert peak < len(ds)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("density", [0.001, 0.5, 1])
def test_a_mask_finds_its_nth_bit(density):
    bits = np.random.default_rng(0).random(512 * 40) < density
    picks = MaskPicks(np.packbits(bits, bitorder="little").tobytes())
    assert picks(np.arange(len(picks))[::-1]).tolist() == np.flatnonzero(bits)[::-1].tolist()
    for position in -1, len(picks):
        with pytest.raises(ValueError, match="outside the mask"):
            picks(np.array([position]))
