import pickle
import threading
from collections import UserDict, namedtuple

import numpy as np
import pytest

import tfrecord
from tests.support import numbered
from tfrecord import Bytes, Dataset, Fixed, List, Mask, Ragged, Raw, Text, VarLen

torch = pytest.importorskip("torch")

FEATURES = {
    "n": Fixed("int64"),
    "real": Mask(),
    "half": Fixed("float16", (2,), default=1),
    "tokens": VarLen("int32"),
    "wide": VarLen("uint16", key="tokens"),
    "boxes": VarLen("float32", (-1, 2)),
    "none": VarLen("int64"),
    "grid": Raw("uint8", "shape"),
    "name": Bytes(),
    "text": Text(key="name"),
    "names": List(Bytes(), key="name"),
}
RAGGED = ["tokens", "wide", "boxes", "none", "grid", "name"]
UNSIGNED = ["uint16", "uint32", "uint64"]


def record(n):
    shape = [1 + n % 2, 1 + n % 3]
    return {
        "tokens": np.arange(n % 4) * 30_000,
        "boxes": np.arange(2.0 * (n % 3)) + n,
        "grid": bytes(range(n, n + shape[0] * shape[1])),
        "shape": shape,
        "name": "x" * n,
    }


@pytest.fixture
def ds(tmp_path):
    return Dataset(numbered.write(tmp_path, 6, fill=record), FEATURES, optional=["none", "half"])


def first(ds, **options):
    return next(iter(tfrecord.torch.Loader(ds, 6, **options)))


def check_same(tensor, array):
    assert isinstance(tensor, torch.Tensor)
    np.testing.assert_array_equal(tensor.numpy(force=True), array, strict=True)


def check_ragged(ours, plain):
    assert isinstance(ours, Ragged)
    assert (len(ours), ours.tolist()) == (len(plain), plain.tolist())
    for name in ("values", "offsets", "lengths"):
        check_same(getattr(ours, name), getattr(plain, name))
    for arguments in ((), (7,), (7, 0), (7, 2), (7, 9))[: 5 if len(plain) else 1]:
        check_same(ours.padded(*arguments), plain.padded(*arguments))
    for number, (row, expected) in enumerate(zip(ours, plain, strict=True)):
        check_same(row, expected)
        check_same(ours[torch.tensor(number)], expected)


def check_batch(batch, plain):
    for name in ("n", "real", "half"):
        check_same(batch[name], plain[name])
    for name in RAGGED:
        check_ragged(batch[name], plain[name])
        for rows in (slice(1, 4), slice(0), [5, 0, 5], batch["n"] % 2 == 0):
            check_ragged(batch[name][rows], plain[name][rows.cpu() if torch.is_tensor(rows) else rows])
    assert batch["text"] == plain["text"]
    check_same(batch["names"][3][0], plain["names"][3][0])


@pytest.mark.filterwarnings("error")
def test_every_output_is_what_a_plain_loader_gives(ds):
    batch, plain = first(ds), ds.read(range(6))
    check_batch(batch, plain)
    for name in ("tokens", "grid", "name"):
        check_ragged(pickle.loads(pickle.dumps(batch[name])), plain[name])


class AsOnCuda(torch.utils._python_dispatch.TorchDispatchMode):
    """Refuses what PyTorch may lack on CUDA: any use of a wide unsigned type but a view, a copy or a fill."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        leaves = torch.utils._pytree.tree_leaves(arguments)
        if {getattr(leaf, "dtype", None) for leaf in leaves} & {torch.uint16, torch.uint32, torch.uint64}:
            assert operator.is_view or operator.__name__.startswith(("copy_", "_to_copy", "new_full")), (
                operator
            )
        return operator(*arguments, **options or {})


def check_unsigned(dtype, device):
    from tfrecord.torch.tensors import as_tensors

    top = int(np.iinfo(dtype).max)
    values, offsets = np.array([top, 1, 2, top - 1, 4, 5], dtype), np.array([0, 2, 2, 6])
    for plain in Ragged(values, offsets), Ragged(values, offsets, [(1, 2), (0, 1), (2, 2)]):
        ours = as_tensors(plain).to(device)
        with AsOnCuda():
            chosen = ours[[2, 0]]
            padded = chosen._padded_by_torch(top, plain[[2, 0]].padded().shape)
        check_same(chosen.values, plain[[2, 0]].values)
        check_same(padded, plain[[2, 0]].padded(top))


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_rows_are_chosen_and_padded_by_what_cuda_has(dtype):
    check_unsigned(dtype, "cpu")


def test_a_gradient_passes_through_chosen_and_padded_rows():
    from tfrecord.torch.tensors import TensorRagged

    values = torch.ones(5, requires_grad=True)
    TensorRagged(values, np.array([0, 2, 3, 5]))[[2, 0, 2]].padded().sum().backward()
    assert values.grad.tolist() == [1, 1, 0, 2, 2]


def test_padding_on_a_device_gives_the_same(ds, monkeypatch):
    from tfrecord.torch.tensors import TensorRagged

    monkeypatch.setattr(TensorRagged, "_padded", TensorRagged._padded_by_torch)
    moved = {name: each.to("cpu") if name in RAGGED else each for name, each in first(ds).items()}
    check_batch(moved, ds.read(range(6)))


def test_a_ragged_moves(ds):
    """To PyTorch's device that has shapes but no values, so anything that waited for one would fail."""
    plain = ds.read(range(6))
    for name in RAGGED:
        ragged = first(ds)[name].to("meta", non_blocking=True)
        parts = (
            ragged.values,
            ragged.offsets,
            ragged.lengths,
            ragged.padded(),
            ragged[2],
            ragged[[3, 1]].values,
        )
        assert {part.device.type for part in parts} == {"meta"}
        assert ragged.padded(length=2).shape == plain[name].padded(length=2).shape
    halved = first(ds)["boxes"].to(torch.bfloat16)
    assert (halved.padded().dtype, halved.offsets.dtype) == (torch.bfloat16, torch.int64)
    assert halved.padded().tolist() == plain["boxes"].padded().tolist()


def test_payloads_stay_bytes(tmp_path):
    ds = Dataset(numbered.write(tmp_path, 6))
    assert first(ds) == list(ds)


@pytest.mark.filterwarnings("error")
def test_a_transform_takes_arrays_and_its_result_becomes_tensors(ds):
    Pair = namedtuple("Pair", "left right")
    arrays, own = [], torch.ones(2)

    def transform(batch, _):
        arrays.append(n := batch["n"])
        awkward = [n[::-1], np.broadcast_to(n, (2, 6)), n.astype(">i4"), n.sum()]
        return UserDict(pair=Pair(n, own), awkward=awkward), ("name", np.array(["a"]), None, batch["tokens"])

    inputs, (name, strings, nothing, tokens) = first(ds, transform=transform)
    assert (type(inputs), type(inputs["pair"])) == (UserDict, Pair)
    assert inputs["pair"].left.data_ptr() == arrays[0].ctypes.data
    assert inputs["pair"].right is own
    n = np.arange(6)
    for tensor, array in zip(inputs["awkward"], [n[::-1], [n, n], n.astype("i4"), n.sum()], strict=True):
        check_same(tensor, np.array(array))
    assert (name, strings.tolist(), nothing) == ("name", ["a"], None)
    check_ragged(tokens, ds.column("tokens"))


def test_pinning_without_cuda_warns_once_and_goes_on(ds, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    loader = tfrecord.torch.Loader(ds, 6, pin_memory=True)
    with pytest.warns(UserWarning, match="no CUDA device") as caught:
        batches = [*loader, *loader]
    assert [each.filename for each in caught] == [__file__]
    check_batch(batches[1], ds.read(range(6)))


def test_pinning_takes_place_on_the_loaders_threads_for_the_loops_gpu(ds, monkeypatch):
    """PyTorch's calls are replaced, since its build here has no CUDA."""
    devices, copies = {}, []

    def pin_memory(tensor):
        assert devices[threading.current_thread()] == 3
        copies.append(tensor.clone())
        return copies[-1]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda n: devices.update({threading.current_thread(): n}))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    batch = first(ds, pin_memory=True, transform=lambda batch, _: {**batch, "more": batch["n"] + 1})
    assert threading.current_thread() not in devices
    for tensor in (batch["n"], batch["more"], batch["names"][1][0], *(batch[name].values for name in RAGGED)):
        assert any(tensor is copy for copy in copies)
    check_batch(batch, ds.read(range(6)))


def test_a_gpu_loader_needs_a_pytorch_with_cuda(ds, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(ValueError, match="has no CUDA"):
        tfrecord.torch.Loader(ds, 6, device=torch.device("cuda", 0))


def test_a_gpus_outputs_are_offered_through_dlpack_on_the_loops_thread(stand_in, ds, monkeypatch):
    """PyTorch's side is replaced by a copy to the host, since its build here has no CUDA."""
    threads = []

    def from_dlpack(array):
        array.__dlpack__(stream=1)
        threads.append(threading.current_thread())
        return torch.from_numpy(array.get())

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    check_batch(first(ds, device="cuda", host=["half"], pin_memory=True), ds.read(range(6)))
    assert threads == [threading.current_thread()] * 7


def test_on_a_real_gpu(real_gpu, ds):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    on_gpu, pinned = first(ds, device="cuda"), first(ds, pin_memory=True)
    assert on_gpu["n"].is_cuda
    assert on_gpu["tokens"].padded().is_cuda
    assert pinned["n"].is_pinned()
    assert pinned["tokens"].values.is_pinned()
    for batch in (on_gpu, pinned):
        check_batch(batch, ds.read(range(6)))
    for dtype in UNSIGNED:
        check_unsigned(dtype, "cuda")
