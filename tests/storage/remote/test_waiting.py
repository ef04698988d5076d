"""A silent server is given up on, and a slow or a busy one is not."""

import errno
import socket
import threading
import time
from email.utils import formatdate
from itertools import repeat

import pytest
from werkzeug.wrappers import Response

import tfrecord
from tests.storage.remote.server import status
from tests.support.files import framed
from tests.support.wire import numbered
from tfrecord.feed.groups import Grouping
from tfrecord.feed.prefetch import BatchMaker
from tfrecord.storage.remote import connection, watch, web

RECORDS = numbered(20)


@pytest.fixture
def timeout(monkeypatch):
    """Sets a short one. A server that was given up on is forgiven afterwards."""
    yield lambda seconds: monkeypatch.setattr(watch, "TIMEOUT", seconds)
    for client in connection._pools.get(connection._Pool)._clients.values():
        client.server = watch.Server(client.server.asked_timeout)


@pytest.fixture(scope="module")
def silent():
    """The kernel accepts connections to it, and nobody replies."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def on(scheme, endpoint):
    options = {
        "s3": {"endpoint_url": endpoint},
        "gs": {"endpoint_url": endpoint, "token": "anon"},
        "http": {},
    }
    return f"{endpoint}/a" if scheme == "http" else f"{scheme}://bucket/a", options[scheme]


@pytest.mark.parametrize("scheme", ["s3", "gs", "http"])
def test_a_server_that_never_replies(scheme, silent, timeout, caplog):
    timeout(0.5)
    url, options = on(scheme, silent)
    with pytest.raises(TimeoutError, match=r"silent for.*to wait longer") as caught:
        tfrecord.Dataset(url, storage_options=options)
    assert caught.value.filename == url
    assert caplog.text.count(f"{url}: still waiting") in (1, 2, 3)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_upload_that_is_never_taken(scheme, silent, timeout):
    timeout(0.3)
    url, options = on(scheme, silent)
    with pytest.raises(TimeoutError), tfrecord.Writer(url, storage_options=options) as writer:
        writer.write(bytes(4 << 20))


def test_the_requests_after_a_timeout_wait_less(silent, timeout, monkeypatch):
    timeout(0.3)
    with pytest.raises(TimeoutError):
        tfrecord.validate(f"{silent}/a")
    timeout(1000)
    monkeypatch.setattr(watch, "WARNING_SHARE", 0.0001)
    with pytest.raises(TimeoutError):
        tfrecord.validate(f"{silent}/b")


def test_a_reply_that_stops_half_way(place, timeout, released):
    ds = place.open(place.put("a", framed(RECORDS)))
    assert ds[0] == RECORDS[0]

    def stop(request, answer):
        def body():
            yield reply.data[:1]
            released.wait()

        reply = answer()
        return Response(body(), reply.status, reply.headers) if request.range else reply

    timeout(0.5)
    place.server.rewrite = stop
    with pytest.raises(TimeoutError):
        ds[1]


def test_one_dead_connection_is_replaced(place, timeout, released, monkeypatch):
    ds = place.open(place.put("a", framed(RECORDS)))
    assert ds[0] == RECORDS[0]
    monkeypatch.setattr(watch, "RESTART_SHARE", 0.002)
    place.server.spoil("GET", lambda answer: released.wait() and Response(), times=1)
    assert ds[1] == RECORDS[1]


def test_a_slow_reply_may_take_longer_than_the_timeout(place, timeout, monkeypatch):
    ds = place.open(place.put("a", framed([bytes(44)])))
    assert ds[0] == bytes(44)

    def drip(answer):
        def body():
            for byte in reply.data:
                time.sleep(0.025)
                yield bytes([byte])

        reply = answer()
        return Response(body(), reply.status, reply.headers)

    timeout(1)
    monkeypatch.setattr(watch, "RESTART_SHARE", 1)
    place.server.spoil("GET", drip, times=1)
    place.server.seen.clear()
    assert ds[0] == bytes(44)
    assert len(place.server.ranges()) == 1


def test_the_storage_options_lengthen_the_wait(place, timeout):
    longer = {"s3": {"config_kwargs": {"read_timeout": 600}}, "gs": {"requests_timeout": 600}}
    url = place.put("a", framed(RECORDS))
    ds = tfrecord.Dataset(url, storage_options=place.options | longer.get(url[:2], {"timeout": 600}))
    timeout(0.1)
    place.server.spoil("GET", lambda answer: time.sleep(0.4) or answer(), times=1)
    assert ds[1] == RECORDS[1]


@pytest.mark.parametrize(
    ("place", "number"), [("s3", 503), ("gs", 429), ("http", 429), ("http", 503)], indirect=["place"]
)
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(place, number, monkeypatch):
    ds = place.open(place.put("a", framed(RECORDS)))
    assert ds[0] == RECORDS[0]
    monkeypatch.setattr(web, "MIN_REST", 0.01)
    monkeypatch.setattr(connection, "RETRY_TIMEOUT", 0.05)
    monkeypatch.setattr(connection, "PAUSES", ())
    until = time.monotonic() + 0.3

    def limit(request, answer):
        return (
            status(number, "Busy", {"Retry-After": "0.3"})(answer) if time.monotonic() < until else answer()
        )

    place.server.rewrite = limit
    place.server.seen.clear()
    assert ds[1] == RECORDS[1]
    assert len(place.server.ranges()) <= 2


@pytest.mark.parametrize("place", ["http"], indirect=True)
def test_a_rate_limit_that_names_no_time_gets_longer_and_longer_pauses(place, monkeypatch):
    url = place.put("a", framed(RECORDS))
    monkeypatch.setattr(web, "MIN_REST", 0.002)
    place.server.spoil("GET", status(429, "Busy"), times=7)
    assert tfrecord.validate(url).records == 20


@pytest.mark.parametrize(
    "when", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"]
)
def test_a_wait_beyond_the_timeout_fails_at_once(place, when):
    url = place.put("a", framed(RECORDS))
    place.server.rewrite = lambda request, answer: status(429, "Busy", {"Retry-After": when})(answer)
    with pytest.raises(OSError, match=r"busy, and asks for \d{4} s") as caught:
        place.open(url)
    assert (caught.value.errno, caught.value.filename) == (errno.EBUSY, url)


@pytest.mark.parametrize("place", ["http"], indirect=True)
@pytest.mark.parametrize("transform", [None, lambda batch, _: batch])
def test_a_group_that_was_given_up_on_is_not_asked_for_again_step_by_step(place, monkeypatch, transform):
    ds = place.open(place.put("a", framed(RECORDS)))
    assert ds[0] == RECORDS[0]
    monkeypatch.setattr(Grouping, "begin_run", lambda _: repeat(4))
    monkeypatch.setattr(BatchMaker, "make", lambda *_: pytest.fail("a step waited again"))
    place.server.spoil("GET", status(503, "Busy", {"Retry-After": "1000"}))
    with tfrecord.Loader(ds, 2, transform=transform) as loader, pytest.raises(OSError, match="busy"):
        next(iter(loader))
