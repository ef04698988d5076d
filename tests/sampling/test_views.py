"""Selections and mixes as data sets: their ids, their records and their errors."""

import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import passing
from tests.decode.gpu.compare import is_on_device, plain
from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat
from tfrecord import Bytes, Dataset, Fixed, List, Loader, Mask, Raw, RecordId, Text, VarLen, mix
from tfrecord.order.picks import RangePicks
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


def test_a_split_covers_the_set_in_stored_order(ds, tmp_path):
    parts = ds.split([0.5, 0.25, 0, 0.15, 0.1], seed=1)
    assert list(map(len, parts)) == [50, 25, 0, 15, 10]
    assert sorted(flat(map(numbers, parts))) == list(range(100))
    assert all(numbers(part) == sorted(numbers(part)) for part in parts)
    other = numbered.dataset(tmp_path / "other", 100).split([0.5, 0.25, 0, 0.15, 0.1], seed=1)
    assert list(map(numbers, other)) == list(map(numbers, parts))


def test_a_split_never_changes(ds):
    """Users rebuild their validation sets from the seed alone."""
    assert ds.split([0.9, 0.1])[1].ids.tolist() == [2, 23, 24, 26, 37, 51, 76, 78, 87, 89]


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 0.97])
def test_each_record_is_as_likely_as_any_other_to_be_in_a_part(tmp_path, share):
    ds, seeds = Dataset(files.write(tmp_path / "data", [b""] * 300)), 600
    counts = np.bincount(np.concatenate([ds.split([share, 1 - share], seed)[0].ids for seed in range(seeds)]))
    deviations = (counts - seeds * share) / np.sqrt(seeds * share * (1 - share))
    assert len(counts) == 300
    assert 0.8 < deviations.std() < 1.2


def test_views_of_a_billion_records_need_no_array_of_that_length(ds):
    class Cyclic(RangePicks):
        def __call__(self, positions):
            return positions * 100 // len(self)

    billion = Dataset.__of_view__(Selection(ds.__tfrecord__(), Cyclic(range(10**9))))
    tracemalloc.start()
    try:
        train, val = billion[5:].split([0.9, 0.1])
        blend = mix([train, val[::2], ds], weights=[0.5, 0.4, 0.1]).split([0.5, 0.5])[1]
        for shuffle in (False, True):
            assert len(next(iter(Loader(blend, 64, shuffle=shuffle)))["n"]) == 64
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
    on_gpu, on_cpu = (list(Loader(blend, 4, shuffle=True, device=each)) for each in ("cuda", "cpu"))
    for batch in on_gpu + on_cpu:
        del batch["text"]
    assert plain(on_gpu) == plain(on_cpu)
    assert is_on_device(on_gpu[0]["n"])


def test_a_mix_in_dali(ds):
    blend = mix([ds[:10], ds.split([0.5, 0.5])[1]], weights=[0.5, 0.5], length=30)
    batches = tfrecord.dali.Iterator(passing(Loader(blend, 8, shuffle="blocks"), 8), FEATURES)
    assert [each["n"].tolist() for each in batches] == [
        each["n"].tolist() for each in Loader(blend, 8, shuffle="blocks")
    ]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_mix_has_one_order_however_many_steps_are_drawn_at_once(ds, shuffle):
    def ids(batch_size, shards):
        loaders = [
            Loader(blend, batch_size, shuffle=shuffle, shard_id=k, num_shards=shards) for k in range(shards)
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
        mix([ds[:50], ds[50:]], weights=[0.5, 0.5]),
        mix([ds[:50], ds[50:]], weights=[0.4, 0.6]),
        mix([ds[:50], ds[50:]], weights=[0.4, 0.6], length=7),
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
        (lambda ds: mix([ds, ds], weights=[7, 3]), ValueError, "sum to 1"),
        (lambda ds: mix([ds, ds], weights=[1]), ValueError, "2 sources need as many weights"),
        (
            lambda ds: mix([ds, ds[:0]], weights=[0.5, 0.5]),
            ValueError,
            "source 1 has the weight 0.5 but no records",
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


@pytest.mark.filterwarnings("error")
def test_what_is_usually_a_mistake_warns(ds, tmp_path):
    Dataset(tmp_path / "data", exclude=[1, 2, 3])
    with pytest.warns(UserWarning, match=r"leaves out 80 of 100.*ds\.select") as caught:
        Dataset(tmp_path / "data", exclude=range(80))
    assert caught[0].filename == __file__
    blend = mix([ds, ds], weights=[0.9, 0.1])
    with pytest.warns(UserWarning, match="weights have no effect"):
        Loader(blend, 4, sampler=range)
    with pytest.warns(UserWarning, match="a DataLoader does not"):
        blend[:150].__getitems__([0])


def test_a_split_of_a_weighted_mix_keeps_the_weights(ds):
    train, _ = mix([ds[:80], ds[80:]], weights=[0.2, 0.8]).split([0.5, 0.5])
    (batch,) = Loader(train, 50, shuffle=True)
    assert Counter((batch["n"] >= 80).tolist()) == {False: 10, True: 40}
    assert set(batch["n"].tolist()) <= set(numbers(train))


def test_a_subclass_keeps_its_own_attributes_and_its_own_records(tmp_path):
    class Doubled(Dataset):
        def __init__(self, path):
            super().__init__(path)
            self.factor = 2

        def __getitem__(self, record_id):
            return self.factor * super().__getitem__(record_id)

    ds = Doubled(files.write(tmp_path / "data", [b"a", b"b"]))
    assert ds.__getitems__([1, 0]) == [b"bb", b"aa"]


def test_likely_mistakes_are_named(ds):
    class Augmented(Dataset):
        def __getitem__(self, record_id):
            return "augmented"

    own = Augmented(ds.locate(0).path)
    for mistake, words in (
        (lambda: ds.select(np.arange(len(ds)) % 2), "taken for ids"),
        (lambda: ds[:3].split([0.9, 0.1]), "part 1 is empty"),
        (lambda: own.select([1]), "without Augmented.__getitem__"),
        (lambda: own.split([0.5, 0.5]), "without Augmented.__getitem__"),
        (lambda: mix([own]), "without Augmented.__getitem__"),
    ):
        with pytest.warns(UserWarning, match=words) as caught:
            mistake()
        assert [each.filename for each in caught] == [__file__]
    for key in ([1, 2], np.ones(len(ds), bool), "n"):
        with pytest.raises(TypeError, match=r"ds\.select"):
            ds[key]
    with pytest.raises(TypeError, match=r"such as \[0\.9, 0\.1\]"):
        ds.split(0.9)


def test_excluded_ids_are_those_of_the_moment_of_opening(tmp_path):
    ids = np.array([1, 3])
    ds = Dataset(numbered.write(tmp_path, 5), FEATURES, exclude=ids)
    ids[:] = 0
    assert numbers(ds) == [0, 2, 4]
