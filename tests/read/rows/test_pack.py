import gzip
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import tfrecord
from tests.read.rows import models
from tests.read.rows.models import TOKENS, as_outputs, make_documents, open_documents, plain, rows_in
from tests.support import numbered, wire
from tfrecord import Dataset, FeatureError, Fixed, Loader, Mask, Raw, RecordId, Tensor, VarLen, mix


def draw_lengths(random, count, longest):
    return (random.random(count) ** 3 * longest * (random.random(count) > 0.1)).astype(int).tolist()


def tokens_in(batches):
    return sorted(token for batch in batches for token in batch["tokens"][batch["segment_ids"] > 0].tolist())


@pytest.fixture
def documents():
    return make_documents(draw_lengths(np.random.default_rng(0), 200, 90))


@pytest.fixture
def ds(tmp_path, documents):
    return open_documents(tmp_path / "data", documents)


@pytest.mark.parametrize("seed", range(16))
def test_rows_are_the_models(tmp_path, seed):
    """The longer documents have marks, so only a part of them is read."""
    random, whole = np.random.default_rng(seed), bool(seed % 2)
    longest = [5, 70, 700, 5000][seed // 2 % 4]
    documents = make_documents(draw_lengths(random, min(300, 60000 // longest), longest))
    length = longest + int(random.integers(9)) if whole else int(random.integers(1 + longest // 20, longest))
    ds = open_documents(tmp_path, documents, 3, ".gz" * (seed >= 8))
    ids = [range(len(ds)), random.integers(len(ds), size=len(ds)), range(1, len(ds), 2)][seed % 3]
    rows = ds.select(ids).pack(length, whole=whole, fill=-1)

    model = (models.fit if whole else models.join)([documents[each] for each in ids], length)
    expected = [as_outputs(row, length, -1) for row in model]
    assert list(map(plain, rows)) == expected
    some = random.integers(len(rows), size=20)
    assert rows_in([rows.read(some)]) == [expected[each] for each in some]
    assert plain(rows[-1]) == expected[-1]
    assert rows.column("positions").tolist() == [row["positions"] for row in expected]
    owners = {token: number for number, document in enumerate(documents) for token in document}
    assert rows.ids.tolist() == [owners[row[0][0]] for row in model]
    assert rows.locate(len(rows) - 1) == ds.locate(rows.ids[-1])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("shuffle", "suffix"), [(False, ".gz"), (True, ""), ("blocks", ""), ("blocks", ".gz")]
)
def test_no_token_is_lost_or_repeated_across_shards_and_a_resume(tmp_path, documents, whole, shuffle, suffix):
    ds = open_documents(tmp_path, documents, 4, suffix)
    batches = []
    for shard in range(3):
        options = {"shuffle": shuffle, "seed": 5, "shard_id": shard, "num_shards": 3}
        with Loader(ds.pack(96, whole=whole), 4, **options) as loader:
            batches += islice(loader, 2)
            state = loader.state_dict()
        with Loader(ds.pack(96, whole=whole), 4, **options) as loader:
            loader.load_state_dict(state)
            batches += loader
    assert tokens_in(batches) == sorted(numbered.flat(documents))


def test_a_state_is_refused_for_other_rows(ds):
    state = Loader(ds.pack(96), 4).state_dict()
    for other in ds.pack(97), ds.pack(96, whole=True):
        with pytest.raises(ValueError, match="data"):
            Loader(other, 4).load_state_dict(state)


@pytest.mark.parametrize("median", [40, 150, 300])
def test_whole_records_fill_their_rows(tmp_path, median):
    lengths = np.random.default_rng(1).lognormal(np.log(median), 1, 3000).astype(int).clip(1, 2048)
    path = models.write_payloads(
        tmp_path / "a", [wire.example(tokens=wire.strings(bytes(each))) for each in lengths.tolist()]
    )
    rows = Dataset(path, {"tokens": Raw("uint8", (-1,))}).pack(2048, whole=True)
    assert np.count_nonzero(rows.column("segment_ids")) == lengths.sum() >= 0.98 * 2048 * len(rows)


def test_the_weights_of_a_mix_are_shares_of_tokens(tmp_path):
    """The sources differ in their documents' length, in their keys and in how they store tokens."""
    specs = [VarLen("int32"), VarLen("int32", key="ids"), Raw("int32", (-1,))]
    sources = []
    for number, (spec, length) in enumerate(zip(specs, [3, 20, 200], strict=True)):
        with tfrecord.Writer(tmp_path / str(number), features={"tokens": spec}) as writer:
            for _ in range(6400 // length):
                writer.write({"tokens": np.full(length, number + 1)})
        sources.append(Dataset(tmp_path / str(number), {"tokens": spec}).pack(32))
    for shuffle in True, "blocks":
        counts = Counter(tokens_in(Loader(mix(sources, [6, 3, 1]), 16, shuffle=shuffle)))
        assert [counts[n] / counts.total() for n in (1, 2, 3)] == pytest.approx([0.6, 0.3, 0.1], abs=0.005)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_each_packed_source_goes_on_under_other_weights(ds, shuffle):
    sources = [ds[:100].pack(16), ds[100:].pack(16)]
    with Loader(mix(sources, [3, 1]), 4, shuffle=shuffle, seed=1) as loader:
        batches, state = list(islice(loader, 10)), loader.state_dict()
    with Loader(mix(sources, [1, 3]), 4, shuffle=shuffle, seed=1) as loader:
        loader.load_state_dict(state)
        batches += islice(loader, 10)
    assert len(batches) == 20
    assert set(Counter(tokens_in(batches)).values()) == {1}


def test_packed_rows_can_be_stored_and_mixed_with_stored_ones(tmp_path, ds):
    rows = ds.pack(50)
    with tfrecord.Writer(tmp_path / "packed", features=rows.features) as writer:
        writer.write_batch(rows.read(range(len(rows))))
    stored, expected = Dataset(tmp_path / "packed", rows.features, exclude=[0]), list(map(plain, rows))
    mixed = mix([stored, rows[::-1]])
    assert rows_in(Loader(mixed, 7)) == expected[1:] + expected[::-1]
    assert (mixed.locate(1), mixed.locate(len(mixed) - 1)) == (stored.locate(1), rows.locate(0))


def test_a_mix_without_weights_is_packed_as_one_set(tmp_path, ds, documents):
    long = make_documents([4000, 10], first=20000)
    other = models.write(tmp_path / "other", [{"a": each, "b": np.array(each) % 7 / 2} for each in long])
    other = Dataset(other, {"tokens": VarLen("int32", key="a"), "weights": VarLen("float32", key="b")})
    expected = models.join(documents + long + documents, 300)
    assert list(map(plain, mix([ds, other, ds]).pack(300))) == [as_outputs(row, 300) for row in expected]


@pytest.mark.parametrize(
    "spec",
    [
        Raw("uint16", (-1,)),
        Raw("int32", (-1, 2), compression="zlib"),
        Raw("int32", ("count",)),
        Tensor("int64", (-1,)),
        VarLen("int64", (-1, 2)),
        tfrecord.Sequence(Fixed("int64")),
        tfrecord.List(Raw("int16", (2,))),
    ],
    ids=repr,
)
def test_any_list_of_numbers_packs(tmp_path, spec):
    inner = spec.output_type.shape[1:]
    documents = [np.arange(n * np.prod(inner, dtype=int)).reshape(n, *inner) for n in (3, 6000, 1, 0, 40)]
    with tfrecord.Writer(tmp_path / "a", features={"x": spec}) as writer:
        for document in documents:
            writer.write({"x": document})
    joined = np.concatenate([*documents, np.full((56, *inner), 9)])
    packed = Dataset(tmp_path / "a", {"x": spec}).pack(100, fill={"x": 9}).column("x")
    assert packed.dtype == spec.output_type.dtype
    assert np.array_equal(packed, joined.reshape(61, 100, *inner))


def test_odd_encodings_pack_too(tmp_path):
    numbers = list(range(1, 6001))
    unpacked = wire.field(wire.INTEGERS, b"".join(wire.tag(1, 0) + wire.varint(n) for n in numbers))
    payloads = [
        wire.example(tokens=unpacked),
        wire.example(tokens=wire.integers(*numbers[:3000]) + wire.integers(*numbers[3000:])),
        wire.example(tokens=wire.integers(7)) + wire.example(tokens=wire.integers(*numbers)),
        wire.example(tokens=b""),
        wire.example(),
        wire.feature_lists(other=[wire.floats(1.0)] * 90) + wire.example(tokens=wire.integers(*numbers)),
    ]
    ds = Dataset(models.write_payloads(tmp_path / "a", payloads), {"tokens": VarLen("int32")})
    assert ds.pack(1000).column("tokens").ravel().tolist() == numbers * 4


def test_a_mask_and_an_id_tell_of_the_row(ds):
    rows = Dataset(
        sorted({ds.locate(0).path, ds.locate(-1).path}), TOKENS | {"id": RecordId(), "real": Mask()}
    )
    rows = rows.pack(1000)
    (batch,) = Loader(rows, 16, last_batch="pad")
    assert batch["id"][batch["real"]].tolist() == list(range(len(rows))) != list(range(16))


def test_a_pickle_keeps_its_rows(ds):
    rows = mix([ds.pack(96, fill={"weights": 0.5})[3:], ds[:50].pack(96, whole=True)], [1, 1])
    copied = pickle.loads(pickle.dumps(rows))
    assert copied.ids.tolist() == rows.ids.tolist()
    assert rows_in(Loader(copied, 8, shuffle=True, seed=1)) == rows_in(Loader(rows, 8, shuffle=True, seed=1))


def test_nothing_gives_no_rows(ds):
    assert list(ds[:0].pack(8)) == list(ds[:0].pack(8, whole=True)) == []
    assert ds.pack(8).read([])["tokens"].shape == (0, 8)


def test_a_record_that_is_too_long_is_named(ds, documents):
    first = next(number for number, each in enumerate(documents) if len(each) > 60)
    with pytest.raises(FeatureError, match=f"has {len(documents[first])} values.*whole=False") as raised:
        ds.pack(60, whole=True)
    assert (raised.value.path, raised.value.record, raised.value.offset) == ds.locate(first)


def test_lengths_that_differ_are_named(tmp_path):
    paths = models.write(tmp_path, [{"tokens": [1, 2], "weights": [0.5] * n} for n in (2, 2, 2, 3)])
    with pytest.raises(FeatureError, match=r"1\.tfrecord.*record 1.*'tokens' has 2, 'weights' has 3"):
        Dataset(paths, TOKENS).pack(4)
    assert len(Dataset(paths, TOKENS, exclude=[3]).pack(4)) == 2


def test_the_length_of_a_tensor_is_checked_as_its_row_is_read(tmp_path):
    features = {"tokens": VarLen("int32"), "labels": Tensor("int32", (-1,))}
    with tfrecord.Writer(tmp_path / "a", features=features) as writer:
        writer.write({"tokens": [1, 2, 3, 4], "labels": [1, 2]})
    with pytest.raises(FeatureError, match=r"record 0.*'labels' has 2 steps.* have 4"):
        Dataset(tmp_path / "a", features).pack(2)[1]


@pytest.mark.parametrize(
    ("features", "arguments", "error", "words"),
    [
        (None, {}, TypeError, "list of numbers"),
        ({"tokens": VarLen("int32"), "text": tfrecord.Text()}, {}, TypeError, "'text' is Text"),
        ({"tokns": VarLen("int32")}, {}, FeatureError, "'tokens'"),
        ({"tokens": VarLen("float32")}, {}, FeatureError, "int64_list"),
        ({"positions": VarLen("int32", key="tokens")}, {}, ValueError, "another name"),
        (TOKENS, {"length": 0}, ValueError, "length must be at least 1"),
        (TOKENS, {"fill": 0.5}, ValueError, "'tokens'.* does not fit int32"),
        (TOKENS, {"fill": {"labels": -100}}, ValueError, "fill names 'labels'"),
    ],
)
def test_mistakes(ds, features, arguments, error, words):
    with pytest.raises(error, match=words):
        Dataset(ds.locate(0).path, features).pack(**{"length": 8, **arguments})


def test_what_would_go_wrong_unseen_is_refused(ds):
    with pytest.raises(ValueError, match=r"weights.*each\.pack"):
        mix([ds, ds], [1, 2]).pack(8)
    for rows in ds.pack(8), mix([ds.pack(8)[1:]]):
        with pytest.raises(ValueError, match="Split first"):
            rows.split([0.5, 0.5])


def test_a_source_of_a_mix_does_not_begin_again_after_an_exclusion(tmp_path):
    path, features = tmp_path / "documents.tfrecord", {"tokens": VarLen("int32")}
    with tfrecord.Writer(path) as writer:
        for number in range(30):
            writer.write({"tokens": [number] * 4})

    def make_loader(second, exclude=()):
        ds = Dataset(path, features, exclude=exclude)
        return Loader(mix([ds[:10].pack(4), ds[second].pack(4)], [1, 1]), 4)

    next(iter(loader := make_loader(slice(10, 20))))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="source 1 of those that have a weight has changed"):
        make_loader(slice(10, 20), exclude=[19]).load_state_dict(state)
    (loader := make_loader(slice(20, 30))).load_state_dict(state)
    assert sorted(next(iter(loader))["tokens"][:, 0]) == [2, 3, 20, 21]


def test_a_state_from_before_an_exclusion_is_told_why_it_does_not_fit(tmp_path):
    with tfrecord.Writer(tmp_path / "data") as writer:
        writer.write_batch({"tokens": np.ones((20, 5), np.int64)})
    before, after = (
        Loader(Dataset(tmp_path / "data", {"tokens": tfrecord.VarLen("int64")}, exclude=ids).pack(4), 2)
        for ids in ([], [3])
    )
    with pytest.raises(ValueError, match="keep the exclusions as they were"):
        after.load_state_dict(before.state_dict())


def test_neighbouring_rows_do_not_inflate_a_file_again(tmp_path, inflated):
    documents = make_documents([150] * 200)
    rows = models.open_documents(tmp_path, documents, 1, ".gz").pack(200)
    inflated.clear()
    assert list(map(plain, (rows[n] for n in range(len(rows))))) == [
        as_outputs(row, 200) for row in models.join(documents, 200)
    ]
    assert 0 < sum(inflated) < 1.1 * len(gzip.decompress((tmp_path / "0.tfrecord.gz").read_bytes()))
