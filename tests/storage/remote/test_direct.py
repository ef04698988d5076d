"""Large reads repeat the client library's request, and leave to the library whatever goes wrong."""

import multiprocessing
import random
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from werkzeug.serving import make_ssl_devcert

from tests.storage.remote.server import cut, short, status, whole
from tfrecord.storage import Storage
from tfrecord.storage.remote import connection, direct, watch

SIZE = 2 << 20  # more than the library takes in before it shows a reply
DATA = random.Random(0).randbytes(SIZE + 100)

on_s3_and_http = pytest.mark.parametrize("place", ["s3", "http"], indirect=True)


@pytest.fixture(autouse=True)
def repeats(monkeypatch):
    """Whether each repeated request brought its bytes."""
    outcomes, repeat = [], direct.Repeater.repeat

    async def noted(*arguments):
        outcomes.append((reply := await repeat(*arguments)).is_whole)
        return reply

    monkeypatch.setattr(direct.Repeater, "repeat", noted)
    yield outcomes
    for client in connection._pools.get(connection._Pool)._clients.values():
        client._repeater = direct.Repeater()


def opened(url, options):
    file = Storage(options).open(url)
    assert file.read(0, SIZE) == DATA[:SIZE]
    return file


def reads_right(file, offset=7):
    return file.read(offset, SIZE) == DATA[offset : offset + SIZE]


@pytest.fixture
def file(place):
    return opened(place.put("a", DATA), place.options)


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_repeat_differs_only_in_its_range_which_is_not_signed(place, repeats):
    url, sent = place.put("a", DATA), []
    place.server.rewrite = lambda request, answer: sent.append(dict(request.headers)) or answer()
    file = opened(url, {**place.options, "requester_pays": True})
    assert (reads_right(file), repeats) == (True, [True])
    first, second = sent[-2:]
    assert second == {**first, "Range": f"bytes=7-{SIZE + 6}"}
    assert first["X-Amz-Request-Payer"] == "requester"
    assert "range" not in first["Authorization"].partition("SignedHeaders=")[2]


@on_s3_and_http
@pytest.mark.parametrize("fault", [cut, short, whole, status(500, "Oops"), status(403, "ExpiredToken")])
def test_the_library_takes_over_after_a_failure(place, file, fault, repeats):
    place.server.spoil("GET", fault, times=1)
    assert (reads_right(file), repeats) == (True, [False])


@on_s3_and_http
def test_a_server_that_declines_repeats_is_spared_them(place, file, repeats):
    place.server.spoil("GET", status(403, "UsedAlready"), times=1)
    assert ([reads_right(file) for _ in range(3)], repeats) == ([True] * 3, [False])


@on_s3_and_http
def test_an_old_request_is_made_anew(file, repeats, monkeypatch):
    monkeypatch.setattr(direct, "MAX_AGE", 0)
    assert (reads_right(file), repeats) == (True, [])


@on_s3_and_http
def test_another_range_or_version_is_not_taken(place, file, repeats):
    place.server.spoil("GET", lambda answer: answer(HTTP_RANGE=f"bytes=0-{SIZE - 1}"), times=1)
    assert reads_right(file)
    place.put("a", DATA[::-1])
    with pytest.raises(OSError, match="was replaced"):
        file.read(7, SIZE)
    assert repeats == [True, True]


@on_s3_and_http
def test_a_silent_repeat_is_replaced(place, file, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(watch, "RESTART_SHARE", 0.005)
    place.server.spoil("GET", lambda answer: released.wait() and answer(), times=1)
    try:
        assert reads_right(file)
    finally:
        released.set()


class KeptAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        first, last = map(int, self.headers.get("Range", f"=0-{len(DATA) - 1}").split("=")[1].split("-"))
        self.server.clients.append(self.client_address)
        head = f'HTTP/1.1 {206 if "Range" in self.headers else 200} OK\r\nETag: "1"\r\n'
        head += f"content-length: {last + 1 - first}\r\n\r\n"
        with suppress(OSError):
            self.wfile.write(head.encode() + (DATA[first : last + 1] if self.command == "GET" else b""))
        self.close_connection = self.server.hangs_up

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_ssl_devcert(str(tmp_path_factory.mktemp("tls") / "server"), "localhost")


@pytest.fixture(params=["http", "https"])
def kept_alive(request, certificate):
    with ThreadingHTTPServer(("127.0.0.1", 0), KeptAlive) as server:
        if request.param == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*certificate)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.clients, server.hangs_up = [], False
        server.endpoint = f"{request.param}://localhost:{server.server_port}"
        server.options = {"endpoint_url": server.endpoint, "client_kwargs": {"verify": certificate[0]}}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_connection_is_kept_until_the_server_hangs_up_and_a_fork_leaves_it_alone(kept_alive, repeats):
    file = opened("s3://bucket/a", kept_alive.options)
    assert reads_right(file)

    def read():
        assert all(reads_right(file) for _ in range(3))

    worker = multiprocessing.get_context("fork").Process(target=read)
    worker.start()
    worker.join(60)
    assert (worker.exitcode, reads_right(file, 8)) == (0, True)
    assert kept_alive.clients.count(kept_alive.clients[-1]) == 2
    kept_alive.hangs_up = True
    assert all(reads_right(file, offset) for offset in range(3))
    assert repeats == [True] * 5


@pytest.mark.parametrize("kept_alive", ["http"], indirect=True)
def test_a_proxy_is_not_passed_by(kept_alive, server, repeats):
    file = opened(f"{server.endpoint}/a", {"proxy": kept_alive.endpoint})
    assert (reads_right(file), repeats, server.seen) == (True, [], [])
