"""What a torch.Loader adds to the rules in tests/feed. test_trainers.py has real ranks."""

import gc
import inspect
import pickle
import threading

import pytest

import tfrecord
from tests.support import numbered
from tests.support.commands import python
from tests.support.numbered import flat, steps
from tests.torch.groups import as_rank

torch = pytest.importorskip("torch")
Loader = tfrecord.torch.Loader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path, 22)


def plain(ds, epoch=0, shard_id=0, num_shards=1, shuffle=True):
    loader = tfrecord.Loader(ds, 4, shuffle=shuffle, shard_id=shard_id, num_shards=num_shards)
    loader.set_epoch(epoch)
    return steps(loader)


def test_only_its_use_imports_pytorch(ds):
    code = """if True:
        import sys, tfrecord
        assert tfrecord.torch.__all__ and not hasattr(tfrecord.torch, "Other")
        loader = tfrecord.Loader(tfrecord.Dataset(sys.argv[1]), 4, shuffle=True)
        loader.sampler.set_epoch(1)
        print(len(list(loader)), "torch" in sys.modules)
    """
    assert python(code, ds.locate(0).path).split() == ["6", "False"]


def test_each_loop_takes_its_shard_from_the_group(ds):
    loader = Loader(ds, 4, shuffle=True, seed=0)
    with as_rank(1, 3):
        assert (len(loader), steps(loader)) == (2, plain(ds, 0, 1, 3))
    assert (len(loader), steps(loader)) == (6, plain(ds, 1))


def test_it_lists_every_option_and_refuses_others(ds):
    own, plain_ones = (inspect.signature(each).parameters for each in (Loader, tfrecord.Loader))
    assert plain_ones.items() <= own.items()
    with pytest.raises(TypeError, match="'num_workers'"):
        Loader(ds, 4, num_workers=2)


def test_a_state_loaded_before_the_group_resumes_in_it(ds):
    stopped, seen = Loader(ds, 4, shuffle=True), []
    seen += steps(stopped, 2)
    for rank in range(2):
        loader = Loader(ds, 4, shuffle=True)
        loader.load_state_dict(stopped.state_dict())
        with as_rank(rank, 2):
            seen += steps(loader)
    assert sorted(flat(seen)) == list(range(22))


def test_block_order_resumes_on_the_ranks_that_its_loop_finds(ds):
    loader, resumed, alone = (Loader(ds, 4, shuffle="blocks") for _ in range(3))
    with as_rank(1, 2):
        assert loader.state_dict()["num_shards"] == 2
        steps(loader, 1)
    state = loader.state_dict()  # after the group has ended
    before = flat(steps(alone, 1))
    alone.load_state_dict(alone.state_dict())
    with as_rank(1, 2):
        resumed.load_state_dict(state)
        assert steps(resumed) == plain(ds, 0, 1, 2, "blocks")[1:]
        other = Loader(ds, 4, shuffle="blocks", shard_id=0, num_shards=2)
        other.load_state_dict(alone.state_dict())
        assert sorted(before + flat(steps(other)) + flat(steps(alone))) == list(range(22))


class Labelled(Loader):
    def __init__(self, ds, label):
        super().__init__(ds, 4, shuffle=True)
        self.label = label


def test_it_pickles_with_its_position(ds):
    loader = Labelled(ds, "train")
    loader.set_epoch(2)
    steps(loader, 2)
    loader.load_state_dict(loader.state_dict())
    copy = pickle.loads(pickle.dumps(loader))
    assert (copy.label, len(copy.dataset)) == ("train", 22)
    with as_rank(1, 2):
        assert steps(copy, 1) == plain(ds, 2, 1, 2)[1:2]


def test_dropping_it_stops_its_threads(ds):
    before = set(threading.enumerate())
    gc.disable()
    try:
        batches = iter(Loader(ds, 4, repeat=True))
        next(batches)
        assert set(threading.enumerate()) > before
        del batches
        assert set(threading.enumerate()) <= before
    finally:
        gc.enable()


def skipping(loader, count):
    """As accelerate's `skip_first_batches`, which test_trainers.py runs, but without its slow import."""
    ids = (each for step, each in enumerate(loader.sampler) if step >= count)
    return torch.utils.data.DataLoader(loader.dataset, batch_sampler=ids, collate_fn=loader.collate_fn)


@pytest.mark.parametrize("count", [0, 2, 5, 6])
def test_skipped_batches_are_not_read(ds, count):
    expected = plain(ds, 1)[count:]
    for record_id in flat(plain(ds, 1)[:count]):
        numbered.damage(ds, record_id)
    loader = Loader(ds, 4, shuffle=True)
    loader.set_epoch(1)
    assert steps(skipping(loader, count)) == expected
    assert loader.state_dict()["epoch"] == 2


def test_skipping_in_an_epoch_that_nobody_has_set_is_an_error(ds):
    with pytest.raises(ValueError, match=r"Call loader\.set_epoch"):
        steps(skipping(Loader(ds, 4, shuffle=True), 2))
    assert steps(skipping(Loader(ds, 4), 2)) == plain(ds, shuffle=False)[2:]
    assert steps(skipping(Loader(ds, 4, shuffle=True), 0)) == plain(ds)


def test_a_dataloader_that_is_built_from_its_parts_is_refused(ds):
    loader = Loader(ds, 4)
    with pytest.raises(TypeError, match="auto_shard_dataset=False"):
        list(torch.utils.data.DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn))
