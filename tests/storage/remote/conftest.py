import itertools
import os
from dataclasses import dataclass

import fsspec
import pytest

import tfrecord
from tests.storage.remote.server import KEY, PUBLIC, GcsServer, S3Server
from tfrecord.storage.remote import connection

_numbers = itertools.count()


@pytest.fixture(scope="package")
def running_server(tmp_path_factory):
    """While it runs, every S3 client is sent to it, whatever this machine's own configuration says."""
    server = S3Server()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": server.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",  # so that the retries which are counted are ours
            "FSSPEC_CONFIG_DIR": str(tmp_path_factory.mktemp("fsspec")),
            "FSSPEC_S3_ENDPOINT_URL": server.endpoint,
            "GCSFS_NO_TELEMETRY": "1",  # or gcsfs may ask a metadata server where it runs
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.endpoint})
        patch.setattr(connection, "PAUSES", (0.001,) * len(connection.PAUSES))
        patch.setattr(connection, "RETRY_TIMEOUT", 600)
        yield server
    server.close()


@pytest.fixture(autouse=True)
def server(running_server):
    running_server.reset()
    return running_server


@pytest.fixture(scope="package")
def options():
    return {"key": KEY, "secret": "dummy"}


@pytest.fixture(scope="package")
def s3(running_server, options):
    """A client of the tests' own."""
    client = fsspec.filesystem("s3", use_listings_cache=False, **options)
    client.mkdir("bucket")
    client.mkdir(PUBLIC)
    return client


@pytest.fixture
def folder(s3):
    return f"s3://bucket/{next(_numbers)}"


@pytest.fixture
def put(s3, server, folder):
    def put(name, data):
        url = name if "://" in name else f"{folder}/{name}"
        s3.pipe_file(url, data)
        server.seen.clear()
        return url

    return put


@pytest.fixture(scope="package")
def running_gcs(running_server):
    server = GcsServer()
    server.options = {"token": "anon", "endpoint_url": server.endpoint}
    yield server
    server.close()


@pytest.fixture
def gcs(running_gcs):
    running_gcs.reset()
    return running_gcs


@dataclass
class Place:
    """A new folder on one kind of server."""

    server: object
    folder: str
    options: dict
    _writable: str  # the same folder, by a scheme that can write

    def put(self, name, data):
        client, path = fsspec.url_to_fs(
            f"{self._writable}/{name}", **self.options or {"key": KEY, "secret": "dummy"}
        )
        client.pipe_file(path, data)
        self.server.seen.clear()
        return f"{self.folder}/{name}"

    def open(self, paths, **settings):
        return tfrecord.Dataset(paths, storage_options=self.options, **settings)


@pytest.fixture(params=["s3", "gs", "http"])
def place(request, server, options, s3):
    name = next(_numbers)
    if request.param == "gs":
        gcs = request.getfixturevalue("gcs")
        return Place(gcs, f"gs://bucket/{name}", gcs.options, f"gs://bucket/{name}")
    if request.param == "s3":
        return Place(server, f"s3://bucket/{name}", options, f"s3://bucket/{name}")
    return Place(server, f"{server.endpoint}/{PUBLIC}/{name}", {}, f"s3://{PUBLIC}/{name}")
