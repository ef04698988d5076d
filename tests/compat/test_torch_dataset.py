"""Which records the workers of a real DataLoader get."""

import traceback
from itertools import islice

import numpy as np
import pytest

pytest.importorskip("torch")

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import tfrecord
from tests.support import files, wire
from tfrecord.torch import MultiTFRecordDataset, TFRecordDataset

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings(
        "ignore:This process .* is multi-threaded", "ignore:This DataLoader will create", "ignore:os.fork"
    ),
]

ALL = list(range(20))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write("0", wire.numbered(11))
    files.write("1", wire.numbered(9, 11))


def loader(dataset, **options):
    return DataLoader(dataset, 4, num_workers=2, **{"multiprocessing_context": "fork", **options})


def epoch(batches):
    return [n for batch in batches for n in batch["n"].ravel().tolist()]


def assert_fails(batches, error_type, message):
    with pytest.raises(error_type, match=message) as raised:
        epoch(batches)
    # Left to the garbage collector, each worker would take five seconds to end.
    traceback.clear_frames(raised.tb)
    del raised


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_files_that_have_no_index_and_shuffle_each_epoch_anew(method):
    chain = TFRecordDataset("0", None, ["n"], 3) + MultiTFRecordDataset(
        "{}", None, {1: 1}, ["n"], 3, infinite=False
    )
    batches = loader(chain, multiprocessing_context=method, persistent_workers=True)
    epochs = [epoch(batches) for _ in range(4)]
    assert all(sorted(each) == ALL for each in epochs)
    assert len(set(map(tuple, epochs))) > 1

    files.flip("0", 20)
    assert_fails(batches, RuntimeError, "0: record 0 at offset 0: data_crc")


class OpensItsOwnFile(IterableDataset):
    def __iter__(self):
        return iter(TFRecordDataset(str(get_worker_info().id), None))


class PicksAnOpenFile(IterableDataset):
    def __init__(self):
        self.parts = [TFRecordDataset(name, None) for name in "01"]

    def __iter__(self):
        return iter(self.parts[get_worker_info().id])


class TakesItsTurn(TFRecordDataset):
    def __iter__(self):
        return (record for record in super().__iter__() if record["n"] % 2 == get_worker_info().id)


def set_path(worker):
    get_worker_info().dataset.data_path = str(worker)


def find_share():
    worker = get_worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 1)


class Wraps(IterableDataset):
    def __init__(self, index=None):
        self.inner = TFRecordDataset("0", index)

    def __iter__(self):
        yield from self.inner


class Strides(Wraps):
    def __iter__(self):
        first, step = find_share()
        return islice(self.inner, first, None, step)


class TakesARange(Wraps):
    def __iter__(self):
        yield from islice(self.inner, self.start, self.start + 6)


def set_range(worker):
    get_worker_info().dataset.start = 6 * worker


class Seeds(Wraps):
    def __iter__(self):
        number, workers = find_share()
        key = 7 * workers + number
        print("worker", number)
        draws = np.random.default_rng(key)
        for record in self.inner:
            if draws.random() < 1:
                yield {**record, "worker": get_worker_info().id}


def test_a_program_that_shares_the_work_out_itself_loses_no_record():
    assert sorted(epoch(loader(OpensItsOwnFile()))) == ALL
    assert sorted(epoch(loader(TFRecordDataset("0", None), worker_init_fn=set_path))) == ALL
    assert sorted(epoch(loader(PicksAnOpenFile()))) == ALL
    assert sorted(epoch(loader(TakesItsTurn("0", None)))) == ALL[:11]
    assert sorted(epoch(loader(Strides()))) == ALL[:11]
    assert sorted(epoch(loader(TakesARange(), worker_init_fn=set_range))) == ALL[:11]


@pytest.mark.parametrize("wrapper", [Wraps, Seeds])
def test_a_wrapper_that_would_give_each_record_twice_is_refused(wrapper):
    assert_fails(loader(wrapper()), ValueError, "Give it an index")
    tfrecord.tools.create_index("0", "index")
    assert sorted(epoch(loader(wrapper("index")))) == ALL[:11]
