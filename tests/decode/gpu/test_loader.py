"""Loader(device="cuda"), from files to arrays."""

import gc
import logging
import multiprocessing
import re
import sys
from itertools import islice

import cupy
import numpy as np
import pytest

import tfrecord
from tests.decode.gpu.compare import is_on_device, plain
from tests.support import files, wire
from tfrecord import (
    Bytes,
    BytesList,
    Dataset,
    Fixed,
    Hash,
    List,
    Loader,
    Mask,
    Raw,
    RecordId,
    Sequence,
    Stack,
    VarLen,
)
from tfrecord.decode.gpu import sources

FEATURES = {
    "name": Bytes(),
    "n": Fixed("int64"),
    "tokens": VarLen("int32"),
    "boxes": VarLen("float32", (-1, 4)),
    "planes": VarLen("float16", (2, -1), key="boxes"),
    "pair": Stack(["n", "absent"], "int16", default=-1),
    "patch": Raw("uint8", "shape"),
    "frames": Sequence(Fixed("int64", (2,))),
    "nested": Sequence(VarLen("int64"), key="frames"),
    "names": BytesList(key="name"),
    "id": RecordId(),
    "real": Mask(),
}


def example(n, name_size=3, **other):
    features = {
        "name": wire.strings(bytes([n % 256]) * name_size),
        "n": wire.integers(n),
        "tokens": wire.integers(*range(n, n + n * 7 % 50)),
        "boxes": wire.floats(*range(n, n + n % 3 * 4)),
        "patch": wire.strings(bytes(range(n % 4 * (1 + n % 3)))),
        "shape": wire.integers(n % 4, 1 + n % 3),
    }
    return wire.example(features | other) + wire.feature_lists(frames=[wire.integers(n, -n)] * (n % 4))


@pytest.fixture(params=[3, 20_000], ids=["kernels", "mostly_strings"])
def payloads(request):
    return [example(n, request.param) for n in range(50)]


@pytest.fixture
def path(tmp_path, payloads):
    return files.write(tmp_path / "data.tfrecord", payloads)


def epoch(ds, **options):
    with Loader(ds, 8, **options) as loader:
        return list(loader)


@pytest.mark.parametrize("host", [(), ("tokens", "id")])
def test_an_epoch_is_the_cpus_even_if_all_its_batches_are_kept(gpu, path, host):
    ds = Dataset(path, FEATURES)
    options = {"shuffle": True, "seed": 0, "last_batch": "pad", "threads": 3}
    batches = epoch(ds, device="cuda", host=host, **options)
    assert plain(batches) == plain(epoch(ds, **options))
    on_host = {name for name, output in batches[0].items() if not is_on_device(output)}
    assert on_host == {"name", "nested", "names", *host}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: files.flipped(frame, 30),
        lambda frame: files.flipped(frame, 9),
        lambda frame: files.frame(b"\xff" * (len(frame) - 16)),
        lambda frame: files.frame(frame[12:-4].replace(b"\x01n\x12", b"\x01m\x12")),
        lambda frame: files.frame(frame[12:-4].replace(b"\x04name", b"\x04nome")),
        lambda frame: files.frame(frame[12:-4].replace(b"\x05shape", b"\x05shope")),
    ],
    ids=["data_crc", "length_crc", "bad_example", "missing_number", "missing_string", "wrong_shape"],
)
def test_errors_are_the_cpus(gpu, path, payloads, spoil):
    tfrecord.build_index(path).save(index := path.with_suffix(".idx"), format="dali")
    frames = list(map(files.frame, payloads))
    frames[22] = spoil(frames[22])
    path.write_bytes(b"".join(frames))

    def outcome(device):
        batches = []
        with pytest.raises(tfrecord.TFRecordError) as caught:
            batches.extend(Loader(Dataset(path, FEATURES, index=index), 8, device=device))
        return plain(batches), caught.type, str(caught.value), vars(caught.value)

    batches, *error = outcome("cuda")
    assert (batches, *error) == outcome("cpu")
    assert len(batches) == 2
    assert f"{files.boundaries(payloads)[22]}" in error[1]


def test_skipping_is_the_cpus(gpu, path, payloads):
    damaged = [0, 9, 10, *range(16, 24)]
    for record in damaged:
        files.flip(path, files.boundaries(payloads)[record] + 20)
    on_gpu, on_cpu = (Dataset(path, FEATURES, on_damage="skip", exclude=[30]) for _ in range(2))
    batches = epoch(on_gpu, device="cuda", threads=1)
    assert plain(batches) == plain(epoch(on_cpu, threads=1))
    assert on_gpu.damage == on_cpu.damage
    stand_ins = np.flatnonzero(~np.concatenate([each["real"].get() for each in batches]))
    assert stand_ins.tolist() == [0, 9, 10, 30 - 8]  # the emptied step is skipped


def test_a_bit_flipped_on_the_bus_is_caught_and_the_record_is_read_again(stand_in, tmp_path, caplog):
    ds = Dataset(files.write(tmp_path / "data", wire.numbered(8)), {"n": Fixed("int64")})
    loader = Loader(ds, 8, device="cuda")
    stand_in.flip_a_bit_on_the_bus(20)
    with caplog.at_level(logging.WARNING):
        assert [batch["n"].tolist() for batch in loader] == [list(range(8))]
    assert "passed them when read again" in caplog.text


def test_only_records_that_the_kernels_want_cross_the_bus(stand_in, tmp_path):
    path = files.write(tmp_path / "data", [example(n, 20_000) for n in range(16)])
    epoch(Dataset(path, {"name": Bytes(), "n": Fixed("int64"), "tokens": VarLen("int32")}), device="cuda")
    work = [call for call in stand_in.calls() if call.what]
    assert [call.what for call in work] == ["in", "in"]
    assert sum(call.size for call in work) < path.stat().st_size / 50

    epoch(Dataset(path, {"name": Raw("uint8", (-1,))}), device="cuda")
    assert sum(call.size for call in stand_in.calls() if call.what == "in") > path.stat().st_size


def test_launches_and_copies_do_not_grow_with_the_rows_or_the_features(stand_in, tmp_path):
    path = files.write(tmp_path / "data", map(example, range(64)))
    specs = [
        Fixed("int64", key="n"),
        Fixed("int8", (9,), 0, key="absent"),
        VarLen("int32", key="tokens"),
        Raw("uint8", "shape", key="patch"),
        Hash(10, key="name"),
        List(Hash(10), 2, pad="edge", key="name"),
        Sequence(Fixed("int8", (2,)), 2, pad="zeros", key="frames"),
        RecordId(),
    ]

    def work(rows, copies):
        ds = Dataset(path, {f"{n}": spec for n, spec in enumerate(specs * copies)})
        loader = Loader(ds, rows, device="cuda", sampler=lambda _: range(rows))
        stand_in.calls()
        list(loader)
        return [call.what for call in stand_in.calls() if call.what]

    first_pass = ["in", "in", "sum_pieces", "locate", "read_scalars", "read_lists", "out"]
    assert work(2, 1) == work(64, 20) == [*first_pass, "in", "in", "read_lists", "out"]


def test_memory_settles_and_is_freed_with_the_loader(stand_in, path):
    gc.collect()
    before = stand_in.allocated()
    loader = Loader(Dataset(path, FEATURES), 10, device="cuda", threads=1, prefetch=0)
    for _ in range(4):
        stand_in.calls()
        for batch in loader:
            batch["tokens"].padded()
            cupy.cuda.Stream.null.synchronize()
    assert not [call for call in stand_in.calls() if re.search("Alloc|Malloc|Free|Create", call.name)]
    del loader, batch
    gc.collect()
    assert stand_in.allocated() == before


def test_without_cupy_the_error_has_the_install_command(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tfrecord.decode.gpu.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cupy", None)
    ds = Dataset(files.write(tmp_path / "data", [b""]), {"name": Bytes(b"")})
    with pytest.raises(ImportError, match=r"pip install 'tfrecord-gpu\[cuda13\]'"):
        Loader(ds, 8, device="cuda")


def test_without_that_gpu_nothing_falls_back(stand_in, tmp_path):
    ds = Dataset(files.write(tmp_path / "data", [b""]), {"name": Bytes(b"")})
    with pytest.raises(tfrecord.TFRecordError, match="no cuda:2: this process sees 2 GPUs"):
        Loader(ds, 8, device="cuda:2")
    with stand_in.hidden(), pytest.raises(tfrecord.TFRecordError, match="no usable GPU"):
        Loader(ds, 8, device="cuda")


def test_kernels_that_do_not_build_say_what_they_need(gpu, new_devices, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "program", lambda: "TFR_KERNEL locate(")
    ds = Dataset(files.write(tmp_path / "data", [b""]), {"n": VarLen("int64")})
    with pytest.raises(tfrecord.TFRecordError, match=r"compute capability 7\.5"):
        Loader(ds, 8, device="cuda")


def test_a_forked_process_gets_a_clear_error(gpu, tmp_path):
    ds = Dataset(files.write(tmp_path / "data", wire.numbered(80)), {"n": Fixed("int64")})
    loader = Loader(ds, 4, device="cuda", threads=2)
    loop = iter(loader)
    kept = list(islice(loop, 2))  # the next batch is ready, and later ones are under way

    def child():
        for use in lambda: next(loop), lambda: list(loader), lambda: Loader(ds, 4, device="cuda"):
            with pytest.raises(tfrecord.TFRecordError, match=r"forked .* 'spawn'"):
                use()
        kept.clear()
        loader.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0
    assert [batch["n"].tolist() for batch in [*kept, *loop]] == np.arange(80).reshape(-1, 4).tolist()


def test_a_dtype_that_no_gpu_has_can_stay_on_the_host(gpu, tmp_path):
    data = np.arange(3, dtype=np.longdouble)
    path = files.write(tmp_path / "data", [wire.example(x=wire.strings(data.tobytes()))])
    ds = Dataset(path, {"x": Raw(np.longdouble, (3,))})
    with pytest.raises(ValueError, match=r"host=\['x'\]"):
        Loader(ds, 1, device="cuda")
    assert epoch(ds, device="cuda", host=["x"])[0]["x"].tolist() == [data.tolist()]
