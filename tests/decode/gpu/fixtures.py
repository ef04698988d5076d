"""A test that takes the `gpu` fixture is marked `gpu`, and runs on a real GPU or else on the stand-in.

TFRECORD_TEST_DEVICE=real or =stand-in decides that instead.
"""

import os
import platform
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from tests.decode.gpu.stand_in import build, install
from tfrecord.decode.gpu import sources
from tfrecord.feed import submissions


@cache
def uses_stand_in():
    if chosen := os.environ.get("TFRECORD_TEST_DEVICE"):
        return {"real": False, "stand-in": True}[chosen]
    # In another process, because a real driver that has been loaded cannot be replaced.
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    return subprocess.run([sys.executable, "-S", "-c", probe], capture_output=True).returncode != 0


def stand_in_can_run():
    return find_spec("cupy") and uses_stand_in() and platform.machine() == "x86_64"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")


@pytest.fixture(scope="session", autouse=True)
def _stand_in_before_any_pipeline(request):
    if any(item.get_closest_marker("gpu") for item in request.session.items) and stand_in_can_run():
        install()


@pytest.fixture
def gpu(monkeypatch):
    """Makes `device="cuda"` work. It is the `StandIn`, or None on a real GPU."""
    pytest.importorskip("cupy")
    # A test's few steps must take many submissions, or no memory would be reused.
    monkeypatch.setattr(submissions, "MAX_STEPS", 3)
    if not uses_stand_in():
        yield None
        return
    if not stand_in_can_run():
        pytest.skip("there is no GPU, and the stand-in needs x86-64")
    stand_in = install().start()
    stand_in.calls()
    yield stand_in
    faults = stand_in.faults()
    assert not faults, faults


@pytest.fixture
def stand_in(gpu):
    return gpu or pytest.skip("only the stand-in shows this")


@pytest.fixture
def real_gpu(gpu):
    if gpu:
        pytest.skip("this needs a real GPU")


@pytest.fixture(params=["new driver", "old driver"])
def any_driver(gpu, monkeypatch, request):
    """Runs the test twice. A driver before CUDA 12.5 has no event for all streams."""
    from tfrecord.decode.gpu import cuda

    if request.param == "old driver":
        monkeypatch.setattr(cuda.Device, "_record_in_context", lambda *_: cuda.NOT_SUPPORTED)


@pytest.fixture(params=["source", "ptx"])
def any_compiler(gpu, request):
    """Runs the test twice on the stand-in: with the kernels as g++ builds them, and with NVRTC's PTX."""
    if request.param == "ptx":
        stand_in = request.getfixturevalue("stand_in")
        stand_in.use_runner(build.ptx_runner(sources.program()))
        yield
        faults = stand_in.faults()
        stand_in.use_runner()
        assert not faults, faults
    else:
        yield


@pytest.fixture
def unpooled(gpu, monkeypatch):
    """Each block is an allocation of its exact size, so that a sanitizer sees what overruns it."""

    def no_pool(allocate):
        return SimpleNamespace(malloc=allocate, free_all_blocks=lambda: None)

    monkeypatch.setattr("cupy.cuda.MemoryPool", no_pool)


@pytest.fixture
def new_devices(gpu, monkeypatch):
    """The test starts without the kernels, streams and events that the package keeps, and leaves none."""
    from tfrecord.decode.gpu import cuda

    monkeypatch.setattr(cuda, "_device", cache(cuda.Device))
