import pytest

from tests.support import numbered
from tests.support.numbered import FEATURES, flat, real, steps
from tfrecord import Dataset, Loader


def shards(ds, batch_size, count, **options):
    options = {"num_shards": count, "threads": 1, "seed": 0, **options}
    return [Loader(ds, batch_size, shard_id=k, **options) for k in range(count)]


@pytest.mark.parametrize("last_batch", ["partial", "drop", "pad"])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize(
    ("records", "batch_size", "count"),
    [(24, 4, 3), (25, 4, 3), (35, 4, 3), (2, 4, 5), (1, 1, 2), (7, 1, 1), (5, 100, 1)],
)
def test_shards_take_equal_steps_and_see_each_id_once(
    tmp_path, records, batch_size, count, shuffle, last_batch
):
    ds = numbered.dataset(tmp_path, records // 3, records - records // 3)
    loaders = shards(ds, batch_size, count, shuffle=shuffle, last_batch=last_batch)
    full, tail = divmod(records, batch_size * count)
    length = full + (tail > 0 and last_batch != "drop")
    if length == 0:
        with pytest.raises(ValueError, match=f"no batch: last_batch='drop' leaves out all {records} ids"):
            list(loaders[0])
        return
    is_evened = full and 0 < tail < count and batch_size > 1
    for epoch in range(2):
        assert [len(loader) for loader in loaders] == [length] * count
        epochs = [list(loader) for loader in loaders]
        assert [len(batches) for batches in epochs] == [length] * count

        ids = flat(map(real, flat(epochs)))
        assert len(ids) == len(set(ids)) == (records - tail if last_batch == "drop" else records)
        for batches in epochs:
            sizes = [len(batch["n"]) for batch in batches]
            assert set(sizes[: full - is_evened] if last_batch == "partial" else sizes) <= {batch_size}
        if tail and last_batch == "partial":
            shares = [len(real(batches[-1])) for batches in epochs]
            assert max(shares) - min(shares) <= 1
            assert min(shares) == 1 or not is_evened
            assert [len(batches[-1]["n"]) for batches in epochs] == [max(1, share) for share in shares]
        assert {loader.state_dict()["epoch"] for loader in loaders} == {epoch + 1}


def test_each_shard_has_a_contiguous_share_of_each_step(tmp_path):
    assert list(map(steps, shards(numbered.dataset(tmp_path, 11), 2, 2))) == [
        [[0, 1], [4, 5], [8]],
        [[2, 3], [6, 7], [9, 10]],
    ]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_with_a_mask_omitted_records_keep_their_rows(tmp_path, shuffle):
    whole = numbered.dataset(tmp_path, 20, 20)
    expected = list(map(steps, shards(whole, 4, 2, shuffle=shuffle)))
    omitted = {*expected[0][1], expected[1][0][2], expected[1][3][0]}  # one whole batch among them
    numbered.damage(whole, expected[1][3][0])
    ds = Dataset(tmp_path, FEATURES, on_damage="skip", exclude=omitted - {expected[1][3][0]})

    for loader, intended in zip(shards(ds, 4, 2, shuffle=shuffle), expected, strict=True):
        batches = list(loader)
        assert steps(batches) == [[n for n in step if n not in omitted] for step in intended]
        assert all(len(batch["n"]) == 4 and not omitted & set(batch["n"].tolist()) for batch in batches)
    assert [each.kind for each in ds.damage] == ["data_crc"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": 2.0}, TypeError, "batch_size must be an integer"),
        ({"shard_id": 2, "num_shards": 2}, ValueError, "less than num_shards=2"),
        ({"shard_id": -1}, ValueError, "shard_id must be at least 0"),
        ({"last_batch": "fill"}, ValueError, "'partial', 'drop' or 'pad'"),
        ({"shuffle": "yes"}, ValueError, "False, True or 'blocks'"),
        ({"shuffle": True, "sampler": range}, ValueError, "cannot be combined"),
        ({"sampler": [1, 2]}, TypeError, "function from an epoch"),
        ({"seed": 0.5}, TypeError, "seed must be an integer"),
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"prefetch": -1}, ValueError, "prefetch must be at least 0"),
        ({"device": "gpu"}, ValueError, "'cpu', 'cuda' or 'cuda:N'"),
        ({"host": ["label"]}, ValueError, "host names"),
        ({"ds": "train.tfrecord"}, TypeError, "takes a tfrecord.Dataset"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        Loader(**{"ds": numbered.dataset(tmp_path, 3), "batch_size": 2, **options})
