"""What has broken on old dependencies. `make oldest` runs this script with the oldest that are allowed.

Its arguments are a Python that has the `dev` extra, and the tests' servers to run with it.
"""

import gc
import logging
import multiprocessing
import os
import re
import subprocess
import sys
from importlib.metadata import requires, version

import tfrecord

FEATURES = {"n": tfrecord.Fixed("int64")}


def check_versions():
    """Or a resolver that took newer ones would leave the bounds untested."""
    declared = [
        each for each in requires("tfrecord-gpu") if not re.search(r'extra == "(?!remote|cluster)', each)
    ]
    assert len(declared) >= 8, declared
    for requirement in declared:
        name, bound = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
        assert re.fullmatch(rf"{re.escape(bound)}(\.0)*", version(name)), (
            f"{name} is {version(name)}, not {bound}"
        )


def write(path, numbers, **options):
    with tfrecord.Writer(path, **options) as writer:
        for number in numbers:
            writer.write({"n": number, "name": b"x", "score": 0.5})
            gc.collect()  # protobuf before 4.25 crashes at the next write


def check_remote(url, options, written_as, writing):
    write(written_as, range(3), storage_options=writing)
    ds = tfrecord.Dataset(url, FEATURES, storage_options=options)

    def read():
        assert ds.read([2, 0])["n"].tolist() == [2, 0]

    read()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0, f"a forked child could not read {url}"

    write(written_as, range(1, 4), storage_options=writing)
    try:
        ds[1]
    except OSError as error:
        assert "was replaced" in str(error), error  # noqa: PT017
    else:
        raise AssertionError(f"{url} was replaced, and its reader went on")


def check_cluster():
    from distributed import LocalCluster

    from tfrecord.cli import main

    write("local", range(3))
    places = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, silence_logs=logging.CRITICAL, **places) as cluster:
        assert (
            main(["validate", "local", "--expect-records", "3", "--scheduler", cluster.scheduler_address])
            == 0
        )


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        GCSFS_NO_TELEMETRY="1",
        NO_GCE_CHECK="true",
        TFRECORD_CACHE_DIR="cache",
        no_proxy="127.0.0.1",
    )
    check_versions()
    with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as servers:
        s3_endpoint, gcs_endpoint = servers.stdout.readline().split()
        s3 = {"endpoint_url": s3_endpoint, "key": "owner", "secret": "dummy"}
        gcs = {"endpoint_url": gcs_endpoint, "token": "anon"}
        check_remote("s3://public/*", s3, "s3://public/a", s3)
        check_remote("gs://bucket/set", gcs, "gs://bucket/set/a", gcs)
        check_remote(f"{s3_endpoint}/public/b", {}, "s3://public/b", s3)
    check_cluster()
    print("it works with the oldest dependencies")
