"""The main job, for a package installed with no extras. `make dist` and cibuildwheel run this script."""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import tfrecord

PACKAGE = Path(tfrecord.__file__).parent


def command(*arguments):
    program = Path(sys.executable).parent / "tfrecord"
    done = subprocess.run([program, *arguments, "--json"], stdout=subprocess.PIPE)
    return done.returncode, json.loads(done.stdout)


def check_import():
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not the installed package"
    assert not {"numpy", "google.protobuf", "tqdm"} & set(sys.modules), "`import tfrecord` must stay light"
    assert (PACKAGE / "py.typed").is_file()


def check_kernel_sources():
    kernels = sorted(PACKAGE.glob("cuda_kernels/*.cu"))
    assert kernels, "the kernels are missing"
    shipped = [*kernels, *PACKAGE.glob("cuda_kernels/*.cuh"), *PACKAGE.glob("csrc/*.h")]
    for source in shipped:
        for header in re.findall(r'#include "(.+)"', source.read_text()):
            assert Path(header).name in {each.name for each in shipped}, f"{source.name} lacks {header}"


def check_native_parts():
    from tfrecord import _native
    from tfrecord.base.buffers import BufferPool, fresh

    assert "zlib-ng" in _native.zlib_version() or os.environ.get("TFRECORD_ZLIB") == "system"
    # Whether a buffer comes back has depended on NumPy's version.
    allocations = []
    pool = BufferPool(1, lambda size: allocations.append(size) or fresh(size))
    assert [len(pool.take(1 << 20)) for _ in range(3)] == [1 << 20] * 3
    assert len(allocations) == 1, "the pools reuse nothing"


def check_main_job(path, compression):
    with tfrecord.Writer(path, compression=compression) as writer:
        for number in range(100):
            writer.write({"label": number, "tokens": [number] * (number % 5 + 1)})

    status, indexed = command("index", path)
    assert (status, indexed["records"]) == (0, 100)
    assert len(tfrecord.Index.load(f"{path}.tfidx")) == 100
    assert command("validate", "--examples", path)[0] == 0

    features = {"label": tfrecord.Fixed("int64"), "tokens": tfrecord.VarLen("int32")}
    with tfrecord.Loader(tfrecord.Dataset(path, features), 32, shuffle="blocks") as loader:
        rows = {
            int(label): batch["tokens"][row] for batch in loader for row, label in enumerate(batch["label"])
        }
    assert {label: tokens.tolist() for label, tokens in rows.items()} == {
        number: [number] * (number % 5 + 1) for number in range(100)
    }

    path.write_bytes(path.read_bytes()[:-1])
    status, report = command("validate", path)
    assert (status, [damage["kind"] for damage in report["damage"]]) == (1, ["truncated"])


if __name__ == "__main__":
    check_import()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TFRECORD_CACHE_DIR"] = f"{scratch}/cache"
        check_main_job(Path(scratch, "plain.tfrecord"), None)
        check_main_job(Path(scratch, "compressed.tfrecord"), "gzip")
    check_native_parts()
    check_kernel_sources()
    print(f"the installed package works on Python {sys.version.split()[0]} with NumPy {version('numpy')}")
