"""Object storage, and whatever else fsspec can reach."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from typing import Any

from tfrecord.base.buffers import fresh
from tfrecord.base.process import PerProcess
from tfrecord.base.urls import as_path, is_web, signed_form
from tfrecord.base.workers import in_order
from tfrecord.storage import Options
from tfrecord.storage.files import Entries, File, Read
from tfrecord.storage.output import LocalOutput, Output
from tfrecord.storage.remote import failures
from tfrecord.storage.remote.ahead import BLOCK_SIZE, BUFFERS, Lookahead
from tfrecord.storage.remote.client import Client, FileClient, Stat
from tfrecord.storage.remote.connection import Connection
from tfrecord.storage.remote.copies import LAYERS, Copies
from tfrecord.storage.remote.output import MAX_REQUESTS_AT_ONCE, RemoteOutput
from tfrecord.storage.streams import MIB, ReadAhead, Source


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
        # Each object as it was first seen, so that opening it again cannot mix two versions.
        self._seen: dict[str, Stat] = {}
        self._lookahead: PerProcess[Lookahead] = PerProcess()
        self._pins: dict[str, str] = {}  # for each repository, the URL of the revision that is being read

    def open(self, path: str) -> File:
        url, name = self._url(path), as_path(path)
        seen = self._seen.get(url)
        stat = seen if seen and seen.version else self._look_up(path)  # each read checks the version
        if stat.is_folder or (path.endswith("/") and not is_web(path)):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if seen and seen.stamp != stat.stamp:
            raise OSError(errno.ESTALE, failures.REPLACED, name)
        source = self._pin(path)
        if self._copies:

            def download(target: str) -> None:
                self._connection.call(path, lambda client: client.download(source, stat, target))

            return self._copies.open(as_path(url), name, stat.stamp, download)
        if stat.size is None:
            raise OSError(
                errno.ESPIPE, f"The server does not give this file's size; {failures.DOWNLOAD_IT}", name
            )
        return RemoteFile(self._connection, self._lookahead, name, source, stat)

    def create(self, paths: Sequence[str], durable: bool, overwrite: bool) -> Output:
        if is_web(paths[0]):  # a server may answer "OK" to an upload, and store nothing
            cure = "write to a path, or to a URL such as s3:// or gs://"
            raise OSError(errno.EROFS, f"An HTTP URL can only be read; {cure}", paths[0])
        self._pins.clear()
        for path in paths:
            self._seen.pop(self._url(path), None)
        if isinstance(client := self._connection.client, FileClient):
            resolved = [client.name_of(self._url(path)) for path in paths]
            os.makedirs(os.path.dirname(resolved[0]), exist_ok=True)
            return LocalOutput(paths, resolved, durable, overwrite)
        return RemoteOutput(self, paths, durable, overwrite)

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            self._look_up(path)
            return True
        return False

    def is_folder(self, path: str) -> bool:
        has_slash = path.endswith("/") and not is_web(path)
        try:
            stat = self._look_up(path)
        except FileNotFoundError:
            return False
        except PermissionError:
            if has_slash:  # a policy may allow the keys below a name, and not the name itself
                return True
            raise
        may_be_both = (has_slash or stat.size == 0) and not stat.is_folder
        if may_be_both and self._connection.client.has_folder_markers:
            with suppress(FileNotFoundError, PermissionError):
                return any(self.entries(path))
        return stat.is_folder

    def make_folder(self, path: str) -> None:
        """Folders appear with their first file."""

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._connection.call(path, lambda client: client.remove(self._url(path)))

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            files = self.entries(path).files
            list(in_order(self.remove, files, min(len(files), MAX_REQUESTS_AT_ONCE)))
            self._connection.call(path, lambda client: client.remove_empty_folder(self._url(path)))

    def entries(self, folder: str) -> Entries:
        return self._list(folder, lambda client, url: client.entries(url))

    def matches(self, pattern: str) -> Entries:
        return self._list(pattern, lambda client, url: client.matches(url))

    # A `RemoteOutput` uses the following, which see each object as it is now.

    @property
    def has_whole_uploads(self) -> bool:
        return self._connection.client.is_object_store

    def forget_listings(self) -> None:
        self._connection.client.forget_listings()

    def stat(self, path: str) -> Stat:
        return self._connection.call(path, lambda client: client.stat(self._url(path)))

    def holds(self, path: str, content: FileIO) -> bool:
        """Whether the object has exactly these bytes."""
        stat, size = self.stat(path), os.fstat(content.fileno()).st_size
        file, step = RemoteFile(self._connection, self._lookahead, path, self._url(path), stat), 4 * MIB
        pieces = (file.read(at, step) == os.pread(content.fileno(), step, at) for at in range(0, size, step))
        return stat.size == size and all(pieces)

    def upload(self, content: FileIO, path: str, over: Stat | None = None, name: str | None = None) -> None:
        """Errors name `name`, for an object whose own is hidden."""
        source = f"/proc/self/fd/{content.fileno()}"
        self._connection.call(name or path, lambda client: client.upload(source, self._url(path), over))

    def move(self, path: str, target: str) -> None:
        self._connection.call(target, lambda client: client.move(self._url(path), self._url(target)))

    def _url(self, path: str) -> str:
        return signed_form(path).removeprefix(self._prefix)

    def _pin(self, path: str) -> str:
        """The URL of this path in the revision that was current when its repository was first looked at."""
        url = self._url(path)
        if not self._connection.client.HAS_REVISIONS:
            return url
        return self._connection.call(path, lambda client: client.pin(url, self._pins))

    def _look_up(self, path: str) -> Stat:
        url = self._pin(path)
        stat = self._connection.call(path, lambda client: client.stat(url))
        if not stat.is_folder:
            self._seen.setdefault(self._url(path), stat)
        return stat

    def _list(self, path: str, request: Callable[[Client, str], Entries]) -> Entries:
        def as_spelled(url: str) -> str:
            for root, pinned in self._pins.copy().items():
                if url.startswith(pinned):
                    url = root + url.removeprefix(pinned)
            return as_path(self._prefix + url)

        url = self._pin(path)
        found = self._connection.call(path, lambda client: request(client, url))
        return Entries(*(list(map(as_spelled, urls)) for urls in found))


class RemoteFile(File):
    """Every byte is of the version that was opened."""

    def __init__(
        self, connection: Connection, lookahead: PerProcess[Lookahead], path: str, url: str, stat: Stat
    ) -> None:
        self._connection, self._lookahead, self._url, self._stat = connection, lookahead, url, stat
        self.path, self.size, self.stamp = path, stat.size or 0, stat.stamp

    def read(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self.size - offset))
        target = (BUFFERS.take if size <= BLOCK_SIZE else fresh)(size).data
        self.read_into(offset, target)
        return bytes(target)

    def read_into(self, offset: int, target: memoryview) -> int:
        if target := target[: max(0, self.size - offset)]:
            self._connection.call(
                self.path, lambda client: client.read_into(self._url, self._stat, offset, target)
            )
        return len(target)

    def read_each(self, offsets: Sequence[int], size: int) -> list[bytes]:
        samples = self._lookahead.get(Lookahead).sample(self, offsets, size)
        return samples or list(in_order(lambda offset: self.read(offset, size), offsets, len(offsets)))

    def read_batch(self, offset: int, target: memoryview, may_lead: bool) -> int:
        target = target[: max(0, self.size - offset)]
        return self._lookahead.get(Lookahead).read_into(self, offset, target, may_lead)

    def expect_batches(self) -> None:
        self._lookahead.get(Lookahead).expect(self)

    def read_forward(self) -> Read:
        return ReadAhead(self, MIB).read

    def for_scan(self) -> tuple[Source, Read]:
        source = ReadAhead(self)
        return source, source.read

    def close(self) -> None:
        """Connections belong to the process, not to a file."""
