"""The same programs on DALI's reader and iterators, and on ours."""

import itertools
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

import tfrecord
import tfrecord.dali as tfrec
from tests.dali.pipelines import passing, pipeline
from tests.support import numbered
from tests.support.numbered import FEATURES, flat

pytorch = pytest.importorskip("nvidia.dali.plugin.pytorch")
dali, dali_tfrec = pytest.importorskip("nvidia.dali"), pytest.importorskip("nvidia.dali.tfrecord")

FILL, DROP, PARTIAL = POLICIES = list(pytorch.LastBatchPolicy)
THEIRS = SimpleNamespace(fn=dali.fn, ops=dali.ops, tfrec=dali_tfrec, iterators=pytorch)
OURS = SimpleNamespace(fn=tfrec.fn, ops=tfrec.ops, tfrec=tfrec, iterators=tfrec)
BATCH = 4


@pytest.fixture
def write(tmp_path):
    def write(count):
        (path,) = numbered.write(tmp_path / str(count), count)
        tfrecord.build_index(path).save(index := f"{path}.idx", format="dali")
        return {"path": str(path), "index_path": index}

    return write


def reading(side, files, batch_size=BATCH, **options):
    features = {"n": side.tfrec.FixedLenFeature([], side.tfrec.int64, -1)}
    return pipeline(
        lambda: side.fn.readers.tfrecord(**files, features=features, name="Reader", **options)["n"],
        batch_size,
    )


def over(side, pipes, policy=FILL, **options):
    options = options if "size" in options else {"reader_name": "Reader", **options}
    return side.iterators.DALIGenericIterator(pipes, ["n"], last_batch_policy=policy, **options)


def rows(batches):
    """For each step and pipeline."""
    return [[each["n"].tolist() for each in step] for step in batches]


def sizes(steps):
    return [list(map(len, step)) for step in steps]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize(("shards", "together"), [(1, True), (2, False), (3, False), (3, True)])
def test_the_counts_are_dalis(write, policy, pads, shards, together):
    def run(side, files):
        options = {"num_shards": shards, "pad_last_batch": pads, "stick_to_shard": True}
        pipes = [reading(side, files, shard_id=each, **options) for each in range(shards)]
        facts = [pipes[0].epoch_size("Reader"), pipes[0].epoch_size()]
        iterators = [over(side, each, policy, auto_reset=True) for each in ([pipes] if together else pipes)]
        facts += [(len(each), each.size, each._size, each.batch_size, each.output_map) for each in iterators]
        epochs = [zip(*map(rows, iterators), strict=True) for _ in range(3)]
        return facts, [list(map(flat, steps)) for steps in epochs]

    for count in (24, 25, 27, 35):
        files = write(count)
        (facts, epochs), (their_facts, their_epochs) = run(OURS, files), run(THEIRS, files)
        assert facts == their_facts
        # Without padding, DALI's FILL takes records from the next epoch, which may then be a step shorter.
        for steps, theirs in zip(
            epochs, their_epochs[: 1 if policy is FILL and not pads else 3], strict=False
        ):
            if all(flat(sizes(theirs))):
                assert sizes(steps) == sizes(theirs)
            else:  # in place of an empty batch, that shard holds a record back
                assert all(flat(sizes(steps)))
                assert totals(steps) == totals(theirs)
        for steps in epochs:
            seen = flat(flat(steps))
            assert len(set(seen)) == (len(seen) if policy is DROP else count)
            assert policy is not PARTIAL or len(seen) == count


@pytest.mark.parametrize("shuffle", [False, True])
def test_fill_without_padding_takes_other_records_and_not_copies_of_one(write, shuffle):
    files = write(9)
    ours, theirs = (rows(over(side, reading(side, files, random_shuffle=shuffle))) for side in (OURS, THEIRS))
    assert ours[-1][0][1:] == ours[0][0][:3]
    assert shuffle or ours == theirs


def totals(steps):
    return len(steps), [sum(shard) for shard in zip(*sizes(steps), strict=True)]


@pytest.mark.parametrize("auto_reset", [False, True, "yes", None])
@pytest.mark.parametrize(("policy", "count"), [(FILL, 8), (PARTIAL, 10), (DROP, 8)])
def test_next_reset_and_iter_mean_what_they_mean_in_dali(write, auto_reset, policy, count):
    def run(batches, program):
        seen = []
        for call in program:
            if call == "n":
                seen.append(None)
                with suppress(StopIteration):
                    seen[-1] = rows([batches.next()])
            elif call == "r":
                batches.reset()
            else:
                assert iter(batches) is batches
        return seen

    files = write(count)
    program = "ir" + "".join(random.Random(0).choices("nnnnnri", k=150))
    ours, theirs = (
        run(over(side, reading(side, files, pad_last_batch=True), policy, auto_reset=auto_reset), program)
        for side in (OURS, THEIRS)
    )
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:Please (set `reader_name`|do not use)")
@pytest.mark.parametrize(
    ("size", "options"),
    [
        (26, {"policy": PARTIAL, "last_batch_padded": True}),
        (26, {"fill_last_batch": False, "last_batch_padded": True}),
        (26, {"policy": FILL, "last_batch_padded": True}),
        (26, {"policy": DROP}),
        (16, {"policy": FILL}),
        (20, {"policy": DROP}),
        (56, {"policy": FILL}),
    ],
)
def test_a_size_gives_dalis_steps(write, size, options):
    def run(side):
        pipes = [reading(side, files, shard_id=each, num_shards=2, pad_last_batch=True) for each in range(2)]
        batches = over(side, pipes, size=size, auto_reset=True, **options)
        return len(batches), batches.size, [[len(flat(step)) for step in rows(batches)] for _ in range(2)]

    files = write(26)
    assert run(OURS) == run(THEIRS)


def test_with_no_size_and_no_name_a_reader_never_ends_and_an_external_source_does(write):
    files = write(8)
    ours, theirs = (
        rows(itertools.islice(over(side, reading(side, files), size=-1), 7)) for side in (OURS, THEIRS)
    )
    assert ours == theirs
    ds = tfrecord.Dataset(write(10)["path"], {"n": FEATURES["n"]})
    ours, theirs = (rows(over(side, passing(tfrecord.Loader(ds, 4), 4), size=-1)) for side in (OURS, THEIRS))
    assert sizes(ours) == sizes(theirs) == [[4], [4], [2]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_partial_counts_no_stand_in_where_a_shard_has_no_record(write, shuffle):
    files, options = write(7), {"num_shards": 2, "random_shuffle": shuffle, "exclude": [2]}
    pipes = [reading(OURS, files, 1, shard_id=each, **options) for each in range(2)]
    assert sorted(flat(flat(rows(over(OURS, pipes, PARTIAL))))) == [0, 1, 3, 4, 5, 6]


def test_a_trainer_that_counts_steps_and_sets_epochs_gets_whole_epochs(write):
    files = write(10)
    batches = over(OURS, reading(OURS, files, random_shuffle=True, seed=3), PARTIAL)
    loader = tfrecord.Loader(tfrecord.Dataset(files["path"], FEATURES), BATCH, shuffle=True, seed=3)
    rows(itertools.islice(batches, 2))  # a sanity check
    for epoch in range(3):
        batches.sampler.set_epoch(epoch)
        assert flat(rows(itertools.islice(batches, len(batches)))) == numbered.steps(loader)


def test_a_step_that_fails_is_tried_again(write):
    files = {"path": write(12)["path"]}
    ds = tfrecord.Dataset(files["path"])
    numbered.damage(ds, 5)
    batches = over(OURS, reading(OURS, files))
    with pytest.raises(tfrecord.DamageError):
        rows(batches)
    with pytest.raises(tfrecord.DamageError, match="record 5"):
        next(batches)
    assert (batches.state_dict()["epoch"], batches.state_dict()["consumed"]) == (0, 4)


def test_the_older_names_and_conditionals(write, caplog):
    files, features = write(4), {"n": FEATURES["n"]}

    def define(read):
        n = read()["n"]
        if n < 2:
            n = tfrec.fn.cast(n + 10, dtype=dali.types.INT64)
        return n

    for read in (
        lambda: tfrec.fn.tfrecord_reader(**files, features=features),
        lambda: tfrec.ops.TFRecordReader(*files.values(), features)(),
    ):
        pipe = pipeline(lambda read=read: define(read), 4, enable_conditionals=True)
        assert pipe.run()[0].as_array().tolist() == [10, 11, 2, 3]
    assert not caplog.records


def test_wrong_use_is_explained(write):
    files = write(10)
    pipe = reading(OURS, files)
    for words, pipes, options in [
        ("has name='Reader'", pipe, {"reader_name": "reader"}),
        ("not both", pipe, {"size": 10, "reader_name": "Reader"}),
        ("at least one", [], {}),
        ("auto_reset", pipe, {"auto_reset": "maybe"}),
        ("LastBatchPolicy", pipe, {"policy": "drop"}),
        ("size=7 is not", pipe, {"size": 7, "policy": PARTIAL}),
        ("the same steps", [pipe, reading(OURS, write(11))], {}),
        ("tfrecord.dali.fn", reading(THEIRS, files), {}),
    ]:
        with pytest.raises(ValueError, match=words):
            over(OURS, pipes, **options)
    with pytest.raises(ValueError, match="enable_checkpointing"):
        over(OURS, pipe).checkpoints()
