"""Repeats a request that has succeeded, with another range, and receives the reply straight into its place.

The client libraries take over a millisecond for a request, and copy each byte three times. They still decide
all else: the address, the trusted certificates and the credentials are those of their own request. Whatever
does not go plainly well here is left to them.
"""

from __future__ import annotations

import asyncio
import ssl
import time
from collections import OrderedDict, defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

from multidict import CIMultiDict

from tfrecord.storage.remote.watch import WATCH

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MIN_SIZE = 64 << 10  # a smaller reply seldom shows its connection, since the library lets go of it at once
MAX_AGE = 240.0  # seconds; S3 takes a signature for at least five minutes
MAX_IDLE = 10.0  # seconds, after which a connection may have been dropped without a word
PAUSE = 60.0  # seconds without repeats, after a server has declined one
MAX_OBJECTS = 1 << 14
MAX_HEAD = 16 << 10


class Request(NamedTuple):
    address: tuple[str, int]
    host: str
    tls: ssl.SSLContext | None
    head: bytes  # all but the range
    sent_at: float


class Reply(NamedTuple):
    status: int  # 0 if none came
    headers: CIMultiDict[str]
    is_whole: bool  # the target has been filled


class Repeater:
    """One client's requests and connections. Only `find` may be called off the event loop."""

    def __init__(self) -> None:
        self._requests: OrderedDict[str, Request] = OrderedDict()
        self._idle: defaultdict[object, list[_Line]] = defaultdict(list)
        self._paused_until = 0.0

    def remember(self, url: str, reply: ClientResponse) -> None:
        """Not if the way led through a proxy, or if the library may have judged the certificate itself."""
        if not (transport := reply.connection and reply.connection.transport):
            return
        sent = reply.request_info
        peer, tls = transport.get_extra_info("peername"), transport.get_extra_info("sslcontext")
        is_plain_way = isinstance(peer, tuple) and peer[1] == sent.url.port
        if (
            not is_plain_way
            or (tls is None) != (sent.url.scheme == "http")
            or (tls and not tls.check_hostname)
        ):
            return
        lines = [f"GET {sent.url.raw_path_qs} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in sent.headers.items() if name.lower() != "range"]
        host = transport.get_extra_info("ssl_object").server_hostname if tls else str(sent.url.raw_host)
        self._requests.pop(url, None)
        self._requests[url] = Request(peer[:2], host, tls, "\r\n".join(lines).encode(), time.monotonic())
        if len(self._requests) > MAX_OBJECTS:
            self._requests.popitem(last=False)

    def find(self, url: str) -> Request | None:
        request, now = self._requests.get(url), time.monotonic()
        return request if request and self._paused_until <= now < request.sent_at + MAX_AGE else None

    async def repeat(self, url: str, request: Request, offset: int, target: memoryview) -> Reply:
        message = b"%b\r\nRange: bytes=%d-%d\r\n\r\n" % (request.head, offset, offset + len(target) - 1)
        idle, reply = self._idle[request.host, request.address[1], request.tls], _NO_REPLY
        try:
            while idle and not reply.status:  # the server may have just closed it
                reply = await idle.pop().ask(message, target)
            if not reply.status:
                with suppress(OSError):
                    _, line = await asyncio.get_running_loop().create_connection(
                        lambda: _Line(idle),
                        *request.address,
                        ssl=request.tls,
                        server_hostname=request.host if request.tls else None,
                    )
                    reply = await line.ask(message, target)
            if not reply.is_whole and reply.status < 500:
                self._paused_until = time.monotonic() + PAUSE
            return reply
        finally:
            if not reply.is_whole:
                self._requests.pop(url, None)


_NO_REPLY = Reply(0, CIMultiDict(), False)


class _Line(asyncio.BufferedProtocol):
    """One connection. It takes no reply but a 206 of exactly the size that was asked for."""

    def __init__(self, idle: list[_Line]) -> None:
        self._idle, self._head, self._head_size = idle, bytearray(MAX_HEAD), 0
        self._reply, self._rest = _NO_REPLY, memoryview(b"")  # the part of the target that is not filled
        self._done: asyncio.Future[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def ask(self, message: bytes, target: memoryview) -> Reply:
        loop = asyncio.get_running_loop()
        if self._transport.is_closing():
            return _NO_REPLY
        if self._expiry:
            self._expiry.cancel()
        self._reply, self._rest, self._head_size, self._done = _NO_REPLY, target, 0, loop.create_future()
        self._watch = WATCH.get()
        try:
            self._transport.write(message)
            await self._done
            return self._reply
        finally:
            self._rest = memoryview(b"")
            if self._reply.is_whole and self._reply.headers.get("Connection", "").lower() != "close":
                self._idle.append(self)
                self._expiry = loop.call_later(MAX_IDLE, self._close)
            else:
                self._close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._rest if self._reply.status and self._rest else memoryview(self._head)[self._head_size :]

    def buffer_updated(self, nbytes: int) -> None:
        if not self._rest:  # nothing was asked
            self._close()
            return
        self._watch.note_life()
        if self._reply.status:
            self._advance(nbytes)
            return
        self._head_size += nbytes
        if (end := self._head.find(b"\r\n\r\n", 0, self._head_size)) >= 0:
            self._begin_body(self._head[:end].decode("latin-1"), self._head[end + 4 : self._head_size])
        elif self._head_size == MAX_HEAD:
            self._close()

    def _begin_body(self, head: str, body: bytearray) -> None:
        first, *lines = head.split("\r\n")
        fields = (line.partition(":") for line in lines)
        headers = CIMultiDict((name, value.strip()) for name, _, value in fields)
        status = int(first[9:12]) if first.startswith("HTTP/1.") and first[9:12].isdecimal() else 0
        self._reply, self._head_size = Reply(status, headers, False), 0
        has_size = (
            headers.get("Content-Length") == str(len(self._rest)) and "Transfer-Encoding" not in headers
        )
        if status == 206 and has_size and len(body) <= len(self._rest):
            self._rest[: len(body)] = body
            self._advance(len(body))
        else:
            self._close()

    def _advance(self, size: int) -> None:
        self._rest = self._rest[size:]
        if not self._rest:
            self._reply = self._reply._replace(is_whole=True)
            self._finish()

    def _finish(self) -> None:
        if self._done and not self._done.done():
            self._done.set_result(None)

    def _close(self) -> None:
        self._rest, self._head_size = memoryview(b""), 0
        if self in self._idle:
            self._idle.remove(self)
        if not self._transport.is_closing():
            self._transport.abort()
        self._finish()
