"""As much of S3 as a reader needs, on three loopback ports: prompt, delayed, and with TLS.

moto copies a whole object for each range, so it would hide what the client costs. This prints its ports, and
then answers each line of JSON on its input, which calls a method of `Bucket`.
"""

from __future__ import annotations

import json
import mmap
import ssl
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from werkzeug.serving import make_ssl_devcert

from tfrecord.index import binary
from tfrecord.index.entry import index_file
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Storage

HOST = "localhost"  # the name in the certificate
CERTIFICATE = "s3.crt"  # in the current folder


class Content:
    """An object in pieces, which may all be the same memory."""

    def __init__(self, pieces: Iterable[Any]) -> None:
        self._pieces = [memoryview(piece) for piece in pieces]
        self._starts = list(accumulate(map(len, self._pieces), initial=0))
        self.size = self._starts[-1]

    def between(self, begin: int, end: int) -> Iterator[memoryview]:
        while begin < end:
            number = bisect_right(self._starts, begin) - 1
            yield (piece := self._pieces[number][begin - self._starts[number] : end - self._starts[number]])
            begin += len(piece)


class Bucket:
    def __init__(self) -> None:
        self.objects: dict[str, Content] = {}
        self.requests: list[tuple[str, int]] = []  # the key, and the bytes that were sent

    def add_set(self, name: str, path: str, copies: int) -> int:
        """NAME/part@COPIES, each with the file's bytes, and their index NAME.tfidx, whose size this gives."""
        with Storage().open(path) as file:
            content = Content([mmap.mmap(file.fd, 0, prot=mmap.PROT_READ)])
            indexes = [index_file(file, ScanOptions())] * copies
        names = [f"part-{number:05}-of-{copies:05}" for number in range(copies)]
        self.objects |= {f"{name}/{each}": content for each in names}
        self.objects[f"{name}.tfidx"] = index = Content(binary.encode(indexes, name, names))
        return index.size

    def take_requests(self) -> list[tuple[str, int]]:
        taken, self.requests = self.requests, []
        return taken


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        url, bucket, status = urlsplit(self.path), self.server.bucket, 200
        key, headers = unquote(url.path[1:].partition("/")[2]), {"ETag": '"1"'}
        if not key:
            content = self._list(parse_qs(url.query).get("prefix", [""])[0])
        elif not (content := bucket.objects.get(key)):
            status, content = 404, Content([b"<Error><Code>NoSuchKey</Code></Error>"])
        begin, end = 0, content.size
        if status == 200 and (asked := self.headers["Range"]):
            begin, last = map(int, asked.removeprefix("bytes=").split("-"))
            status, end = 206, min(end, last + 1)
            headers["Content-Range"] = f"bytes {begin}-{end - 1}/{content.size}"
        pieces = list(content.between(begin, end)) if self.command == "GET" else []
        bucket.requests.append((key, sum(map(len, pieces))))
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": str(end - begin)}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)

    do_HEAD = do_GET

    def handle(self) -> None:
        with suppress(OSError):  # the client has cancelled
            super().handle()

    def _list(self, prefix: str) -> Content:
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{content.size}</Size></Contents>"
            for key, content in self.server.bucket.objects.items()
            if key.startswith(prefix)
        )
        return Content([f"<ListBucketResult>{entries}</ListBucketResult>".encode()])


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, bucket: Bucket, delay: float = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.bucket, self.delay = bucket, delay
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.endpoint = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


def serve(delay: float) -> None:
    bucket, tls = Bucket(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*make_ssl_devcert(CERTIFICATE.removesuffix(".crt"), HOST))
    servers = Server(bucket), Server(bucket, delay), Server(bucket, tls=tls)
    print(json.dumps([server.endpoint for server in servers]), flush=True)
    for line in sys.stdin:  # until the parent has gone
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(bucket, method)(*arguments)), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
