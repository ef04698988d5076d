"""`Lookup` and a `Stack` of `Raw`. test_composition.py has a `Lookup` in each nesting and on each route."""

import pickle
import random

import numpy as np
import pytest

import tfrecord
from tests.decode.gpu.compare import is_on_device
from tests.schema.test_composition import STRINGS, exactly
from tests.support import files
from tests.support.wire import example, integers, strings
from tfrecord import List, Lookup, Raw, Stack
from tfrecord.write.encoder import Encoder

NAMES = ("cat", "café", "guinea pig")


@pytest.mark.parametrize("other", [b"dog", b"\xff"])
def test_another_string_is_an_error_or_unknown(dataset, other):
    payloads = [example(x=strings(b"cat")), example(x=strings("café".encode(), other))]
    with pytest.raises(tfrecord.FeatureError, match=r"record 1 .*string 1 of feature 'x' is .* not among"):
        dataset(List(Lookup(NAMES)), *payloads).read([0, 1])
    assert dataset(List(Lookup(NAMES, unknown=-7)), *payloads).column("x").tolist() == [[0], [1, -7]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("end", "last"), [("\n", ""), ("\r\n", "\r\n"), (" \r", "\r\r")])
def test_a_file_of_names_as_people_save_it(tmp_path, encoding, end, last):
    (path := tmp_path / "names").write_bytes((end.join(NAMES) + last).encode(encoding))
    spec = Lookup(path)
    path.unlink()
    assert pickle.loads(pickle.dumps(spec)) == spec == Lookup(np.array(NAMES))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"a\n\nb", "line 2 is empty"),
        (b"a\nb\na", "'a' more than once"),
        (b"caf\xe9", "not UTF-8"),
        (b"", "empty"),
    ],
)
def test_names_whose_ids_are_in_doubt_are_refused(tmp_path, content, problem):
    (tmp_path / "names").write_bytes(content)
    with pytest.raises(ValueError, match=f"names.*{problem}"):
        Lookup(str(tmp_path / "names"))


def test_a_set_has_no_order():
    with pytest.raises(TypeError, match="sorted"):
        Lookup(set(NAMES))


def test_only_an_id_with_a_name_is_stored(dataset):
    ds = dataset(Lookup(NAMES, unknown=-1), example(x=strings(b"cat")), example(x=strings(b"dog")))
    assert bytes(Encoder().batch(ds[:1].to_arrow())) == files.frame(example(x=strings(b"cat")))
    with pytest.raises(ValueError, match="row 1: the id -1 has no name"):
        Encoder(ds.features).batch(ds.read([0, 1]))


@pytest.fixture(params=[name for name, leaf in STRINGS.items() if isinstance(leaf.spec, Raw)])
def bands(request, dataset):
    """A Dataset that stacks two keys, and what each record should give."""
    leaf, payloads, expected = STRINGS[request.param], [], []
    for h in (2, 1, 2):
        first, second = (leaf.make(SameLengths(seed), h) for seed in (h, h + 5))
        payloads.append(
            example(a=strings(first[0]), b=strings(second[0]), h=integers(h), shape=integers(h, 2))
        )
        expected.append(np.stack([first[1], second[1]], axis=-1))
    return dataset(Stack(["a", "b"], leaf.spec), *payloads), exactly(expected)


class SameLengths(random.Random):
    def randrange(self, stop):
        return stop - 1


def test_a_stack_of_raw_is_read_and_stored(bands, tmp_path):
    ds, expected = bands
    assert exactly(list(ds.read(range(3))["x"])) == [exactly(record["x"]) for record in ds] == expected
    assert len(ds.read([])["x"]) == 0
    for stored in (Encoder(ds.features).batch(ds.read(range(3))), Encoder().batch(ds.to_arrow())):
        (tmp_path / "copy").write_bytes(stored)
        assert [
            exactly(record["x"]) for record in tfrecord.Dataset(tmp_path / "copy", ds.features)
        ] == expected


def test_a_stack_of_raw_on_a_gpu(gpu, bands):
    ds, expected = bands
    (batch,) = tfrecord.Loader(ds, 3, device="cuda", threads=1)
    assert is_on_device(batch["x"])
    assert [exactly(batch["x"][row]) for row in range(3)] == expected


def test_a_stack_of_raw_in_dali(bands):
    dali, (ds, expected) = pytest.importorskip("nvidia.dali"), bands
    with dali.Pipeline(3, 1, None) as pipe:
        pipe.set_outputs(tfrecord.dali.external_source(tfrecord.Loader(ds, 3, threads=1))["x"])
    (output,) = pipe.run()
    assert [exactly(output.at(row)) for row in range(3)] == expected


def test_a_stack_of_raw_needs_as_much_from_each_key(dataset):
    payload = example(a=strings(b"\1\2"), b=strings(b"\3"))
    with pytest.raises(tfrecord.FeatureError, match="'b' has 1 values and 'a' has 2"):
        dataset(Stack(["a", "b"], Raw("uint8", -1)), payload).read([0])


@pytest.mark.parametrize("dtype", ["uint8", "complex64"])
def test_an_absent_band_is_null_in_arrow(dataset, dtype):
    one = strings(np.ones((), dtype).tobytes())
    payloads = [example(b=one), example(a=one)]
    table = dataset(Stack(["a", "b"], Raw(dtype, ())), *payloads).to_arrow().read_all()
    assert (table["x"][0].as_py()[0], bytes(Encoder().batch(table))) == (None, files.framed(payloads))
