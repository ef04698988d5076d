"""A `Ragged` on the device against the same one on the host."""

import pickle
import zlib

import cupy
import numpy as np
import pytest

from tests.decode.gpu.compare import is_on_device, plain
from tests.support import files, wire
from tfrecord import Dataset, Loader, Raw, Sequence, VarLen

pytestmark = pytest.mark.usefixtures("unpooled", "any_compiler")

FEATURES = {
    **{
        dtype: Raw(dtype, (-1,), key="bytes")
        for dtype in ("bool", "float16", "int32", "complex64", "complex128")
    },
    "boxes": VarLen("int64", (-1, 2), key="numbers"),
    "planes": VarLen("int16", (2, -1), key="numbers"),
    "patch": Raw("uint8", "shape"),
    "scalar": Raw("uint8", "absent", key="one"),
    "from the host": Sequence(Raw("uint8", (2,), compression="zlib"), key="steps"),
}


@pytest.fixture
def batches(gpu, tmp_path):
    """Gives the batch of some ids from the GPU, and from the CPU."""

    def example(n):
        shape = n % 4, 1 + n % 3, 2 + n % 2
        return wire.example(
            bytes=wire.strings(bytes((n + at) % 2 for at in range(16 * (n * 7 % 11)))),
            numbers=wire.integers(*range(n, n + n % 3 * 2)),
            patch=wire.strings(bytes(range(np.prod(shape)))),
            shape=wire.integers(*shape),
            one=wire.strings(bytes([n])),
        ) + wire.feature_lists(steps=[wire.strings(zlib.compress(bytes([n, 1])))] * (n % 4))

    ds = Dataset(files.write(tmp_path / "data", map(example, range(8))), FEATURES, optional=["absent"])

    def read(ids=range(8)):
        (batch,) = Loader(ds, 8, device="cuda", sampler=lambda _: ids)
        return batch, ds.read(ids)

    return read


@pytest.mark.parametrize("ids", [range(8), [0]], ids=["some values", "none"])
def test_padding(batches, ids):
    batch, expected = batches(ids)
    for name, ragged in batch.items():
        for length in None, 0, 2, 200:
            padded = ragged.padded(1, length)
            assert is_on_device(padded)
            assert plain(padded) == plain(expected[name].padded(1, length)), (name, length)


@pytest.mark.parametrize(
    "rows", [slice(2, 6), slice(None, None, -3), [5, 5, 0, 7], np.arange(8) % 3 == 1, []], ids=str
)
def test_choosing_rows(batches, rows):
    batch, expected = batches()
    for name, ragged in batch.items():
        chosen = ragged[rows]
        assert all(map(is_on_device, [chosen, chosen.offsets, chosen.lengths, *chosen]))
        assert plain(chosen) == plain(expected[name][rows]), name
        assert plain(chosen.padded(1)) == plain(expected[name][rows].padded(1)), name
        assert chosen.tolist() == expected[name][rows].tolist(), name


def test_arguments_may_be_on_the_gpu_too(batches):
    batch, expected = batches()
    ragged, on_host = batch["boxes"], expected["boxes"]
    for rows in on_host.lengths > 0, np.array([7, 2]):
        assert plain(ragged[cupy.asarray(rows)]) == plain(on_host[rows])
    assert plain(ragged[ragged.lengths[2]]) == plain(on_host[2])
    assert plain(ragged.padded(ragged.values[0, 0], ragged.lengths[1])) == plain(on_host.padded(1, 1))


def test_it_can_be_pickled(batches):
    batch, expected = batches()
    assert plain(batch) == plain(expected)
    copy = pickle.loads(pickle.dumps(batch["boxes"]))
    assert plain([copy, copy.padded()]) == plain([expected["boxes"], expected["boxes"].padded()])


def test_each_takes_one_copy_and_one_launch_and_a_slice_none(stand_in, batches):
    batch, _ = batches()
    stand_in.calls()
    batch["patch"].padded(), batch["patch"][2:5], batch["patch"][::2]
    assert [call.what for call in stand_in.calls() if call.what] == ["in", "pad_rows", "in", "take_rows"]
