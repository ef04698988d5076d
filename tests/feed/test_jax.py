"""JAX runs in processes of its own, since its threads would make the other tests' forks unsafe."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import numbered
from tests.support.commands import python

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def test_a_batch_goes_to_a_device_and_through_jit(tmp_path):
    def fill(n):
        return {"x": list(range(2 * (n % 3))), "name": b"#" * n, "raw": bytes(range(n + 1)) * 2, "w": n + 1}

    code = """if True:
        import sys, jax, numpy as np, tfrecord
        from tfrecord import Bytes, Fixed, Raw, VarLen

        features = {"n": Fixed("int64"), "x": VarLen("int32"), "pairs": VarLen("int32", (-1, 2), key="x")}
        ds = tfrecord.Dataset(sys.argv[1], features | {"name": Bytes(), "raw": Raw("uint8", (2, "w"))})
        for batch in next(iter(tfrecord.Loader(ds, 5))), ds.read([0, 3]):
            moved = jax.device_put(batch)
            assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(moved))
            for name, output in batch.items():
                assert moved[name].tolist() == output.tolist() == jax.device_get(moved)[name].tolist()
                if name != "n":
                    assert moved[name].padded(7).tolist() == output.padded(7).tolist()
                    assert moved[name][::-1].tolist() == output[::-1].tolist()
            padded = jax.jit(lambda batch: batch["pairs"].padded(-1, length=3))(batch)
            print(np.array_equal(padded, batch["pairs"].padded(-1, 3)))
    """
    assert python(code, *numbered.write(tmp_path, 5, fill=fill)).split() == ["True"] * 2


def test_each_process_of_jax_distributed_takes_its_shard(tmp_path):
    (data,) = numbered.write(tmp_path, 21)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name("jax_processes.py"), data, str(port)]
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=direct) for rank in "01"]
    try:
        first, second = (json.loads(each.communicate(timeout=100)[0]) for each in ranks)
    finally:
        for each in ranks:
            each.kill()
    assert sorted(first["seen"] + second["seen"]) == list(range(21))
    assert first["shapes"] == second["shapes"] == [[8]] * 3
    assert "2 ranks are running, and this loader is in order" in first["in_order"]
    assert "rank 0 has seed=42, and rank 1 has seed=43" in first["own_seed"]
    assert "rank 1 has seed=43, and rank 0 has seed=42" in second["own_seed"]
    assert first["meshes"][0] == second["meshes"][0] == 3
    assert "the device mesh's axis 'model' need the same batch" in first["meshes"][1]
