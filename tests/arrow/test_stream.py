"""Data sets as streams: which records come, inferred columns, and the libraries that read them."""

import pickle
import sys
import tracemalloc
import zlib

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord
from tests.support import files
from tests.support.wire import example, feature_lists, floats, integers, numbered, strings
from tfrecord import Bytes, Dataset, Fixed, Raw, RecordId, Text, VarLen
from tfrecord.arrow import inference, stream
from tfrecord.base.buffers import BufferPool

ROWS = [
    {"box": [0.5, 1.0], "id": 2**60 + 1, "image": b"\xff", "name": "é", "tags": ["a", "b"], "tokens": [1]},
    {"box": None, "id": None, "image": None, "name": None, "tags": None, "tokens": None},
    {"box": [2.0, 3.0], "id": 3, "image": b"", "name": "", "tags": [], "tokens": []},
]
SPECS = {
    "box": Fixed("float32", 2),
    "id": Fixed("int64"),
    "image": Bytes(),
    "name": Text(),
    "tags": tfrecord.List(Text()),
    "tokens": VarLen("int32"),
}


@pytest.fixture(params=[SPECS, None], ids=["specs", "inferred"])
def ds(request, tmp_path):
    with tfrecord.Writer(tmp_path / "data", features=SPECS) as writer:
        writer.write_batch(ROWS)
    return Dataset(tmp_path / "data", request.param)


def test_pandas(ds):
    frame = ds.to_arrow().read_pandas(types_mapper=pd.ArrowDtype)
    assert (frame["id"].tolist(), frame["tokens"][0]) == ([2**60 + 1, pd.NA, 3], [1])
    frame = pd.DataFrame.from_arrow(ds)
    assert frame["id"].tolist() == [2**60 + 1, pd.NA, 3]
    assert (frame["name"] == "é").tolist() == [True, False, False]
    assert frame.isna().all(axis=1).tolist() == [False, True, False]


def test_polars(ds):
    assert pl.DataFrame(ds).to_dicts() == ROWS


def test_duckdb(ds):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        for _ in range(2):
            assert db.sql("select count(*), max(id), sum(len(tags)) from ds").fetchall() == [
                (3, 2**60 + 1, 2)
            ]
        assert pa.table(db.sql("from ds")).to_pylist() == ROWS


def test_to_parquet_and_back(ds, tmp_path):
    pq.write_table(pa.table(ds), tmp_path / "parquet")
    with tfrecord.Writer(tmp_path / "copy") as writer:
        for batch in pq.ParquetFile(tmp_path / "parquet").iter_batches(2):
            writer.write_batch(batch)
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "data").read_bytes()


def test_selections_and_mixes(tmp_path):
    def source(key, numbers):
        path = files.write(tmp_path / key, [example({key: integers(n)}) if n else b"" for n in numbers])
        return Dataset(path, {"n": Fixed("int64", key=key), "id": RecordId()})

    a, b = source("a", [1, 0, 3]), source("b", [4, 5])
    assert pa.table(a.select([2, 1, 2])).to_pydict() == {"n": [3, None, 3], "id": [0, 1, 2]}
    both = tfrecord.mix([a, b[1:], a]).select([3, 0, 5, 3, 6])
    assert pa.table(both).to_pydict() == {"n": [5, 1, None, 5, 3], "id": [0, 1, 2, 3, 4]}
    assert (pa.table(both[:0]).num_rows, both[:0].to_arrow().schema) == (0, a.to_arrow().schema)
    raw = tfrecord.mix([Dataset(tmp_path / "a")[:1], Dataset(tmp_path / "b")])
    assert pa.table(raw).to_pydict() == {"a": [1, None, None], "b": [None, 4, 5]}
    assert pa.table(raw[1:]).to_pydict() == {"a": [None, None], "b": [4, 5]}

    files.write(tmp_path / "c", [example(c=floats(1))])
    wrong = Dataset(tmp_path / "c", {**a.features, "n": Fixed("int64", key="c")})
    with pytest.raises(tfrecord.FeatureError, match=r"c: record 0.*float_list"):
        tfrecord.mix([a, wrong]).to_arrow().read_all()


@pytest.mark.parametrize("features", [{"n": Fixed("int64")}, None])
def test_omitted_records_are_left_out_and_damage_is_raised(tmp_path, features):
    data = bytearray(files.framed(numbered(6)))
    data[files.boundaries(numbered(6))[3] - 5] ^= 1
    (tmp_path / "data").write_bytes(data)
    ds = Dataset(tmp_path / "data", features, on_damage="skip", exclude=[4])
    assert (pa.table(ds)["n"].to_pylist(), [each.record for each in ds.damage]) == ([0, 1, 3, 5], [2])
    with pytest.raises(tfrecord.DamageError, match="record 2"):
        Dataset(tmp_path / "data", features).to_arrow().read_all()
    with pytest.raises(Exception, match="record 2"):
        pl.DataFrame(Dataset(tmp_path / "data", features))


def test_inferred_columns(tmp_path):
    payloads = [
        example(both=integers(1), raw=strings(b"\1\0"))
        + feature_lists(both=[floats(1)], words=[strings(b"a", b"b")], gaps=[integers(1), b""]),
        example(pair=integers(1, 2)),
    ]
    assert pa.table(Dataset(files.write(tmp_path / "data", payloads))).to_pydict() == {
        "both": [1, None],
        "pair": [None, [1, 2]],
        "raw": [b"\1\0", None],
        "both/steps": [[1.0], None],
        "gaps": [[[1], []], None],
        "words": [[["a", "b"]], None],
    }
    assert pa.table(Dataset(files.write(tmp_path / "other", [b"\xff"]))).to_pydict() == {"payload": [b"\xff"]}
    assert pa.table(Dataset(files.write(tmp_path / "empty", []))).shape == (0, 0)


@pytest.fixture
def rare(tmp_path, monkeypatch):
    """Records of which only one, outside the sample, has anything unusual."""
    monkeypatch.setattr(inference, "SAMPLE_RECORDS", 3)
    usual = {"n": integers(1), "tags": integers(1), "text": strings(b"a"), "void": b""}

    def rare(steps=b"", **unusual):
        payloads = [example(usual)] * 100
        payloads[7] = example({**usual, **unusual}) + steps
        return Dataset(files.write(tmp_path / "data", payloads))

    return rare


def test_the_columns_of_a_small_set_hold_all_its_values(rare):
    steps = feature_lists(steps=[floats(2)])
    table = pa.table(rare(steps, n=b"", tags=integers(1, 2), text=strings(b"\xff"), note=strings(b"b")))
    unusual = {"n": None, "note": "b", "tags": [1, 2], "text": b"\xff", "void": None, "steps": [2]}
    assert table.slice(7, 1).to_pylist() == [unusual]
    assert table.to_pandas()["n"].dtype == "Int64"


@pytest.mark.parametrize(
    ("unusual", "problem"),
    [
        ({"fraud": integers(1)}, "it has the key 'fraud'"),
        ({"steps": feature_lists(more=[floats(1)])}, "it has the key 'more'"),
        ({"tags": integers(1, 2)}, "feature 'tags' has 2 values"),
    ],
)
def test_in_a_large_set_what_the_sample_missed_is_an_error(rare, monkeypatch, unusual, problem):
    monkeypatch.setattr(inference, "MAX_SURVEYED", 0)
    ds = rare(**unusual)
    assert pa.table(ds[:7]).num_rows == 7
    with pytest.raises(tfrecord.FeatureError, match=f"record 7 .*{problem}"):
        ds.to_arrow().read_all()


def test_a_key_of_two_kinds_is_refused(rare):
    with pytest.raises(
        ValueError, match="no spec reads 'n', which is stored as float_list and as int64_list"
    ):
        rare(n=floats(1)).to_arrow()


def test_only_the_columns_that_are_named_are_decoded(ds, rare):
    assert ds.to_arrow(["name", "id"]).read_all() == pa.table(ds).select(["name", "id"])
    for columns, problem in (
        (["nme"], "no column 'nme', and the nearest is 'name'"),
        ("id", "a list"),
        ([], "one or more"),
    ):
        with pytest.raises(ValueError, match=problem):
            ds.to_arrow(columns)
    assert rare(n=floats(1)).to_arrow(["tags"]).read_all().shape == (100, 1)


def test_a_column_is_the_same_whichever_others_are_named(rare, tmp_path, monkeypatch):
    steps = feature_lists(n=[floats(2)], more=[strings(b"a")])
    unusual = {"n": integers(2**60), "text": strings(b"\xff"), "note": strings(b"b"), "n/steps": integers(1)}
    whole, surveyed, survey = pa.table(rare(steps, **unusual)), set(), inference.survey
    monkeypatch.setattr(inference, "survey", lambda *given: surveyed.update(found := survey(*given)) or found)
    for name in whole.column_names:
        surveyed.clear()
        table = Dataset(tmp_path / "data").to_arrow([name]).read_all()
        assert table.equals(whole.select([name]))
        assert table.to_pandas()[name].dtype == whole.to_pandas()[name].dtype
        assert all(name.startswith(key) for key in surveyed)
    assert "n/steps/steps" in whole.column_names
    with pytest.raises(ValueError, match="no column 'payload'"):
        Dataset(tmp_path / "data").to_arrow(["payload"])


def test_every_selection_has_the_schema_of_its_dataset(ds):
    schema = ds.to_arrow().schema
    for part in (ds[:0], ds[1:2], pickle.loads(pickle.dumps(ds[2:])), tfrecord.mix([ds[1:2], ds[1:2]])):
        assert part.to_arrow().schema.equals(schema, check_metadata=True)


def test_a_misspelt_key_is_refused(tmp_path):
    with pytest.raises(tfrecord.FeatureError, match="nearest stored key is 'filler'"):
        Dataset(files.write(tmp_path / "data", numbered(2)), {"filer": Bytes()}).to_arrow().read_all()


def test_a_batch_is_bounded_by_what_it_inflates_to(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_CLAIMED", 3000)
    path = files.write(tmp_path / "data", [example(x=strings(zlib.compress(bytes(1000)))), b""] * 8)
    batches = list(Dataset(path, {"x": Raw("uint8", -1, compression="zlib")}).to_arrow())
    assert [batch.num_rows for batch in batches] == [4] * 4


def test_columns_view_the_decoders_buffers_which_are_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "PART_SIZE", 1 << 17)
    blocks, take_array = [], BufferPool.take_array

    def watched(*arguments):
        blocks.append((block := take_array(*arguments)).ctypes.data)
        return block

    monkeypatch.setattr(BufferPool, "take_array", watched)
    path = files.write(tmp_path / "data", [example(x=strings(bytes([n]) * 40_000)) for n in range(12)])
    batches = list(Dataset(path, {"x": Raw("uint8", 40_000)}).to_arrow())
    assert len(batches) >= 4
    assert {batch["x"].values.buffers()[1].address for batch in batches} <= set(blocks)
    assert [n for batch in batches for n in np.unique(batch["x"].values)] == list(range(12))


@pytest.mark.parametrize("payload", [example(x=strings(bytes(1 << 16))), b""], ids=["present", "absent"])
def test_memory_does_not_grow_with_the_data(tmp_path, monkeypatch, payload):
    monkeypatch.setattr(stream, "PART_SIZE", 1 << 18)
    ds = Dataset(
        files.write(tmp_path / "data", [payload]), {"x": Raw("uint8", 1 << 16)}, optional=["x"]
    ).select([0] * 400)
    batches = ds.to_arrow()
    tracemalloc.start()
    try:
        assert sum(batch.num_rows for batch in batches) == 400
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"tfrecord-gpu\[arrow\]"):
        Dataset(files.write(tmp_path / "data", [])).to_arrow()
