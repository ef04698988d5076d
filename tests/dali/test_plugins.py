"""DALI's own iterators for PyTorch and JAX, on our source."""

import gc
from pathlib import Path

import pytest

import tfrecord
from tests.dali.pipelines import EXECUTORS, epoch, passing, pipeline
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


def under_dalis(pytorch, ds, state=None, shuffle=True, **options):
    loader = Loader(ds, 4, shuffle=shuffle, seed=0)
    if state:
        loader.load_state_dict(state)
    return loader, pytorch.DALIGenericIterator(passing(loader, 4, **options), list(FEATURES), auto_reset=True)


def ids(batches, count=None):
    return steps((batch for (batch,) in batches), count)


@EXECUTORS
@pytest.mark.parametrize("count", [22, 5])
def test_the_loaders_state_is_exact_or_refused(pytorch, tmp_path, executor, count):
    ds = numbered.dataset(tmp_path, count)
    (loader, batches), plain = under_dalis(pytorch, ds, **executor), Loader(ds, 4, shuffle=True, seed=0)
    for epoch_number in range(3):
        for step, _ in enumerate(zip(plain, batches, strict=True)):
            if epoch_number == step == 0:
                with pytest.raises(ValueError, match=r"not known.*tfrecord\.dali\.DALIGenericIterator"):
                    loader.state_dict()
            else:
                assert loader.state_dict() == plain.state_dict()
        assert loader.state_dict() == plain.state_dict()
    del batches, _
    gc.collect()
    with pytest.raises(ValueError, match="not known"):
        loader.state_dict()


@EXECUTORS
def test_a_bare_pipeline_leaves_an_exact_state(ds, executor):
    loader, plain = (Loader(ds, 4, shuffle=True, seed=0) for _ in range(2))
    pipe = passing(loader, 4, **executor)
    for _ in range(2):
        assert epoch(pipe, lambda _: loader.state_dict()) == [plain.state_dict() for _ in plain]
        assert loader.state_dict() == plain.state_dict()


@EXECUTORS
def test_set_epoch_neither_repeats_nor_skips(pytorch, ds, executor):
    expected, plain = epochs_of(ds, 4), Loader(ds, 4, shuffle=True, seed=0)
    steps(plain, 2)
    loader, batches = under_dalis(pytorch, ds, plain.state_dict(), **executor)
    for number, rest in enumerate([expected[0][2:], *expected[1:3]]):
        loader.set_epoch(number)
        assert ids(batches) == rest
    for move in (lambda: loader.set_epoch(1), lambda: loader.load_state_dict(plain.state_dict())):
        with pytest.raises(ValueError, match="would come out first"):
            move()
    assert ids(batches) == expected[3]

    loader, batches = under_dalis(pytorch, ds, shuffle=False, **executor)
    loader.set_epoch(5)  # all its epochs are the same
    assert flat(ids(batches)) == list(range(22))


def test_padding_and_half_a_checkpoint_are_refused(pytorch, ds):
    def made(pads=False, **options):
        arguments = {"path": ds.locate(0).path, "features": {"n": FEATURES["n"]}, "pad_last_batch": pads}
        pipe = pipeline(lambda: tfrecord.dali.reader(**arguments)["n"], 4, **options)
        return pytorch.DALIGenericIterator(pipe, ["n"])

    with pytest.raises(ValueError, match="pad_last_batch=True adds copies"):
        made(pads=True)
    (checkpoint,) = made(enable_checkpointing=True).checkpoints()
    with pytest.raises(ValueError, match="does not say which records come next"):
        made(enable_checkpointing=True, checkpoint=checkpoint)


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
