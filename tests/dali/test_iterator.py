import json
import re
import threading
import time
from contextlib import suppress
from itertools import islice

import pytest

import tfrecord
from tests.dali.pipelines import EXECUTORS, epoch, passing, pipeline
from tests.support import numbered
from tests.support.numbered import FEATURES, flat, real, steps
from tfrecord import Dataset, Loader
from tfrecord.dali import Iterator, external_source, source


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path, 12, 10)


@pytest.fixture
def epochs(ds):
    """What `over(ds)` should give."""
    loader = Loader(ds, 4, shuffle=True, seed=0)
    return [steps(loader) for _ in range(4)]


def over(ds, executor=None, **options):
    return Iterator(passing(Loader(ds, 4, shuffle=True, seed=0, **options), 4, **executor or {}), FEATURES)


@EXECUTORS
def test_a_loop_is_an_epoch(ds, epochs, executor):
    batches = over(ds, executor)
    assert len(batches) == 6
    assert [steps(batches) for _ in epochs] == epochs


@EXECUTORS
def test_a_state_counts_what_came_out(ds, epochs, executor):
    batches, loader = over(ds, executor), Loader(ds, 4, shuffle=True, seed=0)
    states = [batches.state_dict()] + [batches.state_dict() for _ in batches]
    assert states == [loader.state_dict()] + [loader.state_dict() for _ in loader]

    for count, state in enumerate(json.loads(json.dumps(states))):
        steps(batches, 1)  # which fills DALI's queue with other batches
        batches.load_state_dict(state)
        batches.set_epoch(state["epoch"])
        assert batches.state_dict() == state
        assert steps(batches) == epochs[0][count:]


@EXECUTORS
def test_no_stale_batch_follows_a_move_or_a_break(ds, epochs, executor):
    batches = over(ds, executor)
    for count in range(1, 6):
        batches.set_epoch(0)
        assert steps(batches, count) == epochs[0][:count]
        assert (batches.state_dict()["epoch"], batches.state_dict()["consumed"]) == (0, 4 * count)
    state, loop = batches.state_dict(), iter(batches)
    assert steps(loop, 2) == epochs[1][:2]
    batches.set_epoch(2)
    assert steps(loop, 2) == epochs[2][:2]
    batches.load_state_dict(state)
    assert steps(loop) == epochs[0][5:]
    assert steps(batches, 6) == epochs[1]  # without asking for a seventh
    assert steps(batches) == epochs[2]


@EXECUTORS
def test_an_endless_loop_resumes_across_epochs(ds, epochs, executor):
    batches = over(ds, executor, repeat=True)
    assert [real(batch) for _, batch in zip(range(5), batches, strict=False)] == epochs[0][:5]
    resumed = over(ds, executor, repeat=True)
    resumed.load_state_dict(batches.state_dict())
    assert steps(resumed, 13) == flat(epochs)[5:18]


def test_a_state_resumes_on_other_shards(ds):
    batches = over(ds)
    seen = flat(steps(batches, 2))
    for shard_id in range(3):
        shard = over(ds, shard_id=shard_id, num_shards=3)
        shard.load_state_dict(batches.state_dict())
        seen += flat(steps(shard))
    assert sorted(seen) == list(range(22))


def test_a_refused_move_disturbs_nothing(ds, epochs):
    batches = over(ds)
    loop = iter(batches)
    next(loop)
    with pytest.raises(ValueError, match="seed"):
        batches.load_state_dict(Loader(ds, 4, shuffle=True, seed=1).state_dict())
    with pytest.raises(ValueError, match="epoch"):
        batches.set_epoch(-1)
    assert steps(loop) == epochs[0][1:]


@EXECUTORS
@pytest.mark.parametrize("step", [0, 3, 5])
def test_an_error_comes_after_the_good_batches(ds, epochs, executor, step):
    location = numbered.damage(ds, epochs[0][step][1])
    batches = over(ds, executor)
    for _ in range(2):
        batches.set_epoch(0)
        loop = iter(batches)
        assert steps(loop, step) == epochs[0][:step]
        with pytest.raises(tfrecord.DamageError) as caught:
            next(loop)
        damage = caught.value.damage
        assert (damage.path, damage.record, damage.offset) == location

    numbered.damage(ds, epochs[0][step][1])
    batches.load_state_dict(batches.state_dict())
    assert steps(batches) == epochs[0][step:]


def test_an_error_that_was_only_prefetched_goes_with_its_batch(ds):
    numbered.damage(ds, 21)
    loader = Loader(ds, 4, sampler=lambda epoch: range(22 - epoch))
    batches = Iterator(passing(loader, 4, prefetch_queue_depth=7), FEATURES)
    steps(batches, 1)
    batches.set_epoch(1)
    assert flat(steps(batches)) == list(range(21))


def test_the_length_is_that_of_the_epoch_coming_out(ds):
    loader = Loader(ds, 4, sampler=lambda epoch: range(8 * (epoch + 1)))
    batches = Iterator(passing(loader, 4, prefetch_queue_depth=7), FEATURES)
    assert [len(batches) for _ in batches] + [len(batches)] == [2, 2, 4]


def test_an_error_of_dalis_own_leaves_the_state_at_its_batch(tmp_path):
    fn = pytest.importorskip("nvidia.dali").fn
    paths = numbered.write(tmp_path, 12, fill=lambda n: {"x": [0] * (3 if n == 9 else 4)})
    loader = Loader(Dataset(paths, {"x": tfrecord.VarLen("int64")}), 4)
    batches = Iterator(pipeline(lambda: fn.reshape(external_source(loader)["x"], shape=[2, 2]), 4), ["x"])
    with pytest.raises(RuntimeError, match="reshape"):
        list(batches)
    assert batches.state_dict()["consumed"] == 8


def named_by(error):
    """The sample, the id and the location in each line."""
    lines = re.findall(r"^  sample (\d+), id (\d+): (.*): record (\d+) at offset (\d+)$", str(error), re.M)
    return [(int(sample), int(n), (path, int(record), int(at))) for sample, n, path, record, at in lines]


def failing_on(broken, folder, executor=None, view=lambda ds: ds, exclude=(), **options):
    """The Dataset, and an Iterator whose operator fails on one record."""
    fn = pytest.importorskip("nvidia.dali").fn
    paths = numbered.write(folder, 12, 18, fill=lambda n: {"x": [n] * (3 if n == broken else 4)})
    ds = Dataset(paths, {"x": tfrecord.VarLen("int64")}, exclude=exclude)
    loader = Loader(view(ds), 4, **options)
    pipe = pipeline(lambda: fn.reshape(external_source(loader)["x"], shape=[2, 2]), 4, **executor or {})
    return ds, Iterator(pipe, ["x"])


@EXECUTORS
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_an_error_of_dalis_own_names_the_records_of_its_batch(tmp_path, executor, shuffle):
    options = {"shuffle": shuffle, "seed": 0, "shard_id": 1, "num_shards": 2}
    order = steps(Loader(numbered.dataset(tmp_path / "same", 12, 18), 4, **options))
    ds, batches = failing_on(order[2][1], tmp_path / "broken", executor, **options)
    with pytest.raises(RuntimeError, match="reshape") as caught:
        list(batches)
    named, expected = named_by(caught.value), [(at, n, ds.locate(n)) for at, n in enumerate(order[2])]
    assert named == expected if executor.get("exec_dynamic", True) else set(named) >= set(expected)


@pytest.mark.parametrize(
    ("last_batch", "samples", "rest"), [("partial", (0, 1, 2), [4, 20]), ("pad", (0, 2, 3), [4, 4, 20, 4])]
)
def test_the_named_ids_are_those_that_exclude_takes(tmp_path, last_batch, samples, rest):
    def view(ds):
        return tfrecord.mix([ds[:6], ds[20:]])

    ds, batches = failing_on(21, tmp_path, view=view, exclude=[5], last_batch=last_batch)
    with pytest.raises(RuntimeError) as caught:
        list(batches)
    assert named_by(caught.value) == [
        (at, n, ds.locate(n)) for at, n in zip(samples, (4, 20, 21), strict=True)
    ]
    _, resumed = failing_on(21, tmp_path, view=view, exclude=[5, 21], last_batch=last_batch)
    resumed.load_state_dict(batches.state_dict())
    assert [batch["x"][:, 0, 0].tolist() for batch in resumed][:2] == [rest, [22, 23, 24, 25]]


def test_a_batch_of_stand_ins_is_named_as_that(tmp_path):
    _, batches = failing_on(
        0, tmp_path, exclude=[7], sampler=lambda _: [7, 0], shard_id=0, num_shards=2, last_batch="pad"
    )
    with pytest.raises(RuntimeError, match="only stand-ins"):
        list(batches)


def test_a_break_stops_the_loaders_threads(ds):
    batches = over(ds, repeat=True)
    before = set(threading.enumerate())
    for _ in batches:
        assert set(threading.enumerate()) > before
        break
    assert set(threading.enumerate()) == before


def test_a_second_loop_ends_the_first(ds, epochs):
    batches = over(ds)
    first = iter(batches)
    next(first)
    second = iter(batches)
    assert steps(second, 1) == epochs[0][:1]
    with pytest.raises(RuntimeError, match="another loop"):
        next(first)
    assert steps(second) == epochs[0][1:]


def test_closing_the_loader_ends_the_loop_and_refuses_another(ds):
    loader = Loader(ds, 4, repeat=True)
    batches = Iterator(passing(loader, 4), FEATURES)
    loop = iter(batches)
    next(loop)
    loader.close()
    assert len(list(loop)) <= 2
    with pytest.raises(ValueError, match="closed"):
        iter(batches)


def test_it_takes_over_a_pipeline_that_has_run(ds, epochs):
    pipe = passing(Loader(ds, 4, shuffle=True, seed=0), 4)
    epoch(pipe)
    pipe.run()
    assert steps(Iterator(pipe, FEATURES)) == epochs[1]
    assert steps(Iterator(pipe, FEATURES)) == epochs[2]


@EXECUTORS
def test_tensors_that_are_kept_stay_beside_their_ids(tmp_path, torch, executor):
    size = 2 * source.MIN_SHARED_BYTES
    paths = numbered.write(
        tmp_path, 40, fill=lambda n: {"a": bytes([n]) * size, "b": bytes([n]) * (size + n)}
    )
    features = {"id": tfrecord.RecordId(), "a": tfrecord.Bytes(), "b": tfrecord.Bytes()}
    batches = Iterator(
        passing(Loader(Dataset(paths, features), 4, shuffle=True, seed=0), 4, **executor),
        features,
        ragged=["b"],
    )
    kept = [time.sleep(0.003) or batch for batch in batches]
    list(batches)
    del batches
    assert sorted(flat(batch["id"].tolist() for batch in kept)) == list(range(40))
    for batch in kept:
        assert (batch["a"].shape, batch["a"].dtype) == ((4, size), torch.uint8)
        for n, a, b in zip(batch["id"].tolist(), batch["a"], batch["b"], strict=True):
            assert (bytes(a.numpy()), bytes(b.numpy())) == (bytes([n]) * size, bytes([n]) * (size + n))


def test_empty_samples_and_every_dtype_become_tensors(tmp_path, torch):
    dtypes = ["bool", "uint16", "uint32", "uint64", "float16", "float64"]
    features = {name: tfrecord.Fixed(name, default=1) for name in dtypes}
    features |= {"some": tfrecord.VarLen("int32", (-1, 2)), "none": tfrecord.VarLen("float32")}
    paths = numbered.write(tmp_path, 2, fill=lambda n: {"some": [5, 6]} if n else {})
    (batch,) = Iterator(
        passing(Loader(Dataset(paths, features, optional=["none"]), 2), 2), features, ragged="some"
    )
    assert [(batch[name].dtype, batch[name].tolist()) for name in dtypes] == [
        (getattr(torch, name), [1, 1]) for name in dtypes
    ]
    assert [each.shape for each in batch["some"]] == [(0, 2), (1, 2)]
    assert batch["none"].shape == (2, 0)


@EXECUTORS
def test_an_output_has_one_type_whatever_the_shapes_in_a_batch(tmp_path, torch, executor):
    fn, objects = pytest.importorskip("nvidia.dali").fn, [1, 1, 0, 0, 0, 2, 3]
    paths = numbered.write(
        tmp_path, 7, fill=lambda n: {"x": [0, 0, 0.25, 1] * objects[n]} if objects[n] else {}
    )
    ds = Dataset(paths, {"x": tfrecord.VarLen("float32", (-1, 4)), "n": tfrecord.Fixed("int64")})

    def define():
        row = external_source(Loader(ds, 2))
        return fn.bb_flip(row["x"], ltrb=True), fn.transpose(row["x"], perm=[1, 0]), row["n"]

    names = ["boxes", "columns", "n"]
    batches = list(Iterator(pipeline(define, 2, **executor), names, ragged=names))
    assert all(isinstance(output, tfrecord.Ragged) for batch in batches for output in batch.values())
    assert flat(batch["boxes"].tolist() for batch in batches) == [[[0.75, 0, 1, 1]] * n for n in objects]
    assert flat(batch["boxes"].lengths.tolist() for batch in batches) == objects
    assert [row.shape for batch in batches for row in batch["columns"]] == [(4, n) for n in objects]
    assert flat(batch["n"].tolist() for batch in batches) == list(range(7))
    assert batches[2]["boxes"].padded().shape == (2, 2, 4)

    dense = Iterator(pipeline(define, 2, **executor), names, ragged=["columns"])
    with pytest.raises(ValueError, match=r"\(0, 4\) and \(2, 4\); give the iterator ragged=\['boxes'\]"):
        list(dense)
    assert dense.state_dict()["consumed"] == 4


def test_a_subclass_changes_each_batch_in_next(ds, epochs):
    class Ids(Iterator):
        def __next__(self):
            return real(super().__next__())

    class Endless(Ids):
        def __next__(self):
            with suppress(StopIteration):
                return super().__next__()
            return super().__next__()

    batches, endless = (
        kind(passing(Loader(ds, 4, shuffle=True, seed=0), 4), FEATURES) for kind in (Ids, Endless)
    )
    assert list(batches) == epochs[0]
    assert [next(batches, None) for _ in range(8)] == [*epochs[1], None, epochs[2][0]]
    assert list(islice(endless, 15)) == flat(epochs)[:15]


def test_a_whole_batch_loses_its_extra_axis(ds, epochs):
    assert (
        steps(Iterator(passing(Loader(ds, 4, shuffle=True, seed=0), 1, whole_batch=True), FEATURES))
        == epochs[0]
    )


def test_a_pipeline_that_defines_its_graph_in_a_method(ds):
    class Subclass(pytest.importorskip("nvidia.dali").Pipeline):
        def define_graph(self):
            return list(external_source(Loader(ds, 4)).values())

    assert flat(steps(Iterator(Subclass(4, 1, None), FEATURES))) == list(range(22))


def test_wrong_use_is_explained(ds):
    fn = pytest.importorskip("nvidia.dali").fn
    pipe = passing(Loader(ds, 4), 4)
    with pytest.raises(TypeError, match="one DALI pipeline, not list"):
        Iterator([pipe], FEATURES)
    with pytest.raises(ValueError, match="has 3 outputs"):
        Iterator(pipe, ["n"])
    with pytest.raises(ValueError, match=r"ragged names \['x'\]"):
        Iterator(pipe, FEATURES, ragged=["x"])
    with pytest.raises(ValueError, match="must differ"):
        Iterator(pipe, ["n", "n", "real"])
    with pytest.raises(ValueError, match="not 0"):
        Iterator(pipeline(lambda: fn.random.uniform(), 4), ["x"])
    with pytest.raises(ValueError, match="not 2"):
        Iterator(pipeline(lambda: tuple(external_source(Loader(ds, 4))["n"] for _ in "ab"), 4), ["a", "b"])


def test_a_writer_never_stores_a_pipelines_stand_ins(tmp_path):
    specs = {"n": tfrecord.Fixed("int64")}
    paths = numbered.write(tmp_path / "data", 6)

    def read():
        return tfrecord.dali.reader(path=paths, features=specs, name="reader")["n"]

    def rewrite(batches, compute):
        with tfrecord.Writer(tmp_path / "new") as writer:
            for batch in batches:
                writer.write_batch(compute(batch[0] if isinstance(batch, list) else batch))
        return Dataset(tmp_path / "new", specs).column("n").tolist()

    for iterate in (
        lambda: Iterator(passing(Loader(Dataset(paths, specs), 4, last_batch="pad"), 4), ["n"]),
        lambda: tfrecord.dali.DALIGenericIterator(pipeline(read, 4), ["n"], reader_name="reader"),
    ):
        assert rewrite(iterate(), dict) == list(range(6))
        with pytest.raises(ValueError, match="2 stand-ins among its 4 rows"):
            rewrite(iterate(), lambda batch: {"n": batch["n"] + 1})
