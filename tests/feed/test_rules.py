"""Which shard, which epoch and which rows, for each kind of loader. PyTorch's fake group plays the ranks."""

import gc

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import epoch, passing
from tests.support import numbered
from tests.support.numbered import FEATURES, flat, steps
from tests.torch.groups import as_rank
from tfrecord import Dataset, Loader
from tfrecord.feed.ranks import RANK_COUNT_VARIABLES

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:This process .* is multi-threaded", "ignore:This DataLoader will create"
)
NUMBERS = {"n": FEATURES["n"]}
BOTH_CURES = "shard_id and num_shards.* or num_shards=1"


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path / "data", 24)


@pytest.fixture(params=["Loader", "torch.Loader", "dali.Iterator"])
def kind(request):
    pytest.importorskip("torch")
    return request.param


@pytest.fixture
def make(kind, ds):
    def make(data=ds, batch_size=4, **options):
        loader = (tfrecord.torch.Loader if kind == "torch.Loader" else Loader)(data, batch_size, **options)
        if kind == "dali.Iterator":
            return tfrecord.dali.Iterator(passing(loader, batch_size), data.features)
        return loader

    return make


@pytest.fixture
def order(ds):
    def order(number, shard_id=0, num_shards=1, shuffle=True):
        loader = Loader(ds, 4, shuffle=shuffle, shard_id=shard_id, num_shards=num_shards)
        loader.set_epoch(number)
        return steps(loader)

    return order


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def check_only_a_look_is_free(make, words):
    looked_at, batches = make(), iter(make())
    next(batches)
    with pytest.raises(ValueError, match=words):
        next(batches)
    next(iter(looked_at))
    looked_at.set_epoch(0)
    with pytest.raises(ValueError, match=words):
        next(iter(looked_at))


# Which shard


@pytest.mark.parametrize(
    ("given", "shard"),
    [
        ({}, (1, 3)),
        ({"num_shards": 3}, (1, 3)),
        ({"num_shards": 1}, (0, 1)),
        ({"shard_id": 0, "num_shards": 2}, (0, 2)),
    ],
)
def test_the_shard_is_as_given_or_else_the_rank(make, order, given, shard):
    loader = make(shuffle=True, **given)
    batches = iter(loader)  # before there is a group
    with as_rank(1, 3):
        assert (len(loader), steps(batches)) == (6 // shard[1], order(0, *shard))


def test_only_a_torch_loader_is_sharded_unasked_in_order(make, kind, order):
    with as_rank(1, 3):
        assert steps(make(num_shards=3)) == order(0, 1, 3, shuffle=False)
        if kind == "torch.Loader":
            assert steps(make()) == order(0, 1, 3, shuffle=False)
        else:
            check_only_a_look_is_free(make, f"3 ranks .* in order.*{BOTH_CURES}")


@pytest.mark.parametrize("variable", RANK_COUNT_VARIABLES)
def test_a_launchers_variable_alone_is_an_error(make, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert len(steps(make())) == 6
    monkeypatch.setenv(variable, "3")
    check_only_a_look_is_free(make, f"{variable}=3 .*{BOTH_CURES}")
    assert [len(steps(make(**given))) for given in ({"num_shards": 1}, {"shard_id": 0, "num_shards": 3})] == [
        6,
        2,
    ]
    with pytest.raises(ValueError, match=variable):
        steps(make(batch_size=24))  # at its end


def test_half_a_shard_is_an_error(make):
    check_only_a_look_is_free(lambda: make(num_shards=2), f"no process group. Pass {BOTH_CURES}")
    with as_rank(0, 3):
        check_only_a_look_is_free(lambda: make(num_shards=2), "the process group has 3")
        check_only_a_look_is_free(lambda: make(shard_id=0, shuffle=True, seed=0), "has no num_shards")


def test_a_bare_dali_pipeline_follows_the_same_rules(ds, order, monkeypatch):
    with as_rank(1, 2):
        pipe = passing(Loader(ds, 4, shuffle=True), 4)
        assert [np.ravel(outputs[0]).tolist() for outputs in epoch(pipe)] == order(0, 1, 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    pipe = passing(Loader(ds, 4), 4)
    pipe.run()  # a look, although DALI reads ahead
    with pytest.raises(ValueError, match="WORLD_SIZE=2"):
        epoch(pipe)


@pytest.mark.parametrize(
    ("names", "shape", "axis"),
    [
        (("dp", "tp"), (2, 2), "tp"),
        (("data_parallel", "tensor_parallel"), (2, 2), "tensor_parallel"),
        (("pp",), (4,), "pp"),
        (("dp", "tp"), (4, 1), None),
        (("dp_replicate", "dp_shard"), (2, 2), None),
    ],
)
def test_a_mesh_that_splits_the_model_asks_for_the_data_parallel_rank(ds, order, names, shape, axis):
    meshes = pytest.importorskip("torch.distributed.device_mesh")
    with as_rank(3, 4):
        mesh = meshes.init_device_mesh("cpu", shape, mesh_dim_names=names)
        if axis:
            with pytest.raises(ValueError, match=f"axis '{axis}'.*data-parallel rank and size"):
                steps(Loader(ds, 4, shuffle=True))
            assert steps(Loader(ds, 4, shuffle=True, shard_id=1, num_shards=2)) == order(0, 1, 2)
        else:
            assert steps(Loader(ds, 4, shuffle=True)) == order(0, 3, 4)
    with as_rank(0, 2):  # the mesh is still alive, but its group has ended
        assert steps(Loader(ds, 4, shuffle=True)) == order(0, 0, 2)
    del mesh
    gc.collect()


def test_a_dataloaders_workers_need_a_shard_each(ds):
    data = pytest.importorskip("torch.utils.data")

    class Wrapper(data.IterableDataset):
        inherited = Loader(ds, 4, shard_id=0, num_shards=2)

        def __iter__(self):
            worker = data.get_worker_info()
            own = Loader(ds, 4, shard_id=worker.id, num_shards=worker.num_workers)
            for loader in (self.inherited, Loader(ds, 4), own, Loader(ds[worker.id :: 2], 4, num_shards=1)):
                try:
                    yield len(numbers(loader))
                except ValueError as error:
                    yield "each record would come 2 times" in str(error) and "refused"

    def outcomes(workers):
        return list(data.DataLoader(Wrapper(), None, num_workers=workers, multiprocessing_context="fork"))

    assert outcomes(2) == ["refused"] * 4 + [3] * 4
    assert outcomes(1) == [3, 6, 6, 3]


def test_a_dataloaders_new_workers_give_a_new_order(ds):
    data = pytest.importorskip("torch.utils.data")

    class Wrapper(data.IterableDataset):
        ranks = 1

        def __iter__(self):
            shard = {"shard_id": data.get_worker_info().id, "num_shards": 2 * self.ranks}
            yield from numbers(Loader(ds, 2, shuffle=True, **shard))

    batches = data.DataLoader(Wrapper(), None, num_workers=2, multiprocessing_context="fork")
    first, second = flat(batches), flat(batches)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(24))
    Wrapper.ranks = 2
    with pytest.raises(ValueError, match="set_epoch in the worker"):
        list(batches)


def test_a_sampler_that_cannot_repeat_itself_is_an_error_on_shards(make):
    rng = np.random.default_rng(0)
    assert len(steps(make(sampler=lambda _: rng.permutation(24)))) == 6
    with pytest.raises(ValueError, match=r"other ids .* epoch 0 again.*default_rng\(epoch\)"):
        steps(make(sampler=lambda _: rng.permutation(24), shard_id=0, num_shards=2))


# Which epoch


def test_a_loop_that_is_left_early_ends_its_epoch(make, order):
    loader = make(shuffle=True)
    assert [steps(loader, 2) for _ in range(3)] == [order(number)[:2] for number in range(3)]
    loader.load_state_dict(loader.state_dict())
    assert steps(loader) == order(2)[2:]


def test_an_endless_loop_goes_on_where_it_stopped(make, order):
    loader = make(shuffle=True, repeat=True)
    assert steps(loader, 1) == order(0)[:1]
    assert flat(steps(loader, 4) for _ in range(3)) == order(0) + order(1)


def test_one_look_is_free_and_each_further_one_takes_an_epoch(make, order):
    loader = make(shuffle=True, seed=0)
    assert (steps(loader, 1), loader.state_dict()["consumed"], steps(loader)) == (order(0)[:1], 4, order(0))
    assert [steps(loader, 1) for _ in range(4)] == [order(number)[:1] for number in (1, 1, 2, 3)]


def test_a_look_after_a_resume_loses_nothing(make, order):
    stopped, loader = make(shuffle=True, seed=0), make(shuffle=True, seed=0)
    steps(stopped, 2)
    loader.load_state_dict(stopped.state_dict())
    held = iter(loader)
    assert steps(held, 1) == order(0)[2:3]
    loader.set_epoch(0)
    assert steps(loader) == order(0)[2:]


def test_a_look_after_a_state_from_the_last_batch_sees_the_next_epoch_and_moves_nothing(make, order):
    stopped, loader = make(shuffle=True, seed=0), make(shuffle=True, seed=0)
    loader.load_state_dict([stopped.state_dict() for _ in stopped][-1])
    assert numbers([next(iter(loader))]) == order(1)[:1]
    assert [loader.set_epoch(number) or steps(loader) for number in range(2)] == [[], order(1)]


def test_loaders_without_a_seed_share_a_count_of_epochs(make, ds, order, tmp_path):
    assert steps(make(shuffle=True), 1) == order(0)[:1]
    assert steps(make(shuffle=True)) == order(0)
    assert steps(make(Dataset(tmp_path / "data", FEATURES), shuffle=True), 2) == order(1)[:2]
    pairs = zip(make(shuffle=True), make(shuffle=True), strict=True)
    assert list(map(steps, zip(*pairs, strict=True))) == [order(2), order(3)]

    told, loaded = make(shuffle=True), make(shuffle=True)
    told.set_epoch(0)
    loaded.load_state_dict(told.state_dict())
    assert steps(told) == steps(loaded) == steps(make(shuffle=True, seed=0)) == order(0)
    assert steps(make(shuffle=True, shard_id=0, num_shards=2)) == order(0, 0, 2)
    other_files = numbered.dataset(tmp_path / "copy", 24)
    for other in (other_files, Dataset(tmp_path / "data", NUMBERS), ds.select(np.arange(24))):
        assert numbers(make(other, shuffle=True)) == order(0)

    fresh = make(shuffle=True)
    assert (fresh.state_dict()["epoch"], steps(fresh)) == (4, order(4))


def test_a_trainers_count_does_not_undo_a_loaded_state(make, order):
    loader = make(shuffle=True)
    loader.sampler.set_epoch(5)
    states = [loader.state_dict() for _ in loader]
    for state, expected in (states[1], order(5)[2:] + order(6)), (states[-1], order(6) + order(7)):
        loader.load_state_dict(state)
        assert flat(loader.sampler.set_epoch(number) or steps(loader) for number in range(2)) == expected


# Which rows


def test_excluded_and_skipped_records_are_left_out(make, ds, tmp_path):
    numbered.damage(ds, 13)
    omitting = Dataset(tmp_path / "data", NUMBERS, exclude=[1, 4, 5, 6, 7, 20, 21, 22, 23], on_damage="skip")
    loader = make(omitting)
    expected = [[0, 2, 3], [8, 9, 10, 11], [12, 14, 15], [16, 17, 18, 19]]
    assert (len(loader), numbers(loader), numbers(loader)) == (6, expected, expected)


@pytest.mark.parametrize(("count", "batch_size", "shards"), [(17, 8, 2), (17, 2, 8), (23, 2, 5)])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_an_evaluation_on_any_shards_counts_each_record_once(tmp_path, count, batch_size, shards, shuffle):
    ds = Dataset(numbered.write(tmp_path, count), NUMBERS)
    loaders = [Loader(ds, batch_size, shuffle=shuffle, shard_id=k, num_shards=shards) for k in range(shards)]
    seen = list(map(numbers, loaders))
    assert sorted(flat(flat(seen))) == list(range(count))
    assert {len(each) for each in seen} == {len(loaders[0])}


def test_a_shard_with_no_record_trains_on_a_stand_in_but_evaluates_only_with_a_mask(make, ds, tmp_path):
    uneven, shard = Dataset(tmp_path / "data", NUMBERS)[:5], {"shard_id": 0, "num_shards": 2}
    for training in ({"shuffle": True}, {"sampler": lambda _: [4, 2, 3, 1, 0]}):
        assert list(map(len, numbers(make(uneven, 1, **shard, **training)))) == [1, 1, 1]
    with pytest.raises(ValueError, match=r"shard 0 of 2 lacks a record.*Mask\(\).*num_shards=1"):
        numbers(make(uneven, 1, **shard))
    assert steps(make(ds[:5], 1, **shard)) == [[0], [2], []]


@pytest.mark.parametrize("last_batch", ["pad", "drop"])
def test_a_stand_in_is_one_of_the_epochs_own_records(make, ds, tmp_path, last_batch):
    numbered.damage(ds, 12)
    omitting = Dataset(tmp_path / "data", NUMBERS, exclude=[10, 11, 14], on_damage="skip")
    loader = make(
        omitting, 2, sampler=lambda _: range(10, 18), shard_id=0, num_shards=2, last_batch=last_batch
    )
    emptied, halved = numbers(loader)
    assert (emptied in ([n, n] for n in (13, 15, 16, 17)), halved) == (True, [15, 15])


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_no_record_stands_in_again_and_again(tmp_path, shuffle):
    ds = Dataset(numbered.write(tmp_path, 200), FEATURES, exclude=range(0, 200, 2))
    batches = Loader(ds, 1, shuffle=shuffle, shard_id=0, num_shards=2)
    stand_ins = [int(batch["n"][0]) for batch in batches if not batch["real"][0]]
    assert len(set(stand_ins)) > len(stand_ins) / 2 > 10


@pytest.mark.parametrize("features", [None, NUMBERS, FEATURES], ids=["payloads", "plain", "masked"])
@pytest.mark.parametrize("module", ["tfrecord", "tfrecord.torch"])
def test_a_writer_never_stores_a_stand_in(ds, tmp_path, features, module):
    pytest.importorskip("torch")
    omitting = Dataset(tmp_path / "data", features, exclude=[2, 9])
    with tfrecord.Writer(tmp_path / "copy") as writer:
        for batch in pytest.importorskip(module).Loader(omitting, 7, last_batch="pad"):
            writer.write_batch({"n": batch["n"]} if features else batch)
    assert Dataset(tmp_path / "copy", NUMBERS).column("n").tolist() == sorted({*range(24)} - {2, 9})


@pytest.mark.parametrize("repeat", [False, True])
def test_an_epoch_with_no_batch_is_an_error(ds, tmp_path, repeat):
    with pytest.raises(ValueError, match="all its records are excluded or damaged"):
        list(Loader(Dataset(tmp_path / "data", exclude=range(8))[:8], 4, repeat=repeat))
    with pytest.raises(ValueError, match="'drop' leaves out all 24 ids, as a step takes 25"):
        list(Loader(ds, 25, last_batch="drop", repeat=repeat))


# What is asked for is not ignored


@pytest.mark.parametrize(
    "name", ["sampler", "batch_sampler", "batch_size", "shuffle", "transform", "dataset"]
)
def test_an_option_cannot_be_assigned(ds, name):
    pytest.importorskip("torch")
    for loader in Loader(ds, 4), tfrecord.torch.Loader(ds, 4):
        with pytest.raises(AttributeError):
            setattr(loader, name, None)


def test_what_a_loader_would_ignore_is_refused(ds, tmp_path):
    class Scaled(Dataset):
        def __getitem__(self, record_id):
            return 2 * super().__getitem__(record_id)

    with pytest.raises(TypeError, match=r"Scaled\.__getitem__.*transform"):
        Loader(Scaled(tmp_path / "data"), 4)
    with pytest.raises(ValueError, match="weights would have no effect"):
        Loader(tfrecord.mix([ds, ds], [0.9, 0.1]), 4, sampler=lambda _: range(4))


def test_a_samplers_loader_that_is_made_anew_takes_the_next_epoch(tmp_path):
    ds = numbered.dataset(tmp_path, 20)

    def take(offset, **options):
        return flat(steps(Loader(ds, 4, sampler=lambda epoch: [offset + epoch], **options)))

    assert [take(0) + take(10) for _ in range(3)] == [[0, 10], [1, 11], [2, 12]]
    assert take(0, seed=0) == [0]
