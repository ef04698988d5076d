"""File systems that keep listings, in the ways of `hf://` and `abfs://`."""

import errno
import threading
import time
from collections import Counter
from itertools import count

import fsspec
import pytest

import tfrecord
from tests.support.files import framed
from tfrecord.storage.remote import client, watch

_numbers = count()


class Listed(fsspec.AbstractFileSystem):
    objects = {}  # noqa: RUF012 (the server's state)
    requests = Counter()  # noqa: RUF012

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        if (listing := self.dircache.get(path)) is None:
            self.requests[path] += 1
            time.sleep(0.005)  # so that other threads would ask too
            below = {
                name[len(path) + 1 :].split("/")[0] for name in self.objects if name.startswith(f"{path}/")
            }
            listing = self.dircache[path] = [self.describe(f"{path}/{name}") for name in sorted(below)]
        return listing

    def describe(self, path):
        if path in self.objects:
            return {
                "name": path,
                "type": "file",
                "size": len(self.objects[path]),
                self.VERSION: hash(self.objects[path]),
            }
        if any(name.startswith(f"{path}/") for name in self.objects):
            return {"name": path, "type": "directory", "size": None}
        raise FileNotFoundError(path)

    def from_listing(self, path, listing):
        for entry in listing:
            if entry["name"] == path:
                return entry
        raise FileNotFoundError(path)

    def cat_file(self, path, start=None, end=None, **_):
        return self.objects[self._strip_protocol(path)][start:end]


class LikeHub(Listed):
    """`info` lists the folder, and forgetting a path forgets the folders above it."""

    protocol, VERSION = "hub", "blob_id"

    def info(self, path, **_):
        path = self._strip_protocol(path)
        return self.from_listing(path, self.ls(self._parent(path)))

    def invalidate_cache(self, path=None):
        for folder in list(self.dircache):
            if path is None or self._strip_protocol(path).startswith(folder):
                self.dircache.pop(folder, None)


class LikeAzure(Listed):
    """`info` trusts a listing if there is one, and only the exact key can be forgotten."""

    protocol, VERSION = "blobs", "etag"

    def info(self, path, **_):
        path = self._strip_protocol(path)
        listing = self.dircache.get(self._parent(path))
        return self.describe(path) if listing is None else self.from_listing(path, listing)

    def invalidate_cache(self, path=None):
        self.dircache.clear() if path is None else self.dircache.pop(path, None)


@pytest.fixture(params=[LikeHub, LikeAzure])
def kind(request):
    fsspec.register_implementation(request.param.protocol, request.param, clobber=True)
    Listed.objects.clear()
    Listed.requests.clear()
    return request.param


@pytest.fixture
def folder(kind):
    return f"{kind.protocol}://{next(_numbers)}/set"


def put(url, payloads):
    Listed.objects[url.partition("://")[2]] = framed(payloads)
    return url


@pytest.mark.parametrize("form", ["{}", "{}/*", "{}/a@40", "list"])
def test_the_folder_is_not_listed_for_each_file(folder, form):
    urls = [put(f"{folder}/a-{number:05}-of-00040", [b"%d" % number]) for number in range(40)]
    ds = tfrecord.Dataset(urls if form == "list" else form.format(folder))
    assert list(ds) == [b"%d" % number for number in range(40)]
    assert max(Listed.requests.values(), default=0) <= 2


def test_each_data_set_sees_the_files_as_they_are_now(folder):
    first = put(f"{folder}/a", [b"old"])
    assert list(tfrecord.Dataset(folder)) == [b"old"]
    put(first, [b"new", b"longer"])
    assert list(tfrecord.Dataset(first)) == [b"new", b"longer"]
    assert list(tfrecord.Dataset(put(f"{folder}/b", [b"added"]))) == [b"added"]
    put(f"{folder}/c", [b"last"])
    assert len(tfrecord.Dataset(folder)) == len(tfrecord.Dataset(f"{folder}/*")) == 4


def test_a_replaced_object_is_noticed_once_any_listing_has_aged(kind, folder, monkeypatch):
    ds = tfrecord.Dataset(put(f"{folder}/a", [b"old"]))
    assert ds[0] == b"old"
    put(f"{folder}/a", [b"new"])
    if kind is LikeHub:
        monkeypatch.setattr(client, "MAX_LISTING_AGE", 0)
    with pytest.raises(OSError, match="was replaced"):
        ds[0]


def test_a_call_that_never_returns_is_given_up(kind, folder, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(watch, "TIMEOUT", 0.2)
    monkeypatch.setattr(kind, "info", lambda *_: released.wait())
    with pytest.raises(TimeoutError):
        tfrecord.Dataset(folder)
    released.set()


@pytest.mark.parametrize(
    ("attribute", "status", "number"),
    [("status_code", 403, errno.EACCES), ("code", 401, errno.EACCES), ("code", 416, errno.ESTALE)],
)
def test_a_library_s_own_errors_are_known_by_their_status(
    kind, folder, monkeypatch, attribute, status, number
):
    def fail(*_, **__):
        raise type("LibraryError", (Exception,), {attribute: status})

    monkeypatch.setattr(kind, "cat_file", fail)
    with pytest.raises(OSError, match=folder) as caught:
        tfrecord.validate(put(f"{folder}/a", [b"a"]))
    assert caught.value.errno == number
