import pickle
from contextlib import suppress
from functools import partial
from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord
from tests.read.rows.models import STEPS, make_episodes, open_episodes, plain, rows_in, slide
from tests.support import files, strategies, wire
from tfrecord import (
    Bytes,
    Dataset,
    Fixed,
    Length,
    List,
    Loader,
    Raw,
    Sequence,
    Tensor,
    Text,
    VarLen,
    _native,
    mix,
)
from tfrecord.read.gather import Gatherer
from tfrecord.tfds.connectors import Leaf
from tfrecord.tfds.translation import spec_of

BLANKS = {"action": [0, 0, 0], "frames": []}


@pytest.fixture
def ds(tmp_path):
    return open_episodes(tmp_path, make_episodes([2 + n * 7 % 13 for n in range(40)], 8))


def name_rows(clips):
    return sorted(zip(clips.column("episode").tolist(), clips.column("step").tolist(), strict=True))


@pytest.mark.parametrize("seed", range(18))
def test_rows_are_the_models(tmp_path, seed):
    """Episodes with the larger frames have marks, so only a part of them is read."""
    random = np.random.default_rng(seed)
    episodes = make_episodes([0, 1, *random.integers(60, size=4), 60], [4, 300, 900][seed // 6], seed)
    pad, stride = [None, "zeros", "edge"][seed % 3], int(random.integers(2, 9))
    sizes = {"action": int(random.integers(1, 9)), "frames": int(random.integers(1, 5))}
    size = sizes if seed % 2 else sizes["frames"]
    sizes = sizes if seed % 2 else dict.fromkeys(sizes, size)
    ds = open_episodes(tmp_path, episodes, 2, ".gz" * (seed % 4 == 0))
    clips = ds.windows(size, stride=stride, pad=pad)

    expected = slide(list(map(plain, episodes)), sizes, stride, pad, BLANKS)
    assert list(map(plain, clips)) == expected
    some = random.integers(len(clips), size=20)
    assert rows_in([clips.read(some)]) == [expected[each] for each in some]
    assert clips.ids.tolist() == [row["episode"] for row in expected]
    assert clips.locate(-1) == ds.locate(-1)


@pytest.mark.parametrize("steps", [5, 700])
@pytest.mark.parametrize(
    ("spec", "make_step", "blank"),
    [
        (VarLen("int64"), lambda n: (-7) ** (n % 20), 0),
        (VarLen("bool"), lambda n: n % 3 == 0, False),
        (Raw("int32", (-1, 4)), lambda n: [n] * 4, [0] * 4),
        (Raw("int32", (-1, 4), compression="zlib"), lambda n: [n] * 4, [0] * 4),
        (Raw("int16", ("steps", "width")), lambda n: [n] * 9, [0] * 9),
        (Tensor("float32", (-1, 5)), lambda n: [n] * 5, [0] * 5),
        (List(Text()), lambda n: "é" * (n % 19), ""),
        (List(Raw("int64", (2,))), lambda n: [n, -n], [0, 0]),
        (List(Raw("int8", (-1,), compression="zlib")), lambda n: [1] * (n % 5), []),
        (Sequence(Fixed("float32", (4,))), lambda n: [n] * 4, [0] * 4),
        (Sequence(VarLen("int64")), lambda n: [n] * (n % 9), []),
        (Sequence(Bytes()), lambda n: b"x" * (n % 30), []),
    ],
    ids=lambda each: repr(each) if hasattr(each, "compile") else "",
)
def test_any_output_with_an_open_first_axis(tmp_path, spec, make_step, blank, steps):
    features = {"x": spec, "task": Text()}
    episodes = [{"x": list(map(make_step, range(count))), "task": f"of {count}"} for count in (steps, 1, 4)]
    with tfrecord.Writer(tmp_path / "a", features=features | {"unread": Bytes()}) as writer:
        for episode in episodes:
            writer.write({**episode, "unread": bytes(12 * steps)})
    for pad in None, "zeros", "edge":
        clips, stride = Dataset(tmp_path / "a", features).windows(4, stride=steps // 3, pad=pad), steps // 3
        expected = slide(list(map(plain, episodes)), {"x": 4}, stride, pad, {"x": blank})
        assert rows_in(Loader(clips, 3)) == expected


@settings(max_examples=25)
@given(st.lists(strategies.sequence_examples, min_size=4, max_size=4))
def test_windows_of_any_encoding_are_slices_of_the_decoded_record(tmp_path_factory, payloads):
    """The filler makes each record large enough for marks."""
    filler = wire.example(filler=wire.strings(bytes(8192)))
    path = files.write(tmp_path_factory.mktemp("any") / "a", [each + filler for each in payloads])
    keys = {key.decode() for each in payloads for half in (1, 2) for key in _native.describe(each, half)}
    specs = [partial(VarLen, "int64"), partial(VarLen, "float32"), partial(Raw, "uint8", (-1,))]
    specs += [partial(List, Bytes()), partial(Sequence, VarLen("int64"))]
    for key, spec in product(sorted(keys), specs):
        ds, decoded = Dataset(path, {"x": spec(key=key)}, optional=[key]), {}
        for number in range(len(ds)):
            with suppress(tfrecord.FeatureError):
                decoded[number] = plain(ds[number])
        clips = ds.select(list(decoded)).windows(2, stride=3, pad="edge")
        assert repr(list(map(plain, clips))) == repr(slide(decoded.values(), {"x": 2}, 3, "edge"))  # NaNs too


def test_other_outputs_of_a_key_that_is_cut_see_all_of_it(tmp_path):
    episodes = make_episodes([30, 40], 900)
    features = {
        **STEPS,
        "next": VarLen("float32", (-1, 3), key="action"),
        "first": List(Bytes(), 1, key="frames"),
        "count": Length(key="frames"),
    }
    sizes = {"action": 2, "next": 5, "frames": 1}
    records = [
        plain(each | {"next": each["action"], "first": each["frames"][:1], "count": len(each["frames"])})
        for each in episodes
    ]
    ds = open_episodes(tmp_path, episodes, features=features)
    assert list(map(plain, ds.windows(sizes, stride=9))) == slide(records, sizes, 9)
    assert list(map(plain, ds.windows({"next": 5}, stride=9))) == slide(records, {"next": 5}, 9)


def test_a_shuffled_window_reads_about_the_bytes_that_it_uses(tmp_path, monkeypatch):
    clips = open_episodes(tmp_path, make_episodes([200] * 6, 4000)).windows({"action": 16, "frames": 2})
    totals, read = [], Gatherer.read
    monkeypatch.setattr(Gatherer, "read", lambda *given: totals.append(given[1].sizes.sum()) or read(*given))
    used = sum(
        batch["action"].nbytes + sum(map(len, batch["frames"][0])) for batch in Loader(clips, 1, shuffle=True)
    )
    assert used / 2 < sum(totals) < 1.2 * used  # a frame is in two windows, which may be read together


@pytest.mark.parametrize(
    "declared",
    [
        {"shape": (40, 25), "encoding": "bytes"},
        {"shape": (40, 25), "encoding": "zlib"},
        {"shape": (-1, 25), "encoding": "zlib"},
        {"shape": (-1, -1), "encoding": "bytes"},
        {"shape": (-1, -1), "encoding": "zlib"},
        {"shape": (25,), "encoding": "zlib", "sequences": (-1, 40)},
        {"shape": (25,), "sequences": (-1, 40)},
    ],
    ids=str,
)
def test_a_window_reads_only_its_own_steps_of_an_rlds_tensor(tmp_path, monkeypatch, declared):
    leaf = Leaf(**{"path": ("steps", "depth"), "dtype": "uint8", "sequences": (-1,), **declared})
    features = {leaf.name: spec_of(leaf)}
    episodes = [np.random.default_rng(n).integers(256, size=(n, 40, 25), dtype="u1") for n in (30, 1, 20)]
    with tfrecord.Writer(tmp_path / "a", features=features) as writer:
        for episode in episodes:
            writer.write({leaf.name: episode})
    clips = Dataset(tmp_path / "a", features).windows(3, stride=4)
    expected = slide([{leaf.name: each.tolist()} for each in episodes], {leaf.name: 3}, 4)
    sizes, read = [], Gatherer.read
    monkeypatch.setattr(Gatherer, "read", lambda *given: sizes.extend(given[1].sizes) or read(*given))
    assert list(map(plain, clips)) == expected
    assert 3 * 1000 < sum(sizes) / len(clips) < 6 / 51 * (tmp_path / "a").stat().st_size

    if declared["shape"] == (-1, -1):  # a longer window of its shapes must not disturb it
        features["shapes"] = VarLen("int64", (-1, 2), key=f"{leaf.name}/shape")
        clips = Dataset(tmp_path / "a", features).windows({leaf.name: 3, "shapes": 4}, stride=4)
        assert [plain(row[leaf.name]) for row in clips] == [row[leaf.name] for row in expected]


@pytest.mark.parametrize(
    ("shuffle", "suffix"), [(True, ""), (True, ".gz"), ("blocks", ""), ("blocks", ".gz")]
)
def test_each_window_once_across_shards_and_a_resume(tmp_path, shuffle, suffix):
    episodes = make_episodes([20, 3, 31, 9], 800)
    clips, rows = open_episodes(tmp_path, episodes, 2, suffix).windows(4), []
    for shard in range(2):
        options = {"shuffle": shuffle, "seed": 1, "shard_id": shard, "num_shards": 2}
        with Loader(clips, 5, **options) as loader:
            rows += rows_in(islice(loader, 2))
            state = loader.state_dict()
        with Loader(pickle.loads(pickle.dumps(clips)), 5, **options) as loader:
            loader.load_state_dict(state)
            rows += rows_in(loader)
    rows.sort(key=lambda row: (row["episode"], row["step"]))
    assert rows == slide(list(map(plain, episodes)), {"action": 4, "frames": 4})


@pytest.mark.parametrize("by", ["content", "position", "episode"])
def test_a_split_keeps_the_windows_of_a_record_together(ds, by):
    parts = ds.windows(2).split([0.7, 0.3], seed=3, by=by)
    for part, records in zip(parts, ds.split([0.7, 0.3], seed=3, by=by), strict=True):
        assert name_rows(part) == name_rows(records.windows(2))

    mixed = mix([parts[0], parts[0][::2], ds[:9].windows(2, stride=2)])
    first, second = mixed.split([0.5, 0.5], seed=3, by=by)
    assert sorted(name_rows(first) + name_rows(second)) == name_rows(mixed)
    assert not set(first.ids) & set(second.ids)


def test_arrow_has_the_rows(ds):
    pytest.importorskip("pyarrow")
    clips = ds.windows({"action": 3}, pad="edge")
    table = clips.to_arrow(["episode", "step", "valid"]).read_all()
    assert table.to_pylist() == [{name: plain(row[name]) for name in table.column_names} for row in clips]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 2.5}, TypeError, "size must be an integer"),
        ({"size": {}}, ValueError, "size is empty"),
        ({"size": {"episode": 2}}, ValueError, r"names 'episode'.*\['action', 'frames'\]"),
        ({"size": 2, "stride": 0}, ValueError, "stride must be at least 1"),
        ({"size": 2, "pad": True}, ValueError, "'zeros', 'edge' or None"),
    ],
)
def test_mistakes(ds, arguments, error, words):
    with pytest.raises(error, match=words):
        ds.windows(**arguments)


def test_windows_need_steps_of_records(ds):
    with pytest.raises(TypeError, match="first axis is open"):
        Dataset(ds.locate(0).path, {"episode": Fixed("int64")}).windows(2)
    with pytest.raises(ValueError, match="windows already"):
        ds.windows({"action": 2}).windows(2)
    with pytest.raises(ValueError, match=r"weights.*each\.windows"):
        mix([ds, ds], [1, 2]).windows(2)


def test_a_key_that_a_whole_file_lacks_is_noticed(tmp_path):
    paths = [tmp_path / "tagged.tfrecord", tmp_path / "bare.tfrecord"]
    for path, more in zip(paths, [{"tags": [1, 2]}, {}], strict=True):
        with tfrecord.Writer(path) as writer:
            for _ in range(12):
                writer.write({"action": [1, 2, 3], **more})
    features = {"action": VarLen("int64"), "tags": VarLen("int64")}
    with pytest.raises(tfrecord.FeatureError, match=r"no record of .*bare.tfrecord has the key 'tags'"):
        Dataset(paths, features).windows({"action": 2})
    clips = Dataset(paths, features, optional=["tags"]).windows({"action": 2})
    assert [len(row["tags"]) for row in clips] == [2] * 24 + [0] * 24
