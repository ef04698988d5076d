"""Local files are copied out of a map, or read where that is better. Both keep the same promises."""

import os
import signal
import sys
import tracemalloc

import pytest

import tfrecord
from tests.decode.gpu.compare import plain
from tests.support import files, numbered, wire
from tests.support.commands import python, spawned
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import DamageError, Dataset, Loader
from tfrecord.feed import groups
from tfrecord.read import bulk, gather


def mapped(path):
    with open("/proc/self/maps") as maps:
        return sum(str(path) in line for line in maps)


@pytest.fixture(params=["maps", "reads", "too large to stay mapped"])
def way(request, monkeypatch):
    if request.param == "reads":
        monkeypatch.setenv("TFRECORD_MMAP", "0")
    if request.param == "too large to stay mapped":
        monkeypatch.setattr(gather, "MAX_RESIDENT", 1)
        monkeypatch.setattr(gather, "BY_ID_RESIDENT", 1)
    return request.param


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_each_way_gives_the_same_bytes(tmp_path, way, shuffle, backend):
    payloads = [numbered.payload(n, 8 + n**4 % 900_000) for n in range(60)]
    ds = Dataset([files.write(tmp_path / f"{n}", payloads[n : n + 20]) for n in (0, 20, 40)])
    loader = Loader(ds, 55, shuffle=shuffle)
    assert sorted(flat(loader)) == payloads
    assert (mapped(tmp_path) > 0) == (way == "maps")
    loader.close()
    assert mapped(tmp_path) == 0


def test_a_loop_that_is_broken_off_keeps_no_map(tmp_path):
    loader = Loader(numbered.dataset(tmp_path, 50), 4)
    for _ in loader:
        assert mapped(tmp_path) > 0
        break
    assert mapped(tmp_path) == 0


def test_bytes_that_were_checked_never_change(tmp_path, way):
    path = files.write(tmp_path / "data", [b"a" * 100_000] * 3)
    (batch,) = Loader(Dataset(path, {"x": tfrecord.Payload()}), 3)
    with open(path, "r+b") as file:
        file.write(bytes(200_000))
        file.truncate()
    assert batch["x"].tolist() == [b"a" * 100_000] * 3


@pytest.mark.parametrize("change", ["overwrite", "rewrite in place", "shrink", "replace", "remove"])
def test_one_of_many_shards_that_changes_gives_no_record_of_its_new_content(tmp_path, way, change):
    paths = [
        files.write(tmp_path / f"{n:03}", [b"old %6d" % (n * 999 + k) for k in range(400)]) for n in range(80)
    ]
    loader = Loader(Dataset(paths), 500, shuffle=True, threads=1, prefetch=0, repeat=True)
    batches, new = iter(loader), files.framed([b"new %6d" % k for k in range(400)])
    next(batches)
    if change == "overwrite":
        paths[7].write_bytes(new)
    elif change == "rewrite in place":
        with open(paths[7], "r+b") as file:
            file.write(new)
    elif change == "shrink":
        os.truncate(paths[7], 100)
    elif change == "replace":
        files.write(tmp_path / "new", [b"new %6d" % k for k in range(400)]).replace(paths[7])
    else:
        paths[7].unlink()
    seen = []
    with pytest.raises((DamageError, FileNotFoundError), match="007"):
        seen.extend(record[:3] for _, batch in zip(range(600), batches, strict=False) for record in batch)
    assert set(seen) <= {b"old"}


def test_a_file_that_changes_between_epochs_is_noticed_at_once(tmp_path):
    paths = numbered.write(tmp_path, *[2] * 40)
    loader = Loader(Dataset(paths, FEATURES), 80)
    steps(loader)
    os.replace(files.write(tmp_path / "new", [b""]), paths[3])
    with pytest.raises(DamageError, match="has changed since this Dataset was opened"):
        steps(loader)


def test_a_link_that_is_pointed_at_a_twin_is_noticed(tmp_path):
    twins = [files.write(tmp_path / name, [name.encode()] * 9) for name in ("v1", "v2")]
    for _ in range(1000):  # as `chmod -R` does, which gives both one tick of the kernel's clock
        for path in twins:
            path.chmod(0o444)
        if twins[0].stat().st_ctime_ns == twins[1].stat().st_ctime_ns:
            break
    (tmp_path / "current").symlink_to("v1")
    ds = Dataset(tmp_path / "current")
    assert ds[0] == b"v1"
    (tmp_path / "next").symlink_to("v2")
    (tmp_path / "next").rename(tmp_path / "current")
    with pytest.raises(DamageError, match="has changed"):
        list(Loader(ds, 3))


SHRINKS = """if True:
    import faulthandler, os, signal, sys, tfrecord, torch
    def read_after_shrinking(path, before=lambda: None):
        ds = tfrecord.Dataset(path)
        ds[0]
        before()
        size = os.path.getsize(path)
        content = open(path, "rb").read()
        os.truncate(path, 0)
        try:
            ds.read([20, 30])
        except tfrecord.DamageError as error:
            return error.damage.kind
        finally:
            open(path, "wb").write(content)
    class InWorker(torch.utils.data.Dataset):
        def __getitem__(self, _):
            return read_after_shrinking(sys.argv[1])
    for before in (lambda: None, faulthandler.enable, faulthandler.disable, faulthandler.enable):
        print(read_after_shrinking(sys.argv[1], before))
    print(*torch.utils.data.DataLoader(InWorker(), None, sampler=[0], num_workers=1))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
    print(read_after_shrinking(sys.argv[1]))
    assert signal.SIGBUS in signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""


def test_a_file_that_shrinks_raises_whoever_else_handles_or_blocks_the_signal(tmp_path):
    pytest.importorskip("torch")
    assert (
        python(SHRINKS, files.write(tmp_path / "data", [bytes(9000)] * 40)).split() == ["index_mismatch"] * 6
    )


@pytest.mark.parametrize(
    ("before", "after", "reports"),
    [
        ("", "", 0),
        ("faulthandler.enable()", "", 1),
        ("ds[0]; faulthandler.enable()", "", 1),
        ("ds[0]; faulthandler.enable()", "faulthandler.disable()", 0),
    ],
)
@pytest.mark.parametrize("fault", ["os.truncate(sys.argv[1], 0); view[5000]", "os.kill(os.getpid(), 7)"])
def test_a_bus_error_that_is_not_ours_goes_where_it_went_before(tmp_path, before, after, reports, fault):
    code = f"""if True:
        import faulthandler, mmap, os, resource, sys, time, tfrecord
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ds, view = tfrecord.Dataset(sys.argv[1]), mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
        {before}
        ds[0]
        {after}
        {fault}
        time.sleep(5)
    """
    ran = spawned(files.write(tmp_path / "data", [bytes(9000)]), command=[sys.executable, "-c", code])
    assert (ran.status, ran.err.count("Fatal Python error: Bus error")) == (-signal.SIGBUS, reports)


def test_a_set_that_is_too_large_keeps_few_pages_mapped_and_a_column_keeps_no_records(tmp_path):
    record = files.frame(wire.example(n=wire.integers(7), x=wire.strings(bytes(1 << 20))))
    with open(tmp_path / "data", "wb") as file:
        file.writelines([record] * 400)
    code = """if True:
        import sys, tfrecord
        ds = tfrecord.Dataset(sys.argv[1], {"n": tfrecord.Fixed("int64")})
        ids = range(len(ds))
        print(ds.read(ids)["n"].sum(), ds.read(ids[::-1])["n"].sum(), ds.column("n").sum())
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    *sums, peak = map(int, python(code, tmp_path / "data").split())
    assert (sums, peak < 200 << 10) == ([2800] * 3, True)


def test_a_read_in_parts_is_the_same_batch(tmp_path, monkeypatch):
    paths = numbered.write(tmp_path, 30, fill=lambda n: {"s": "x" * n, "v": range(n % 4)})
    numbered.damage(Dataset(paths), 9)
    features = {
        **FEATURES,
        "s": tfrecord.Bytes(),
        "l": tfrecord.BytesList(key="s"),
        "v": tfrecord.VarLen("int8", (1, -1)),
    }
    ids = [9, 2, 29, 5, *range(30), 5]

    def read(features):
        return Dataset(paths, features, on_damage="skip", exclude=[2]).read(ids)

    expected, payloads = plain(read(features)), read(None)
    monkeypatch.setattr(bulk, "MAX_AT_ONCE", 0)
    monkeypatch.setattr(bulk.parts_of, "__defaults__", (100, 7))
    assert (plain(read(features)), read(None)) == (expected, payloads)


def test_block_order_holds_no_window_of_a_local_file_that_is_sorted_by_size(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "RECORD_BYTES", 1 << 20)
    with open(tmp_path / "data", "wb") as file:
        file.writelines([files.frame(bytes(100))] * 200_000 + [files.frame(bytes(1 << 20))] * 150)
    loader = Loader(Dataset(tmp_path / "data"), 512, shuffle="blocks", threads=2)
    tracemalloc.start()
    try:
        assert sum(map(len, loader)) == 200_150
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
