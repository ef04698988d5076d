"""bfloat16 works wherever the other dtypes of `Raw` and `Tensor` do."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tfrecord
from tests.dali.pipelines import epoch, passing
from tests.schema.test_composition import exactly
from tests.support import files, wire
from tests.support.wire import example, strings
from tfrecord import Fixed, List, Loader, Raw, Sequence, Stack, Tensor
from tfrecord.write.encoder import Encoder

pa, bfloat16 = pytest.importorskip("pyarrow"), pytest.importorskip("ml_dtypes").bfloat16

VALUES = np.array([[1.5, -(2.0**100)], [np.inf, 2.0**-130]], bfloat16)
FEATURES = {
    "dense": Raw("bfloat16", (2, 2)),
    "open": Raw("bfloat16", (-1, 2)),
    "zlib": Raw("bfloat16", ("n", 2), compression="zlib"),
    "tensor": Tensor("bfloat16"),
    "list": List(Raw("bfloat16", 2), 2, pad="edge"),
    "steps": Sequence(Tensor("bfloat16", 2)),
    "stack": Stack(["a", "b"], Raw("bfloat16", 2)),
}
EXPECTED = dict.fromkeys(FEATURES, exactly(VALUES))


@pytest.fixture
def ds(tmp_path):
    with tfrecord.Writer(tmp_path / "data", features=FEATURES) as writer:
        writer.write(dict.fromkeys(FEATURES, VALUES))
        writer.write(dict.fromkeys(FEATURES, VALUES.tolist()))
    return tfrecord.Dataset(tmp_path / "data", FEATURES)


def test_the_stored_forms_are_tensorflows(dataset):
    bits = b"\xc0\x3f\x80\xbf"
    listed = wire.field(13, wire.varint(0x3FC0) + wire.varint(0xBF80))
    protos = [
        example(x=strings(each)) for each in (wire.tensor(14, [2], bits), wire.tensor(14, [2], rest=listed))
    ]
    assert dataset(Tensor("bfloat16", 2), *protos).column("x").tolist() == [[1.5, -1]] * 2
    assert dataset(Raw(bfloat16, 2), example(x=strings(bits)))[0]["x"].tolist() == [1.5, -1]
    assert bytes(Encoder({"x": Tensor("bfloat16")}).record({"x": [1.5, -1]})) == files.frame(protos[0])


def test_every_spec_reads_back_also_from_a_pickle_and_from_arrow(ds, tmp_path):
    for record in pickle.loads(pickle.dumps(ds)):
        assert {name: exactly(value) for name, value in record.items()} == EXPECTED
    table = pa.table(ds)
    assert table["open"].type == pa.list_(pa.list_(pa.float32(), 2))
    assert table["open"].to_pylist() == [VALUES.tolist()] * 2
    for encoder, batch in ((Encoder(), table), (Encoder(FEATURES), ds.read([0, 1]))):
        assert bytes(encoder.batch(batch)) == (tmp_path / "data").read_bytes()


def test_it_is_a_float_to_padding_inference_and_the_writer(ds, tmp_path):
    assert ds.column("open").padded(-0.5, 3)[0, 2].tolist() == [-0.5, -0.5]
    assert tfrecord.infer_features(tmp_path / "data", decode=True)["tensor"] == Tensor("bfloat16", (2, 2))
    for encoder in (Encoder(), Encoder({"x": Fixed("float32", 2)})):
        assert bytes(encoder.batch({"x": VALUES})) == bytes(encoder.batch({"x": VALUES.astype("f4")}))
    for value in (3.4e38, 1e39, "1"):
        with pytest.raises((TypeError, ValueError), match=r"'x': .*(does not fit|not str)"):
            Encoder({"x": Raw("bfloat16", ())}).record({"x": value})
    with pytest.raises(TypeError, match="bfloat16 is for Raw and Tensor"):
        Fixed("bfloat16")


def test_the_name_needs_no_import_and_a_missing_package_is_named():
    program = "import sys, tfrecord; {}; tfrecord.Raw('bfloat16', ())"
    subprocess.run([sys.executable, "-c", program.format("pass")], check=True)
    hidden = program.format("sys.modules['ml_dtypes'] = None")
    assert (
        b"tfrecord-gpu[bfloat16]"
        in subprocess.run([sys.executable, "-c", hidden], capture_output=True).stderr
    )


def test_pytorch_gets_its_own_type_and_a_writer_takes_that_back(ds, tmp_path):
    torch = pytest.importorskip("torch")
    (batch,) = tfrecord.torch.Loader(ds, 2)
    for output in batch.values():
        tensor = output if torch.is_tensor(output) else output.padded()
        assert (tensor.dtype, tensor.tolist()) == (torch.bfloat16, [VALUES.tolist()] * 2)
    assert bytes(Encoder(FEATURES).batch(batch)) == (tmp_path / "data").read_bytes()


def test_dali_gets_float32(ds):
    (outputs,) = epoch(passing(Loader(ds, 2), 2))
    assert [exactly(output) for output in outputs] == [[exactly(VALUES.astype("f4"))] * 2] * len(FEATURES)


@pytest.mark.gpu
def test_a_gpu_gives_the_same(gpu, ds):
    (batch,) = Loader(ds, 2, device="cuda:0")
    for name, output in batch.items():
        array = output if hasattr(output, "shape") else output.padded()
        assert exactly(array.get()) == exactly(np.stack([VALUES] * 2)), name
    with pytest.raises(ValueError, match=r"host=\['dense'\]"):
        passing(Loader(ds, 2, device="cuda:0"), 2, device_id=0)
