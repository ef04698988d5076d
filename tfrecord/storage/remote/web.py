"""The clients whose replies we can see: HTTP, GCS and S3.

All three use aiohttp. Each hooks `on_reply` into its session, to look at a reply before its body is read,
which fsspec gives no way to do.
"""

from __future__ import annotations

import errno
import io
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, ClassVar

import aiohttp

from tfrecord.base.urls import address_of
from tfrecord.storage.files import Entries
from tfrecord.storage.remote import direct
from tfrecord.storage.remote.client import Client, Info, Stat
from tfrecord.storage.remote.failures import Final, make_no_ranges_error, make_replaced_error
from tfrecord.storage.remote.watch import WATCH

S3_CONNECTIONS = 64  # its client's default of 10 would hold back concurrent reads
S3_DEFAULT_TRIES = 5
MIN_REST = 1.0  # seconds

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


@dataclass
class Exchange:
    """What one call to a file system expects of its replies, and what it learns from them."""

    stat: Stat | None = None  # of the object that is being read
    span: range | None = None
    is_confirmed: bool = False  # a reply has said that it is of that version
    headers: Mapping[str, str] = field(default_factory=dict)  # of the latest success
    refusals: int = 0
    older_etag: str | None = None  # of the object that an upload is to replace
    remember: Callable[[aiohttp.ClientResponse], None] | None = None  # if the request may be repeated

    def check(self, status: int, headers: Mapping[str, str]) -> None:
        """Looks at the reply to a GET that has succeeded."""
        if self.stat is None:
            return
        if name := next((name for name in self.stat.headers if name in headers), None):
            if _unquote(headers[name]) != _unquote(self.stat.headers[name]):
                raise make_replaced_error()
            self.is_confirmed = True
        if self.span is None:
            return
        if served := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "")):
            if served[2] not in ("*", str(self.stat.size)):
                raise make_replaced_error()
            if int(served[1]) != self.span.start:
                raise ConnectionError(f"asked for bytes from offset {self.span.start} and got {served[0]}")
        is_whole = status == 200 and not served
        length = int(headers.get("Content-Length", 0)) or (self.stat.size if is_whole else 0) or 0
        if length > len(self.span):
            raise make_no_ranges_error()


EXCHANGE: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


async def on_reply(reply: aiohttp.ClientResponse) -> None:
    if (watch := WATCH.get(None)) is None:
        return
    exchange = EXCHANGE.get()
    try:
        if reply.status < 300:
            watch.note_success()
            watch.measure(reply, lambda reply: getattr(reply.content, "total_bytes", 0))
            if exchange:
                exchange.headers = reply.headers
            if exchange and reply.method == "GET":
                exchange.check(reply.status, reply.headers)
                if exchange.remember and exchange.is_confirmed and reply.status == 206:
                    exchange.remember(reply)
        elif reply.status == 416 and exchange and exchange.span:
            raise make_replaced_error()
        else:
            await _rest_if_busy(reply.status, reply.headers)
    except BaseException:
        reply.close()
        raise


async def _rest_if_busy(status: int, headers: Mapping[str, str]) -> None:
    watch = WATCH.get()
    if status in (429, 503) and (seconds := _retry_after(headers)) is not None:
        await watch.rest(max(MIN_REST, seconds))
    elif status == 429:
        await watch.rest(max(MIN_REST, watch.rested))  # which doubles the total each time


def _unquote(validator: str) -> str:
    return validator.removeprefix("W/").strip('"')


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds a number of seconds, or a date."""
    value = headers.get("Retry-After", "")
    with suppress(ValueError):
        return float(value)
    date = parsedate_tz(value)
    return mktime_tz(date) - time.time() if date else None


class WebClient(Client):
    """Keeps no listings, so each answer about an object is the server's."""

    OPTIONS: ClassVar[dict[str, Any]] = {**Client.OPTIONS, "use_listings_cache": False}
    MIN_RATE = 10 << 20  # for a server that is putting a large upload together
    LISTING_GRACE = 0

    def __init__(self, file_system: Any) -> None:
        super().__init__(file_system)
        self._repeater = direct.Repeater()

    def stat(self, url: str) -> Stat:
        return self._stat_of(self._run("info", url))

    def read_into(self, url: str, stat: Stat, offset: int, target: memoryview) -> None:
        request = self._repeater.find(url) if len(target) >= direct.MIN_SIZE else None
        if not (request and self._await(self._repeat(url, request, stat, offset, target), False, 0)):
            super().read_into(url, stat, offset, target)

    async def _repeat(
        self, url: str, request: direct.Request, stat: Stat, offset: int, target: memoryview
    ) -> bool:
        """Whether the target now holds that range of that version. If not, the library finds out why."""
        reply = await self._repeater.repeat(url, request, offset, target)
        await _rest_if_busy(reply.status, reply.headers)
        exchange = Exchange(stat, range(offset, offset + len(target)))
        if reply.is_whole:
            with suppress(OSError):
                exchange.check(reply.status, reply.headers)
                return exchange.is_confirmed
        return False

    def _get(
        self, stat: Stat, span: range | None, method: str, *args: Any, **options: Any
    ) -> tuple[Any, bool]:
        exchange = Exchange(stat, span)
        if span and len(span) >= direct.MIN_SIZE:
            exchange.remember = partial(self._repeater.remember, args[0])
        result = self._run(method, *args, exchange=exchange, is_long=not span, **options)
        return result, exchange.is_confirmed or stat.version is None

    def _run(self, method: str, *args: Any, exchange: Exchange | None = None, **options: Any) -> Any:
        token = EXCHANGE.set(exchange or Exchange())
        try:
            return super()._run(method, *args, **options)
        finally:
            EXCHANGE.reset(token)


class HttpClient(WebClient):
    has_folder_markers = False

    def __init__(self, file_system: Any) -> None:
        super().__init__(file_system)
        file_system.client_kwargs = _add_tracing(file_system.client_kwargs)

    def stat(self, url: str) -> Stat:
        exchange = Exchange()
        info, headers = self._run("info", url, exchange=exchange), exchange.headers
        is_page = info.get("mimetype", "").endswith(("html", "xml", "json"))
        addresses = [address_of(each) for each in (url, info.get("url", url))]  # it may be redirected
        is_folder = is_page and any(each.endswith("/") or each.count("/") == 2 for each in addresses)
        validators = {name: headers[name] for name in ("ETag", "Last-Modified") if headers.get(name)}
        stat = self._stat_of({**info, **validators})._replace(is_folder=is_folder, headers=validators)
        # A compressed object is read as it is stored. GCS would inflate it unless told not to.
        encoding = headers.get("x-goog-stored-content-encoding") or headers.get("Content-Encoding")
        size = headers.get("x-goog-stored-content-length") or headers.get("Content-Length")
        return stat._replace(size=int(size), encoding=encoding) if encoding and size else stat

    def entries(self, folder: str) -> Entries:
        cure = "name its files, as a list or as name@N"
        raise Final(errno.EISDIR, f"It is a folder, and HTTP has no way to list one; {cure}")


class GcsClient(WebClient):
    def __init__(self, file_system: Any) -> None:
        super().__init__(file_system)
        file_system.session_kwargs = _add_tracing(file_system.session_kwargs)
        file_system.session_kwargs["trace_configs"][-1].on_request_end.append(_stop_if_unauthorised)

    def _stat_of(self, info: Info) -> Stat:
        headers = {"x-goog-generation": str(info["generation"])} if info.get("generation") else {}
        encoding = info.get("contentEncoding") or "identity"
        return super()._stat_of(info)._replace(headers=headers, encoding=encoding)

    def _ask_for_version(self, stat: Stat) -> dict[str, Any]:
        generation = stat.headers.get("x-goog-generation")
        return (
            {"if_generation_match": generation} if generation and self._can_put("if_generation_match") else {}
        )


class S3Client(WebClient):
    def __init__(self, file_system: Any) -> None:
        from aiobotocore.session import AioSession

        file_system.config_kwargs = {"max_pool_connections": S3_CONNECTIONS, **file_system.config_kwargs}
        super().__init__(file_system)
        file_system.session = file_system.session or AioSession(**file_system.kwargs)
        file_system.session.register("before-call.s3", _before_s3_call, "tfrecord-call")
        file_system.session.register("before-send.s3.GetObject", _add_range, "tfrecord-range")
        file_system.session.register("needs-retry.s3", _after_s3_try, "tfrecord-try")

    def _stat_of(self, info: Info) -> Stat:
        return super()._stat_of(info)._replace(headers={"ETag": info["ETag"]} if info.get("ETag") else {})

    def _ask_for_version(self, stat: Stat) -> dict[str, Any]:
        """s3fs would pass the condition on to a small upload only."""
        return {"exchange": Exchange(older_etag=stat.headers["ETag"])} if stat.headers else {}

    def _max_connections(self) -> int:
        return int(self.file_system.config_kwargs["max_pool_connections"])

    def _asked_timeout(self) -> float:
        """Whoever raises the client's number of tries means to outlast an outage."""
        asked = os.environ.get("AWS_MAX_ATTEMPTS", "")
        tries = int(asked) if asked.isdecimal() and int(asked) > S3_DEFAULT_TRIES else 0
        return max(super()._asked_timeout(), float(tries * self.file_system.read_timeout))


def _add_tracing(session_options: dict[str, Any]) -> dict[str, Any]:
    """The options for an aiohttp session that reports to us, and hands over bytes as they are stored."""
    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(_choose_encoding)
    trace.on_request_chunk_sent.append(_note_life)
    trace.on_response_chunk_received.append(_note_life)
    trace.on_request_end.append(lambda _, __, end: on_reply(end.response))
    traces = [*session_options.get("trace_configs", ()), trace]
    return {**session_options, "auto_decompress": False, "trace_configs": traces}


async def _choose_encoding(_: object, __: object, start: aiohttp.TraceRequestStartParams) -> None:
    exchange = EXCHANGE.get()
    start.headers["Accept-Encoding"] = exchange.stat.encoding if exchange and exchange.stat else "identity"


async def _note_life(*_: object) -> None:
    if watch := WATCH.get(None):
        watch.note_life()


async def _stop_if_unauthorised(_: object, __: object, end: aiohttp.TraceRequestEndParams) -> None:
    """gcsfs would try for half a minute. A token that has just expired needs only one more try."""
    if end.response.status == 401 and (exchange := EXCHANGE.get()):
        exchange.refusals += 1
        if exchange.refusals > ("Authorization" in end.headers):
            end.response.close()
            raise Final(errno.EACCES, "401 Unauthorized; check the credentials")


def _before_s3_call(params: dict[str, Any], model: Any, **_: object) -> None:
    if isinstance(body := params.get("body"), io.BytesIO) and (watch := WATCH.get(None)):
        watch.measure(body, lambda body: 0 if body.closed else body.tell())
    exchange = EXCHANGE.get() or Exchange()
    if exchange.older_etag and model.name in ("PutObject", "CompleteMultipartUpload"):
        params["headers"]["If-Match"] = exchange.older_etag
    if exchange.remember:
        params["headers"].pop("Range", None)  # so that the signature holds for any range


def _add_range(request: Any, **_: object) -> None:
    if (exchange := EXCHANGE.get()) and exchange.remember and exchange.span:
        request.headers["Range"] = f"bytes={exchange.span.start}-{exchange.span.stop - 1}"


async def _after_s3_try(response: tuple[Any, Any] | None, operation: Any, **_: object) -> None:
    if response and isinstance(reply := response[0].raw, aiohttp.ClientResponse):
        if not operation.has_streaming_output:  # then the body has come already
            await _note_life()
        await on_reply(reply)
