import json
from pathlib import Path

import pytest

from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Dataset, Loader, mix
from tfrecord.order import order

STORED_STATES = sorted(Path(__file__).parent.glob("states-v*.json"))
ORDERS = {
    "sequential": {},
    "shuffled": {"shuffle": True, "seed": 3},
    "blocks": {"shuffle": "blocks", "seed": 3},
    "sampler": {"sampler": lambda epoch: [(7 * n + epoch) % 50 for n in range(50)], "seed": 0},
}


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 20, 30)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """So that block order resumes in the middle of a window, and batches straddle two."""
    monkeypatch.setattr(order, "RUN_BYTES", 100)
    monkeypatch.setattr(order, "WINDOW_BYTES", 250)


def saved_after(loader, count):
    steps(loader, count)
    return json.loads(json.dumps(loader.state_dict()))


def restored(loader, state):
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("last_batch", ["partial", "drop", "pad"])
@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_a_state_from_any_step_goes_on_with_the_rest(ds, options, last_batch):
    def new(**more):
        return Loader(ds, 4, shard_id=1, num_shards=3, last_batch=last_batch, prefetch=5, **options, **more)

    loader = new()
    length = len(loader)
    expected = steps(loader) + steps(loader) + steps(loader)
    assert steps(new(repeat=True), 3 * length) == expected
    for count in range(length + 2):
        state = saved_after(new(repeat=True), count)
        assert steps(restored(new(repeat=True), state), length) == expected[count : count + length]
        loader = restored(new(), state)
        assert loader.state_dict() == state
        assert steps(loader) + steps(loader) == expected[count : (count // length + 2) * length]


def test_block_order_resumes_inside_compressed_files_with_another_batch_size(tmp_path):
    ds = Dataset(numbered.write(tmp_path, 20, 2, 30, 8, compression="gzip"), FEATURES)
    options = {"shuffle": "blocks", "seed": 0, "shard_id": 1, "num_shards": 2}
    expected = flat(steps(Loader(ds, 4, **options)))
    for count in range(7):
        state = saved_after(Loader(ds, 4, **options), count)
        assert flat(steps(restored(Loader(ds, 3, **options), state))) == expected[4 * count :]


@pytest.mark.parametrize("name", ORDERS)
@pytest.mark.parametrize(("batch_size", "count"), [(4, 3), (7, 1), (1, 40)])
def test_a_state_resumes_on_other_shards_and_batch_sizes(ds, name, batch_size, count):
    before = [Loader(ds, 3, shard_id=k, num_shards=2, **ORDERS[name]) for k in range(2)]
    seen = flat(flat(steps(loader, 3) for loader in before))
    assert before[0].state_dict() == before[1].state_dict()
    for k in range(count):
        loader = Loader(ds, batch_size, shard_id=k, num_shards=count, **ORDERS[name])
        seen += flat(steps(restored(loader, before[0].state_dict())))
    assert sorted(seen) == list(range(50))


@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_resuming_reads_none_of_the_skipped_records(ds, options, monkeypatch):
    from tfrecord.read.gather import Gatherer

    expected = steps(Loader(ds, 4, **options))
    state = saved_after(Loader(ds, 4, **options), 5)
    read, gather = set(), Gatherer.gather

    def noting(self, ids, *arguments, **options):
        read.update(ids.tolist())
        return gather(self, ids, *arguments, **options)

    monkeypatch.setattr(Gatherer, "gather", noting)
    assert steps(restored(Loader(ds, 4, **options), state)) == expected[5:]
    assert read == set(flat(expected[5:]))


@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_a_state_outlives_an_exclusion_and_damage(ds, tmp_path, options):
    expected = steps(Loader(ds, 4, **options))
    state = saved_after(Loader(ds, 4, **options), 5)
    excluded, damaged = expected[5][1], expected[7][0]
    numbered.damage(ds, damaged)
    later = Dataset(tmp_path / "data", FEATURES, exclude=[excluded], on_damage="skip")
    assert steps(restored(Loader(later, 4, **options), state)) == [
        [n for n in step if n not in (excluded, damaged)] for step in expected[5:]
    ]


def test_only_the_first_loop_after_loading_starts_in_the_middle(ds):
    loader = restored(Loader(ds, 10), saved_after(Loader(ds, 10), 2))
    iter(loader)  # as some frameworks do, without taking a batch
    assert steps(loader, 2)[0][0] == 20
    assert steps(loader, 2)[0][0] == 0


def test_set_epoch_keeps_a_restored_position_in_that_epoch_only(ds):
    loader = Loader(ds, 10, shuffle=True)
    loader.set_epoch(4)
    state = saved_after(loader, 2)
    loader.set_epoch(4)
    fourth, fifth = steps(loader), steps(loader)
    restored(loader, state).set_epoch(4)
    assert steps(loader) == fourth[2:]
    restored(loader, state).set_epoch(5)
    assert steps(loader) == fifth


def test_a_state_saved_with_the_last_batch_in_hand_is_the_end_of_its_epoch(ds):
    loader = Loader(ds, 20)
    states = [loader.state_dict() for _ in loader]
    states.append(loader.state_dict())
    assert [(state["epoch"], state["consumed"]) for state in states] == [(0, 20), (0, 40), (0, 50), (1, 0)]
    restored(loader, states[2]).set_epoch(0)
    assert (steps(loader), len(steps(loader)), loader.state_dict()["epoch"]) == ([], 3, 2)


@pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)
def test_moving_inside_a_loop_throws_away_what_was_prefetched(ds, options):
    loader = Loader(ds, 4, prefetch=8, **options)
    first, second = steps(loader), steps(loader)
    loader.set_epoch(0)
    batches = iter(loader)
    assert steps(batches, 2) == first[:2]
    state = loader.state_dict()
    loader.set_epoch(1)
    assert steps(batches, 3) == second[:3]
    loader.load_state_dict(state)
    assert steps(batches) == first[2:]


@pytest.mark.parametrize(
    ("saving", "loading", "difference"),
    [
        ({"shuffle": True, "seed": 1}, {"shuffle": True, "seed": 2}, "seed"),
        ({"shuffle": True}, {}, "order"),
        (ORDERS["sampler"], {"sampler": lambda _: range(50)}, "sampled"),
    ],
)
def test_a_state_from_other_settings_is_refused_showing_both(ds, saving, loading, difference):
    state, loader = saved_after(Loader(ds, 4, **saving), 1), Loader(ds, 4, **loading)
    with pytest.raises(ValueError, match=rf"\({difference}") as caught:
        loader.load_state_dict(state)
    sides = state, saved_after(Loader(ds, 4, **loading), 1)
    assert all(f"{difference!r}: {each[difference]!r}" in str(caught.value) for each in sides)
    assert steps(loader) == steps(Loader(ds, 4, **loading))


def test_a_state_from_other_data_is_refused_showing_both(ds, tmp_path):
    state = saved_after(Loader(ds, 4), 1)
    swapped = Dataset(sorted((tmp_path / "data").iterdir(), reverse=True))
    for other in (swapped, numbered.dataset(tmp_path / "other", 20, 31)):
        loader = Loader(other, 4)
        with pytest.raises(ValueError, match=f"{state['data']}.*{loader.state_dict()['data']}"):
            loader.load_state_dict(state)


def test_a_state_of_a_released_split_asks_for_a_split_by_position(ds):
    state = {**Loader(ds.split([0.8, 0.2], by="position")[0], 4).state_dict(), "version": 1}
    with pytest.raises(ValueError, match='by="position"'):
        Loader(ds.split([0.8, 0.2])[0], 4).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"consumed": 51}, "has 50 ids"),
        ({"consumed": -1}, "has 50 ids"),
        ({"epoch": -1}, "epoch=-1"),
        ({"epoch": "1"}, "not a Loader's state"),
        ({"version": None}, "not a Loader's state"),
        ({"version": 3}, "upgrade"),
        ({"consumed": 48, "rest": [3, 3]}, "has 50 ids"),
        ({"consumed": 48, "rest": [3, 50]}, "has 50 ids"),
    ],
)
def test_a_malformed_state_is_refused(ds, change, words):
    loader = Loader(ds, 4)
    with pytest.raises(ValueError, match=words):
        loader.load_state_dict({**loader.state_dict(), **change})


@pytest.mark.parametrize("sample", flat(json.loads(each.read_text()) for each in STORED_STATES))
def test_stored_states_still_resume(tmp_path, monkeypatch, sample):
    """Never regenerate these files: users hold checkpoints like these. A new version gets a new file."""
    monkeypatch.undo()
    monkeypatch.setenv("TFRECORD_CACHE_DIR", str(tmp_path))
    paths = [files.write(tmp_path / f"{n}.tfrecord", [b"%d" % i for i in range(n, n + 15)]) for n in (0, 15)]
    ds = mix(map(Dataset, paths), sample["weights"]) if "weights" in sample else Dataset(paths)
    loader = restored(Loader(ds, **sample["loader"]), sample["state"])
    assert [list(map(int, batch)) for batch in loader] == sample["rest"]
