"""The examples of rows, on two ranks, with a stop and a resume."""

import ast
import os
import re
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

import tfrecord
from tests.support import numbered

ROOT = Path(__file__).parents[3]
REACH = ROOT / "tests/tfds/real/reach"
STEPS = 7, 11  # before the stop, and after it

# One pair of processes makes all the runs, to spare the imports. Each run has a process group of its own.
RUNS = f"""
import runpy, sys, time
from pathlib import Path
for name, data in ("packed", "texts"), ("policy", {str(REACH)!r}):
    for steps in {STEPS}:
        meeting = Path(f"{{name}}-{{steps}}").resolve().as_uri()
        while steps == {STEPS[1]} and not Path(name + ".pt").exists():
            time.sleep(0.01)  # rank 0 is still saving
        sys.argv = [name, data, name + ".pt", f"--steps={{steps}}", f"--init-method={{meeting}}"]
        runpy.run_path({str(ROOT / "examples")!r} + f"/{{name}}.py", run_name="__main__")
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The folder, and the loss and the rows of each step of the two examples, on both ranks together."""
    pytest.importorskip("torch")
    pytest.importorskip("PIL")
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, ROOT / "examples/make_texts.py", folder / "texts"], check=True)
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "WORLD_SIZE": "2"}
    environment["TFRECORD_CACHE_DIR"] = str(folder / "cache")
    options = {"cwd": folder, "stdout": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RUNS], env=environment | {"RANK": rank}, **options)
        for rank in "01"
    ]
    try:
        lines = [re.findall(r"loss (.*) on (.*)", rank.communicate(timeout=280)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    steps = [
        (float(loss) + float(other_loss), ast.literal_eval(ids) + ast.literal_eval(other_ids))
        for (loss, ids), (other_loss, other_ids) in zip(*lines, strict=True)
    ]
    return folder, steps[: sum(STEPS)], steps[sum(STEPS) :]


@pytest.mark.timeout(600)
def test_a_language_model_learns_from_the_rows_of_an_unbroken_run(ran):
    folder, steps, _ = ran
    features = {"tokens": tfrecord.VarLen("int64"), "id": tfrecord.RecordId()}
    sources = [
        tfrecord.Dataset(folder / f"texts/{name}.tfrecord", features) for name in ("chat", "web", "books")
    ]
    rows = tfrecord.mix([each.pack(64) for each in sources], [0.6, 0.3, 0.1])
    with tfrecord.Loader(rows, 10, shuffle=True, seed=0, repeat=True) as loader:
        assert [ids for _, ids in steps] == [batch["id"].tolist() for batch in islice(loader, sum(STEPS))]
    assert steps[-1][0] < steps[STEPS[0]][0] < 0.7 * steps[0][0]


@pytest.mark.timeout(600)
def test_a_policy_sees_each_window_once_an_epoch(ran):
    losses, ids = zip(*ran[2], strict=True)
    epochs = [numbered.flat(ids[first : first + 3]) for first in range(0, sum(STEPS), 3)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(18))] * 6
    assert len(set(map(tuple, epochs))) == 6
    assert sum(losses[-3:]) < sum(losses[:3])
