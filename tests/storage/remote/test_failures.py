"""What goes wrong on the way is retried or is an OSError. It is never taken for damage."""

import errno
import gzip
import os
import re
import subprocess
import sys

import pytest

import tfrecord
from tests.storage.remote.server import PUBLIC, cut, garbled, short, status
from tests.support.files import framed
from tests.support.wire import numbered
from tfrecord.storage.remote import connection

RECORDS = numbered(20)
BUSY = status(503, "ServiceUnavailable")


@pytest.fixture(params=["s3", "http"])
def url(request, put, server):
    put(f"s3://{PUBLIC}/a", framed(RECORDS))
    return f"{'s3:/' if request.param == 's3' else server.endpoint}/{PUBLIC}/a"


def opened(url):
    ds = tfrecord.Dataset(url, on_damage="skip")
    assert ds[0] == RECORDS[0]
    return ds


@pytest.mark.parametrize("fault", [BUSY, short, cut])
def test_passing_failures_go_unnoticed(url, server, fault):
    ds = opened(url)
    server.reset()
    server.spoil("GET", fault, times=2)
    assert list(ds) == RECORDS
    assert len(server.ranges()) == 3
    server.spoil("GET", fault, times=2)
    assert tfrecord.validate(url).ok


def test_a_busy_server_is_not_a_missing_file(url, server):
    for method in ("HEAD", "GET") if url.startswith("http") else ("HEAD",):  # HTTP falls back on GET
        server.spoil(method, BUSY, times=1)
    assert tfrecord.validate(url).records == 20


@pytest.mark.parametrize("fault", [BUSY, short])
def test_retries_are_bounded_and_skip_nothing(url, server, fault):
    ds = opened(url)
    server.reset()
    server.spoil("GET", fault)
    with pytest.raises(OSError, match="5 tries") as caught:
        ds[3]
    assert (caught.value.errno, caught.value.filename, len(server.ranges())) == (errno.EIO, url, 5)
    with pytest.raises(OSError, match="5 tries"):
        tfrecord.validate(url)
    server.reset()
    assert (list(ds), ds.damage) == (RECORDS, [])


def test_slow_failures_get_fewer_tries(url, server, monkeypatch):
    monkeypatch.setattr(connection, "RETRY_TIMEOUT", 0.05)
    monkeypatch.setattr(connection, "PAUSES", (0.06,) * 4)
    server.spoil("GET", BUSY)
    with pytest.raises(OSError, match=r"[12] tries"):
        tfrecord.validate(url)


def test_a_compressed_file_reads_on_after_a_failure(put, server, options):
    ds = tfrecord.Dataset(put("a", gzip.compress(framed(RECORDS))), storage_options=options)
    server.spoil("GET", short)
    with pytest.raises(OSError, match="5 tries"):
        ds[3]
    server.reset()
    assert list(ds) == RECORDS


def test_a_garbled_reply_is_read_again(url, server, caplog):
    ds = opened(url)
    server.spoil("GET", garbled, times=1)
    assert (ds[3], ds.damage) == (RECORDS[3], [])
    assert "not in the file" in caplog.text


def test_a_refusal_is_not_retried(put, server):
    url = put("a", framed(RECORDS))
    with pytest.raises(PermissionError, match="check the credentials"):
        tfrecord.validate(url)
    assert len(server.seen) == 1
    with pytest.raises(PermissionError, match="check the credentials"):
        tfrecord.validate(url.replace("s3:/", server.endpoint))


def test_without_credentials_the_error_names_a_cure_that_works(put):
    keyless = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    command = [sys.executable, "-m", "tfrecord", "validate", put(f"s3://{PUBLIC}/a", framed(RECORDS))]
    done = subprocess.run(command, env=keyless, capture_output=True, text=True)
    assert done.returncode == 2
    cure = re.search(r"(FSSPEC_S3)='(.*?)'", done.stdout + done.stderr)
    assert subprocess.run(command, env={**keyless, cure[1]: cure[2]}).returncode == 0


def test_a_glob_does_not_take_a_folder_that_it_failed_to_list_for_an_empty_one(put, server, folder, options):
    for name in ("x/a", "y/a"):
        put(name, framed(RECORDS))
    failures = [BUSY]

    def rewrite(request, answer):
        fails = failures and request.args.get("prefix", "").endswith("/y/")
        return failures.pop()(answer) if fails else answer()

    server.rewrite = rewrite
    assert (len(tfrecord.Dataset(f"{folder}/*/a", storage_options=options)), failures) == (40, [])


def test_wrong_use(folder):
    with pytest.raises(ValueError, match=r"abacus://a: .*not known"):
        tfrecord.validate("abacus://a")
    with pytest.raises(ValueError, match="unpack it"):
        tfrecord.validate(f"zip://a::{folder}/b.zip")
    with pytest.raises(TypeError, match=r"abacus.*storage options"):
        tfrecord.validate(f"{folder}/a", storage_options={"abacus": 1})


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"pip install .*\[remote\]"):
        tfrecord.validate("s3://never-connected/a")
