"""Writer, and indexes in storage."""

import gzip
import os
import subprocess
import sys

import pytest

import tfrecord
from tests.storage.remote.server import status
from tests.support.files import boundaries, framed
from tests.support.wire import numbered

RECORDS = numbered(20)
LARGE = [bytes([n]) * 5000 for n in range(20)]  # more than a fingerprint samples


def write(url, payloads, **settings):
    with tfrecord.Writer(url, **settings) as writer:
        for payload in payloads:
            writer.write(payload)


def scanned(server):
    return any(end - begin > 50_000 for begin, end in server.ranges())


@pytest.mark.parametrize("payloads", [RECORDS, []])
@pytest.mark.parametrize(("compression", "expand"), [(None, bytes), ("gzip", gzip.decompress)])
def test_writer(s3, folder, options, payloads, compression, expand):
    write(f"{folder}/a", payloads, compression=compression, storage_options=options)
    assert expand(s3.cat_file(f"{folder}/a")) == framed(payloads)


def test_a_writer_that_fails_leaves_the_old_file(put, s3, server, options):
    url = put("a", b"old")
    with pytest.raises(TypeError):
        write(url, [b"sound", None], storage_options=options)
    assert "PUT" not in {each.method for each in server.seen}
    server.spoil("PUT", status(500, "InternalError"))
    with pytest.raises(OSError, match="5 tries") as caught:
        write(url, RECORDS, storage_options=options)
    assert caught.value.filename == url
    assert s3.cat_file(url) == b"old"


def test_an_upload_is_tried_again(s3, server, folder, options):
    server.spoil("PUT", status(500, "InternalError"), times=2)
    write(f"{folder}/a", RECORDS, storage_options=options)
    assert s3.cat_file(f"{folder}/a") == framed(RECORDS)


def test_a_missing_bucket_is_named(options):
    with pytest.raises(FileNotFoundError, match="No such bucket: 's3://absent/a'"):
        write("s3://absent/a", RECORDS, storage_options=options)


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_other_file_systems(scheme, tmp_path):
    folder = f"{scheme}://{tmp_path}/new"
    for payloads in (LARGE, RECORDS):
        write(f"{folder}/a", payloads)
        assert list(tfrecord.Dataset(folder)) == list(tfrecord.Dataset(f"{folder}/*")) == payloads
    assert scheme == "memory" or os.listdir(tmp_path / "new") == ["a"]


def test_a_forked_child_does_not_write_its_copy_of_the_buffer(tmp_path):
    script = f"""if True:
        import os, sys, tfrecord
        writer = tfrecord.Writer("file://{tmp_path}/a")
        writer.write(b"once")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        writer.close()"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (tmp_path / "a").read_bytes() == framed([b"once"])


@pytest.mark.parametrize(("format", "suffix"), [("binary", ".tfidx"), ("dali", ".idx")])
def test_an_index_is_saved_loaded_and_named(put, folder, options, format, suffix):
    url = put("a", framed(RECORDS))
    saved = f"{folder}/indexes/a{suffix}"
    tfrecord.build_index(url, verify=True, storage_options=options).save(saved, format)
    assert tfrecord.Index.load(saved, storage_options=options).offsets.tolist() == boundaries(RECORDS)[:-1]
    for index in (saved, [saved], f"{folder}/indexes"):
        assert list(tfrecord.Dataset(url, index=index, storage_options=options)) == RECORDS


def test_an_index_never_overwrites_data(put, options):
    url = put("a", framed(RECORDS))
    with pytest.raises(ValueError, match="is a data file"):
        tfrecord.build_index(url, storage_options=options).save(url)


def test_an_index_beside_the_data_is_used(put, server, options, cache):
    url = put("a", framed(LARGE))
    tfrecord.build_index(url, storage_options=options).save(f"{url}.tfidx")
    server.reset()
    assert tfrecord.Dataset(url, storage_options=options)[7] == LARGE[7]
    assert not scanned(server)
    assert not os.listdir(cache)


def test_the_cache_keeps_an_index_until_the_data_changes(put, server, options):
    for payloads in (LARGE, [*LARGE[:3], *[b"x" * 2492] * 2, *LARGE[4:]]):  # of one size
        url = put("a", framed(payloads))
        for first_time in (True, False):
            ds = tfrecord.Dataset(url, storage_options=options)
            assert (len(ds), ds[4], scanned(server)) == (len(payloads), payloads[4], first_time)
            assert {each.method for each in server.seen} == {"GET", "HEAD"}
            server.reset()


def test_a_local_index_of_a_remote_set_opens_without_reading_data(put, server, folder, options, tmp_path):
    put("a", framed(RECORDS[:10]))
    put("b", gzip.compress(framed(RECORDS[10:])))
    tfrecord.build_index(folder, storage_options=options).save(tmp_path / "set.tfidx")
    server.reset()
    ds = tfrecord.Dataset(folder, index=tmp_path / "set.tfidx", storage_options=options)
    assert not server.ranges()
    assert list(ds) == RECORDS

    put("a", framed(RECORDS[10:]))
    with pytest.raises(tfrecord.DamageError, match="index_mismatch"):
        tfrecord.Dataset(folder, index=tmp_path / "set.tfidx", storage_options=options)[0]
