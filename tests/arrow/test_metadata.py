"""A schema carries its specs, which a Writer without features follows."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import files
from tests.support.wire import example, feature_lists, floats, integers, strings
from tests.tfds.recorded import REAL
from tfrecord import Dataset, Fixed, Hash, Length, Raw, RecordId, VarLen, tfds
from tfrecord.arrow.metadata import SPEC_KEY, parse_spec
from tfrecord.write.encoder import Encoder


@pytest.fixture
def table(tmp_path):
    def table(payloads, features=None):
        return pa.table(Dataset(files.write(tmp_path / "data", payloads), features))

    return table


def written(table):
    return bytes(Encoder().batch(table))


@pytest.mark.parametrize(
    ("payloads", "features"),
    [
        ([example(x=integers(1)) + feature_lists(x=[floats(1, 2), floats()])], None),
        ([b"\xff\xff one", b""], None),
        ([example({"a/b": integers(1, 2)})], {"x": VarLen("uint8", key="a/b")}),
        ([example(n=integers(2), x=strings(b"\1\0\2\0"))], {"x": Raw("int16", ("n",))}),
    ],
    ids=["feature lists", "other payloads", "another key", "raw"],
)
def test_records_come_back_from_parquet(table, tmp_path, payloads, features):
    pq.write_table(table(payloads, features), tmp_path / "parquet")
    batches = pq.ParquetFile(tmp_path / "parquet").iter_batches(1)
    assert b"".join(map(written, batches)) == files.framed(payloads)


def test_the_specs_of_a_tfds_folder_are_carried():
    for name in ("zoo", "write_only"):
        table = pa.table(ds := tfds.load(REAL / name, "train"))
        assert written(table) == bytes(Encoder(ds.features).batch(table))


def test_other_columns_are_stored_by_their_types(table):
    features = {"x": Fixed("int64"), "id": RecordId(), "size": Length(key="x"), "hash": Hash(1, key="s")}
    read = table([example(x=integers(5), s=strings(b"a"))], features)
    edited = read.set_column(0, "x", pa.array([0.5])).append_column("new", pa.array(["b"]))
    others = {"hash": integers(0), "id": integers(0), "size": integers(1)}
    assert written(read) == files.frame(example(**others, x=integers(5)))
    assert written(edited) == bytes(Encoder().record({"hash": 0, "id": 0, "size": 1, "x": 0.5, "new": "b"}))
    with pytest.raises(ValueError, match=r"feature 'time'.*would change"):
        written(read.append_column("time", pa.array([1.7e9 + 1])))


def test_a_column_that_is_added_is_never_lost(table):
    added = table([b"\xff"]).append_column("n", pa.array([1]))
    assert written(added) == files.frame(example(n=integers(1), payload=strings(b"\xff")))
    renamed = table([example(n=integers(1))], {"x": Fixed("int64", key="n")})
    with pytest.raises(ValueError, match="'n': the spec of another column stores this key too"):
        written(renamed.append_column("n", pa.array([2])))


def test_the_writers_own_features_come_first(table):
    read = table([example(n=integers(1))], {"x": Fixed("int64", key="n")})
    assert bytes(Encoder({"x": Fixed("float32")}).batch(read)) == files.frame(example(x=floats(1)))


@pytest.mark.parametrize(
    "source", [b"print(1)", b"Fixed(open('x'))", b"Fixed('int64'", b"7", b"\xff", b"(" * 999]
)
def test_a_spec_in_a_file_is_data(source):
    schema = pa.schema([pa.field("x", pa.int64(), metadata={SPEC_KEY: source})])
    with pytest.raises(ValueError, match=r"feature 'x': its Arrow field has the spec .* not understood"):
        written(pa.table({"x": [1]}, schema))


def test_the_spec_in_a_schema_opens_no_file(tmp_path):
    (tmp_path / "names").write_text("a")
    with pytest.raises(ValueError, match="not understood"):
        parse_spec(f"Lookup({str(tmp_path / 'names')!r})".encode())


@pytest.mark.parametrize("features", [None, {key: Fixed("int64") for key in ("gap", "large", "plain")}])
def test_pandas_keeps_integers_that_have_gaps(table, features):
    usual = {"large": integers(2**60 + 1), "plain": integers(1)}
    payloads = [example(gap=integers(123456789), **usual), example(**usual)]
    frame = table(payloads, features).to_pandas()
    assert list(map(str, frame.dtypes)) == ["Int64", "Int64", "int64"]
    assert written(frame) == files.framed(payloads)


EPISODES = [
    example(n=integers(n), x=integers(n, 7))
    + feature_lists(
        pose=[floats(n, 1), floats(2, 3)], words=[strings(b"a")] * (n + 1), x=[integers(4), integers(5)]
    )
    for n in range(3)
]


def test_feature_lists_come_back_from_pandas(table, tmp_path):
    frame = table(EPISODES).to_pandas()
    assert written(frame) == files.framed(EPISODES)
    assert written(frame[frame["n"] > 0].reset_index(drop=True)) == files.framed(EPISODES[1:])
    frame.to_parquet(tmp_path / "from pandas")
    pq.write_table(table(EPISODES), tmp_path / "from arrow")
    for name in ("from pandas", "from arrow"):
        assert written(pd.read_parquet(tmp_path / name)) == files.framed(EPISODES)


def test_a_feature_list_that_pandas_has_reduced_is_stored_by_its_type(table):
    frame = table(EPISODES).to_pandas()[["words"]]
    frame["words"] = frame["words"].map(len)
    assert written(frame) == files.framed(example(words=integers(n)) for n in (1, 2, 3))
