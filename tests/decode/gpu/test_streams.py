"""A loader beside the caller's own work: streams, devices, graphs and other libraries."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cupy
import pytest

from tests.decode.gpu import consumers
from tests.decode.gpu.consumers import BATCH, OUTPUTS, RECORDS, SlowReader
from tfrecord import Loader, TFRecordError
from tfrecord.decode.gpu.decoder import GpuDecoder


def on_this_thread(function, *arguments):
    return function(*arguments)


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


each_thread = pytest.mark.parametrize("call", [on_this_thread, on_another_thread])


@pytest.fixture
def ds(tmp_path):
    return consumers.dataset(tmp_path)


@each_thread
@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_a_dropped_batch_is_not_reused_under_any_stream(gpu, any_driver, ds, output, call):
    call(consumers.check_a_stream_that_nobody_names, gpu, ds, output)


def test_padded_rows_are_made_on_cupys_current_stream(gpu, ds):
    consumers.check_cupys_current_stream(gpu, ds, OUTPUTS["padded"])


def test_dropped_byte_strings_are_not_reused_under_a_copy(gpu, any_driver, ds):
    consumers.check_a_copy_from_the_host(gpu, ds)


def test_only_an_old_driver_waits_and_it_lets_go_of_the_gil(stand_in, any_driver, ds, request):
    for _ in Loader(ds, BATCH, device="cuda"):
        pass
    waits = {call.holds_gil for call in stand_in.calls() if call.name == "cuCtxSynchronize"}
    assert waits == ({False} if "old driver" in request.node.name else set())


def test_the_loader_never_waits_for_the_default_stream(stand_in, ds):
    with Loader(ds, BATCH, device="cuda", threads=2) as loader:
        training = SlowReader(stand_in, cupy.cuda.Stream.null)
        for batch in loader:
            training.read(batch["n"])
            batch["tokens"].lengths.__dlpack__(stream=1)
        ours = {call.stream for call in stand_in.calls() if call.name == "cuLaunchKernel"}
        assert not training.stream.done
        assert max(map(cupy.cuda.runtime.streamGetPriority, ours)) < 0


def begin_capture():
    gc.collect()  # freeing another test's memory would spoil the capture
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.streamBeginCapture(stream.ptr, cupy.cuda.runtime.streamCaptureModeGlobal)
    return stream


def test_a_graph_can_be_captured_in_global_mode_while_the_threads_work(gpu, ds, monkeypatch):
    capturing, finished = threading.Event(), threading.Event()

    def submit(decoder, steps, submit=GpuDecoder.submit):
        if steps[0].ids[0] == 0:
            return submit(decoder, steps)
        assert capturing.wait(60)
        finish = submit(decoder, steps)
        return lambda: (finish(), finished.set())[0]

    monkeypatch.setattr(GpuDecoder, "submit", submit)
    with Loader(ds, BATCH, device="cuda", threads=1, prefetch=2) as loader:
        batches = [next(loop := iter(loader))]
        stream = begin_capture()
        capturing.set()
        assert finished.wait(60)
        cupy.cuda.runtime.streamEndCapture(stream.ptr)
        batches += loop
    assert [n for batch in batches for n in batch["n"].tolist()] == list(range(RECORDS))


@each_thread
def test_a_batch_that_is_taken_inside_a_capture_says_so_and_releases_nothing(stand_in, any_driver, ds, call):
    reader = SlowReader(stand_in, cupy.cuda.Stream(non_blocking=True))
    with Loader(ds, BATCH, device="cuda", threads=1, prefetch=0) as loader:
        reader.read(next(loop := iter(loader))["n"])
        next(loop)
        reader.read(next(loop)["n"])
        next(loop)
        stream = begin_capture()
        with pytest.raises(TFRecordError, match="take the batch first"):
            call(list, loop)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            cupy.cuda.runtime.streamEndCapture(stream.ptr)
        list(loader)
        assert reader.seen() == [[0, 1, 2, 3], [8, 9, 10, 11]]


def test_no_context_is_opened_on_another_gpu(stand_in, new_devices, ds):
    consumers.check_only_gpu_1_is_used(stand_in, lambda: consumers.use_gpu_1(ds))


@pytest.mark.parametrize("by_name", [True, False], ids=["named", "current"])
def test_the_last_of_several_gpus(gpu, ds, by_name):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    if last == 0:
        pytest.skip("there is only one GPU")
    with nullcontext() if by_name else cupy.cuda.Device(last):
        loader = Loader(ds, 32, device=f"cuda:{last}" if by_name else "cuda")
    kept = [batch["n"] for batch in loader]
    assert cupy.cuda.runtime.getDevice() == 0
    assert {array.device.id for array in kept} == {last}
    assert [n for array in kept for n in array.tolist()] == list(range(RECORDS))


@each_thread
def test_the_arrays_are_cupys_own(gpu, any_driver, ds, call):
    for batch in call(list, Loader(ds, 48, device="cuda")):
        assert {type(output(batch)) for output in OUTPUTS.values()} == {cupy.ndarray}


def test_dlpack_keeps_the_batch_alive(gpu, ds):
    check_kept(cupy, ds)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_other_libraries_keep_the_batch_alive(real_gpu, tmp_path, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    if not (
        module.cuda.is_available() if library == "torch" else sys.modules["jax"].default_backend() == "gpu"
    ):
        pytest.skip(f"this {library} has no CUDA")
    check_kept(module, consumers.dataset(tmp_path))


def test_pytorch_on_a_stream_of_its_own(real_gpu, ds):
    torch, copies = pytest.importorskip("torch"), []
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in Loader(ds, BATCH, device="cuda"):
            torch.cuda._sleep(20_000_000)
            copies.append(torch.from_dlpack(batch["n"]).clone())
        assert torch.cat(copies).tolist() == list(range(RECORDS))


def check_kept(library, ds):
    kept = [library.from_dlpack(batch["tokens"].values) for batch in Loader(ds, BATCH, device="cuda")]
    assert [n for each in kept for n in each.tolist()] == [n for n in range(RECORDS) for _ in range(n % 3)]
