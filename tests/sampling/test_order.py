import gzip
import hashlib
import shutil
import struct
import tracemalloc

import numpy as np
import pytest

from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Dataset, Loader, mix
from tfrecord.order import order
from tfrecord.order.order import BlockRules, Layout, Position, Steps, key_for, mix_blocks, permute


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 40, 0, 1, 59)


@pytest.mark.parametrize("size", sorted({2**power + step for power in range(17) for step in (-1, 0, 1)}))
def test_the_permutation_is_a_bijection(size):
    for key in (0, key_for(size)):
        assert np.array_equal(np.sort(permute(0, size, size, key)), np.arange(size))


@pytest.mark.parametrize("size", [2**32 - 1, 2**32 + 1, 2**40, 2**62 + 1])
def test_a_huge_permutation_takes_constant_memory(size):
    tracemalloc.start()
    ids = permute(size - 1000, size, size, key_for(0, 0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert len(set(ids.tolist())) == 1000
    assert 0 <= ids.min() < size // 50
    assert size - size // 50 < ids.max() < size


def test_every_id_is_as_likely_at_every_position():
    size, epochs = 10, 5000
    counts = np.zeros((size, size))
    for epoch in range(epochs):
        counts[np.arange(size), permute(0, size, size, key_for(0, epoch))] += 1
    expected = epochs / size
    assert ((counts - expected) ** 2 / expected).sum() < 150  # chi-squared, with 81 degrees of freedom


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_classes_stored_one_after_another_mix_in_the_first_batch(tmp_path, shuffle):
    path = files.write(tmp_path / "sorted.tfrecord", [bytes([n // 1000]) for n in range(20_000)])
    assert len(set(next(iter(Loader(Dataset(path), 256, shuffle=shuffle))))) == 20


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_each_seed_and_epoch_has_its_own_order(ds, shuffle):
    loaders = [Loader(ds, 16, shuffle=shuffle, seed=seed) for seed in (0, 1, -1)]
    orders = [tuple(flat(steps(loader))) for loader in loaders for _ in range(3)]
    assert len(set(orders)) == 9
    assert all(sorted(each) == list(range(100)) for each in orders)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_the_order_ignores_threads_batch_size_and_location(ds, tmp_path, shuffle):
    moved = Dataset(shutil.copytree(tmp_path / "data", tmp_path / "moved"), FEATURES)
    expected = flat(steps(Loader(ds, 16, shuffle=shuffle, threads=1, prefetch=0)))
    assert flat(steps(Loader(moved, 7, shuffle=shuffle, threads=5, prefetch=9))) == expected


# Checkpoints hold only a position in these orders. If one of these tests fails, the code is wrong.


def digest(ids):
    return hashlib.sha256(np.asarray(ids, "<i8").tobytes()).hexdigest()[:16]


def test_the_shuffled_order_is_pinned(ds):
    loader = Loader(ds, 10, shuffle=True, seed=7)
    assert steps(loader, 1) == [[34, 3, 88, 42, 32, 18, 59, 69, 22, 92]]
    loader.set_epoch(3)
    assert steps(loader, 1) == [[21, 27, 12, 13, 60, 88, 58, 5, 69, 85]]
    assert permute(0, 3, 5_000_000_000, key_for(7, 0)).tolist() == [271811878, 1218800446, 1772799224]


def test_the_block_order_is_pinned(ds):
    assert steps(Loader(ds, 10, shuffle="blocks", seed=7, shard_id=1, num_shards=2), 1) == [
        [94, 71, 62, 63, 65, 60, 74, 73, 83, 72]
    ]


def windows(layout, key, rules, span):
    return mix_blocks(layout, key, rules, span, order.WINDOW_BYTES, range(len(span)))


@pytest.mark.parametrize(
    ("compressed", "version", "expected"),
    [(0, 1, "1b782955084cee12"), (0, 2, "1b782955084cee12"), (1, 1, "7a8cfe410e2116ca")],
)
def test_the_block_order_of_many_windows_is_pinned(compressed, version, expected):
    records = np.array([3000, 0, 17, 1, 5000] * 30)
    layout = Layout(records, records * 50_000, np.full(150, compressed))
    span = Steps(8, 2, 3, "partial").share(records.sum())
    ids = np.concatenate(list(windows(layout, key_for(7, 0), BlockRules(None, version), span))).tolist()
    assert len(set(ids)) == len(ids) == records.sum() // 3
    assert digest(ids) == expected


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_a_sampler_gives_each_epoch_its_ids(ds, kind):
    loader = Loader(ds, 2, sampler=lambda epoch: kind([9, 9, -1, epoch] + [5] * epoch))
    assert (len(loader), steps(loader)) == (2, [[9, 9], [99, 0]])
    assert (len(loader), steps(loader)) == (3, [[9, 9], [99, 1], [5]])


def test_a_sampler_is_sliced_and_never_listed(ds):
    class Endless:
        def __len__(self):
            return 10**15

        def __getitem__(self, positions):
            return np.arange(positions.start, positions.stop) % 100

    loader = Loader(ds, 2, sampler=lambda epoch: Endless(), shard_id=1, num_shards=2)
    assert steps(loader, 2) == [[2, 3], [6, 7]]


@pytest.mark.filterwarnings("error")
def test_a_true_shuffle_of_compressed_files_works_and_warns_where_it_is_slow(tmp_path, monkeypatch):
    ds = Dataset(numbered.write(tmp_path, 30, 30, compression="gzip"), FEATURES)
    expected = steps(Loader(ds, 8, shuffle=True, seed=0))
    monkeypatch.setattr(order, "WINDOW_BYTES", 100)
    with pytest.warns(UserWarning, match='shuffle="blocks"') as caught:
        loader = Loader(ds, 8, shuffle=True, seed=0)
    assert caught[0].filename == __file__
    assert steps(loader) == expected
    assert sorted(flat(expected)) == list(range(60))

    assert flat(steps(Loader(ds, 8, sampler=lambda epoch: range(0, 60, 2)))) == list(range(0, 60, 2))
    with pytest.warns(UserWarning, match="sampler that jumps about is slow on compressed"):
        assert steps(Loader(ds, 8, sampler=lambda epoch: flat(expected))) == expected


def gzip_set(folder, counts, size):
    firsts = np.cumsum([0, *counts])
    paths = [
        files.write(
            folder / f"{first:06}.tfrecord.gz",
            [numbered.payload(n, size) for n in range(first, first + count)],
            lambda data: gzip.compress(data, 1),
        )
        for first, count in zip(firsts.tolist(), counts, strict=False)
    ]
    return Dataset(paths), sum(counts) * (size + 16)


def numbers(batches):
    return [struct.unpack_from("<q", record)[0] for batch in batches for record in batch]


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_an_epoch_inflates_again_only_where_a_run_begins(tmp_path, inflated, shuffle):
    """With windows of the real size, of which these files fill several."""
    ds, size = gzip_set(tmp_path, [900, 3, 700, 20, 800, 1000], 50_000)
    assert size > 2.5 * order.WINDOW_BYTES
    inflated.clear()
    assert sorted(numbers(Loader(ds, 32, shuffle=shuffle, threads=3))) == list(range(len(ds)))
    cuts = size // order.MIN_COMPRESSED_RUN_BYTES if shuffle else 0
    assert size <= sum(inflated) <= size + cuts * (2 << 20)


def first_window(layout, epoch, rules=BlockRules()):  # noqa: B008
    return next(windows(layout, key_for(0, epoch), rules, range(layout.records.sum())))


@pytest.mark.parametrize("record_size", [16 << 10, 1 << 20])
def test_block_order_mixes_one_compressed_file_that_was_written_class_by_class(record_size):
    layout = Layout(np.array([20_000]), np.array([20_000 * record_size]), np.array([1]))
    assert min(len(set(first_window(layout, epoch) // 1000)) for epoch in range(3)) >= 15
    assert len(set(first_window(layout, 0, BlockRules(version=1)) // 1000)) <= 5


def test_the_block_order_of_a_cut_file_is_pinned():
    layout = Layout(np.array([20_000, 50]), np.array([400 << 20, 1 << 20]), np.array([1, 1]))
    assert digest(first_window(layout, 7)) == "f03eb5d77ff3dc88"


def test_the_windows_of_many_sources_share_one_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "WINDOW_BYTES", 4000)
    ds = numbered.dataset(tmp_path, 20_000)

    def ids_held(count):
        blend = mix([ds[k::count] for k in range(count)], [1 / count] * count)
        schedule = Loader(blend, 64, shuffle="blocks").__tfrecord__().loop.schedule
        return sum(len(each.ids) for each in next(schedule.from_position(Position(0), False)).draw.upcoming)

    assert ids_held(128) < 1.5 * ids_held(16)


def test_block_order_interleaves_long_compressed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "RUN_BYTES", 4 << 10)
    monkeypatch.setattr(order, "WINDOW_BYTES", 128 << 10)
    ds, _ = gzip_set(tmp_path, [500] * 10, 200)
    first = numbers([next(iter(Loader(ds, 128, shuffle="blocks")))])
    assert {n // 500 for n in first} == set(range(10))


@pytest.mark.parametrize("seed", range(3))
def test_eight_shards_together_inflate_little_more_than_the_data(tmp_path, inflated, monkeypatch, seed):
    monkeypatch.setattr(order, "RUN_BYTES", 64 << 10)
    monkeypatch.setattr(order, "WINDOW_BYTES", 1 << 20)
    ds, size = gzip_set(tmp_path, [50 + n % 7 for n in range(43)], 20_000)
    inflated.clear()
    shards = [Loader(ds, 16, shuffle="blocks", seed=seed, shard_id=k, num_shards=8) for k in range(8)]
    assert sorted(flat(map(numbers, shards))) == list(range(len(ds)))
    assert size <= sum(inflated) <= 1.2 * size


def test_eight_shards_split_few_runs_of_plain_files():
    records = np.full(20, 10_000)
    owners = np.zeros(records.sum(), int)
    for shard in range(8):
        span = Steps(8, shard, 8, "partial").share(records.sum())
        for ids in windows(Layout(records, records * 100_000, records * 0), 1, BlockRules(), span):
            assert len(ids) * 100_000 <= 1.5 * order.WINDOW_BYTES
            owners[ids] = shard
    runs = owners.reshape(-1, order.RUN_BYTES // 100_001)
    assert (runs.min(axis=1) != runs.max(axis=1)).sum() <= 7


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_block_bytes_is_the_length_of_a_run_in_any_file(tmp_path, compress):
    ds = Dataset(files.write(tmp_path / "data", [numbered.payload(n, 84) for n in range(400)], compress))
    shard = Loader(ds, 16, shuffle="blocks", block_bytes=1000, shard_id=0, num_shards=4)
    runs = np.bincount(np.array(numbers(shard)) // 10)
    assert set(runs) == {0, 10}
    assert runs[:10].sum() < 100
    for other in ({}, {"block_bytes": 999}):
        loader = Loader(ds, 16, shuffle="blocks", num_shards=4, **other)
        for taker, giver in (loader, shard), (shard, loader):
            with pytest.raises(ValueError, match=r"\(block_bytes\)"):
                taker.load_state_dict(giver.state_dict())
    with pytest.raises(ValueError, match='needs shuffle="blocks"'):
        Loader(ds, 16, shuffle=True, block_bytes=1000)
