import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import tfrecord

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example on `train.tfrecord`, in this process to spare the imports, and gives its lines."""
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)

    def run(name, data="train.tfrecord"):
        monkeypatch.setattr(sys, "argv", [str(name), data])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    run("make_data.py")
    return run


def lists_in(lines):
    return [ast.literal_eval(re.search(r"\[.*\]", line)[0]) for line in lines]


@pytest.mark.parametrize(("name", "needs"), [("images.py", "nvidia.dali"), ("augment.py", "PIL")])
def test_a_classifier_learns(run, name, needs):
    pytest.importorskip(needs)
    first, second, third = (float(line.split()[-1]) for line in run(name))
    assert first > second > third


def test_by_length_halves_the_padding_and_gives_each_record_once(run):
    lines = run("by_length.py")
    padding = [int(re.search(r"(\d+)%", line)[1]) for line in lines]
    assert 2 * max(padding[2:]) < min(padding[:2])
    first, second = lists_in(lines[2:])
    assert sorted(first) == sorted(second) == list(range(64))
    assert first != second


def test_tfds_images(run):
    pytest.importorskip("nvidia.dali")
    lines = run("tfds_images.py", str(EXAMPLES.parent / "tests/tfds/real/shapes"))
    assert lines[0] == "classes: circle, square, triangle"
    right, total = map(int, re.search(r"(\d+) of (\d+)", lines[-1]).groups())
    assert total == 19
    assert right >= 16


def test_the_resnet_loader_counts_the_same_with_dalis_imports(run):
    pytest.importorskip("nvidia.dali")
    dalis = """
import nvidia.dali.tfrecord as tfrec
from nvidia.dali import fn, ops
from nvidia.dali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy
"""
    source = (EXAMPLES / "resnet_loader.py").read_text()
    program, count = re.subn(r"(\n(import|from) tfrecord\.dali .*)+", dalis, source)
    assert (count, "tfrecord.dali" in program) == (1, False)
    Path("theirs.py").write_text(program)
    tfrecord.build_index("train.tfrecord").save("train.tfrecord.idx", format="dali")
    lines = run("resnet_loader.py")
    assert lines == run(Path("theirs.py").resolve())
    assert lines[-2:] == [
        "epoch 1, training: [2, 2, 2] of [2, 2, 2] steps, 48 images",
        "epoch 1, validation: [3, 3, 3] of [3, 3, 3] steps, 64 images, [32, 32] of each class",
    ]


def test_detection(run):
    pytest.importorskip("nvidia.dali")
    lines = run("detection.py")
    assert all(line.startswith("(8, 64, 64, 3)") for line in lines)
    offsets = tfrecord.build_index("train.tfrecord").offsets.tolist()
    for line, counts in zip(lines, lists_in(lines), strict=True):
        assert counts[0] == 1 + offsets.index(int(line.split()[-1])) % 3
    assert sum(map(sum, lists_in(lines))) == sum(1 + number % 3 for number in range(64))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
def test_dataloader(run):
    lines = run("dataloader.py")
    assert [line[:15] for line in lines] == ["(16, 32, 32, 3)"] * 4
    assert sum(map(sum, lists_in(lines))) == 32


def torchrun(processes, *arguments):
    """The ids of each step, for each rank."""
    # PyTorch's TCP store listens on every interface, whatever address it is given, so they meet in files.
    launchers, workers = (Path(f"{name}-of-{processes}").resolve() for name in ("launchers", "workers"))
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={launchers}"]
    command += ["--local-addr=127.0.0.1", *arguments, f"--init-method={workers.as_uri()}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return [lists_in(re.findall(f"rank {rank}: .*", done.stdout)) for rank in range(processes)]


def test_tokens_sees_each_record_once_an_epoch_across_a_resume_on_other_ranks(run):
    arguments = EXAMPLES / "tokens.py", "train.tfrecord", "run.pt"
    steps = [first + second for first, second in zip(*torchrun(2, *arguments, "--steps=10"), strict=True)]
    (resumed,) = torchrun(1, *arguments, "--steps=7")
    first_epoch, second_epoch = (
        [n for step in some for n in step] for some in (steps[:7], steps[7:] + resumed)
    )
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(64))
    assert first_epoch != second_epoch
