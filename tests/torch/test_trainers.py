"""What the programs in programs.py saw, against what a plain `Loader` gives for each rank and epoch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Dataset, Loader

RECORDS, BATCH = 23, 4
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "KERAS_BACKEND": "torch",
    "DO_NOT_TRACK": "1",
}
MISLEADING_WARNINGS = (
    "many workers",
    "DistributedSampler",
    "batch sampler",
)  # that a DataLoader may get, and a loader must not


class Runs:
    def __init__(self, folder, size):
        self.size, self._ds = size, Dataset(folder / "data", FEATURES)
        self.outcomes = [json.loads((folder / f"{size}/{rank}.json").read_text()) for rank in range(size)]

    def results(self, name):
        """Each rank's, of a program that neither failed nor was warned."""
        for outcomes in self.outcomes:
            assert "error" not in outcomes[name], outcomes[name]["error"]
            assert not [
                each for each in outcomes[name]["warnings"] if any(map(each.count, MISLEADING_WARNINGS))
            ]
        return [outcomes[name]["result"] for outcomes in self.outcomes]

    def expected(self, rank, epochs, limit=None, shuffle=True):
        loader = Loader(self._ds, BATCH, shuffle=shuffle, seed=3, shard_id=rank, num_shards=self.size)
        return flat(loader.set_epoch(epoch) or steps(loader, limit) for epoch in epochs)


def check_lightning(runs):
    results = runs.results("lightning_whole_epochs")
    for rank, seen in enumerate(results):
        assert seen["train"] == runs.expected(rank, range(3))
        validation = runs.expected(rank, [0], shuffle=False)
        assert seen["val"] == validation[:2] + validation * 3  # Lightning tries two batches first
    assert sorted(flat(flat(seen["train"] for seen in results))) == sorted([*range(RECORDS)] * 3)
    for rank, predictions in enumerate(runs.results("lightning_predictions")):
        assert predictions == [[step[::-1] for step in runs.expected(rank, [0], shuffle=False)]] * 2


def check_lightning_validates_although_steps_were_emptied(runs):
    for results in zip(*runs.results("lightning_with_emptied_steps"), strict=True):
        assert sorted(flat(flat(seen["train"] for seen in results))) == sorted({*range(RECORDS)} - {3, 4})
        assert sorted(flat(flat(seen["val"] for seen in results))) == list(range(RECORDS))


def check_trainer_evaluates_each_record_once(runs):
    assert runs.results("trainer_evaluation") == [list(range(RECORDS))] * runs.size


def check_lightnings_metric_is_exact(runs):
    for logged in runs.results("lightning_exact_metric"):
        assert logged == {"right": 6, "rows": 17, "accuracy": pytest.approx(6 / 17)}


def check_fabric(runs):
    for rank, result in enumerate(runs.results("fabric_epochs")):
        assert result == [runs.expected(rank, range(3)), 6 // runs.size, RECORDS]


def check_keras(runs):
    for rank, (seen, error) in enumerate(runs.results("keras_fit")):
        assert seen == runs.expected(rank, range(4)) + runs.expected(rank, [4], 2)
        assert "iter(loader) is one epoch" in error


def check_lightnings_short_epochs(runs):
    for rank, seen in enumerate(runs.results("lightning_short_epochs")):
        assert seen == dict.fromkeys(["torch", "endless", "plain", "dali"], runs.expected(rank, range(4), 2))


def check_lightning_keeps_a_state_that_the_program_loaded(runs):
    for rank, seen in enumerate(runs.results("lightning_after_a_state_of_the_programs_own")):
        assert seen == runs.expected(rank, [5], 3)[1:] + runs.expected(rank, [6], 2)


def check_lightning_resumes(runs):
    for rank, kinds in enumerate(runs.results("lightning_resumed")):
        assert kinds["each step"][0] == runs.expected(rank, range(2), shuffle="blocks")
        for kind, (whole, resumed) in kinds.items():
            assert resumed, kind
            for step, rest in resumed:
                assert rest == whole[step:], (kind, step)


def check_lightning_resumes_under_change(runs):
    resumed, errors, afresh = zip(*runs.results("lightning_resumed_under_change"), strict=True)
    for ranks, validations in zip(zip(*resumed, strict=True), (2, 2, 1), strict=True):
        assert sorted(flat(flat(before + seen["train"] for before, seen in ranks))) == sorted(
            [*range(RECORDS)] * 2
        )
        assert len(flat(flat(seen["val"] for _, seen in ranks))) == validations * RECORDS
    assert "checkpoint['loops']['fit_loop']['state_dict'].clear()" in errors[0]
    assert sorted(flat(by_step(afresh)[-10 // runs.size :])) == list(range(20))


def check_batches_move_with_their_raggeds(runs):
    assert runs.results("moved_batches") == [["meta"] * 4] * runs.size


def by_step(results):
    """The ranks' batches of each step, joined. A prepared loader divides the last step in its own way."""
    return [flat(step) for step in zip(*results, strict=True)]


def check_accelerate(runs):
    results, ranks = runs.results("accelerate_epochs"), range(runs.size)
    for name, epochs, limit in ("whole", range(2), None), ("short", range(4), 2):
        expected = by_step(runs.expected(rank, epochs, limit) for rank in ranks)
        assert by_step(each[name] for each in results) == expected
    for count, rows in flat(runs.results("accelerate_metrics")):
        assert rows == list(range(count))


def check_accelerates_usual_loop_goes_as_with_a_dataloader(runs):
    for ours, theirs in runs.results("accelerate_usual_loop"):
        assert ours == theirs
        assert ours[-1][0] > 0
    for outcomes in runs.outcomes:
        early = outcomes["accelerate_with_an_early_length"]
        if runs.size == 1:
            assert early["result"] == theirs
        else:
            assert "len(loader) * accelerator.num_processes" in early["error"]


def check_settings_are_followed_or_refused(runs):
    uneven, splitting = zip(*runs.results("accelerate_settings"), strict=True)
    assert sorted(flat(uneven)) == list(range(RECORDS))
    assert splitting[0]["result"] == 6 if runs.size == 1 else "divide batch_size" in splitting[0]["error"]
    assert "Loader(ds[:64], ...)" in runs.outcomes[0]["lightning_overfitting"]["error"]


def check_accelerate_resumes(runs):
    expected = by_step(runs.expected(rank, [1, 2])[1:] for rank in range(runs.size))
    for name in "loaded", "skipped":
        assert by_step(each[name] for each in runs.results("accelerate_resumed")) == expected


def check_trainer_resumes(runs):
    for rank, results in enumerate(runs.results("trainer_resumed")):
        for accumulate, whole, resumed in results:
            assert whole == runs.expected(rank, range(3))
            assert len(resumed) >= 4
            length = len(whole) // 3
            for update, rest in resumed:
                epoch, within = divmod(update, -(-length // accumulate))
                assert rest == whole[epoch * length + within * accumulate :], update


def check_trainer_takes_a_dataset_but_no_loader_as_one(runs):
    joined = by_step(runs.results("trainer_given_a_dataset"))
    length = len(joined) // 3
    epochs = [flat(joined[at : at + length])[:RECORDS] for at in range(0, len(joined), length)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(RECORDS))] * 3
    assert epochs[0] != epochs[1]
    for outcomes in runs.outcomes:
        assert "return it from get_train_dataloader()" in outcomes["trainer_given_a_loader"]["error"]


@pytest.mark.timeout(600)
def test_trainers(tmp_path, subtests):
    """One test, or each of pytest's workers would run the programs."""
    pytest.importorskip("torch")
    numbered.write(tmp_path / "data", RECORDS, fill=lambda n: {"tokens": [n] * (n % 3)} if n % 3 else {})
    done = subprocess.run(
        [sys.executable, "-m", "tests.torch.programs", tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | ENVIRONMENT | {"KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for runs in (Runs(tmp_path, 1), Runs(tmp_path, 2)):
        for name, check in globals().items():
            if name.startswith("check_"):
                with subtests.test(name, ranks=runs.size):
                    check(runs)
