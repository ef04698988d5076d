"""Object storage, and whatever else fsspec can reach."""

from __future__ import annotations

import errno
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BufferedWriter
from typing import TYPE_CHECKING, Any

from tfrecord.base.urls import as_path, is_web, signed_form
from tfrecord.base.workers import in_order
from tfrecord.storage import Options
from tfrecord.storage.clients import failures
from tfrecord.storage.clients.generic import Client, Stat
from tfrecord.storage.connections import Connection
from tfrecord.storage.copies import LAYERS, Copies
from tfrecord.storage.files import File, Output, Read
from tfrecord.storage.listing import Entries
from tfrecord.storage.streams import MIB, ReadAhead, Source

if TYPE_CHECKING:
    from typing_extensions import Buffer


class RemoteStore:
    """One server, as one `Dataset` or one command sees it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        left_out = options.pop(Options.LEFT_OUT, ())
        layer, _, inner = url.partition("::")
        self._prefix, self._copies = "", None
        if layer in LAYERS:
            self._prefix, self._copies = f"{layer}::", Copies(layer, inner.partition(":")[0], options)
            url, options = inner, self._copies.store_options
        self._connection = Connection(url, options, left_out)
        self._stamps: dict[str, int] = {}  # so that opening a file again cannot mix two versions of it

    def open(self, path: str) -> File:
        url, name, stat = self._url(path), as_path(path), self._stat(path)
        if stat.is_folder or (path.endswith("/") and not is_web(path)):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if self._stamps.setdefault(url, stat.stamp) != stat.stamp:
            raise OSError(errno.ESTALE, failures.REPLACED, name)
        if self._copies:

            def download(target: str) -> None:
                self._connection.call(path, lambda client: client.download(url, stat, target))

            return self._copies.open(url, name, stat.stamp, download)
        if stat.size is None:
            raise OSError(
                errno.ESPIPE, f"The server does not give this file's size; {failures.DOWNLOAD_IT}", name
            )
        return RemoteFile(self._connection, url, stat, stat.size)

    def create(self, path: str, durable: bool, overwrite: bool) -> RemoteOutput:
        if is_web(path):  # a server may answer "OK" to an upload, and store nothing
            cure = "write to a path, or to a URL such as s3:// or gs://"
            raise OSError(errno.EROFS, f"An HTTP URL can only be read; {cure}", as_path(path))

        def upload(spool: str) -> None:
            if not overwrite and self.exists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), as_path(path))
            self._connection.call(path, lambda client: client.upload(spool, self._url(path)))
            self._stamps.pop(self._url(path), None)

        return RemoteOutput(as_path(path), upload)

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            self._stat(path)
            return True
        return False

    def is_folder(self, path: str) -> bool:
        has_slash = path.endswith("/") and not is_web(path)
        try:
            stat = self._stat(path)
        except FileNotFoundError:
            return False
        except PermissionError:
            if has_slash:  # a policy may allow the keys below a name, and not the name itself
                return True
            raise
        may_be_both = (has_slash or stat.size == 0) and not stat.is_folder
        if may_be_both and self._connection.call(path, lambda client: client.has_folder_markers):
            with suppress(FileNotFoundError, PermissionError):
                return any(self.entries(path))
        return stat.is_folder

    def make_folder(self, path: str) -> None:
        """Folders appear with their first file."""

    def entries(self, folder: str) -> Entries:
        return self._list(folder, lambda client: client.entries(self._url(folder)))

    def matches(self, pattern: str) -> Entries:
        return self._list(pattern, lambda client: client.matches(self._url(pattern)))

    def _url(self, path: str) -> str:
        return signed_form(path).removeprefix(self._prefix)

    def _stat(self, path: str) -> Stat:
        return self._connection.call(path, lambda client: client.stat(self._url(path)))

    def _list(self, path: str, request: Callable[[Client], Entries]) -> Entries:
        found = self._connection.call(path, request)
        return Entries(*([as_path(self._prefix + url) for url in urls] for urls in found))


class RemoteFile(File):
    """Every byte is of the version that was opened."""

    def __init__(self, connection: Connection, url: str, stat: Stat, size: int) -> None:
        self._connection, self._url, self._stat = connection, url, stat
        self.path, self.size, self.stamp = as_path(url), size, stat.stamp

    def read(self, offset: int, size: int) -> bytes:
        span = range(offset, min(offset + size, self.size))
        if not span:
            return b""
        return self._connection.call(self._url, lambda client: client.read(self._url, self._stat, span))

    def read_each(self, offsets: Sequence[int], size: int) -> list[bytes]:
        return list(in_order(lambda offset: self.read(offset, size), offsets, len(offsets)))

    def read_forward(self) -> Read:
        return ReadAhead(self, MIB).read

    def for_scan(self) -> tuple[Source, Read]:
        source = ReadAhead(self)
        return source, source.read

    def close(self) -> None:
        """Connections belong to the process, not to a file."""


class RemoteOutput(Output):
    """Collects the bytes locally, so that the upload can be retried and a failure uploads nothing."""

    def __init__(self, name: str, upload: Callable[[str], None]) -> None:
        self._name, self._upload = name, upload
        nameless = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._spool = BufferedWriter(nameless, 1 << 16)
        # Closed without a flush, or a forked child would write its copy of the buffer as it exits.
        self._close = weakref.finalize(self, nameless.close)

    def write(self, data: Buffer) -> None:
        try:
            self._spool.write(data)
        except OSError as error:
            self.discard()
            where = f"in {tempfile.gettempdir()}, where it waits for its upload; TMPDIR moves that"
            raise OSError(error.errno, f"{error.strerror} {where}", self._name) from error

    def commit(self) -> None:
        try:
            self._spool.flush()
            self._upload(f"/proc/self/fd/{self._spool.fileno()}")
        finally:
            self.discard()

    def discard(self) -> None:
        self._close()
