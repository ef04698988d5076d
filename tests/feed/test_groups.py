"""Small batches are made in groups, and nothing that a program can see depends on it."""

import time
import tracemalloc
import zlib
from itertools import islice, repeat

import numpy as np
import pytest

import tfrecord
from tests.support import numbered
from tests.support.numbered import FEATURES, flat, real, steps
from tfrecord import DamageError, Dataset, Loader, Ragged
from tfrecord.feed import groups
from tfrecord.read.gather import Gatherer

EVERY_FORM = {
    **FEATURES,
    "list": tfrecord.VarLen("int32"),
    "pairs": tfrecord.Raw("uint8", (2, -1), key="word"),
    "word": tfrecord.Bytes(),
    "text": tfrecord.Text(key="word"),
    "words": tfrecord.BytesList(key="word"),
}


def fill(n):
    return {"list": np.arange(n % 5), "word": b"ab" * (n % 4)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("groups")
    return {
        codec: numbered.write(root / str(codec), 400, 203, compression=codec, fill=fill)
        for codec in (None, "gzip")
    }


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 500)


def plain(value):
    if isinstance(value, Ragged):
        return type(value), value.values.tolist(), value.offsets.tolist(), plain(list(value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.flags.c_contiguous, value.shape, value.tolist()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def watch(loader, count):
    """Each batch, with the state and the counts that come with it."""
    with loader:
        return [
            (plain(batch), loader.state_dict(), loader.stats() | {"wait_seconds": 0})
            for batch in islice(loader, count)
        ]


def jitter(batch, rng):
    return {**batch, "noise": rng.random(3)}


@pytest.mark.parametrize("codec", [None, "gzip"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "seed": 1, "repeat": True},
        {"shuffle": True, "seed": 1, "shard_id": 1, "num_shards": 3, "transform": jitter},
        {"shuffle": "blocks", "seed": 1, "shard_id": 0, "num_shards": 2, "last_batch": "pad"},
        {"sampler": lambda _: np.arange(600)[::-1], "shard_id": 1, "num_shards": 2, "seed": 0},
    ],
)
@pytest.mark.parametrize("kind", ["whole", "excluded", "mix"])
def test_batches_states_and_counts_are_those_of_single_steps(folders, monkeypatch, kind, options, codec):
    ds = Dataset(folders[codec], EVERY_FORM, exclude=[7, 300] if kind == "excluded" else ())
    if kind == "mix":
        ds = tfrecord.mix([ds[:100], ds[100:]], None if "sampler" in options else [1, 1])
    grouped = watch(Loader(ds, 4, **options), 170)
    monkeypatch.setattr(groups, "GROUP_BYTES", 0)
    assert grouped == watch(Loader(ds, 4, **options), 170)


@pytest.mark.parametrize("features", [EVERY_FORM, None])
@pytest.mark.parametrize("transform", [None, lambda batch, _: batch])
def test_many_batches_share_one_read(folders, monkeypatch, features, transform):
    ds, sizes, gather = Dataset(folders[None], features), [], Gatherer.gather
    expected = [plain(ds.read(range(first, first + 3))) for first in range(0, len(ds), 3)]
    monkeypatch.setattr(Gatherer, "gather", lambda *given: sizes.append(len(given[1])) or gather(*given))
    assert list(map(plain, Loader(ds, 3, transform=transform))) == expected
    assert len(sizes) < len(expected) / 5


@pytest.mark.parametrize("transform", [None, lambda batch, _: batch])
def test_damage_inside_a_group_comes_after_the_good_batches(ds, transform):
    numbered.damage(ds, 301)
    loader, seen = Loader(ds, 3, transform=transform), []
    with pytest.raises(DamageError):
        seen.extend(map(real, loader))
    assert flat(seen) == list(range(300))
    assert loader.state_dict()["consumed"] == 300


def test_one_record_without_a_key_does_not_excuse_a_whole_file(tmp_path, monkeypatch):
    paths = numbered.write(tmp_path, 100, 100, 100, fill=lambda n: {"v": 1} if n < 200 and n != 130 else {})
    monkeypatch.setattr(groups.Grouping, "begin_run", lambda _: repeat(20))
    loader, seen = Loader(Dataset(paths, {**FEATURES, "v": tfrecord.VarLen("int64")}), 4, threads=1), []
    with pytest.raises(tfrecord.FeatureError, match=r"part-002.tfrecord has the key 'v'"):
        seen.extend(map(real, loader))
    assert flat(seen) == list(range(200))


def test_batches_without_outputs(folders):
    assert list(Loader(Dataset(folders[None], {}), 3)) == [{}] * 201


def test_a_samplers_bad_id_inside_a_group_comes_after_the_good_batches(ds):
    seen = []
    with pytest.raises(IndexError):
        seen.extend(map(real, Loader(ds, 3, sampler=lambda _: [*range(301), 999, *range(100)])))
    assert flat(seen) == list(range(300))


def test_an_excluded_record_leaves_its_neighbours_in_groups(tmp_path, monkeypatch):
    ds, calls, gather = (
        numbered.dataset(tmp_path / "data", 2000, exclude=range(50, 2000, 200)),
        [],
        Gatherer.gather,
    )
    monkeypatch.setattr(Gatherer, "gather", lambda *given: calls.append(0) or gather(*given))
    assert flat(steps(Loader(ds, 2))) == [n for n in range(2000) if n % 200 != 50]
    assert len(calls) < 100


def test_the_steps_of_a_slow_loop_stay_alone(ds, monkeypatch):
    sizes, gather = [], Gatherer.gather
    monkeypatch.setattr(groups, "GROUP_SECONDS", 0.0001)
    monkeypatch.setattr(Gatherer, "gather", lambda *given: sizes.append(len(given[1])) or gather(*given))
    for _ in Loader(ds, 10):
        time.sleep(0.002)
    assert sizes == [10] * 50


def test_a_seek_inside_a_group_drops_its_other_batches(ds):
    loader = Loader(ds, 2)
    batches = iter(loader)
    steps(batches, 3)
    state = loader.state_dict()
    steps(batches, 40)
    loader.load_state_dict(state)
    assert steps(batches, 2) == [[6, 7], [8, 9]]


def test_a_look_is_free_when_the_first_steps_are_skipped(tmp_path):
    loader = Loader(numbered.dataset(tmp_path / "data", 100, exclude=range(8)), 2, shuffle=False, repeat=True)
    assert real(next(iter(loader))) == [8, 9]
    assert steps(loader, 3) == [[8, 9], [10, 11], [12, 13]]
    assert steps(loader, 1) == [[14, 15]]


def test_changing_a_batch_leaves_its_neighbours_alone(folders):
    ds = Dataset(folders[None], EVERY_FORM)
    expected = list(map(plain, Loader(ds, 4)))
    for batch, before in zip(Loader(ds, 4), expected, strict=True):
        assert plain(batch) == before
        batch["n"][:] = batch["list"].values[:] = batch["list"].offsets[:] = -1


def test_a_transform_runs_no_further_ahead_than_prefetch_allows(ds):
    calls = []
    loader = Loader(ds, 2, threads=2, prefetch=1, transform=lambda batch, _: calls.append(0))
    assert max(len(calls) - taken for taken, _ in enumerate(loader, 1)) <= 3


@pytest.mark.parametrize("is_compressed", [False, True])
def test_records_far_above_the_mean_are_not_held_a_group_at_a_time(tmp_path, monkeypatch, is_compressed):
    size, limit = 1 << 18, 1 << 20
    pack = zlib.compress if is_compressed else bytes
    paths = numbered.write(tmp_path, 5000, fill=lambda n: {"x": pack(bytes(size if 4000 <= n < 4100 else 1))})
    spec = tfrecord.Raw("uint8", (-1,), compression="zlib" if is_compressed else None)
    monkeypatch.setattr(groups, "RECORD_BYTES", limit)
    loader = Loader(Dataset(paths, {"x": spec}), 1, threads=1, prefetch=1)
    tracemalloc.start()
    try:
        assert sum(len(batch["x"].values) for batch in loader) == 100 * size + 4900
        assert tracemalloc.get_traced_memory()[1] < 16 * limit
    finally:
        tracemalloc.stop()
