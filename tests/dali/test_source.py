import gc
import io
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import EXECUTORS, arrays, epoch, exactly, passing, pipeline
from tests.support import files, numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Bytes, BytesList, Dataset, Fixed, Loader, Mask, Raw, RecordId, Sequence, Stack, VarLen
from tfrecord.dali import external_source, source


@pytest.fixture
def ds(tmp_path):
    return numbered.dataset(tmp_path, 12, 10)


def first_output(batches):
    return [list(map(int, batch[0])) for batch in batches]


def mixed(n):
    return {
        "floats": np.arange(6) / (n + 1),
        "some": np.arange(n % 4 * 2),
        "even": [n, n + 1],
        "none": np.zeros(0, int),
        "text": b"x" * (n % 3),
        "frames": [b"a" * n, b"b", b"unused"],
        "raw": np.full(6, n, np.int16).tobytes(),
        "shape": [2, 3] if n % 2 else [3, 2],
        "flag": n % 2,
    }


DENSE = {
    **FEATURES,
    **{dtype: Fixed(dtype, key="flag") for dtype in ("bool", "int8", "uint16", "uint32", "uint64")},
    "half": Fixed("float16", (2, 3), key="floats"),
    "double": Fixed("float64", 6, key="floats"),
    "stack": Stack(["n", "flag"], "int32"),
    "raw": Raw("int16", (3, 2)),
}
RAGGED = {
    "some": VarLen("int32"),
    "pairs": VarLen("int64", (-1, 2), key="some"),
    "columns": VarLen("int64", (2, -1), key="some"),
    "even": VarLen("uint8"),
    "none": VarLen("int64"),
    "text": Bytes(),
    "absent": Bytes("default"),
    "open": Raw("int16", (-1, 2), key="raw"),
    "shaped": Raw("int16", "shape", key="raw"),
    "payload": tfrecord.Payload(),
}


@pytest.mark.parametrize("min_shared", [0, 1 << 40], ids=["shared", "copied"])
def test_every_kind_of_output_arrives_as_the_loader_gives_it(tmp_path, monkeypatch, min_shared):
    monkeypatch.setattr(source, "MIN_SHARED_BYTES", min_shared)
    ds = Dataset(numbered.write(tmp_path, 9, fill=mixed), DENSE | RAGGED)
    pipe, loader = passing(Loader(ds, 4, shuffle=True, seed=0), 4), Loader(ds, 4, shuffle=True, seed=0)
    for _ in range(2):
        for outputs, batch in zip(epoch(pipe), loader, strict=True):
            assert list(map(exactly, outputs)) == list(map(exactly, batch.values()))


@EXECUTORS
def test_short_lists_keep_their_values_and_make_no_array_for_each_row(tmp_path, monkeypatch, executor):
    """One batch has a row that is too long for that."""
    rows = [np.arange(9000 if n == 150 else n * 5 % 9) + n for n in range(300)]
    paths = numbered.write(tmp_path, len(rows), fill=lambda n: {"x": rows[n]})
    made, make_row = [], tfrecord.Ragged._row
    monkeypatch.setattr(tfrecord.Ragged, "_row", lambda *given: made.append(1) or make_row(*given))
    pipe = passing(Loader(Dataset(paths, {"x": VarLen("int64")}), 50), 50, **executor)
    assert flat(epoch(pipe, lambda outputs: exactly(outputs[0]))) == exactly(rows)
    assert len(made) == 50


def test_outputs_of_equal_lengths_share_no_memory(tmp_path):
    """With only one row that is not empty, the blanks would pass for a joined batch as they lie."""
    paths = numbered.write(tmp_path, 4, fill=lambda n: {"x": [1, 2], "y": [3, 4]} if n in (0, 3) else {})
    ds = Dataset(paths, {"x": VarLen("int64"), "y": VarLen("int64")})
    batches = [
        [[row.tolist() for row in each] for each in batch] for batch in epoch(passing(Loader(ds, 2), 2))
    ]
    assert batches == [[[[1, 2], []], [[3, 4], []]], [[[], [1, 2]], [[], [3, 4]]]]


@pytest.mark.parametrize("min_shared", [0, 1 << 40], ids=["shared", "copied"])
def test_a_whole_batch_is_one_sample(tmp_path, monkeypatch, min_shared):
    monkeypatch.setattr(source, "MIN_SHARED_BYTES", min_shared)
    loader = Loader(Dataset(numbered.write(tmp_path, 9, fill=mixed), DENSE), 4)
    for outputs, batch in zip(epoch(passing(loader, 1, whole_batch=True)), loader, strict=True):
        assert list(map(exactly, outputs)) == [exactly([output]) for output in batch.values()]


@pytest.mark.filterwarnings("error:The external source")
def test_a_counted_list_is_a_node_for_each_item_and_unused_ones_are_no_matter(tmp_path):
    ds = Dataset(numbered.write(tmp_path, 3, fill=mixed), {**FEATURES, "frames": BytesList(2)})
    ((first, second),) = epoch(pipeline(lambda: tuple(external_source(Loader(ds, 3))["frames"]), 3))
    assert (list(map(bytes, first)), list(map(bytes, second))) == ([b"", b"a", b"aa"], [b"b"] * 3)


def test_a_feature_list_of_numbers_is_a_tensor_of_steps(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def sequence_example(count):
        rows = b"".join(field(1, field(3, field(1, bytes([step, 9])))) for step in range(count))
        return field(2, field(1, field(1, b"x") + field(2, rows)))

    path = files.write(tmp_path / "s.tfrecord", map(sequence_example, (2, 1)))
    ((samples,),) = epoch(passing(Loader(Dataset(path, {"x": Sequence(Fixed("int64", 2))}), 2), 2))
    assert [each.tolist() for each in samples] == [[[0, 9], [1, 9]], [[0, 9]]]


@pytest.mark.parametrize(
    ("features", "options", "words"),
    [
        ({"x": BytesList()}, {}, "'x'.*give BytesList a count"),
        ({"x": Sequence(Bytes())}, {}, "'x' is a list of lists"),
        ({"x": Sequence(VarLen("int64"))}, {}, "'x' is a list of lists"),
        ({"x": Raw("complex64", 2)}, {}, "'x' is complex64"),
        ({"x": VarLen("int64")}, {"whole_batch": True}, "dense outputs only, but 'x'"),
        (None, {}, "give the Dataset some"),
        (FEATURES, {"batch_size": 3}, "batch_size=4, but the pipeline only 3"),
    ],
)
def test_what_dali_cannot_take_is_refused_at_definition(tmp_path, features, options, words):
    loader = Loader(Dataset(numbered.write(tmp_path, 1), features), 4)
    with pytest.raises(ValueError, match=words):
        passing(loader, **{"batch_size": 4, **options})


def test_it_needs_a_pipeline_and_a_loader(ds):
    with pytest.raises(TypeError, match=r"takes a tfrecord\.Loader"):
        passing(ds, 4)
    with pytest.raises(RuntimeError, match="inside a pipeline's definition"):
        external_source(Loader(ds, 4))


def test_an_endless_loader_never_ends_the_pipeline(ds):
    pipe = passing(Loader(ds, 8, shuffle=True, seed=0, repeat=True), 8)
    expected = steps(Loader(ds, 8, shuffle=True, seed=0, repeat=True), 10)
    assert first_output(arrays(pipe.run()) for _ in range(10)) == expected


def test_two_loaders_feed_one_pipeline(ds):
    def define():
        rows = [external_source(Loader(ds, 4, shard_id=k, num_shards=2)) for k in range(2)]
        return rows[1]["n"] - rows[0]["id"]

    assert first_output(epoch(pipeline(define, 4))) == [[4] * 4, [4] * 4, [3] * 3]


def test_conditionals_can_use_the_nodes(ds, caplog):
    def define():
        row = external_source(Loader(ds, 22))
        if row["n"] < 2:  # noqa: SIM108
            result = row["n"] + 100
        else:
            result = row["id"]
        return result

    assert first_output(epoch(pipeline(define, 22, enable_conditionals=True))) == [[100, 101, *range(2, 22)]]
    assert not caplog.records


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_compressed_files_go_through(tmp_path, compression, shuffle):
    ds = Dataset(numbered.write(tmp_path, 12, 10, compression=compression), FEATURES)
    seen = first_output(epoch(passing(Loader(ds, 4, shuffle=shuffle, seed=0), 4)))
    assert seen == steps(Loader(ds, 4, shuffle=shuffle, seed=0))
    assert sorted(flat(seen)) == list(range(22))


def test_damage_keeps_its_type_and_place_and_is_not_taken_for_the_end(ds):
    location = numbered.damage(ds, 13)
    pipe, seen = passing(Loader(ds, 4), 4), []
    for _ in range(2):
        with pytest.raises(tfrecord.DamageError) as caught:
            epoch(pipe, lambda outputs: seen.append(arrays(outputs)))
        damage = caught.value.damage
        assert (damage.kind, damage.path, damage.record, damage.offset) == ("data_crc", *location)
    numbered.damage(ds, 13)
    assert flat(first_output(seen + epoch(pipe))) == list(range(22))


def test_a_wrong_feature_keeps_its_type_and_place(tmp_path):
    paths = numbered.write(tmp_path, 5, 5, fill=lambda n: {"x": [1, 1] if n == 7 else [1]})
    ds = Dataset(paths, {"x": Fixed("int64")})
    with pytest.raises(tfrecord.FeatureError) as caught:
        epoch(passing(Loader(ds, 2), 2))
    error = caught.value
    assert (error.path, error.record, error.offset, error.key) == (*ds.locate(7), "x")


@EXECUTORS
def test_record_ids_match_the_data_beside_them(tmp_path, executor):
    """Large enough for DALI to share the loader's buffers, which are reused."""
    size = 2 * source.MIN_SHARED_BYTES
    paths = numbered.write(tmp_path, 60, fill=lambda n: {"blob": bytes([n]) * size})
    features = {"id": RecordId(), "blob": Bytes(), "dense": Raw("uint8", size, key="blob"), "real": Mask()}
    pipe = passing(Loader(Dataset(paths, features), 3, shuffle=True, seed=0, prefetch=0), 3, **executor)

    def slowly(outputs):
        time.sleep(0.003)
        return outputs if pipe.exec_dynamic else arrays(outputs)

    kept = epoch(pipe, slowly) + epoch(pipe, slowly)
    rows = flat(zip(*arrays(outputs), strict=True) for outputs in kept)
    assert sorted(int(row[0]) for row in rows) == sorted([*range(60)] * 2)
    assert all((blob == n).all() and (dense == n).all() and real for n, blob, dense, real in rows)


def test_dropping_a_pipeline_drops_its_loader(ds):
    loader = Loader(ds, 4, repeat=True)
    pipe, reference = passing(loader, 4), weakref.ref(loader)
    pipe.run()
    del pipe, loader
    gc.collect()
    gc.collect()
    assert reference() is None


def test_real_images_come_out_of_dalis_decoder(corpus):
    fn, pillow = pytest.importorskip("nvidia.dali").fn, pytest.importorskip("PIL.Image")
    path = corpus["google-research__tensor2robot/pose_env_test_data.tfrecord"]["path"]
    ds = Dataset(path, {"state/image": Bytes(), "pose": Fixed("float32", 2)})

    def define():
        row = external_source(Loader(ds, 32))
        return fn.decoders.image(row["state/image"], device="cpu"), row["pose"]

    rows = flat(zip(*outputs, strict=True) for outputs in epoch(pipeline(define, 32)))
    assert len(rows) == 100
    for (image, pose), record in zip(rows, ds, strict=True):
        expected = np.asarray(pillow.open(io.BytesIO(record["state/image"])).convert("RGB"), int)
        assert image.shape == expected.shape
        assert np.abs(image - expected).mean() < 2  # decoders differ in how they upsample colour
        assert np.array_equal(pose, record["pose"])


def test_dali_is_imported_late_and_a_program_exits_with_batches_inside_it(tmp_path):
    pytest.importorskip("nvidia.dali")
    (path,) = numbered.write(tmp_path, 16, fill=lambda n: {"blob": bytes(2 * source.MIN_SHARED_BYTES)})
    program = """if True:
        import sys, tfrecord.dali as tfrec
        features = {"blob": tfrec.FixedLenFeature((), tfrec.string, "")}
        assert not {"nvidia.dali", "torch", "cupy"} & sys.modules.keys()
        sys.modules["nvidia.dali"] = None
        try:
            tfrec.reader(path=sys.argv[1], features=features)
        except ImportError as error:
            print(error)
        del sys.modules["nvidia.dali"]

        from nvidia.dali import pipeline_def
        define = lambda: tfrec.reader(path=sys.argv[1], features=features)["blob"]
        pipe = pipeline_def(define, batch_size=2, num_threads=2, device_id=None, prefetch_queue_depth=4)()
        kept = pipe.run()
        sys.exit(7)
    """
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, timeout=120)
    assert done.returncode == 7, done.stderr
    assert "pip install 'tfrecord-gpu[dali]'" in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("debug", [False, True])
def test_small_samples_that_are_kept_survive_the_reuse_of_the_loaders_buffers(tmp_path, debug):
    from nvidia.dali.pipeline import experimental

    rows = np.arange(64 * 20)[:, None].repeat(256, 1)
    with tfrecord.Writer(tmp_path / "data") as writer:
        writer.write_batch({"x": rows})
    loader = Loader(Dataset(tmp_path / "data", {"x": tfrecord.Fixed("int64", 256)}), 64)

    @experimental.pipeline_def(batch_size=64, num_threads=1, device_id=None, debug=debug)
    def graph():
        return external_source(loader)["x"]

    pipe = graph()
    pipe.build()
    kept = [pipe.run()[0] for _ in range(len(loader))]
    assert np.array_equal(np.concatenate([each.as_array() for each in kept]), rows)
