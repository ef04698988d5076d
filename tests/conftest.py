import json
import os
import re
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.fixtures", "tests.decode.gpu.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These import CuPy. The GPU tests in other files skip without it.
collect_ignore_glob = [] if find_spec("cupy") else ["decode/gpu/test_*.py", "dali/test_gpu_*.py"]

# `make newest` has no PyTorch, and many tests need it only in a subprocess or through DALI's iterator.
LACKS_PYTORCH = re.compile(r"No module named '(torch|accelerate|keras|lightning|transformers)'")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No client library may look for real credentials.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)

# From 3.12 on, Python warns of each fork beside threads. The tests do that on purpose.
os.environ.setdefault("PYTHONWARNINGS", "ignore:This process (pid:DeprecationWarning")


def skip_if_it_lacks_pytorch(report):
    if (
        report.failed
        and not find_spec("torch")
        and LACKS_PYTORCH.search(report.longreprtext + report.capstderr)
    ):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "this needs PyTorch")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_it_lacks_pytorch((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_if_it_lacks_pytorch((yield))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TFRECORD_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def corpus():
    """Real files that other projects wrote: the entries of their manifest by name, each with its `path`."""
    folder = Path(
        os.environ.get("TFRECORD_CORPUS") or pytest.skip("set TFRECORD_CORPUS to a corpus of real files")
    )
    entries = json.loads((folder / "manifest.json").read_text())
    return {entry["file"]: {**entry, "path": folder / entry["file"]} for entry in entries}


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in the test's folder."""
    from tests.support.commands import Ran
    from tfrecord.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        from tfrecord import _native

        metafunc.parametrize("backend", _native.backends(), indirect=True)


@pytest.fixture
def backend(request):
    """Runs the test with each instruction set that this processor has."""
    from tfrecord import _native

    usual = _native.backend()
    _native.use_backend(request.param)
    yield request.param
    _native.use_backend(usual)
