"""A TFDS folder's specs store what they read."""

import pyarrow as pa
import pytest

import tfrecord
from tests.tfds.recorded import REAL
from tests.write.test_specs import copied, encoded, rows
from tfrecord import List, Text
from tfrecord.schema.tfds_specs import Nested
from tfrecord.write.encoder import Encoder


@pytest.mark.parametrize("name", ["zoo", "write_only"])
def test_a_copy_reads_the_same_also_by_way_of_arrow(tmp_path, name):
    ds = tfrecord.tfds.load(REAL / name, "train")
    assert rows(copied(ds, tmp_path / "copy")) == rows(ds)
    (table := pa.table(ds)).validate(full=True)
    (tmp_path / "back").write_bytes(bytes(Encoder(ds.features).batch(table)))
    assert repr(pa.table(tfrecord.Dataset(tmp_path / "back", ds.features)).to_pylist()) == repr(
        table.to_pylist()
    )


@pytest.mark.parametrize(("lengths", "length_keys"), [((2, -1), ()), ((-1, 2), ("lengths",))])
def test_lists_whose_lengths_would_be_lost_are_refused(lengths, length_keys):
    with pytest.raises(ValueError, match="do not have the lengths"):
        encoded({"x": Nested(List(Text()), lengths, length_keys, "x")}, {"x": [["a"], ["b", "c", "d"]]})
