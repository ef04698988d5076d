"""Writes the folders beside it with the real TensorFlow Datasets, and records what that reads back.

Run it in this folder, in an environment that has tensorflow, tensorflow-datasets, pillow and pydub.
"""

import gzip
import io
import json
import os
import shutil
import tempfile
import wave
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageDraw

tfds.core.utils.gcs_utils._is_gcs_disabled = True
F = tfds.features
rng = np.random.default_rng(0)
SHAPES = ["circle", "square", "triangle"]


def numbers(dtype, *shape):
    """An axis of None gets a length from 0 to 3."""
    shape = [rng.integers(4) if axis is None else axis for axis in shape]
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.normal(size=shape) > 0 if dtype == "bool" else rng.normal(size=shape), dtype)


def some(make, count=None):
    return [make() for _ in range(rng.integers(4) if count is None else count)]


def word():
    return str(rng.choice(["", "a", "naïve", "日本語", "two words"]))


def words(*shape):
    return np.array(some(word, int(np.prod(shape))), object).reshape(shape)


def maybe(make):
    return lambda: make() if rng.random() < 0.5 else None


def wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(numbers("int16", 5).tobytes())
    return io.BytesIO(file.getvalue())


# Each function below gives a feature, and a function that makes one of its values.


def tensor(dtype, *shape, **options):
    feature = F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options)
    return feature, (maybe if options.get("optional") else lambda make: make)(lambda: numbers(dtype, *shape))


def sequence(inner, length=None, kind=F.Sequence):
    feature, make = inner

    def transposed(items, of):
        if isinstance(of, F.FeaturesDict):
            return {key: transposed([item[key] for item in items], of[key]) for key in of}
        return items

    return kind(feature, length=length), lambda: transposed(some(make, length), feature)


def steps(inner):
    return F.Dataset(inner[0]), lambda: some(inner[1])


def group(**members):
    features = F.FeaturesDict({key: feature for key, (feature, _) in members.items()})
    return features, lambda: {key: make() for key, (_, make) in members.items()}


def label(*names):
    return F.ClassLabel(names=names), lambda: rng.integers(len(names))


TEXT = F.Text(), word
IMAGE = F.Image(), lambda: numbers("uint8", 2, 3, 3)
BOX = F.BBoxFeature(), lambda: F.BBox(*np.sort(rng.random(4)))


def video(frames):
    return F.Video(shape=(frames, 2, 2, 3)), lambda: some(lambda: numbers("uint8", 2, 2, 3), frames)


# What releases before 4.5 had, too.
CLASSIC = {
    "label": label("cat", "dog", "guinea pig"),
    "unnamed": (F.ClassLabel(num_classes=3), lambda: rng.integers(-1, 3)),
    "text": TEXT,
    "image": IMAGE,
    "mask": (F.LabeledImage(labels=["sky", "sea"]), lambda: numbers("uint8", 2, 2, 1) % 2),
    "video": video(None),
    "audio": (F.Audio(), lambda: numbers("int64", None)),
    "pair": (F.Translation(["de", "en"]), lambda: {"de": word(), "en": word()}),
    "many": (F.TranslationVariableLanguages(["de", "en"]), lambda: {"de": some(word), "en": word()}),
    "features": group(deep=group(**{"a/b": label("no", "yes")}), flag=tensor("bool")),
    "objects": sequence(group(box=BOX, label=label("left", "right"), name=TEXT, mask=IMAGE)),
    "rows": tensor("int32", None, 2),
    "packed": tensor("uint8", None, None, 2, encoding="zlib"),
    "sentences": sequence(sequence(TEXT)),
    "triple": sequence(tensor("float32"), 3),
    "steps": steps(group(action=tensor("float32", 2), observation=group(image=IMAGE, order=TEXT))),
}
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
ZOO = {
    **CLASSIC,
    "scalars": group(**{dtype: (F.Scalar(np.dtype(dtype).type), tensor(dtype)[1]) for dtype in DTYPES}),
    "optional": group(
        **{
            dtype: tensor(dtype, optional=True) for dtype in ("bool", "int32", "uint64", "float16", "float32")
        },
        float64=tensor("float64", optional=True),
        matrix=tensor("int64", 2, 2, optional=True),
        text=(F.Text(optional=True), maybe(word)),
        string=(F.Scalar(np.str_, optional=True), maybe(word)),
    ),
    **{
        encoding: group(
            scalar=tensor("float64", encoding=encoding),
            fixed=tensor("float16", 2, 3, encoding=encoding),
            flags=tensor("bool", 3, encoding=encoding),
            unsigned=tensor("uint64", None, encoding=encoding),
            columns=tensor("int16", 2, None, encoding=encoding),
            listed=sequence(tensor("int32", 2, encoding=encoding)),
            counted=sequence(tensor("uint64", 2, encoding=encoding), 2),
            nested=sequence(sequence(tensor("uint64", 2, encoding=encoding))),
            sound=(F.Audio(file_format="wav", dtype=np.int16, encoding=encoding), wav),
        )
        for encoding in ("none", "bytes", "zlib")
    },
    "open": tensor("float32", None, None, encoding="bytes"),
    "jpeg": (F.Image(encoding_format="jpeg"), IMAGE[1]),
    "depth": (F.Image(shape=(2, 2, 1), dtype=np.float32), lambda: numbers("float32", 2, 2, 1)),
    "clip": video(2),
    "stereo": (F.Audio(shape=(None, 2), dtype=np.float32), lambda: numbers("float32", None, 2)),
    "wav": (F.Audio(file_format="wav", lazy_decode=True), wav),
    "strings": group(
        one=(F.Tensor(shape=(), dtype=np.str_), word),
        open=(F.Tensor(shape=(None,), dtype=np.str_), lambda: words(rng.integers(3))),
        grid=(F.Tensor(shape=(2, 3), dtype=np.str_), lambda: words(2, 3)),
        columns=(F.Tensor(shape=(2, None), dtype=np.str_), lambda: words(2, rng.integers(3))),
        pairs=sequence((F.Tensor(shape=(2,), dtype=np.str_), lambda: words(2))),
        nested=sequence(sequence((F.Tensor(shape=(2,), dtype=np.str_), lambda: words(2)))),
    ),
    "cube": sequence(sequence(sequence(tensor("int8")))),
    "frames": sequence(group(time=tensor("int64"), boxes=sequence(BOX), images=sequence(IMAGE))),
    "episode": steps(
        group(
            is_last=tensor("bool"),
            state=tensor("float64", 3, encoding="zlib"),
            contacts=tensor("int16", None, encoding="bytes"),
            points=tensor("float32", None, None, encoding="zlib"),
            tokens=sequence(tensor("int32")),
            moves=steps(group(kind=label("push", "pull"))),
        )
    ),
}
# TFDS writes these, but its tf.data reader fails on them. What was written is recorded instead.
WRITE_ONLY = {
    "pairs": sequence(sequence(tensor("int32"), 2)),
    "two_lists": sequence(sequence(TEXT), 2),
    "grid": sequence(sequence(tensor("uint64"), 3), 2),
    "clouds": sequence(sequence(tensor("int16", None, None, encoding="bytes"))),
    "optional": tensor("int16", 2, encoding="zlib", optional=True),
}


class Complex(F.FeatureConnector):
    """A connector of the data set's own, which features.json does not explain."""

    def get_tensor_info(self):
        return {"parts": F.TensorInfo((2,), np.float32), "note": F.TensorInfo((), np.str_)}

    def encode_example(self, value):
        return {"parts": [value.real, value.imag], "note": str(value)}


class Doubled(F.Scalar):
    def decode_example(self, stored):
        return 2 * stored


CUSTOM = {
    "z": (Complex(), lambda: 1 + 2j),
    "zz": (F.Text(), lambda: "plain"),
    "doubled": (Doubled(np.int32), lambda: 21),
    "two_open_axes": (F.Sequence(F.Tensor(shape=(None,), dtype=np.int32)), lambda: [[1, 2], [3, 4]]),
    "brain_float": (F.Tensor(shape=(), dtype=tf.bfloat16, encoding="bytes"), lambda: 1.0),
}


def drawing():
    kind, size = rng.integers(3), rng.integers(28, 41)
    image = Image.new("RGB", (size, size), tuple(rng.integers(200, 256, 3).tolist()))
    circle = (*(size / 2 + rng.uniform(-3, 3, 2)), radius := rng.uniform(7, 13))
    colour = tuple(rng.integers(0, 90, 3) + 140 * (np.arange(3) == kind))
    ImageDraw.Draw(image).regular_polygon(circle, (60, 4, 3)[kind], fill=tuple(map(int, colour)))
    file = io.BytesIO()
    image.quantize(2).save(file, "PNG")
    return {"image": file.getvalue(), "label": kind, "radius": radius}


@tfds.core.registered.skip_registration()
def write(name, features, splits, version="1.0.0", shards=1, **options):
    """`splits` has each split's examples."""

    class Listed(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version(version)

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, _):
            return {split: self._generate_examples(examples) for split, examples in splits.items()}

        def _generate_examples(self, examples):
            yield from enumerate(examples)

    Listed.name = name
    shutil.rmtree(f"{name}/{version}", ignore_errors=True)
    builder = Listed(data_dir=".", **options)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    with tempfile.TemporaryDirectory() as unused:
        builder.download_and_prepare(download_dir=unused, download_config=config)
    return builder


def write_random(name, members, count, **options):
    features, make = group(**members)
    examples = some(make, count)
    return write(name, features, {"train": examples}, **options), examples


def write_with_template(name):
    """Describes files that are there already, with a folder for each split and an empty shard."""
    features, folder = F.FeaturesDict({"id": np.int64}), Path(name, "1.0.0")
    shutil.rmtree(name, ignore_errors=True)
    folder.mkdir(parents=True)
    splits = []
    for split, shards in {"train": [[0, 1], [], [2]], "test": [[3]]}.items():
        template = tfds.core.ShardedFileTemplate(
            folder, "{SPLIT}/part_{SHARD_INDEX}.{FILEFORMAT}", name, split, "tfrecord"
        )
        (folder / split).mkdir()
        for path, ids in zip(template.sharded_filepaths(len(shards)), shards, strict=True):
            with tf.io.TFRecordWriter(str(path)) as writer:
                for number in ids:
                    writer.write(features.serialize_example({"id": number}))
        splits.append(tfds.core.SplitInfo(split, list(map(len, shards)), 0, template))
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), str(folder), module_name="")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("tfrecord")
    info.set_splits(tfds.core.SplitDict(splits))
    info.write_to_directory(folder)
    return tfds.builder_from_directory(folder)


def write_episodes(name):
    """In the layout of RLDS. Every second episode ends in a reward."""

    def episode(number):
        last = number % 3 + 1
        steps = [
            {
                "action": np.float32([number, step]),
                "observation": {"image": np.full((2, 2, 3), step, np.uint8)},
                "reward": float(step == last and number % 2),
                "is_first": step == 0,
                "is_last": step == last,
            }
            for step in range(last + 1)
        ]
        return {"episode_id": number, "steps": steps}

    step = {"action": F.Tensor(shape=(2,), dtype=np.float32), "observation": {"image": F.Image()}}
    step |= {"reward": np.float32, "is_first": np.bool_, "is_last": np.bool_}
    features = F.FeaturesDict({"episode_id": np.int64, "steps": F.Dataset(step)})
    write(name, features, {"train": list(map(episode, range(6)))})


def first_form(feature):
    """features.json as the releases before 4.5 wrote it."""
    if isinstance(feature, F.Translation | F.TranslationVariableLanguages):
        content = {"languages": feature.languages}
    elif isinstance(feature, F.FeaturesDict):
        content = {key: first_form(member) for key, member in feature.items()}
    elif isinstance(feature, F.Video):
        content = {"shape": feature.shape, "encoding_format": "png", "ffmpeg_extra_args": []}
    elif isinstance(feature, F.Sequence):
        content = {"feature": first_form(feature.feature), "length": feature._length}
    elif isinstance(feature, F.ClassLabel):
        content = {"num_classes": feature.num_classes}
    elif isinstance(feature, F.Text | F.BBoxFeature):
        content = {}
    else:
        content = {"shape": feature.shape, "dtype": feature.tf_dtype.name}
        if isinstance(feature, F.LabeledImage):
            content |= {"labels": feature.num_classes, "encoding_format": None}
        elif isinstance(feature, F.Image):
            content |= {"encoding_format": None, "use_colormap": False}
        elif isinstance(feature, F.Audio):
            content |= {"file_format": None, "sample_rate": None}
        else:
            content |= {"encoding": feature._encoding.value}
    return {"type": feature._fully_qualified_class_name, "content": content}


def leaves(feature, name=""):
    while isinstance(feature, F.Sequence):
        feature = feature.feature
    if not isinstance(feature, F.FeaturesDict):
        return {name: feature}
    nested = (leaves(member, f"{name}/{key}".lstrip("/")) for key, member in feature.items())
    return {name: leaf for each in nested for name, leaf in each.items()}


def left_encoded(feature):
    """Decoders that skip images and sound files."""
    while isinstance(feature, F.Sequence):
        feature = feature.feature
    if isinstance(feature, F.FeaturesDict):
        return {key: decoder for key, member in feature.items() if (decoder := left_encoded(member))}
    is_encoded = isinstance(feature, F.Image) or getattr(feature, "_lazy_decode", False)
    return tfds.decode.SkipDecoding() if is_encoded else None


def plain(value, path):
    """One output of an example as nested lists, with bytes in hex."""
    if isinstance(value, tf.data.Dataset | list):
        return [plain(step, path) for step in value]
    if isinstance(value, dict):
        taken = 2 if "/".join(path[:2]) in value else 1  # a key may have a slash in it
        return plain(value["/".join(path[:taken])], path[taken:])
    if isinstance(value, tf.RaggedTensor):
        return plain(value.to_list(), path)
    if isinstance(value, tf.Tensor | np.ndarray):
        return plain(np.asarray(value, object if value.dtype == object else None).tolist(), path)
    return (
        value.encode().hex() if isinstance(value, str) else value.hex() if isinstance(value, bytes) else value
    )


def shape_of(value, path):
    """None where TFDS gives no single tensor."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value.shape.as_list() if isinstance(value, tf.Tensor) else None


def read(builder, split):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)  # in shard order
    decoders = left_encoded(builder.info.features) or None
    return builder.as_dataset(split, read_config=config, decoders=decoders)


def described(builder, examples=None):
    named = leaves(builder.info.features)
    examples = examples or list(read(builder, "train"))
    return {
        "dtypes": {
            name: "bytes" if left_encoded(leaf) else leaf.tf_dtype.name for name, leaf in named.items()
        },
        "values": {name: [plain(each, name.split("/")) for each in examples] for name in named},
        "shapes": {name: [shape_of(each, name.split("/")) for each in examples] for name in named},
        "class_names": {name: leaf.names for name, leaf in named.items() if hasattr(leaf, "names")},
    }


def ids_in(builder, split):
    """None if TFDS refuses the split."""
    try:
        is_empty = not builder.info.splits[split].num_examples
        return [] if is_empty else [int(example["id"]) for example in read(builder, split)]
    except (ValueError, NotImplementedError, TypeError, tf.errors.FailedPreconditionError):
        return None


SPLITS = """
    train test dev-2 all train+test test+train test+test all+test train[:7] train[30:] train[13:39]
    train[-4:] train[:-45] train[1_0:2_0] train[:50] train[:0] train[9:3] train[:90%] train[90%:]
    train[-10%:] train[:-25%] train[2.5%:7.5%] train[10:30%] train[:100%] train[-100%:] train[1shard]
    train[-1shard] train[1shard:3shard] train[:2shard] train[-2shard:] train[:-1shard] train[:0shard]
    train[9shard] train[:9shard] train[:10%]+train[-10%:] train[40:]+test[:50%]+train[:3]
    train[:20]+train[10:30] train[:] train[3] train[5%] train[:51] train[-51:] train[:101%] train[::2]
    train[1.5:] train[a:] train[] all[:10%] train+ Train valid
""".split()  # noqa: SIM905
SPLITS += ["train + test", "train[ :5]", "", *(f"test[{n}%:{n + 25}%]" for n in range(0, 76, 5))]
SPLITS += [f"train[:{n}%]" for n in range(1, 100, 2)]  # each falls halfway between two records


def main():
    cases = {"version": tfds.__version__}
    cases["zoo"] = described(write_random("zoo", ZOO, 8, shards=2)[0])
    cases["write_only"] = described(*write_random("write_only", WRITE_ONLY, 6))
    write_random("custom", CUSTOM, 3)

    classic, _ = write_random("classic", CLASSIC, 4)
    features, path = classic.info.features, Path("classic/1.0.0/features.json")
    cases["classic"], second = described(classic), features.to_json()
    as_string = {**second, "content": json.dumps(second["content"])}
    cases["forms"] = {"second": second, "second, as a string": as_string}
    for form in (second, as_string, first_form(features)):
        path.write_text(json.dumps(form))
        assert described(tfds.builder_from_directory(path.parent)) == cases["classic"]

    counts, ids = {"train": 50, "test": 10, "dev-2": 4}, iter(range(1000))
    splits = {split: some(lambda: {"id": next(ids)}, count) for split, count in counts.items()}
    numbered = write("numbered", F.FeaturesDict({"id": np.int64}), splits, "1.10.0", shards=4)
    cases["splits"] = {split: ids_in(numbered, split) for split in SPLITS}
    templated = write_with_template("templated")
    cases["templated"] = {split: ids_in(templated, split) for split in ("train", "all", "train[1:]")}

    write("arrays", F.FeaturesDict({"id": np.int64}), {"train": [{"id": 0}]}, file_format="array_record")
    next(Path("arrays/1.0.0").glob("*.array_record-*")).unlink()  # it is padded to 128 KiB

    features = F.FeaturesDict({"image": F.Image(), "label": F.ClassLabel(names=SHAPES), "radius": np.float32})
    write("shapes", features, {"train": some(drawing, 96), "test": some(drawing, 24)}, shards=2)
    write_episodes("reach")

    with gzip.GzipFile("cases.json.gz", "wb", mtime=0) as file:
        file.write(json.dumps(cases).encode())


if __name__ == "__main__":
    main()
