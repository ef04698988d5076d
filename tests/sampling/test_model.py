"""Order, shards and resuming of nested selections and mixes, against a plain model of each."""

import json
import random
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

from tests.support import numbered
from tests.support.numbered import FEATURES, flat
from tfrecord import Dataset, Loader, mix
from tfrecord.order import order
from tfrecord.order.order import Position

SHUFFLES = [False, True, "blocks"]


class View(NamedTuple):
    ds: Dataset
    numbers: list  # what each id should read as
    sources: list  # each a list of ids, and its share of an epoch; None without weights
    length: int  # of an epoch


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sets = [numbered.write(folder / f"{each}", 30, 0, 17, 25, compression=each) for each in (None, "gzip")]
    return [*sets, numbered.write(folder / "places", 2000)]  # a split by position depends on the length alone


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(order, "RUN_BYTES", 100)
    monkeypatch.setattr(order, "WINDOW_BYTES", 400)


def random_view(rng, sets, depth):
    *opened, places = sets
    kind = rng.choice(("ids", "slice", "split", "chain", "weights", "weights")) if depth else "files"
    if kind == "files":
        return View(rng.choice(opened), list(range(72)), None, 72)
    if kind in ("chain", "weights"):
        return mixed(
            rng, [random_view(rng, sets, rng.randrange(depth)) for _ in range(rng.randint(1, 3))], kind
        )

    whole = random_view(rng, sets, depth - 1)
    ids = range(len(whole.ds))
    if kind == "ids":
        part = whole.ds.select(ids := rng.choices(ids, k=rng.randint(1, 50)))
    elif kind == "slice" or whole.sources or len(ids) < 4:  # neither a weighted mix nor so few can be split
        how = slice(rng.randrange(len(ids)), None, rng.choice((1, 2, -1)))
        part, ids = whole.ds[how], ids[how]
    else:
        part = whole.ds.split([0.7, 0.3], seed=4, by="position")[0]
        ids = places[: len(ids)].split([0.7, 0.3], seed=4, by="position")[0].ids.tolist()
    sources = whole.sources and [
        (kept, None) for own, _ in whole.sources if (kept := [n for n, each in enumerate(ids) if each in own])
    ]
    return View(part, [whole.numbers[each] for each in ids], sources, None if sources else len(part))


def mixed(rng, views, kind):
    firsts = np.cumsum([0, *(len(view.ds) for view in views)]).tolist()
    length = None if any(view.length is None for view in views) else sum(view.length for view in views)
    if kind == "weights":
        weights = [rng.randint(1, 9) for _ in views]
        shares, length = [Fraction(each, sum(weights)) for each in weights], rng.choice((None, 37, 200))
        ds = mix([view.ds for view in views], list(map(float, shares)), length)
        length = length or len(ds)
    else:
        shares, ds = (
            [length and Fraction(view.length, length) for view in views],
            mix([view.ds for view in views]),
        )
    sources = [
        ([first + each for each in ids], share and inner and share * inner)
        for view, share, first in zip(views, shares, firsts, strict=False)
        for ids, inner in view.sources or [(range(len(view.ds)), 1)]
    ]
    has_weights = kind == "weights" or any(view.sources for view in views)
    return View(ds, flat(view.numbers for view in views), sources if has_weights else None, length)


def epoch_of(loader, view, count=None):
    steps = []
    for _, batch in zip(range(count if count is not None else 10**9), loader, strict=False):
        assert batch["n"].tolist() == [view.numbers[each] for each in batch["id"]]
        steps.append(batch["id"][batch["real"]].tolist())
    return steps


def check_sources(view, epochs, shuffle, shards):
    """`epochs` has each epoch's ids, with those of all shards, step by step."""
    for ids, share in view.sources:
        drawn = [[each for each in epoch if each in ids] for epoch in epochs]
        for count in range(1, len(epochs) + 1):
            times = Counter(flat(drawn[:count]))
            assert max(times[each] for each in ids) - min(times[each] for each in ids) <= 1
            if share:
                assert abs(times.total() - share * view.length * count) < 3
        if shuffle != "blocks" or shards == 1:
            stream = flat(drawn)
            for first in range(0, len(stream), len(ids)):
                one_pass = stream[first : first + len(ids)]
                assert (
                    one_pass == ids[: len(one_pass)] if not shuffle else len(set(one_pass)) == len(one_pass)
                )


@pytest.mark.filterwarnings("ignore:shuffle=True is slow")
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("seed", range(25))
def test_any_nesting(folders, seed, shuffle):
    rng = random.Random(seed)
    view = random_view(rng, [Dataset(paths, FEATURES) for paths in folders], rng.randint(1, 3))
    shards, batch_size = rng.choice((1, 2, 3)), rng.randint(4, 20)
    options = {"shuffle": shuffle, "seed": seed, "threads": 1, "last_batch": "pad"}
    if shuffle == "blocks" and seed % 2:
        options["block_bytes"] = 90

    def loaders(batch_size, shards):
        return [Loader(view.ds, batch_size, shard_id=k, num_shards=shards, **options) for k in range(shards)]

    def together(group, count=None):
        return flat(flat(zip(*(epoch_of(loader, view, count) for loader in group), strict=True)))

    group = loaders(batch_size, shards)
    epochs = [together(group) for _ in range(3)]
    assert {len(epoch) for epoch in epochs} == {view.length or len(epochs[0])}
    if view.sources:
        check_sources(view, epochs, shuffle, shards)
    else:
        assert all((sorted(epoch) if shuffle else epoch) == list(range(len(view.ds))) for epoch in epochs)

    for loader in group:
        loader.set_epoch(1)
    before = together(group, rng.randrange(len(group[0])))
    state = json.loads(json.dumps(group[0].state_dict()))
    assert all(loader.state_dict() == state for loader in group)
    resumed = loaders(7, rng.choice((shards, 2)) if shuffle == "blocks" else 2)
    for loader in resumed:
        loader.load_state_dict(state)
    after = together(resumed)
    if shuffle == "blocks" and (shards, len(resumed)) != (1, 1):
        assert sorted(before + after) == sorted(epochs[1])
    else:
        assert before + after == epochs[1]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.7, 0.3), (0.25,) * 4, (0.9, 0.05, 0.05), (1 / 3,) * 3])
def test_the_shares_hold_in_every_stretch_and_on_every_shard(folders, weights, shuffle):
    ds = Dataset(folders[0], FEATURES)
    blend = mix([ds] * len(weights), weights, length=6000)

    def sources(batch_size, shard_id=0, num_shards=1):
        schedule = (
            Loader(blend, batch_size, shuffle=shuffle, shard_id=shard_id, num_shards=num_shards)
            .__tfrecord__()
            .loop.schedule
        )
        return (
            np.concatenate([step.draw.ids() for step in schedule.from_position(Position(1, 0), False)]) // 72
        )

    excess = (sources(500)[:, None] == np.arange(len(weights))).cumsum(axis=0) - np.outer(
        np.arange(1, 6001), weights
    )
    assert np.ptp(excess, axis=0).max() < 3
    assert np.abs(excess[-1]).max() < 1e-6
    for batch_size, shards in (1, 4), (5, 2), (2, 3):
        shares = np.bincount(sources(batch_size, 1, shards)) * shards / 6000
        assert np.abs(shares - weights).max() < 0.02


@pytest.mark.parametrize(
    ("shuffle", "expected"),
    [
        (False, [6, 36, 7, 132, 37, 8, 0, 133, 38, 1, 134, 2]),
        (True, [5, 26, 4, 134, 12, 3, 8, 90, 65, 1, 112, 5]),
        ("blocks", [101, 4, 3, 44, 67, 5, 38, 7, 7, 32, 128, 6]),
    ],
)
def test_the_order_of_a_weighted_mix_never_changes(folders, shuffle, expected):
    ds = Dataset(folders[0], FEATURES)
    loader = Loader(
        mix([ds[:9], ds[9:], ds], [0.5, 0.3, 0.2]), 12, shuffle=shuffle, seed=3, shard_id=1, num_shards=2
    )
    loader.set_epoch(2)
    assert next(iter(loader))["id"].tolist() == expected
