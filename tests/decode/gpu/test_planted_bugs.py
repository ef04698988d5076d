"""The checks must be able to fail."""

import gc
import re
from contextlib import contextmanager, nullcontext

import cupy
import pytest

from tests.decode.gpu import consumers
from tests.decode.gpu.compare import Decoders
from tests.decode.gpu.stand_in import build
from tests.support import wire
from tfrecord import Fixed, Raw, RecordId, VarLen
from tfrecord.decode.gpu import sources
from tfrecord.decode.gpu.cuda import Device, Event
from tfrecord.decode.gpu.leases import PinnedLease, Retired
from tfrecord.decode.gpu.memory import Resources, Work

FEATURES = {
    "n": Fixed("int64", (40,)),
    "tokens": VarLen("int32"),
    "raw": Raw("uint8", (-1,)),
    "id": RecordId(),
}

# The text, what replaces it, and the message. PLANTED is true only when that bug is asked for.
KERNEL_BUGS = {
    "wrong_slot": ("__popc(earlier)", "__popc(earlier >> PLANTED)", "outputs differ"),
    "overflow": ("ahead >= room()", "ahead >= room() && !PLANTED", "AddressSanitizer"),
    "divergence": ("last_bytes == 0", "last_bytes == 0 || (PLANTED && !is_last)", "lanes diverge"),
    "no_barrier": ("__syncthreads();", "if (!PLANTED) __syncthreads();", "statuses differ"),
    "misaligned": ("u64 at = head + team", "u64 at = head * !PLANTED + team", "misaligned"),
}


def check_values(stand_in, ds=None):
    def example(count):
        tokens = wire.integers(*range(100, 100 + 90 * count, 90))
        return wire.example(n=tokens, tokens=tokens, raw=wire.strings(bytes(range(99)) * 9))

    Decoders(stand_in, FEATURES).agree([example(40), example(40), example(41)], orders=3)


def check_padded_rows(stand_in, ds):
    consumers.check_a_stream_that_nobody_names(stand_in, ds, consumers.OUTPUTS["padded"])


def check_dali(stand_in, ds):
    consumers.check_dalis_copies(ds, 7)


def check_device(stand_in, ds):
    consumers.check_only_gpu_1_is_used(stand_in, lambda: consumers.use_gpu_1(ds))


@contextmanager
def without_holding(resources):
    with resources.device.visit():
        yield Work(resources, 0)


# What is replaced, by what, the check that must notice, and its message.
HOST_BUGS = {
    "no wait for the kernels": ((Event, "wait", lambda _: None), check_values, "differ|IndexError"),
    "no wait for a reader": (
        (Event, "has_passed", lambda _: True),
        consumers.check_cupys_current_stream,
        "overwritten",
    ),
    "early reuse of pinned memory": (
        (Work, "_hold", lambda work, _: setattr(work, "_busy", True)),
        check_values,
        "a kernel failed|differ",
    ),
    "early reuse of an output": (
        (Retired, "add", lambda *_: None),
        consumers.check_cupys_current_stream,
        "overwritten",
    ),
    "early reuse of byte strings": (
        (PinnedLease, "__del__", lambda _: None),
        consumers.check_a_copy_from_the_host,
        "overwritten",
    ),
    "early reuse after a loop is left": (
        (Resources, "_end_work", lambda *_: None),
        consumers.check_loops_that_are_left,
        "overwritten|outside its memory|a kernel failed",
    ),
    "no event for all streams": (
        (Device, "mark_all_streams", lambda gpu: gpu.mark(0)),
        consumers.check_a_stream_that_nobody_names,
        "overwritten",
    ),
    "early reuse under padded()": (
        (Resources, "work_on_callers_stream", without_holding),
        check_padded_rows,
        "overwritten|a kernel failed",
    ),
    "early reuse under DALI": ((Retired, "add", lambda *_: None), check_dali, "overwritten"),
    "the wrong device": ((Device, "visit", lambda _: nullcontext()), check_device, "another GPU"),
    "a detour through GPU 0": (
        (Device, "visit", lambda gpu: cupy.cuda.Device(gpu.id)),
        check_device,
        "another GPU",
    ),
}


def complaints(stand_in, check, *arguments):
    """What a test would have failed with."""
    try:
        check(stand_in, *arguments)
        raised = ""
    except Exception as error:
        raised = repr(error)
    gc.collect()
    return raised + stand_in.faults()


# Freeing what a broken loader leaves behind may fail too.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", HOST_BUGS)
def test_a_bug_on_the_host_is_noticed(stand_in, new_devices, tmp_path, monkeypatch, name):
    bug, check, message = HOST_BUGS[name]
    monkeypatch.setattr(*bug)
    assert re.search(message, complaints(stand_in, check, consumers.dataset(tmp_path)))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_bugs_in_the_kernels_are_noticed(stand_in, unpooled, monkeypatch, request):
    program = sources.program()
    for name, (sound, buggy, _) in KERNEL_BUGS.items():
        assert program.count(sound) == 1
        program = program.replace(sound, buggy.replace("PLANTED", f'(getenv("BUG_{name}") != nullptr)'))
    runner = build.runner("#include <cstdlib>\n" + program, "-O0")
    request.addfinalizer(stand_in.use_runner)

    def complaints_with(bug):
        with monkeypatch.context() as patch:
            patch.setenv(f"BUG_{bug}", "1")
            stand_in.use_runner(runner)
        return complaints(stand_in, check_values)

    assert not complaints_with("none")
    for name, (*_, message) in KERNEL_BUGS.items():
        assert message in complaints_with(name)
