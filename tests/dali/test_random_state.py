"""With `enable_checkpointing=True`, a resumed run has the pixels of one that never stopped."""

import io
import json
import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import tfrecord.dali as tfrec
from tests.dali.pipelines import EXECUTORS, pipeline
from tests.support import numbered
from tests.support.numbered import flat
from tfrecord import Dataset, Loader

training = pytest.importorskip("tests.dali.training")
NAMES = ["data", "label"]


@pytest.fixture
def path(tmp_path):
    def jpeg(n):
        pixels = np.random.default_rng(n).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        return {"jpeg": file.getvalue()}

    return str(numbered.write(tmp_path, 21, fill=jpeg)[0])


def over(path, seed=1, **options):
    return tfrec.Iterator(training.augmenting(path, seed=seed, **options), NAMES)


def drawing(loader):
    def define():
        return training.fn.random.uniform(), tfrec.external_source(loader)["n"]

    return pipeline(define, 4, seed=1, enable_checkpointing=True)


def pixels(batches, count=None):
    steps = (batch if isinstance(batch, list) else [batch] for batch in islice(batches, count))
    return [[(each["label"].tolist(), training.digest(each["data"])) for each in step] for step in steps]


def resumed(batches, state):
    batches.load_state_dict(json.loads(json.dumps(state)))
    return batches


def test_two_ranks_resume_to_the_same_records_pixels_and_weights(path, tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, training.__file__, path, (tmp_path / "store").as_uri()]
    ranks = [subprocess.Popen([*command, rank], env=environment, stdout=subprocess.PIPE) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=200)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    for name in ("Iterator", "DALIClassificationIterator"):
        for whole, *resumes in (first[name], second[name]):
            assert resumes == [whole] * 8  # from each step of two epochs, and from the end of each
        (seen, weights), (others, other_weights) = first[name][0], second[name][0]
        assert weights == other_weights
        assert set(flat(ids for ids, _ in seen[:3] + others[:3])) == set(range(21))


@EXECUTORS
def test_any_state_resumes_in_a_new_pipeline(path, executor):
    batches = over(path, **executor)
    states, expected = [], []
    for _ in range(2):
        loop = iter(batches)
        for _ in range(6):
            states.append(batches.state_dict())
            expected += pixels(loop, 1)
        assert pixels(loop) == []
    for count in (0, 1, 5, 6, 9):
        again = resumed(over(path, seed=2, **executor), states[count])
        assert again.state_dict() == states[count]
        assert (pixels(again) + pixels(again))[: 12 - count] == expected[count:]


def test_prefetched_batches_and_looks_use_up_no_draws(path):
    batches = over(path, prefetch_queue_depth=3)
    pixels(batches, 2)
    state = batches.state_dict()
    expected = pixels(resumed(over(path), state))
    pixels(batches, 1)
    assert pixels(resumed(batches, state), 1) == expected[:1]
    assert pixels(batches) == expected


def test_an_endless_loop_draws_the_same_across_breaks_and_resumes(path):
    def make():
        loader = Loader(Dataset(path, training.FEATURES), 4, repeat=True)
        return tfrec.Iterator(drawing(loader), NAMES)

    batches, expected = make(), pixels(make(), 14)
    assert pixels(batches, 2) + pixels(batches, 4) == expected[:6]
    assert pixels(resumed(make(), batches.state_dict()), 8) == expected[6:]


def test_set_epoch_alone_resumes_at_an_epochs_start_and_no_draw_comes_twice(path):
    batches, later = (
        tfrec.Iterator(drawing(Loader(Dataset(path, training.FEATURES), 4)), NAMES) for _ in "ab"
    )
    epochs = [flat(batch["data"].tolist() for batch in batches) for _ in range(3)]
    assert len(set(flat(epochs))) == 3 * 21
    later.set_epoch(2)
    assert flat(batch["data"].tolist() for batch in later) == epochs[2]


def test_a_rank_keeps_its_own_seed_with_another_ranks_state(path):
    def make(rank):
        return over(path, seed=rank + 1, shard_id=rank, num_shards=2)

    first, second = make(0), make(1)
    pixels(first), pixels(second)  # of 10 and 11 records
    loop = iter(second)
    pixels(first, 1), pixels(loop, 1)
    assert pixels(resumed(make(1), first.state_dict())) == pixels(loop)


@pytest.mark.parametrize("size", [-1, 32])
def test_several_pipelines_resume_from_a_state_or_from_checkpoints(path, size):
    def make(checkpoints=(None, None)):
        pipes = [
            training.augmenting(path, name="Reader", shard_id=rank, num_shards=2, checkpoint=each)
            for rank, each in enumerate(checkpoints)
        ]
        return tfrec.DALIClassificationIterator(pipes, size, "Reader" if size < 0 else None)

    batches = make()
    pixels(batches, 2)
    copies = resumed(make(), batches.state_dict()), make(batches.checkpoints())
    expected = [pixels(batches) for _ in range(2)]
    assert list(map(len, expected)) == ([1, 3] if size < 0 else [2, 4])
    for copy in copies:
        assert [pixels(copy) for _ in range(2)] == expected


@pytest.mark.parametrize("size", [-1, 32])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_checkpoints_at_the_last_batch_go_on_with_the_next_epoch(path, size, sets_epoch):
    def make(checkpoint=None):
        pipe = training.augmenting(path, name="Reader", checkpoint=checkpoint)
        return tfrec.DALIClassificationIterator(pipe, size, "Reader" if size < 0 else None)

    batches = make()
    pixels(batches, len(batches))
    copy = make(*batches.checkpoints())
    for each in (batches, copy) if sets_epoch else ():
        each.set_epoch(5)
    expected = [pixels(batches) for _ in range(2)]
    assert list(map(len, expected)) == [len(batches)] * 2
    assert [pixels(copy) for _ in range(2)] == expected


def test_the_records_resume_without_the_random_state(path):
    batches = over(path)
    loop = iter(batches)
    pixels(loop, 2)
    state, expected = batches.state_dict(), [batch["label"].tolist() for batch in loop]
    for other in (
        resumed(over(path, enable_checkpointing=False), state),
        resumed(over(path), {key: value for key, value in state.items() if key != "random"}),
    ):
        assert [batch["label"].tolist() for batch in other] == expected


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_it_goes_through_pytorchs_distributed_checkpoint(path, tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    batches, again = over(path), over(path, seed=2)
    loop = iter(batches)
    pixels(loop, 2)
    checkpoint.save({"batches": batches}, checkpoint_id=tmp_path / "saved")
    checkpoint.load({"batches": again}, checkpoint_id=tmp_path / "saved")
    assert pixels(again) == pixels(loop)


def test_a_random_state_that_cannot_be_restored_is_refused(path):
    older = over(path, exec_dynamic=False)
    pixels(older, 2)
    with pytest.raises(ValueError, match="load the state into a new pipeline"):
        older.load_state_dict(older.state_dict())
    options = {"path": path, "features": training.FEATURES, "random_shuffle": True, "seed": 1}
    other = tfrec.Iterator(pipeline(lambda: tfrec.reader(**options)["n"], 4, enable_checkpointing=True), "n")
    with pytest.raises(ValueError, match="other operators"):
        other.load_state_dict(older.state_dict())
