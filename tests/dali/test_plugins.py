"""DALI's own iterators for PyTorch and JAX, on our source."""

from pathlib import Path

import pytest

import tfrecord
from tests.dali.pipelines import passing, pipeline
from tests.support import numbered
from tests.support.commands import python
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Dataset, Loader

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def pytorch():
    return pytest.importorskip("nvidia.dali.plugin.pytorch")


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path, 22)


def epochs_of(ds, count):
    loader = Loader(ds, 4, shuffle=True, seed=0)
    return [steps(loader) for _ in range(count)]


def test_pytorch(pytorch, ds):
    pipe = passing(Loader(ds, 4, shuffle=True, seed=0), 4)
    batches = pytorch.DALIGenericIterator(pipe, list(FEATURES), auto_reset=True)
    expected = epochs_of(ds, 3)
    assert [steps(batch for (batch,) in batches) for _ in range(2)] == expected[:2]
    after_breaks = [steps((batch for (batch,) in batches), 2) for _ in range(2)]
    assert flat(after_breaks) == expected[2][:4]
    assert len(batches) == 0


def test_pytorch_with_ragged_outputs(pytorch, tmp_path):
    paths = numbered.write(tmp_path, 3, fill=lambda n: {"x": [n] * (n + 1)})
    pipe = passing(Loader(Dataset(paths, {"x": tfrecord.VarLen("int64")}), 4), 4)
    kinds = [pytorch.DALIRaggedIterator.SPARSE_LIST_TAG]
    ((batch,),) = pytorch.DALIRaggedIterator(pipe, ["x"], output_types=kinds)
    assert [row.tolist() for row in batch["x"]] == [[0], [1, 1], [2, 2, 2]]


def test_jax(ds):
    """In a process of its own, since JAX's threads would make later forks unsafe."""
    code = """if True:
        import os, sys
        os.environ["JAX_PLATFORMS"] = "cpu"
        from nvidia.dali import pipeline_def
        from nvidia.dali.plugin.jax import DALIGenericIterator
        import jax, tfrecord

        ds = tfrecord.Dataset(sys.argv[1], {"n": tfrecord.Fixed("int32")})
        define = pipeline_def(lambda loader: tfrecord.dali.external_source(loader)["n"])
        pipe = define(tfrecord.Loader(ds, 4, shuffle=True), batch_size=4, num_threads=1, device_id=None)
        batches = DALIGenericIterator(pipe, ["n"], auto_reset=True)
        epochs = [[batch["n"] for batch in batches] for _ in range(2)]
        assert isinstance(epochs[0][0], jax.Array)
        print([[each.tolist() for each in epoch] for epoch in epochs])
    """
    assert python(code, ds.locate(0).path).strip() == str(epochs_of(ds, 2))


def test_the_manual_quotes_what_reader_name_gives(pytorch, ds):
    pipe = pipeline(
        lambda: tfrecord.dali.reader(path=ds.locate(0).path, features=FEATURES, name="Reader")["n"], 4
    )
    with pytest.raises(RuntimeError) as caught:
        pytorch.DALIGenericIterator(pipe, ["n"], reader_name="Reader")
    assert " ".join(str(caught.value).split()) in " ".join((DOCS / "dali.md").read_text().split())
