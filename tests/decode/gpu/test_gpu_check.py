"""tools/gpu-check, as far as it runs without a GPU. The timings here mean nothing."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfrecord.decode.gpu.cuda import Device

TOOLS = Path(__file__).parents[3] / "tools"


@pytest.fixture
def tool(monkeypatch):
    pytest.importorskip("PIL")
    monkeypatch.syspath_prepend(TOOLS)
    names = "main", "report", "steps", "timing"
    return SimpleNamespace(**{name: import_module(f"gpu_check.{name}") for name in names})


@pytest.fixture
def check(tool, tmp_path):
    return tool.steps.Check(tmp_path, tmp_path, stand_in=True)


@pytest.fixture
def on_a_card(tool, monkeypatch):
    """A machine with a GPU, where the package is not installed."""
    monkeypatch.setattr(tool.main, "GPU_NAME", "print('a card')")
    monkeypatch.setattr(tool.main, "VERSIONS", "print('some versions')")
    monkeypatch.setattr(tool.steps, "ZLIB_VERSION", "print(open('built').read())")


def test_wrong_values_are_not_timed(stand_in, tool, tmp_path, monkeypatch):
    def skipping_scalars(device, stream, kernel, *arguments, launch=Device.launch):
        if kernel != "read_scalars":
            launch(device, stream, kernel, *arguments)

    monkeypatch.setattr(Device, "launch", skipping_scalars)
    with pytest.raises(AssertionError, match="'label' differs"):
        next(tool.timing.measure(tool.timing.WORKLOADS["tokens"], tmp_path / "data", None, stand_in))


def test_the_stand_in_takes_a_gpus_steps_and_gives_the_hosts_share(tool, tmp_path, monkeypatch, capsys):
    assert {"tests/dali/test_gpu_batches.py", "tests/schema/test_new_spec.py"} < set(
        tool.steps.gpu_test_files()
    )
    monkeypatch.setattr(tool.steps, "gpu_test_files", lambda: ["tests/schema/test_new_spec.py"])
    monkeypatch.setattr(tool.steps, "FILE_SIZE", 50_000)
    assert tool.main.main(["--stand-in", str(tmp_path)]) == 0, capsys.readouterr().out
    assert "GB/s" not in capsys.readouterr().out
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    assert [each["step"] for each in report["steps"]] == ["build", "tests", "timing", *tool.steps.SANITIZERS]
    assert (report["device"], report["steps"][1]["detail"]) == ("stand-in", "1 passed, 0 skipped")
    assert list(report["host_time_share"]) == ["tabular", "tabular shuffled", "tokens", "tokens shuffled"]
    assert min(report["host_time_share"].values()) > 0

    timings = report["workloads"]
    assert [each["route"] for each in timings] == [*["kernels"] * 4, "host", "kernels"]
    assert [each["batch_size"] == 2 for each in timings] == [True, False, True, False, True, True]
    header, *rows = tool.report.table(report | {"device": "a card"}).split("\n\n")[2].splitlines()
    assert header.split() == ["tabular", "tabular", "tokens", "tokens", "images", "volumes"]
    assert [len(row) for row in rows] == [len(header)] * 10


def test_a_gpu_builds_and_is_timed_before_the_sanitizers(tool, on_a_card, tmp_path, monkeypatch, capsys):
    def run(check, name, *_):
        (tmp_path / f"{name}.log").touch()
        (check._scratch / "built").write_text("1.2.3")
        return check._add(name, "passed" if name == "build" else "failed", "")

    monkeypatch.setattr(tool.steps.Check, "run", run)
    assert tool.main.main([str(tmp_path)]) == 1
    steps = json.loads((tmp_path / "gpu-check.json").read_text())["steps"]
    assert [each["step"] for each in steps] == ["build", "tests", "timing", *tool.steps.SANITIZERS]
    assert steps[0]["detail"] == "offline, with zlib 1.2.3"
    assert capsys.readouterr().out.startswith("a card, 4 host threads; some versions")


def test_a_step_passes_fails_or_runs_out_of_time(check):
    def run(code, seconds=60):
        step = check.run("step", [sys.executable, "-c", code], seconds)
        return step["result"], step["detail"].split(";")[0]

    assert run("pass") == ("passed", "")
    assert run("exit(3)") == ("failed", "exit status 3")
    assert run("import signal; signal.pause()", 0) == ("failed", "stopped after 0 s")


def test_tests_that_all_skip_are_no_pass(check, tmp_path):
    (tmp_path / "test_it.py").write_text("import pytest\n@pytest.mark.gpu\ndef test_it(): pytest.skip('why')")
    check._environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    check.test(selection=[tmp_path / "test_it.py"])
    assert (check.steps[0]["result"], check.steps[0]["detail"]) == ("failed", "0 passed, 1 skipped; why")


def test_it_needs_a_gpu(tool, on_a_card, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tool.main, "GPU_NAME", "raise OSError('no driver')")
    assert tool.main.main([str(tmp_path)]) == 2
    assert "and a GPU or --stand-in: OSError: no driver" in capsys.readouterr().err


def test_a_failed_build_is_the_whole_report(tool, on_a_card, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "absent"))
    assert tool.main.main([str(tmp_path)]) == 1
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    assert [(step["step"], step["result"]) for step in report["steps"]] == [("build", "failed")]
    assert str(tmp_path / "build.log") in capsys.readouterr().out
