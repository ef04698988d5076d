"""The manual's recipes for other libraries run as they are written, without the network."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import tfrecord
from tests.test_docs import ROOT, blocks

ROWS = [{"label": n % 3, "name": "é" * n, "tokens": list(range(n)), "image": b"\xff" * n} for n in range(40)]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
SPARK = """
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
"""


@pytest.fixture
def run(tmp_path):
    with tfrecord.Writer(tmp_path / "train.tfrecord") as writer:
        writer.write_batch([row | {"tokens": np.array(row["tokens"], int)} for row in ROWS])

    def run(library, check, setup=""):
        if not find_spec(library):
            pytest.skip(f"{library} is not installed")
        (recipe,) = (each for each in blocks(ROOT / "docs/writing.md", "py") if library in each)
        program = f"import tfrecord\nROWS = {ROWS}\n{setup}\n{recipe.replace('100_000', '16')}\n{check}"
        more = OFFLINE | {"HF_HOME": str(tmp_path), "PYSPARK_PYTHON": sys.executable}
        done = subprocess.run(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=os.environ | more,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    return run


def test_hugging_face_datasets(run):
    run("datasets", "assert list(rows) == ROWS")


def test_grain(run):
    labels = "[label for batch in batches for label in batch['label'].tolist()]"
    run("grain", f"assert sorted(labels := {labels}) == sorted(row['label'] for row in ROWS) != labels")


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark(run):
    check = "assert [row.asDict() for row in frame.collect()] == ROWS and frame.rdd.getNumPartitions() == 3"
    run("pyspark", check, SPARK)
