"""A key that no record has, or that whole files lack, in a spec that takes an absent one."""

import pickle

import pytest

from tests.support import files, wire
from tfrecord import (
    BytesList,
    Dataset,
    FeatureError,
    Fixed,
    Hash,
    Length,
    List,
    Loader,
    Raw,
    Sequence,
    VarLen,
    mix,
)
from tfrecord.read import key_watch

pytestmark = pytest.mark.filterwarnings("error")

SPECS = [
    VarLen("int64"),
    BytesList(),
    Raw("uint8", -1),
    Sequence(Fixed("int8")),
    Length(),
    Fixed("int8", (), -1),
    List(Hash(3), 2, pad="zeros"),
]
READS = {
    "id": lambda ds: ds[-1],
    "loop": list,
    "column": lambda ds: ds.column(next(iter(ds.features))),
    "shard": lambda ds: list(Loader(ds, 2, shuffle=True, seed=0, shard_id=1, num_shards=2)),
    "mix": lambda ds: list(mix([Dataset(ds.locate(0).path, ds.features)[:0], ds[::-1]])),
    "pickle": lambda ds: pickle.loads(pickle.dumps(ds)).read([0, -1]),
}
TOKENS = wire.example(tokens=wire.integers(1), label=wire.integers(0))
RENAMED = wire.example(token_ids=wire.integers(1), label=wire.integers(0))
BARE = wire.example(label=wire.integers(0))


def write(folder, *contents):
    return [files.write(folder / f"part-{number}", each) for number, each in enumerate(contents)]


@pytest.mark.parametrize("spec", SPECS, ids=repr)
@pytest.mark.parametrize("read", READS)
def test_a_misspelt_key_is_an_error_each_time_unless_it_is_optional(tmp_path, spec, read):
    paths = write(tmp_path, [TOKENS] * 9, [], [TOKENS] * 9)
    ds = Dataset(paths, {"tokns": spec})
    for _ in range(2):
        with pytest.raises(
            FeatureError, match=r"nearest stored key is 'tokens'.*optional=\['tokns'\]"
        ) as raised:
            READS[read](ds)
        assert raised.value.key == "tokns"
    if read != "mix":
        READS[read](Dataset(paths, {"tokns": spec}, optional=["tokns"]))


def test_a_default_excuses_a_key_that_resembles_no_unread_one(tmp_path, caplog):
    paths = write(tmp_path, [TOKENS] * 9)
    features = {
        "label": Fixed("int8"),
        "labels": Fixed("int8", default=-1),
        "weight": Fixed("int8", default=1),
    }
    assert Dataset(paths, features).column("labels").tolist() == [-1] * 9
    assert caplog.text == ""
    with pytest.raises(FeatureError, match="has the key 'boxes'"):
        Dataset(paths, {"boxes": VarLen("float32")})[0]


@pytest.mark.parametrize("key", ["rare", "token"])
@pytest.mark.parametrize("position", [0, 1500, 4999])
def test_a_rare_key_is_no_error(tmp_path, key, position):
    payloads = [TOKENS] * 5000
    payloads[position] = wire.example(**{key: wire.integers(7)})
    ds = Dataset(write(tmp_path, payloads[:1000], payloads[1000:]), {key: VarLen("int64")})
    assert ds[5][key].size == 0
    assert ds.column(key).values.tolist() == [7]


@pytest.mark.parametrize("read", READS)
def test_files_that_lack_what_the_others_always_have(tmp_path, read):
    paths = write(tmp_path, [TOKENS] * 50, [TOKENS] * 50, [RENAMED] * 50)
    for spec in VarLen("int64"), Fixed("int64", default=0):
        ds = Dataset(paths, {"tokens": spec})
        assert len(list(ds[:100])) == 100
        with pytest.raises(FeatureError, match=r"part-2 has the key 'tokens', which other.*'token_ids'"):
            READS[read](ds)


@pytest.mark.parametrize(
    ("contents", "spec"),
    [
        ([[TOKENS] * 50, [BARE] * 50], Fixed("int64", default=0)),  # a test set without labels
        ([[TOKENS, BARE] * 25, [BARE] * 50], VarLen("int64")),
        ([[TOKENS] * 50, [BARE] * 25 + [TOKENS] + [BARE] * 25], VarLen("int64")),
        ([[TOKENS] * 50, [BARE] * 2], VarLen("int64")),
        ([[TOKENS], [BARE]] * 20, VarLen("int64")),
        ([[wire.example(tokens=b"")] * 50], VarLen("int64")),  # stored, but of no kind
    ],
)
def test_ordinary_gaps_are_no_error(tmp_path, contents, spec):
    assert len(list(Dataset(write(tmp_path, *contents), {"tokens": spec}))) == sum(map(len, contents))


def test_a_large_set_is_searched_only_after_an_epoch_without_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(key_watch, "MAX_UNSUGGESTED_SEARCH", 1000)
    rare = [TOKENS] * 700 + [wire.example(boxes=wire.integers(1))] + [TOKENS] * 299
    absent, present = ([path] for path in write(tmp_path, [TOKENS] * 1000, rare))

    def shard(paths):
        return Loader(
            Dataset(paths, {"boxes": VarLen("int64")})[:600], 100, shard_id=0, num_shards=2, threads=1
        )

    batches = []
    with pytest.raises(FeatureError, match="has the key 'boxes'"):
        batches.extend(shard(absent))
    assert len(batches) >= 2
    assert len(list(shard(present))) == 3
    ds = Dataset(absent, {"boxes": VarLen("int64")})
    ds[0]
    with pytest.raises(FeatureError, match="has the key 'boxes'"):
        list(ds)


def test_a_misspelling_among_many_sparse_keys_is_found_with_few_comparisons(tmp_path, monkeypatch):
    compared, nearest_key = [], key_watch.nearest_key
    monkeypatch.setattr(
        key_watch, "nearest_key", lambda key, *rest: compared.append(key) or nearest_key(key, *rest)
    )
    payloads = [wire.example(**{f"column {n}": wire.integers(1)}, label=wire.integers(0)) for n in range(500)]
    features = {key: Fixed("int8", default=0) for key in [*(f"column {n}" for n in range(500)), "lable"]}
    with pytest.raises(FeatureError, match="'lable'; the nearest stored key is 'label'"):
        Dataset(write(tmp_path, payloads), features)[0]
    assert set(compared) == {"lable"}
