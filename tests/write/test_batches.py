"""`write_batch` without features stores what `write` would for each row."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfrecord
from tests.support import files, numbered, wire
from tfrecord import Ragged
from tfrecord.format.encoding import NO_STRINGS
from tfrecord.format.example import serialize
from tfrecord.schema.stand_ins import mark_stand_ins
from tfrecord.write.encoder import Encoder

NO_INTEGERS = np.zeros(0, int)


def encoded(batch):
    return bytes(Encoder().batch(batch))


def tensors_in_order(*axes):
    tensors = np.arange(6).reshape(1, 2, 3) if len(axes) == 3 else np.arange(24).reshape(1, 2, 3, 4)
    return pa.FixedShapeTensorArray.from_numpy_ndarray(tensors.transpose(axes))


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (np.arange(6).reshape(3, 2).T, [[0, 2, 4], [1, 3, 5]]),
        (np.array([0.5, 1], np.float16), [0.5, 1.0]),
        (np.zeros((2, 0), int), [NO_INTEGERS] * 2),
        (np.array([["a"], ["é"]]), ["a", "é"]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (range(2), [0, 1]),
        ([[1, 2], None, []], [[1, 2], None, []]),
        (np.ma.masked_equal([[0, 0], [1, 2]], 0), [None, [1, 2]]),
        (tensors_in_order(0, 2, 1), [[0, 3, 1, 4, 2, 5]]),
        (Ragged(np.arange(8).reshape(4, 2), np.array([1, 1, 3])), [NO_INTEGERS, [2, 3, 4, 5]]),
        (pa.array([0, 1, None, 3], pa.uint8())[1:], [1, None, 3]),
        (pa.array([True, None]), [1, None]),
        (pa.array([None, None]), [None, None]),
        (pa.array(["skipped", "é", None, ""])[1:], ["é", None, ""]),
        (pa.array(["a", None], pa.string_view()), ["a", None]),
        (pa.array([b"ab", None], pa.binary(2)), ["ab", None]),
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", None, "a"]),
        (pa.chunked_array([[[9], [1, 2]], [None, []]])[1:], [[1, 2], None, NO_INTEGERS]),
        (pa.array([[9, 9], None, [1, 2]], pa.list_(pa.float32(), 2))[1:], [None, [1.0, 2.0]]),
        (pa.array([["a", "b"], [], None]), [["a", "b"], NO_STRINGS, None]),
        (pa.array([[[1, 2]], [[3], [4]]]), [[1, 2], [3, 4]]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(2, 1, 2)), [[0, 1], [2, 3]]),
        (pd.Series([2**60 + 1, None], dtype="Int64"), [2**60 + 1, None]),
        (pl.Series([["a"], None]), [["a"], None]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
    ],
)
def test_columns(column, rows):
    expected = [serialize({"a": number, "b": row, "c": "text"}) for number, row in enumerate(rows)]
    batch = {"c": ["text"] * len(rows), "b": column, "a": np.arange(len(rows)), "absent": None}
    assert encoded(batch) == files.framed(expected)


def test_tables():
    frame = pd.DataFrame({"n": [1, 0, 2, 3], "s": ["a", "b", None, "c"]}).query("n > 0")
    table = pa.Table.from_pandas(frame)
    expected = files.framed(map(serialize, [{"n": 1, "s": "a"}, {"n": 2}, {"n": 3, "s": "c"}]))
    for batch in (frame, table, table.to_batches()[0], table.to_reader(2), pl.from_pandas(frame)):
        assert encoded(batch) == expected
    assert encoded(table.slice(0, 0)) == encoded(table.schema.empty_table()) == encoded({}) == b""


@pytest.mark.parametrize(
    ("batch", "error", "words"),
    [
        ({"a": [1], "b": np.zeros(2)}, ValueError, "'a' has 1 and 'b' has 2"),
        ({"a": "text"}, TypeError, "feature 'a': a column is a list"),
        ({"a": np.int64(1)}, TypeError, "feature 'a': a column is a list"),
        ({1: np.zeros(1)}, TypeError, "a key must be a str"),
        ({"a": np.array([1, 2**63], np.uint64)}, ValueError, "feature 'a' in row 1"),
        ({"a": np.array([1j])}, TypeError, "feature 'a' in row 0"),
        ({"a": pa.array([[[1]], [[1], [2, 3]]])}, ValueError, "feature 'a' in row 1: its rows have"),
        ({"a": pa.array([[1], [None]])}, TypeError, "feature 'a' in row 1"),
        (pa.table({"a": pa.array([0], pa.timestamp("s"))}), TypeError, "feature 'a'.*timestamp.*cast it"),
        (pa.table({"a": [{"b": 1}]}), TypeError, "flatten it"),
        (pa.table([[1], [2]], ["a", "a"]), ValueError, "a name of its own"),
        ({"a": tensors_in_order(0, 2, 3, 1)}, ValueError, "feature 'a'.*permutation"),
        ([b"a", "b"], TypeError, "row 1"),
        (b"ab", TypeError, "a batch is"),
    ],
)
def test_bad_batches(batch, error, words):
    with pytest.raises(error, match=words):
        encoded(batch)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loader", ["numpy", "torch"])
def test_a_loaders_batches_are_copied_as_they_are(tmp_path, loader):
    payloads = [
        wire.example(image=wire.strings(b"\xff" * n), label=wire.integers(n), tokens=wire.integers(*range(n)))
        for n in range(5)
    ]
    files.write(tmp_path / "data", payloads)
    specs = {"image": tfrecord.Bytes(), "label": tfrecord.Fixed("uint8"), "tokens": tfrecord.VarLen("int32")}
    pytest.importorskip(loader)
    loader = tfrecord.torch.Loader if loader == "torch" else tfrecord.Loader
    for reading, writing in ((specs, specs), (specs, None), (None, None)):
        with tfrecord.Writer(tmp_path / "copy", features=writing) as writer:
            for batch in loader(tfrecord.Dataset(tmp_path / "data", reading), 2, threads=1):
                writer.write_batch(batch)
        assert (tmp_path / "copy").read_bytes() == files.framed(payloads)


def test_a_named_index_of_pandas_is_a_column():
    frame = pd.DataFrame({"id": [10, 11], "x": [1, 2]})
    assert encoded(frame.set_index("id")) == encoded(frame.set_index(["id", "x"])) == encoded(frame)


def test_rows_that_a_loader_marked_as_stand_ins_are_left_out():
    real = np.array([True, False, True])
    batch = mark_stand_ins({"n": np.arange(3), "s": ["a", "b", "c"]}, real)
    assert encoded({**batch, "n": batch["n"] + 1}) == encoded({"n": [1, 3], "s": ["a", "c"]})
    assert encoded(mark_stand_ins([b"a", b"b", b"c"], real)) == files.framed([b"a", b"c"])


def test_a_complex_number_from_parts_of_any_type():
    for kind in (pa.int64(), pa.float32()):
        pairs = pa.StructArray.from_arrays([pa.array([1], kind), pa.array([2], kind)], ["real", "imag"])
        stored = Encoder({"x": tfrecord.Raw("complex128", ())}).batch({"x": pairs})
        assert bytes(stored) == encoded([{"x": np.complex128(1 + 2j).tobytes()}])


def doubled(batch, _=None):
    return {"n": 2 * batch["n"]}


WAYS_TO_WRITE = {
    "new columns": lambda writer, batch: writer.write_batch(doubled(batch)),
    "in place": lambda writer, batch: batch.update(doubled(batch)) or writer.write_batch(batch),
    "by rows": lambda writer, batch: [writer.write({"n": 2 * n}) for n in batch["n"].tolist()],
    "transformed": tfrecord.Writer.write_batch,
}


@pytest.mark.parametrize("way", WAYS_TO_WRITE)
@pytest.mark.parametrize("tensors", [False, True])
def test_what_is_computed_from_stand_ins_is_refused(tmp_path, way, tensors):
    kind = (pytest.importorskip("torch") and tfrecord.torch.Loader) if tensors else tfrecord.Loader
    ds = tfrecord.Dataset(files.write(tmp_path / "data", wire.numbered(6)), {"n": tfrecord.Fixed("int64")})

    def rewrite(last_batch):
        with tfrecord.Writer(tmp_path / "new") as writer:
            for batch in kind(
                ds, 4, last_batch=last_batch, transform=doubled if way == "transformed" else None
            ):
                WAYS_TO_WRITE[way](writer, batch)
        return tfrecord.Dataset(tmp_path / "new", ds.features).column("n").tolist()

    with pytest.raises(ValueError, match="2 stand-ins among its 4 rows"):
        rewrite("pad")
    assert not (tmp_path / "new").exists()
    assert rewrite("partial") == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("way", ["new columns", "by rows"])
def test_a_mask_that_the_program_ignores_is_refused(tmp_path, way):
    ds = numbered.dataset(tmp_path / "data", 10, exclude=[5])
    with (
        pytest.raises(ValueError, match="1 stand-ins among"),
        tfrecord.Writer(tmp_path / "new") as writer,
    ):
        [WAYS_TO_WRITE[way](writer, batch) for batch in tfrecord.Loader(ds, 4)]
    assert not (tmp_path / "new").exists()


def test_a_program_that_heeds_its_mask_may_write_as_many_records_as_there_are_rows(tmp_path):
    ds = numbered.dataset(tmp_path / "data", 2)
    with tfrecord.Writer(tmp_path / "new") as writer:
        for batch in tfrecord.Loader(ds, 4, last_batch="pad"):
            writer.write_batch({"n": batch["n"][batch["real"]].repeat(2)})
    assert tfrecord.Dataset(tmp_path / "new", ds.features).column("n").tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("count", [9, 1001])  # the longer loop is made in groups
@pytest.mark.parametrize("way", ["new columns", "by rows"])
@pytest.mark.parametrize("features", [numbered.FEATURES, {"n": tfrecord.Fixed("int64")}])
def test_stand_ins_that_are_written_after_their_loop_are_refused(tmp_path, features, way, count):
    ds = tfrecord.Dataset(numbered.write(tmp_path / "data", count), features)

    def predict(rows):
        collected = np.concatenate([batch["n"] for batch in tfrecord.Loader(ds, 4, last_batch="pad")])
        with tfrecord.Writer(tmp_path / "new") as writer:
            WAYS_TO_WRITE[way](writer, {"n": rows(collected)})
        return tfrecord.Dataset(tmp_path / "new", features).column("n").tolist()

    with pytest.raises(ValueError, match="3 stand-ins among its 4 rows") as raised:
        predict(lambda rows: rows)
    assert not (tmp_path / "new").exists()
    assert len(tfrecord.Dataset(str(raised.value).rpartition("kept in ")[2])) == count + 3
    assert predict(lambda rows: rows[:count]) == list(range(0, 2 * count, 2))
    assert predict(lambda rows: np.arange(len(rows))) == list(range(0, 2 * count + 6, 2))
    assert predict(np.zeros_like) == [0] * (count + 3)


def test_a_program_may_trim_a_padded_batch_or_write_something_else(tmp_path):
    ds = tfrecord.Dataset(files.write(tmp_path / "data", wire.numbered(2)), {"n": tfrecord.Fixed("int64")})
    with tfrecord.Writer(tmp_path / "new") as writer:
        for batch in tfrecord.Loader(ds, 4, last_batch="pad"):
            writer.write_batch(batch)
            writer.write_batch({"n": doubled(batch)["n"][:2]})
            writer.write({"n": 7})
        writer.write_batch({"n": [9] * 4})
    assert tfrecord.Dataset(tmp_path / "new", ds.features).column("n").tolist() == [0, 1, 0, 2, 7, 9, 9, 9, 9]
