import pickle
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import example, integers, strings
from tfrecord import Bytes, Ragged, VarLen


@given(
    st.integers(0, 3).flatmap(
        lambda rank: st.lists(st.tuples(*[st.integers(0, 3)] * rank), min_size=1, max_size=5)
    ),
    st.none() | st.integers(0, 4),
)
def test_padding_rows_that_differ_in_any_axes(shapes, length):
    sizes = [int(np.prod(shape)) for shape in shapes]
    ragged = Ragged(np.arange(sum(sizes), dtype=np.int16), np.cumsum([0, *sizes]), shapes)
    shape = list(map(max, zip(*shapes, strict=True)))
    if length is not None:
        shape[:1] = [length]
    expected = np.full((len(shapes), *shape), -1, np.int16)
    for number, row in enumerate(ragged):
        kept = row.reshape(row.shape or (1,))[:length] if shape else row
        expected[(number, *map(slice, kept.shape))] = kept
    assert np.array_equal(ragged.padded(-1, length), expected)


@pytest.mark.parametrize("spec", [VarLen("uint8", key="n"), VarLen("uint8", (1, -1), key="n"), Bytes(b"?")])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (slice(1, 3), [1, 2]),
        (slice(None, None, -2), [3, 1]),
        (slice(4, 9), []),
        ([3, 0, -1], [3, 0, 3]),
        (np.array([True, False, True, False]), [0, 2]),
        ([], []),
    ],
)
def test_a_slice_ids_or_a_mask_give_a_ragged(dataset, spec, rows, expected):
    payloads = [example(n=integers(*[n] * n), x=strings(bytes([n]) * n)) for n in range(3)]
    ragged = dataset(spec, *payloads, example(n=integers(9))).read(range(4))["x"]
    taken = ragged[rows]
    assert isinstance(taken, Ragged)
    assert taken.tolist() == [ragged.tolist()[row] for row in expected]
    assert taken.lengths.tolist() == ragged.lengths[expected].tolist()
    assert taken.offsets[-1] == len(taken.values)


def test_byte_strings_list_as_bytes(dataset):
    ragged = dataset(Bytes(), example(x=strings(b"a\0")), example(x=strings(b"b"))).read([0, 1])["x"]
    assert ragged.tolist() == pickle.loads(pickle.dumps(ragged)).tolist() == [b"a\0", b"b"]
    assert ragged.padded(32).tolist() == [[97, 0], [98, 32]]
    assert bytes(ragged[np.array(1)]) == b"b"
    with pytest.raises(ValueError, match="one bool for each of the 2"):
        ragged[[True]]


@pytest.mark.parametrize(
    ("dtype", "fill"), [("int64", 0.5), ("int64", np.nan), ("uint8", -1), ("bool", 2), ("float16", -1e9)]
)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_fill_that_would_change_is_refused(dtype, fill, library):
    ragged = Ragged(np.ones(1, dtype), np.array([0, 1]))
    if library == "torch":
        pytest.importorskip("torch")
        ragged = import_module("tfrecord.torch.tensors").as_tensors(ragged)
    assert ragged.padded(1.0, 2).tolist() == [[1, 1]]
    with pytest.raises(ValueError, match=f"the fill .* does not fit {dtype}"):
        ragged.padded(fill, 2)


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize(("dtype", "length"), [("u1", 16), ("u1", 5), ("i4", 8), ("i8", 16), ("i8", 18)])
def test_padding_many_short_rows(dtype, length, fill):
    rng = np.random.default_rng(0)
    rows = [rng.integers(8, 100, size).tolist() for size in rng.integers(length + 3, size=60)]
    ragged = Ragged(np.concatenate(rows).astype(dtype), np.cumsum([0, *map(len, rows)]))
    assert ragged.padded(fill, length).tolist() == [(row + [fill] * length)[:length] for row in rows]
