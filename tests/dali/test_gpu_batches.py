"""The hand-off of GPU batches, through real pipelines."""

import re
from collections import Counter
from itertools import islice

import cupy
import numpy as np
import pytest

from tests.dali.pipelines import EXECUTORS, epoch, exactly, passing
from tests.decode.gpu import consumers
from tests.decode.gpu.consumers import BATCH, RECORDS, SlowReader, pipeline
from tfrecord import Fixed, Hash, Loader, Mask, Raw, Sequence, VarLen
from tfrecord.dali import Iterator

FEATURES = {
    **consumers.FEATURES,
    "flag": Fixed("bool", default=True),
    "half": Fixed("float16", (2, 3), 0.5),
    "hash": Hash(100, key="name"),
    "columns": VarLen("int16", (1, -1), key="tokens"),
    "same length": VarLen("uint16", (-1, 1), key="n"),
    "digits": Raw("int8", (-1,), key="name"),
    "empty": Sequence(Fixed("float32", (2,))),
}


@pytest.fixture
def ds(tmp_path):
    return consumers.dataset(tmp_path)


@pytest.fixture
def torch(gpu, monkeypatch):
    """PyTorch cannot use the stand-in, so there CuPy takes what is on the GPU."""
    torch = pytest.importorskip("torch")
    if not gpu and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def from_dlpack(source, on_host=torch.from_dlpack):
        return cupy.from_dlpack(source) if hasattr(source, "__cuda_array_interface__") else on_host(source)

    if gpu:
        monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    return torch


def on_host(outputs):
    return [(output.dtype, exactly(output.as_cpu())) for output in outputs]


@EXECUTORS
def test_samples_and_their_types_are_those_of_a_cpu_loader(gpu, tmp_path, executor):
    ds = consumers.dataset(tmp_path, FEATURES, 13)
    pipe = passing(Loader(ds, BATCH, device="cuda:0", host=["id"]), BATCH, device_id=0, **executor)
    assert epoch(pipe, on_host) == epoch(passing(Loader(ds, BATCH), BATCH), on_host)
    kinds = [type(output).__name__ for output in pipe.run()]
    assert [name for name, kind in zip(FEATURES, kinds, strict=True) if "CPU" in kind] == ["name", "id"]


@pytest.mark.parametrize("depth", [1, 7])
def test_a_batch_is_not_reused_before_dali_has_copied_it(gpu, any_driver, ds, depth):
    consumers.check_dalis_copies(ds, depth)


def test_dali_never_waits_for_the_default_stream(stand_in, ds):
    with Loader(ds, BATCH, device="cuda:0") as other:
        training, pipe = (
            SlowReader(stand_in, cupy.cuda.Stream.null),
            pipeline(Loader(ds, BATCH, device="cuda:0")),
        )
        training.read(next(iter(other))["n"])
        assert len(epoch(pipe, on_host)) == RECORDS // BATCH
        assert not training.stream.done


def test_dalis_calls_do_not_grow_with_the_rows(stand_in, tmp_path):
    def copies(rows):
        ds = consumers.dataset(tmp_path, FEATURES, rows)
        pipe = pipeline(Loader(ds, rows, device="cuda:0"), depth=1)
        stand_in.calls()
        pipe.run()
        return Counter(
            call.name for call in stand_in.calls() if re.search("(?i)co?py|launch|wait", call.name)
        )

    assert copies(12) == copies(300)


@pytest.mark.parametrize("device_id", [0, None])
def test_a_pipeline_on_another_gpu_is_refused(stand_in, ds, device_id):
    with pytest.raises(ValueError, match="cuda:1, but the pipeline has device_id=0; give it device_id=1"):
        pipeline(Loader(ds, BATCH, device="cuda:1"), device_id=device_id).run()


def test_no_context_is_opened_on_another_gpu(stand_in, new_devices, ds):
    def use():
        pipe = pipeline(Loader(ds, 32, device="cuda:1"), device_id=1)
        assert [outputs[0].device_id() for outputs in epoch(pipe, list)] == [1] * 3

    consumers.check_only_gpu_1_is_used(stand_in, use)


def test_the_iterator_takes_a_pinned_output(torch, ds):
    pipe = pipeline(Loader(ds, BATCH), outputs=lambda row: [row["n"], row["n"].gpu(), row["n"].gpu().cpu()])
    batches = list(Iterator(pipe, ["host", "gpu", "back"]))
    assert [batches[0][name].device for name in ("host", "back")] == [torch.device("cpu")] * 2
    for name in batches[0]:
        assert [n for batch in batches for n in batch[name].tolist()] == list(range(RECORDS))


def test_the_iterator_takes_whole_batches_from_the_gpu(torch, tmp_path):
    ds = consumers.dataset(tmp_path, {"n": Fixed("int64"), "real": Mask()}, 10)
    pipe = passing(Loader(ds, BATCH, device="cuda:0", last_batch="pad"), 1, whole_batch=True, device_id=0)
    batches = list(Iterator(pipe, ["n", "real"]))
    assert hasattr(batches[0]["n"], "__cuda_array_interface__")
    numbers, real = (np.concatenate([batch[name].tolist() for batch in batches]) for name in ("n", "real"))
    assert numbers[real].tolist() == list(range(10))


def test_the_iterator_resumes_in_the_middle_of_a_submission(torch, tmp_path):
    ds = consumers.dataset(tmp_path, {"n": Fixed("int64")}, 40)
    first, second = (
        Iterator(pipeline(Loader(ds, BATCH, device="cuda:0", shuffle=True, seed=0)), "n") for _ in range(2)
    )
    seen = [batch["n"].tolist() for batch in islice(first, 2)]
    second.load_state_dict(first.state_dict())
    seen += [batch["n"].tolist() for batch in second]
    assert seen == [batch["n"].tolist() for batch in Loader(ds, BATCH, shuffle=True, seed=0)]
