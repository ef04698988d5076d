"""Selections and mixes as data sets: their ids, their records and their errors."""

import copy
import pickle
import random
import tracemalloc
from collections import Counter
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import passing
from tests.decode.gpu.compare import is_on_device, plain
from tests.support import files, numbered
from tests.support.numbered import FEATURES
from tfrecord import Bytes, Dataset, Fixed, List, Loader, Mask, Raw, RecordId, Text, VarLen, mix
from tfrecord.order.blend import EvenFork
from tfrecord.order.picks import RangePicks
from tfrecord.read import bulk, views
from tfrecord.read.views import Selection


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 60, 40)


def numbers(ds):
    return [int(record["n"]) for record in ds]


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        (lambda ds: ds.select([70, 3, 3, -1]), [70, 3, 3, 99]),
        (lambda ds: ds.select(ds.column("n") % 40 == 1), [1, 41, 81]),
        (lambda ds: ds.select({9, 2}), [2, 9]),
        (lambda ds: ds.select(range(-2, 2)), [98, 99, 0, 1]),
        (lambda ds: ds[58:62], [58, 59, 60, 61]),
        (lambda ds: ds[::-40], [99, 59, 19]),
        (lambda ds: ds[10:][::30].select([2, 0]), [70, 10]),
        (lambda ds: mix([ds[:2], ds[70:71], ds[:0], ds[1:2]]), [0, 1, 70, 1]),
        (lambda ds: ds[5:5], []),
    ],
)
def test_a_view_has_ids_of_its_own(ds, select, expected):
    for part in select(ds), pickle.loads(pickle.dumps(select(ds))):
        assert isinstance(part, Dataset)
        assert (len(part), part.features) == (len(expected), FEATURES)
        assert numbers(part) == part.ids.tolist() == part.column("n").tolist() == expected
        assert (
            [part[n]["id"] for n in range(len(part))] == part.column("id").tolist() == list(range(len(part)))
        )
        assert [part.locate(n) for n in range(len(part))] == [ds.locate(n) for n in expected]
        with pytest.raises(IndexError):
            part[len(part)]


def test_views_of_a_billion_records_need_no_array_of_that_length(ds):
    class Cyclic(RangePicks):
        def __call__(self, positions):
            return positions * 100 // len(self)

    billion = Dataset.__of_view__(Selection(ds.__tfrecord__(), Cyclic(range(10**9))))
    tracemalloc.start()
    try:
        train, val = billion[5:].split([0.9, 0.1], by="position")
        blend = mix([train, val[::2], ds], weights=[0.5, 0.4, 0.1])[::2]
        for shuffle in (False, True):
            assert len(next(iter(Loader(blend, 64, shuffle=shuffle, seed=0)))["n"]) == 64
        assert len(pickle.dumps(blend)) < 10_000
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert (len(train), len(val)) == (899_999_996, 99_999_999)


def test_omitted_records_stay_so_and_stand_ins_come_from_the_view(tmp_path):
    paths = numbered.write(tmp_path, 20)
    numbered.damage(Dataset(paths), 12)
    ds = Dataset(paths, FEATURES, on_damage="skip", exclude=[11])
    part = mix([Dataset(paths, FEATURES)[:0], ds[11:]])
    assert numbers(part) == list(range(13, 20))
    assert [part.read([0, 1])[name].tolist() for name in FEATURES] == [[13, 13], [2, 2], [False, False]]
    assert part.column("real").tolist() == [False, False] + [True] * 7
    assert [each.record for each in part.damage] == [each.record for each in ds.damage] == [12]
    with pytest.raises(tfrecord.DamageError):
        part[1]
    with pytest.raises(tfrecord.TFRecordError, match=r"id 0 \(.*record 11.*excluded"):
        part[0]
    with pytest.raises(tfrecord.DamageError):  # each source keeps its own policy
        numbers(mix([ds, Dataset(paths, FEATURES)]))


@pytest.fixture
def unlike(tmp_path):
    """Two sources with the same outputs from other keys, one of them compressed."""
    with tfrecord.Writer(tmp_path / "a") as a, tfrecord.Writer(tmp_path / "b", "gzip") as b:
        for n in range(5):
            a.write({"n": n, "x": range(n), "s": f"a{n}", "same": n})
            b.write({"raw": np.int64(-n).tobytes(), "y": [-n] * n, "t": f"b{n}", "same": n})
    common = {"same": Fixed("int64"), "id": RecordId(), "real": Mask()}

    def features(n, numbers, string):
        strings = {"bytes": Bytes(key=string), "text": Text(key=string), "list": List(Bytes(), 1, key=string)}
        return {"n": n, "some": VarLen("int64", key=numbers), **strings, **common}

    return [
        Dataset(tmp_path / "a", features(Fixed("int64"), "x", "s")),
        Dataset(tmp_path / "b", features(Raw("int64", (), key="raw"), "y", "t")),
    ]


def test_sources_may_store_their_outputs_under_other_keys(unlike):
    batch = mix(unlike)[::-1].read([1, 7, 0, 8])
    assert (batch["n"].tolist(), batch["same"].tolist()) == ([-3, 2, -4, 1], [3, 2, 4, 1])
    assert batch["some"].tolist() == [[-3] * 3, [0, 1], [-4] * 4, [0]]
    assert batch["text"] == [each.decode() for each in batch["bytes"].tolist()] == ["b3", "a2", "b4", "a1"]
    assert [bytes(row[0]) for row in batch["list"]] == batch["bytes"].tolist()
    assert mix(unlike).column("n").tolist() == [0, 1, 2, 3, 4, 0, -1, -2, -3, -4]
    assert mix(unlike).read([])["some"].tolist() == []


def test_an_error_in_a_mix_is_that_of_its_source(unlike):
    wrong = Dataset(unlike[1].locate(0).path, unlike[0].features)
    with pytest.raises(tfrecord.FeatureError, match="b: record 2 at") as caught:
        mix([unlike[1], wrong]).read([0, 7])
    assert caught.value.key == "n"


def test_a_mix_on_a_gpu(gpu, unlike):
    blend = mix(unlike, weights=[0.7, 0.3])
    on_gpu, on_cpu = (list(Loader(blend, 4, shuffle=True, seed=0, device=each)) for each in ("cuda", "cpu"))
    for batch in on_gpu + on_cpu:
        del batch["text"]
    assert plain(on_gpu) == plain(on_cpu)
    assert is_on_device(on_gpu[0]["n"])


def test_a_mix_in_dali(ds):
    blend = mix([ds[:10], ds.split([0.5, 0.5])[1]], weights=[0.5, 0.5], length=30)
    batches = tfrecord.dali.Iterator(passing(Loader(blend, 8, shuffle="blocks", seed=0), 8), FEATURES)
    assert [each["n"].tolist() for each in batches] == [
        each["n"].tolist() for each in Loader(blend, 8, shuffle="blocks", seed=0)
    ]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_mix_has_one_order_however_many_steps_are_drawn_at_once(ds, shuffle):
    def ids(batch_size, shards):
        loaders = [
            Loader(blend, batch_size, shuffle=shuffle, seed=0, shard_id=k, num_shards=shards)
            for k in range(shards)
        ]
        return [
            each for step in zip(*loaders, strict=True) for batch in step for each in batch["id"].tolist()
        ]

    blend = tfrecord.mix([ds[:7], ds[7:]], [0.7, 0.3], length=20_000)
    assert ids(333, 3) == ids(20_000, 1)


def test_a_state_fits_only_its_own_view(ds):
    views = [
        ds,
        ds[:50],
        ds[50:],
        ds.select(np.arange(50)[::-1]),
        *ds.split([0.5, 0.5]),
        ds.split([0.5, 0.5], seed=1)[0],
        mix([ds[:50], ds[50:]]),
        mix([ds[:40], ds[40:]], weights=[0.5, 0.5]),
        mix([ds[:30], ds[30:]], weights=[0.5, 0.5]),
    ]
    for view in views:
        state = Loader(view, 4).state_dict()
        Loader(pickle.loads(pickle.dumps(view)), 4).load_state_dict(state)
        for other in (each for each in views if each is not view):
            with pytest.raises(ValueError, match="does not fit"):
                Loader(other, 4).load_state_dict(state)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda ds: ds.select([True] * 99), ValueError, "one bool for each of the 100"),
        (lambda ds: ds.select([100]), IndexError, "id 100 is out of range"),
        (lambda ds: ds.select(range(101)), IndexError, "id 100 is out of range"),
        (lambda ds: ds.split([0.9, 0.2]), ValueError, "sum to 1, but .* sum to 1.1"),
        (lambda ds: ds.split([1.1, -0.1]), ValueError, "0 or more"),
        (lambda ds: ds.split([float("nan")]), ValueError, "sum to 1"),
        (lambda ds: ds.column("m"), ValueError, "no output 'm'; the outputs are"),
        (lambda ds: mix(ds), TypeError, "list of one or more"),
        (lambda ds: mix([]), TypeError, "list of one or more"),
        (lambda ds: mix([ds, ds], weights=[7, -3]), ValueError, "0 or more"),
        (lambda ds: mix([ds, ds], weights=[0, 0]), ValueError, "not all 0"),
        (lambda ds: mix([ds, ds], weights=[1, float("inf")]), ValueError, "finite"),
        (lambda ds: ds.select(ds.column("n") % 2), ValueError, "a mask has bools"),
        (
            lambda ds: Dataset(ds.locate(0).path, exclude=np.arange(60) % 2),
            ValueError,
            "exclude has a 0 or a 1",
        ),
        (lambda ds: Dataset(ds.locate(0).path, optional=True), TypeError, "list of stored keys"),
        (
            lambda ds: mix([ds, ds], [9, 1])[:150].__getitems__([0]),
            ValueError,
            "would ignore this mix's weights",
        ),
        (lambda ds: ds[[1, 2]], TypeError, r"ds\.select"),
        (lambda ds: ds["n"], TypeError, r"ds\.column"),
        (lambda ds: ds.split(0.9), TypeError, r"such as \[0\.9, 0\.1\]"),
        (lambda ds: mix([ds, ds], weights=[1]), ValueError, "2 sources need as many weights"),
        (
            lambda ds: mix([ds, ds[:0]], weights=[0.5, 0.5]),
            ValueError,
            "source 1 has the share 0.5 but no records",
        ),
        (lambda ds: mix([ds], length=5), ValueError, "give those too"),
        (lambda ds: mix([ds, Dataset(ds.locate(0).path)]), ValueError, "only one has features"),
        (
            lambda ds: mix([ds, Dataset(ds.locate(0).path, {**FEATURES, "n": Fixed("int32")})]),
            ValueError,
            r"'n' is Fixed\('int64'\) in source 0 and Fixed\('int32'\) in source 1",
        ),
        (
            lambda ds: mix([ds, Dataset(ds.locate(0).path, {"n": Fixed("int64")})]),
            ValueError,
            "absent in source 1",
        ),
    ],
)
def test_wrong_use_is_explained(ds, make, error, words):
    with pytest.raises(error, match=words):
        make(ds)


def drawn(blend, **options):
    return np.concatenate([batch["n"] for batch in Loader(blend, 1000, seed=0, threads=1, **options)])


def test_weights_are_relative(ds):
    relative, shares = (mix([ds[:80], ds[80:]], weights) for weights in ([1, 4], [0.2, 0.8]))
    assert drawn(relative, shuffle=True).tolist() == drawn(shares, shuffle=True).tolist()
    assert Counter((drawn(relative[::2]) >= 80).tolist()) == {False: 10, True: 40}


@pytest.mark.parametrize("count", [40, 3000])
def test_many_uneven_weights_hold(tmp_path, count):
    ds, weights = (
        numbered.dataset(tmp_path, count),
        np.random.default_rng(0).integers(1000, 10**6, count) ** 0.3,
    )
    blend = pickle.loads(pickle.dumps(mix([ds[n : n + 1] for n in range(count)], weights, length=20_000)))
    assert np.abs(np.bincount(drawn(blend)) - 20_000 * weights / weights.sum()).max() < 4


@pytest.mark.parametrize("digits", [19, 25, 400])
def test_a_fork_with_a_long_denominator_is_exact(digits):
    rng = random.Random(digits)
    for share in (
        Fraction(rng.randrange(10**digits), 10**digits + 7),
        Fraction(10**digits // 2, 10**digits + 1),
    ):
        fork = EvenFork(share, 2)
        for begin in 0, rng.randrange(10**12):
            before = list(map(fork.left_before, range(begin, begin + 2001)))
            assert fork.goes_left(begin, begin + 2000).tolist() == (np.diff(before) == 1).tolist()


def test_views_that_are_built_up_in_a_loop_stay_flat(tmp_path):
    ds = numbered.dataset(tmp_path, 3000)
    sliced, chosen, joined = ds.split([1], by="content")[0], ds, ds[:1]
    for step in range(1, 1200):
        sliced, chosen = sliced[1:], chosen.select(np.arange(len(chosen)) > 0)
        joined = mix([joined, ds[step : step + 1]]) if step < 500 else joined
    for view, expected in (sliced, range(1199, 3000)), (chosen, range(1199, 3000)), (joined, range(500)):
        again = pickle.loads(pickle.dumps(view))
        assert again.column("n").tolist() == again.ids.tolist() == list(expected)
        Loader(again, 4).load_state_dict(Loader(view, 4).state_dict())


def test_so_do_splits_and_mixes_in_turn(ds):
    pool, expected = ds, list(range(100))
    for step in range(250):
        pool, _ = mix([pool, ds[step % 100 :][:1]]).split([1, 0], by="position")
        pool, expected = pool[1:], [*expected[1:], step % 100]
    assert numbers(pool) == pickle.loads(pickle.dumps(pool)).ids.tolist() == expected


def test_weighted_nesting_works_up_to_its_limit(ds):
    nested = ds
    for _ in range(100):
        nested = mix([nested], [1])
    assert drawn(copy.deepcopy(pickle.loads(pickle.dumps(nested)))).tolist() == list(range(100))
    with pytest.raises(ValueError, match="nested 100 deep"):
        nested[1:]
    with pytest.raises(ValueError, match="65,536 sources"):
        mix([mix([ds] * 300)] * 300)


def test_a_mix_opens_each_file_once_however_many_sources_share_it(ds):
    by_class = mix([ds.select(ds.column("n") % 10 == k) for k in range(10)], [1] * 10)
    for view in by_class, pickle.loads(pickle.dumps(by_class)):
        assert view.read([99, 0, 10])["n"].tolist() == [99, 0, 1]
        assert (len(view.__tfrecord__().table().paths), repr(view)) == (2, repr(ds))


@pytest.mark.parametrize("read", [lambda ds: ds.column("n").tolist(), numbers])
def test_a_reordered_selection_inflates_its_file_once(tmp_path, inflated, monkeypatch, read):
    monkeypatch.setattr(bulk.parts_of, "__defaults__", (1 << 18, 1 << 16))
    paths = numbered.write(tmp_path, 4000, compression="gzip", fill=lambda n: {"filler": bytes(1500)})
    ds, ids = Dataset(paths, FEATURES), np.random.default_rng(0).permutation(4000)
    inflated.clear()
    assert read(ds.select(ids)) == ids.tolist()
    assert 6_000_000 < sum(inflated) < 8_000_000


class Doubled(Dataset):
    def __init__(self, path, **options):
        super().__init__(path, **options)
        self.factor = 2

    def __getitem__(self, record_id):
        return self.factor * super().__getitem__(record_id)


def test_a_subclass_gives_its_own_records_or_is_refused(tmp_path):
    path = files.write(tmp_path / "data", [b"a", b"b", b"c", b"d"])
    files.flip(path, 12)
    ds = pickle.loads(pickle.dumps(Doubled(path, on_damage="skip", exclude=[2])))
    assert (list(ds), ds.__getitems__([3, 2, 0, 1])) == ([b"bb", b"dd"], [b"dd", b"bb"])
    with pytest.raises(tfrecord.DamageError):
        list(Doubled(path))
    parts = lambda: ds.select([1]), lambda: ds[1:], lambda: ds.split([0.5, 0.5]), lambda: mix([ds])
    writes = lambda: tfrecord.copy(ds, tmp_path / "b"), lambda: tfrecord.tfds.save(tmp_path / "b", {"a": ds})
    for build in *parts, *writes, ds.to_arrow:
        with pytest.raises(TypeError, match=r"would lose Doubled\.__getitem__.*Subset"):
            build()


def test_excluded_ids_are_those_of_the_moment_of_opening(tmp_path):
    ids = np.array([1, 3])
    ds = Dataset(numbered.write(tmp_path, 5), FEATURES, exclude=ids)
    ids[:] = 0
    assert numbers(ds) == [0, 2, 4]


def test_a_loop_of_mixes_joins_the_files_once(tmp_path):
    ds = grown = Dataset(numbered.write(tmp_path, 2), FEATURES)
    with mock.patch.object(views, "FileSets", wraps=views.FileSets) as join:
        for _ in range(3000):
            grown = mix([grown, ds[1:]])
        assert grown.column("n").tolist() == [0] + [1] * 3001
    assert join.call_count == 1


def test_a_subclass_with_a_length_of_its_own_is_refused(tmp_path):
    class Short(Dataset):
        def __len__(self):
            return 2

    with pytest.raises(TypeError, match=r"would lose Short\.__len__"):
        tfrecord.Loader(Short(numbered.write(tmp_path, 5)), 2)
