"""Several steps go to the device at once. The loop must not be able to tell."""

import gc
import gzip
import threading
from itertools import islice

import cupy
import numpy as np
import pytest

import tfrecord
from tests.decode.gpu import consumers
from tests.decode.gpu.compare import plain
from tests.support import files, wire
from tfrecord import Dataset, Fixed, Loader, Raw, VarLen
from tfrecord.decode.gpu.cuda import Event
from tfrecord.decode.gpu.decoder import GpuDecoder
from tfrecord.feed import submissions
from tfrecord.order import order

MAX_STEPS = submissions.MAX_STEPS  # which the `gpu` fixture lowers
ORDERS = [
    {"last_batch": "pad", "num_shards": 3, "shard_id": 2},
    {"shuffle": True, "repeat": True},
    {"shuffle": "blocks", "block_bytes": 300},
    {"sampler": lambda epoch: [5, 5, 0, 9, 1, 7, 7, 3, 3, 3, 2]},
]


def story(loader, steps=None):
    """All that a loop can see, up to and with its error."""
    seen = []
    try:
        for batch in islice(loader, steps):
            seen.append((plain(batch), loader.state_dict(), loader.stats() | {"wait_seconds": 0}))
    except (tfrecord.TFRecordError, OSError, ValueError) as error:
        seen.append((repr(error), loader.state_dict()))
    return seen


@pytest.mark.filterwarnings("ignore:.* is slow on compressed")
@pytest.mark.parametrize("compressed", [False, True])
def test_every_order_of_every_kind_of_data_set_is_the_cpus(gpu, tmp_path, monkeypatch, compressed):
    monkeypatch.setattr(order, "WINDOW_BYTES", 1000)
    consumers.dataset(tmp_path, records=41)
    if compressed:
        (tmp_path / "data").write_bytes(gzip.compress((tmp_path / "data").read_bytes()))
    ds = Dataset(tmp_path / "data", consumers.FEATURES, exclude=[*range(6, 13), 30])
    other = Dataset(tmp_path / "data", consumers.FEATURES | {"tokens": VarLen("int64", key="n")})
    unmasked = {name: spec for name, spec in consumers.FEATURES.items() if spec != tfrecord.Mask()}
    shorter = Dataset(tmp_path / "data", unmasked, exclude=[*range(6, 13), 19, 21, 22, 30])  # unequal steps
    for data in ds, shorter, ds[::-2], tfrecord.mix([ds, other[:9]], weights=[0.6, 0.4], length=31):
        for options in ORDERS:
            if "sampler" in options and data.__tfrecord__().has_weights:
                continue
            settings = {"threads": 2, "seed": 0, **options}
            on_gpu, on_cpu = (Loader(data, 3, device=each, **settings) for each in ("cuda", "cpu"))
            assert story(on_gpu, 2) == story(on_cpu, 2)
            on_gpu.load_state_dict(on_gpu.state_dict())  # from the middle of a submission
            on_cpu.load_state_dict(on_cpu.state_dict())
            assert story(on_gpu, 16) == story(on_cpu, 16), options


@pytest.mark.parametrize("fault", ["a lost file", "too much damage", "a sampler"])
def test_an_error_comes_after_the_good_steps_of_its_submission(gpu, tmp_path, fault):
    def told(device):
        paths = [files.write(tmp_path / f"{n}", wire.numbered(6, first=6 * n)) for n in range(2)]
        ds = Dataset(paths, {"n": VarLen("int64")}, on_damage="skip", max_damaged=1)
        if fault == "a lost file":
            paths[1].unlink()
        for record in (2, 6) * (fault == "too much damage"):
            files.flip(paths[record // 6], files.boundaries(wire.numbered(6))[record % 6] + 14)
        ids = [*range(6), 99] if fault == "a sampler" else range(12)
        seen, loader = [], Loader(ds, 2, device=device, threads=1, sampler=lambda _: ids, seed=0)
        with pytest.raises((tfrecord.TFRecordError, FileNotFoundError, IndexError)) as caught:
            seen.extend(map(plain, loader))
        return seen, repr(caught.value), loader.state_dict()

    seen, *_ = on_gpu = told("cuda")
    assert on_gpu == told("cpu")
    assert len(seen) == 3


def test_an_epoch_of_small_steps_takes_few_submissions(stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_STEPS", MAX_STEPS)
    loader = Loader(consumers.dataset(tmp_path, records=300), 3, device="cuda", shuffle=True, seed=0)
    stand_in.calls()
    batches = list(loader)
    calls = [call for call in stand_in.calls() if call.what or "Synchronize" in call.name]
    assert [call.what for call in calls].count("locate") == 4  # of 1, 64, 34 and 1 steps
    assert sum(bool(call.what) for call in calls) == 4 * 10
    assert not [call for call in calls if call.holds_gil]
    arrays = [each for batch in batches for each in (batch["n"], batch["id"], batch["tokens"].values)]
    assert {each.data.ptr % 256 for each in arrays} == {0}


def test_one_thread_gathers_the_next_submission_while_the_device_works(gpu, tmp_path, monkeypatch):
    loader = Loader(consumers.dataset(tmp_path), 16, device="cuda", threads=1, prefetch=1)
    submitted, overlapped = threading.Semaphore(0), []
    gc.collect()  # or an earlier test's garbage might be the first to wait

    def submit(decoder, steps, submit=GpuDecoder.submit):
        wait = submit(decoder, steps)
        submitted.release()
        return wait

    def wait(event, wait=Event.wait):
        if not overlapped:
            overlapped.append(submitted.acquire(timeout=20) and submitted.acquire(timeout=20))
        wait(event)

    monkeypatch.setattr(GpuDecoder, "submit", submit)
    monkeypatch.setattr(Event, "wait", wait)
    assert [n for batch in loader for n in batch["n"].tolist()] == list(range(96))
    assert overlapped == [True]


def test_a_loop_that_is_left_spoils_nothing_with_what_it_had_queued(gpu, tmp_path):
    consumers.check_loops_that_are_left(gpu, consumers.dataset(tmp_path))


@pytest.mark.parametrize("large", ["records", "outputs"])
def test_the_documented_bound_on_memory(stand_in, tmp_path, monkeypatch, large):
    """At a 64th of its scale. The large records come without warning, after many tiny ones."""
    monkeypatch.setattr(submissions, "MAX_STEPS", MAX_STEPS)
    monkeypatch.setattr(submissions, "MIN_BYTES", min_bytes := submissions.MIN_BYTES // 64)
    monkeypatch.setattr(submissions, "MAX_DECODED_BYTES", max_decoded := submissions.MAX_DECODED_BYTES // 64)
    sizes = [0] * 130 + [60_000 * (large == "records")] * 70 + [30_000 * (large == "records")] * 40
    path = files.write(
        tmp_path / "data", [wire.example(r=wire.strings(bytes([n]) * size)) for n, size in enumerate(sizes)]
    )
    features = {"r": Raw("uint8", (-1,)), "wide": Fixed("float32", (25_000 if large == "outputs" else 1,), 0)}
    gc.collect()
    before = stand_in.allocated()
    with Loader(Dataset(path, features), 1, device="cuda", threads=1, prefetch=1) as loader:
        for n, batch in enumerate(loader):
            assert np.array_equal(batch["r"].values.get(), np.full(sizes[n], n))
            cupy.cuda.Stream.null.synchronize()
        allocated, copies = (
            stand_in.allocated() - before,
            [call for call in stand_in.calls() if call.what == "in"],
        )
    assert n == len(sizes) - 1
    assert max(call.size for call in copies) <= 2 * min_bytes
    # Records are pinned, on the device, and in a ragged output. One more submission has just been dropped.
    held, each = 1 + 1 + 1 + 1, 3 * 2 * min_bytes if large == "records" else max_decoded
    assert each < allocated < held * each + (1 << 20)
