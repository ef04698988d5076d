import re
import threading
import traceback

import pytest

import tfrecord
from tests.dali.pipelines import passing
from tests.support import numbered
from tests.support.numbered import flat, real, steps
from tfrecord import Loader


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path, 40)


def test_it_runs_on_the_loaders_threads_and_its_result_is_yielded(ds):
    results = list(Loader(ds, 16, transform=lambda batch, _: (real(batch), threading.current_thread())))
    assert flat(ids for ids, _ in results) == list(range(40))
    assert threading.current_thread() not in [thread for _, thread in results]
    assert list(Loader(ds, 16, transform=lambda *_: None)) == [None] * 3


def test_its_numbers_depend_on_the_seed_the_epoch_the_position_and_the_shard_alone(ds):
    def loader(**options):
        return Loader(
            ds, 4, num_shards=2, transform=lambda _, rng: rng.random(), **{"shard_id": 0, **options}
        )

    first = loader()
    epochs = [list(first), list(first), list(loader(seed=1)), list(loader(shard_id=1))]
    assert len(set(flat(epochs))) == 20
    first.set_epoch(1)
    next(iter(first))
    resumed = loader(threads=3)
    resumed.load_state_dict(first.state_dict())
    assert list(resumed) == epochs[1][1:]


@pytest.mark.parametrize(("error", "raised"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_its_error_comes_in_its_turn(ds, error, raised):
    def transform(batch, _):
        if batch["n"][0] >= 12:
            raise error
        return batch

    loader = Loader(ds, 4, transform=transform, threads=3, prefetch=9)
    batches = iter(loader)
    assert flat(steps(batches, 3)) == list(range(12))
    with pytest.raises(raised):
        next(batches)
    assert loader.state_dict()["consumed"] == 12


def test_its_error_names_the_batchs_records_by_the_ids_that_exclude_takes(ds):
    with pytest.raises(ZeroDivisionError) as caught:
        list(Loader(ds[10::2], 3, transform=lambda batch, _: 1 // (16 - int(batch["n"][0]))))
    told = "".join(traceback.format_exception_only(caught.value))
    places = map(ds.locate, (16, 18, 20))
    assert re.findall(r"  sample \d, id (\d+): (.*)", told) == [
        (str(record), f"{path}: record {record} at offset {offset}") for path, record, offset in places
    ]


def test_it_is_for_host_batches_outside_dali(ds):
    with pytest.raises(ValueError, match="on the host"):
        Loader(ds, 4, transform=min, device="cuda")
    with pytest.raises(ValueError, match="in the pipeline"):
        passing(Loader(ds, 4, transform=min), 4)
    with pytest.raises(TypeError, match="function"):
        tfrecord.Loader(ds, 4, transform="flip")
