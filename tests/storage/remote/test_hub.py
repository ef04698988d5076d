"""hf:// through the real library, against a stand-in for the Hub that keeps commits."""

import json
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from werkzeug.wrappers import Request, Response

import tfrecord
from tests.storage.remote.server import Server
from tests.support.files import framed
from tfrecord.storage import Storage
from tfrecord.storage.remote import client

REPO = "datasets/user/repo"
PAGE_SIZE = 4
OLD, NEW = ([word * 50_000 + bytes([n]) for n in range(6)] for word in (b"old", b"new"))


class Hub(Server):
    def __init__(self):
        super().__init__(Request.application(self._answer))
        self.commits, self.head = {}, None
        self.options = {"endpoint": self.endpoint, "token": False}

    def push(self, files):
        self.head = f"{len(self.commits):040x}"
        self.commits[self.head] = files

    def _answer(self, request):
        route = re.fullmatch(rf"(?:/api)?/{REPO}(?:/(\w+)/(\w+)/?(.*))?", request.path)
        if not route:
            return Response(status=404)
        action, commit, path = route[1], route[2] if route[2] in self.commits else self.head, route[3]
        files = self.commits[commit]
        if action == "resolve":
            return Response(files[path]).make_conditional(request, True, len(files[path]))
        if action == "tree":
            return self._list(request, files, path)
        return Response(json.dumps({"id": "user/repo", "sha": commit}))

    def _list(self, request, files, folder):
        start = folder and f"{folder}/"
        below = sorted({start + name[len(start) :].split("/")[0] for name in files if name.startswith(start)})
        if not below:
            return Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        entries = [
            {"type": "file", "path": name, "size": len(files[name]), "oid": str(zlib.adler32(files[name]))}
            if name in files
            else {"type": "directory", "path": name, "oid": "0"}
            for name in below
        ]
        end = int(request.args.get("end", PAGE_SIZE))
        link = {"Link": f'<{request.base_url}?end={end + PAGE_SIZE}>; rel="next"'} if end < len(below) else {}
        return Response(json.dumps(entries[end - PAGE_SIZE : end]), headers=link)


@pytest.fixture
def hub(monkeypatch):
    library = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    server = Hub()
    assert library.hf_hub_url("user/repo", "a", endpoint=server.endpoint).startswith(server.endpoint)
    yield server
    server.close()


def shards(payloads):
    return {f"d/a-{n:05}-of-{len(payloads):05}": framed([payload]) for n, payload in enumerate(payloads)}


@pytest.mark.parametrize("path", ["/d", "/d/", "/d/a-*", "/d/a@6", "@main/d/a@6"])
def test_a_data_set_stays_with_the_commit_that_it_opened(hub, monkeypatch, path):
    hub.push(shards(OLD))
    ds = tfrecord.Dataset(f"hf://{REPO}{path}", storage_options=hub.options)
    assert ds.locate(1).path == f"hf://{REPO}{path.partition('/')[0]}/d/a-00001-of-00006"
    hub.push(shards(NEW))
    monkeypatch.setattr(client, "MAX_LISTING_AGE", 0)
    assert [record for batch in tfrecord.Loader(ds, 2) for record in batch] == OLD
    assert list(tfrecord.Dataset(f"hf://{REPO}{path}", storage_options=hub.options)) == NEW


def test_a_read_is_one_request_for_its_own_bytes(hub):
    hub.push({"a": framed(OLD)})
    ds = tfrecord.Dataset(f"hf://{REPO}/a", storage_options=hub.options)
    ds[0]
    hub.reset()
    assert ds[1] == OLD[1]
    assert [each.range for each in hub.seen] == [(len(framed(OLD[:1])), len(framed(OLD[:2])))]


def test_no_thread_sees_a_listing_that_is_half_filled(hub):
    hub.push(shards([b"a"] * 40))
    store, together = Storage(hub.options).at(f"hf://{REPO}"), Barrier(8)

    def look(number):
        together.wait()
        for _ in range(3):
            store.forget_listings()
            assert store.stat(f"hf://{REPO}/d/a-{39 - number:05}-of-00040").size == len(framed([b"a"]))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(look, range(8)))
