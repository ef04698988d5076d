"""Without a spec, a value that would not read back as it was is refused."""

import numpy as np
import pandas as pd
import pytest

import tfrecord
from tfrecord import Ragged
from tfrecord.write.encoder import Encoder

JPEG = np.frombuffer(b"\xff\xd8\xff", np.uint8)
MASKED = np.ma.masked_equal([1, -9999], -9999)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (JPEG, "features=ds.features"),
        ([JPEG, JPEG], "uint8"),
        ([[JPEG[::2]]], "uint8"),
        (1.7e9 + 1, "would change"),
        (np.array([2.0**24 + 1]), "would change"),
        ([0.5, 2**60 + 1], "would change"),
        ([[2**60 + 1], [0.5]], "would change"),
        (1e39, "would change"),
        (1e-60, "become zero"),
        (MASKED, "masked"),
        ([MASKED, MASKED], "masked"),
        ([1.0, np.ma.masked], "masked"),
    ],
)
def test_a_value_that_would_change_is_refused_each_time(tmp_path, value, words):
    with tfrecord.Writer(tmp_path / "data") as writer:
        for _ in range(2):
            with pytest.raises(ValueError, match=f"feature 'a': .*{words}"):
                writer.write({"a": value})
            for batch in ({"a": [None, value]}, [b"", {"a": value}]):
                with pytest.raises(ValueError, match=f"feature 'a' in row 1: .*{words}"):
                    writer.write_batch(batch)
    assert (tmp_path / "data").read_bytes() == b""


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        ({"a": np.ones((1, 2), np.uint8)}, "uint8"),
        ({"a": Ragged(np.ones(2, np.uint8), np.array([0, 2]))}, "uint8"),
        (pd.DataFrame({"a": [123456789, None]}), r"Fixed\('int64'\)"),
    ],
)
def test_so_is_a_column_of_them(batch, words):
    with pytest.raises(ValueError, match=f"feature 'a': .*{words}"):
        Encoder().batch(batch)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (
            [0.1, 2.0**24 - 0.4, 2.0**60, np.inf, 1e-40],
            "float32",
            np.float32([0.1, 2**24, 2**60, np.inf, 1e-40]),
        ),
        ([1, [], None, True, JPEG[0], np.array(3, np.uint8), np.ma.array([4])], "int64", [1, 1, 255, 3, 4]),
        ([0.5, 0, np.array([1, 2**40])], "float32", [0.5, 0, 1, 2**40]),
    ],
)
def test_sound_values_are_stored(tmp_path, values, dtype, expected):
    with tfrecord.Writer(tmp_path / "data") as writer:
        for value in values:
            writer.write({"a": value})
    ds = tfrecord.Dataset(tmp_path / "data", {"a": tfrecord.VarLen(dtype)})
    assert ds.column("a").values.tolist() == list(expected)


def test_integers_among_the_floats_of_a_batch_become_floats():
    floats = bytes(Encoder().batch({"a": [0.0, 0.5]}))
    assert bytes(Encoder().batch({"a": [0, 0.5]})) == bytes(Encoder().batch([{"a": 0}, {"a": 0.5}])) == floats
    with pytest.raises(ValueError, match=r"'a' in row 0: .*int64_list, and another record has float_list"):
        Encoder().batch({"a": [123456789, 0.5]})


@pytest.mark.parametrize(("first", "second"), [(1, 0.5), (0.5, 123456789), (1, "a"), ("a", 0.5)])
def test_a_second_kind_is_refused(first, second):
    encoder = Encoder()
    encoder.record({"a": first})
    for batch in ([{"a": second}], {"a": np.array([second])}, {"a": [first, second]}):
        with pytest.raises(ValueError, match=r"feature 'a'.*no spec could read both"):
            encoder.batch(batch)


def test_a_refused_call_leaves_no_kind_behind():
    encoder = Encoder()
    with pytest.raises(ValueError, match="uint8"):
        encoder.batch([{"a": 1}, b"", {"b": JPEG}])
    assert bytes(encoder.record({"a": "text"})) == bytes(Encoder().record({"a": "text"}))
