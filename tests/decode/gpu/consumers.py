"""Training loops at their most awkward. The tests run them as they are, and again with bugs planted."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cupy
import cupyx
import numpy as np
import pytest

import tfrecord
from tests.support import files, wire
from tfrecord import Bytes, Dataset, Fixed, Loader, Mask, RecordId, VarLen

RECORDS, BATCH = 96, 4
FEATURES = {"n": Fixed("int64"), "tokens": VarLen("int64"), "name": Bytes(), "id": RecordId(), "real": Mask()}
DAWDLE = 'extern "C" __global__ void dawdle() { for (long long t = clock64(); clock64() - t < 20000000;); }'

# What a loop may take from a batch, of each kind of memory.
OUTPUTS = {
    "decoded": lambda batch: batch["n"],
    "copied": lambda batch: batch["id"],
    "a view": lambda batch: batch["tokens"][1:3].values[1:],
    "offsets": lambda batch: batch["tokens"].offsets,
    "padded": lambda batch: batch["tokens"].padded(-1, 2),
    "rows": lambda batch: batch["tokens"][[2, 0, 1]].values,
}


def dataset(folder, features=FEATURES, records=RECORDS):
    payloads = [
        wire.example(n=wire.integers(n), tokens=wire.integers(*[n] * (n % 3)), name=wire.strings(b"%d" % n))
        for n in range(records)
    ]
    return Dataset(
        files.write(folder / "data", payloads), features, optional={"flag", "half", "empty"} & set(features)
    )


class SlowReader:
    """Reads arrays as a kernel does: later, by address, keeping nothing alive."""

    def __init__(self, gpu, stream):
        gc.collect()  # or freeing another test's memory would make the device catch up
        self.stream, self._sizes = stream, []
        self._seen = cupyx.zeros_pinned((RECORDS, 16), np.int64)
        self._dawdle = None if gpu else cupy.RawKernel(DAWDLE, "dawdle")  # the stand-in is always late

    def dawdle(self):
        if self._dawdle:
            self._dawdle((1,), (1,), (), stream=self.stream)

    def read(self, array):
        self.dawdle()
        array.data.copy_to_host_async(self._seen[len(self._sizes)].ctypes.data, array.nbytes, self.stream)
        self._sizes.append(array.size)

    def seen(self):
        self.stream.synchronize()
        return [row[:size].tolist() for row, size in zip(self._seen, self._sizes, strict=False)]


def check_dropped_batches(ds, reader, read, output=OUTPUTS["decoded"]):
    """The loop drops each batch at once, and never waits for its stream."""
    with Loader(ds, BATCH, device="cuda", threads=1, prefetch=0) as loader:
        for batch in loader:
            read(output(batch))
        seen = reader.seen()
    assert seen == [output(batch).ravel().tolist() for batch in Loader(ds, BATCH)], "a batch was overwritten"


def check_cupys_current_stream(gpu, ds, output=OUTPUTS["decoded"]):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        reader = SlowReader(gpu, stream)
        check_dropped_batches(ds, reader, reader.read, output)


def check_a_stream_that_nobody_names(gpu, ds, output=OUTPUTS["decoded"]):
    """As in JAX, or under a stream that the loop's body switches to."""
    reader = SlowReader(gpu, cupy.cuda.Stream(non_blocking=True))

    def read(array):
        reader.stream.wait_event(cupy.cuda.Stream.null.record())  # on which `padded()` makes its result
        reader.read(array)

    check_dropped_batches(ds, reader, read, output)


def check_a_copy_from_the_host(gpu, ds):
    """Byte strings view pinned memory, so a copy such as PyTorch's `non_blocking` one reads them late."""
    reader, on_device = SlowReader(gpu, cupy.cuda.Stream(non_blocking=True)), cupy.empty(RECORDS, np.uint16)
    with Loader(ds, BATCH, device="cuda", threads=1, prefetch=0) as loader:
        for number, name in enumerate(name for batch in loader for name in batch["name"]):
            reader.dawdle()
            on_device[number:].data.copy_from_host_async(name.ctypes.data, len(name), reader.stream)
        reader.stream.synchronize()
    assert on_device.get()[10:].tobytes() == b"".join(b"%d" % n for n in range(10, RECORDS)), "overwritten"


def check_loops_that_are_left(gpu, ds):
    """Work that was queued and never waited for would write into the batches of the next loop."""
    with Loader(ds, BATCH, device="cuda", threads=1, prefetch=3) as loader:
        decoder = loader.__tfrecord__().decoder
        with closing(ds.__tfrecord__().reader(decoder)) as reader:
            decoder.submit([reader.gather(np.arange(50, 50 + BATCH))])
        kept = [next(iter(loader)) for _ in range(3)]
        cupy.cuda.runtime.deviceSynchronize()
        assert [batch["n"].tolist() for batch in kept] == [list(range(BATCH))] * 3, "overwritten"


def pipeline(loader, depth=2, device_id=0, outputs=dict.values):
    dali = pytest.importorskip("nvidia.dali")
    with dali.Pipeline(loader.__tfrecord__().batch_size, 2, device_id, prefetch_queue_depth=depth) as pipe:
        pipe.set_outputs(*outputs(tfrecord.dali.external_source(loader)))
    return pipe


def check_dalis_copies(ds, depth):
    """DALI copies a batch long after the loader has dropped it."""
    pipe = pipeline(Loader(ds, BATCH, device="cuda:0", threads=1, prefetch=0), depth)
    for _ in range(2):
        kept = [pipe.run() for _ in range(RECORDS // BATCH)]
        with pytest.raises(StopIteration):
            pipe.run()
        pipe.reset()
        rows = [
            [np.array(sample).tolist() for sample in samples]
            for outputs in kept
            for samples in zip(*(output.as_cpu() for output in outputs), strict=True)
        ]
        assert rows == [[n, [n] * (n % 3), list(b"%d" % n), n, True] for n in range(RECORDS)], "overwritten"


def check_only_gpu_1_is_used(stand_in, use):
    """`use` runs on a thread that has no context, as a rank's main thread has none at first."""

    def on_a_new_thread():
        use()
        gc.collect()

    gc.collect()
    stand_in.calls()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_new_thread).result()
    calls = stand_in.calls()
    assert any(call.name == "cuLaunchKernel" for call in calls)
    assert not [call for call in calls if call.device != 1], "a context on another GPU"


def use_gpu_1(ds):
    with Loader(ds, 32, device="cuda:1", threads=2) as loader:
        arrays = [output(batch) for batch in loader for output in OUTPUTS.values()]
        assert next(iter(loader))["tokens"].tolist()[:3] == [[], [1], [2, 2]]
    assert {array.device.id for array in arrays} == {1}
    for array in arrays:
        array.__dlpack__(stream=1)
    assert cupy.cuda.runtime.getDevice() == 0, "the caller's device has changed"
