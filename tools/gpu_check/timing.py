"""The timing step: `python -m gpu_check.timing LINES FILE_SIZE` writes a line of JSON for each column."""

import json
import math
import os
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from bench.workloads import WORKLOADS

import tfrecord
from gpu_check.report import STAND_IN, THREADS
from tfrecord.base.buffers import BufferPool
from tfrecord.decode.gpu import routes
from tfrecord.decode.gpu.cuda import runtime
from tfrecord.decode.gpu.memory import Work

LARGE_BATCH_BYTES = 8 << 20
REHEARSAL_BYTES = 30_000
HOST_WORKLOADS = ("tabular", "tokens")


def time_host(stand_in, workload, path, repeats=12):
    """The host's CPU time for an epoch in each order, while the stand-in's kernels and copies do nothing."""
    ds = tfrecord.Dataset(path, workload.features)
    for shuffle in False, True:
        loader = partial(tfrecord.Loader, ds, workload.batch_size, shuffle=shuffle, threads=THREADS)
        with stand_in.timing(), loader(device="cuda") as on_gpu, loader() as on_cpu:
            # In turns, so that both sides meet the same noise.
            turns = [[timed(partial(drain, side)) for side in (on_gpu, on_cpu)] for _ in range(repeats)]
        gpu, cpu = (min(side, key=lambda each: each["cpu_seconds"]) for side in zip(*turns, strict=True))
        about = {"workload": workload.name, "shuffle": shuffle, "batch_size": workload.batch_size}
        yield about | {"batches": len(on_cpu), "gpu": gpu, "cpu": cpu}


def time_device(workload, path, large_batch_bytes=LARGE_BATCH_BYTES, repeats=3):
    """At the workload's own batch size, which shows the cost of each batch, and at a large one."""
    ds, size = tfrecord.Dataset(path, workload.features), path.stat().st_size
    large = max(workload.batch_size, math.ceil(large_batch_bytes * len(ds) / size))
    for batch_size in sorted({workload.batch_size, large}):
        about = {"workload": workload.name, "bytes": size, "batch_size": batch_size}
        yield about | _time_sides(workload.name, ds, path, batch_size, repeats)


def _time_sides(name, ds, path, batch_size, repeats):
    """Seconds for one pass, from the file to checked arrays on the device."""
    loader, size = partial(tfrecord.Loader, ds, batch_size, threads=THREADS), path.stat().st_size
    on_gpu = loader(device="cuda")
    decoder = on_gpu.__tfrecord__().decoder
    numeric, resources = decoder.device_outputs, decoder.resources
    with mock.patch.object(routes, "worth_sending", return_value=False):
        copied_by_threads = loader(device="cuda")
    with mock.patch("tfrecord.decode.cpu.BufferPool", partial(_pinned_pool, resources.device)):
        into_pinned = loader()

    def compare():
        for expected, *others in zip(into_pinned, on_gpu, copied_by_threads, strict=True):
            for output in numeric:
                if any(other[output].get().tobytes() != expected[output].tobytes() for other in others):
                    raise AssertionError(f"{name}: {output!r} differs between the GPU and the CPU")
                if runtime.pointerGetAttributes(expected[output].ctypes.data).type != runtime.memoryTypeHost:
                    raise AssertionError(f"the baseline did not decode {output!r} into pinned memory")

    def copy_by_consumer():
        batches = ([batch[output].reshape(-1).view(np.uint8) for output in numeric] for batch in into_pinned)
        _copy_in(resources, batches)

    def copy_alone():
        pinned = resources.device.pinned(min(size, size * batch_size // len(ds)))
        return lambda: _copy_in(resources, ([pinned[: size - at]] for at in range(0, size, len(pinned))))

    reader, buffers = ds.__tfrecord__().reader(threads=THREADS), _pinned_pool(resources.device, THREADS)

    def gather(first):
        reader.gatherer.gather(np.arange(first, min(first + batch_size, len(ds))), buffers.take, False)

    def best(run):
        return min((timed(run) for _ in range(repeats)), key=lambda each: each["seconds"])

    def cold(run):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(run)

    with on_gpu, into_pinned, copied_by_threads, closing(reader), ThreadPoolExecutor(THREADS) as pool:
        compare()
        baselines = [(best(run), run) for run in (copy_by_consumer, partial(drain, copied_by_threads))]
        cpu, baseline = min(baselines, key=lambda each: each[0]["seconds"])
        return {
            "route": "kernels" if decoder.checks_crcs else "host",
            "gpu": best(partial(drain, on_gpu)),
            "cpu_and_copy": cpu,
            "gather_alone": best(lambda: drain(pool.map(gather, range(0, len(ds), batch_size)))),
            "copy_alone": best(copy_alone()),
            "gpu_cold": cold(partial(drain, on_gpu)),
            "cpu_and_copy_cold": cold(baseline),
        }


def _pinned_pool(device, max_idle):
    return BufferPool(2 * max_idle, device.pinned, min_size=0)


def _copy_in(resources, batches):
    """Each batch is a list of pinned buffers. The next one is queued before the last is waited for."""
    device, queued = resources.device, deque()
    with device.visit():
        stream = device.take_stream()
        for buffers in batches:
            work = Work(resources, stream)
            for buffer in buffers:
                work.send_buffer(buffer)
            queued.append((device.mark(stream), work))
            if len(queued) > 1:
                queued[0][0].wait()
                queued.popleft()
        device.mark(stream).wait()
        device.return_stream(stream)


def drain(batches):
    for _ in batches:
        pass


def timed(run):
    wall, cpu = time.perf_counter(), time.process_time()
    run()
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def measure(workload, path, file_size, stand_in):
    """Over the stand-in, the GPU's timing is rehearsed on a small file, and the host is then timed alone."""
    if not stand_in:
        workload.write(path, file_size)
        yield from time_device(workload, path)
        return
    workload.write(path, REHEARSAL_BYTES)
    yield from time_device(replace(workload, batch_size=2), path, REHEARSAL_BYTES // 2, repeats=1)
    if workload.name in HOST_WORKLOADS:
        workload.write(path, file_size)
        yield from time_host(stand_in, workload, path)


def main(lines, file_size):
    stand_in = None
    if os.environ["TFRECORD_TEST_DEVICE"] == STAND_IN:
        from tests.decode.gpu.stand_in import install

        stand_in = install().start()
    with open(lines, "w") as output:
        for name, workload in WORKLOADS.items():
            path = lines.with_name(f"{name}.tfrecord")
            for timing in measure(workload, path, file_size or None, stand_in):
                print(json.dumps(timing), file=output, flush=True)
            path.unlink()
    if faults := stand_in and stand_in.faults():
        sys.exit(faults)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
