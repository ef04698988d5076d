"""abfs:// against Azurite. These run if adlfs is installed and TFRECORD_AZURITE holds a connection string."""

import gzip
import os

import pytest

import tfrecord
from tests.support.files import framed
from tfrecord.storage.remote.services import AzureClient

RECORDS = [bytes([n]) * 5000 for n in range(20)]
OPTIONS = {"connection_string": os.environ.get("TFRECORD_AZURITE")}

pytestmark = pytest.mark.skipif(not OPTIONS["connection_string"], reason="TFRECORD_AZURITE is not set")


@pytest.fixture
def container():
    pytest.importorskip("adlfs")
    from azure.storage.blob import BlobServiceClient

    service = BlobServiceClient.from_connection_string(OPTIONS["connection_string"])
    with service, service.create_container(f"test{os.urandom(8).hex()}") as made:
        yield made
        made.delete_container()


def url(container, name):
    return f"abfs://{container.container_name}/{name}"


def dataset(container, name):
    return tfrecord.Dataset(url(container, name), storage_options=OPTIONS)


def test_a_blob_that_is_stored_with_a_content_encoding(container):
    from azure.storage.blob import ContentSettings

    container.upload_blob("a", gzip.compress(framed(RECORDS)), content_settings=ContentSettings(None, "gzip"))
    assert list(dataset(container, "a")) == RECORDS


@pytest.mark.parametrize(("marker", "metadata"), [("d", None), ("d/", None), ("d", {"hdi_isfolder": "true"})])
def test_a_folder_with_a_marker(container, marker, metadata):
    container.upload_blob(marker, b"", metadata=metadata)
    for name in ("d/a", "d/b", "d2/a"):
        container.upload_blob(name, framed(RECORDS))
    for name in ("d", "d/", "d/*", "d/**", "[d]", "[d]/[ab]"):
        assert list(dataset(container, name)) == RECORDS * 2


@pytest.mark.parametrize("new", [RECORDS[::-1], RECORDS[:1]])
def test_a_blob_that_is_replaced_under_a_reader(container, new):
    container.upload_blob("a", framed(RECORDS))
    ds = dataset(container, "a")
    assert ds[0] == RECORDS[0]
    container.upload_blob("a", framed(new), overwrite=True)
    with pytest.raises(OSError, match="was replaced"):
        ds[9]


def test_of_two_writers_the_first_to_close_wins(container):
    for payload in (b"old", b"new"):
        first, second = (
            tfrecord.Writer(url(container, "[1]/a"), shards=2, storage_options=OPTIONS) for _ in "12"
        )
        with first:
            first.write_batch([payload] * 2)
        with pytest.raises(FileExistsError, match="Another writer"):
            second.close()
    assert (list(dataset(container, "[1]/a@2")), len(list(container.list_blobs()))) == ([b"new"] * 2, 2)


def test_a_rival_that_replaces_a_lone_blob_just_before_the_upload(container, monkeypatch):
    container.upload_blob("a", b"old")
    with tfrecord.Writer(url(container, "a"), storage_options=OPTIONS) as writer:
        writer.write(b"replaces it")
    upload = AzureClient.upload

    def let_the_rival_in(*arguments):
        container.upload_blob("a", framed([b"won"]), overwrite=True)
        upload(*arguments)

    monkeypatch.setattr(AzureClient, "upload", let_the_rival_in)
    writer = tfrecord.Writer(url(container, "a"), storage_options=OPTIONS)
    with pytest.raises(FileExistsError, match="Another writer"), writer:
        writer.write(b"lost")
    assert list(dataset(container, "a")) == [b"won"]
