"""Object storage, and whatever else fsspec can reach."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tfrecord import _native
from tfrecord.errors import install_command, require
from tfrecord.storage.files import File, Output
from tfrecord.workers import stop_if_cancelled

if TYPE_CHECKING:
    from typing_extensions import Buffer

Result = TypeVar("Result")

PAUSES = (0.05, 0.2, 0.8, 2.0)  # seconds before each retry
_FINAL = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, TypeError, ValueError)
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")

# Keyed by process, since a connection does not survive a fork. A child leaves its parent's entries alone:
# dropping one would close sessions on an event loop that does not run there.
_file_systems: dict[tuple[int, str, str], Any] = {}
_locks: dict[int, threading.Lock] = {}


def _connect(url: str, options: dict[str, Any]) -> Any:
    key = (os.getpid(), "/".join(url.split("/", 3)[:3]), repr(options))
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _file_systems:
            fsspec = require("fsspec", "remote", f"reading {url}")
            try:
                _file_systems[key], _ = fsspec.core.url_to_fs(url, **options)
            except ImportError as error:
                raise ImportError(f"{url}: {error}; for S3, {install_command('remote')}") from error
        return _file_systems[key]


class RemoteStore:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options

    def call(self, url: str, request: Callable[[Any], Result]) -> Result:
        """Makes a request of the file system, retries passing failures, and raises only OSError for I/O."""
        file_system = _connect(self._url, self._options)
        pauses = iter(PAUSES)
        while True:
            stop_if_cancelled()
            try:
                return request(file_system)
            except FileNotFoundError as error:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from error
            except PermissionError as error:
                raise PermissionError(errno.EACCES, f"{error}; check the credentials", url) from error
            except _FINAL:
                raise
            except Exception as error:  # each client library has its own
                pause = next(pauses, None)
                if pause is None:
                    tries = len(PAUSES) + 1
                    raise OSError(
                        errno.EIO, f"{type(error).__name__}: {error} ({tries} tries)", url
                    ) from error
            for _ in range(round(pause / 0.05)):
                stop_if_cancelled()
                time.sleep(0.05)

    def info(self, url: str) -> dict[str, Any]:
        def request(file_system: Any) -> dict[str, Any]:
            file_system.invalidate_cache(url)  # a listing may be older than the object
            return dict(file_system.info(url))

        return self.call(url, request)

    def open(self, path: str) -> RemoteFile:
        return RemoteFile(self, path)

    def create(self, path: str, durable: bool, overwrite: bool) -> RemoteOutput:
        return RemoteOutput(self, path, overwrite)

    def exists(self, path: str) -> bool:
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    def is_folder(self, path: str) -> bool:
        try:
            return bool(self.info(path)["type"] == "directory")
        except FileNotFoundError:
            return False

    def make_folder(self, path: str) -> None:
        """Folders appear with their first file."""

    def files_in(self, folder: str) -> list[str]:
        entries = self.call(folder, lambda file_system: file_system.ls(folder, detail=True))
        return self._urls(folder.rstrip("/"), entries)

    def glob(self, pattern: str) -> list[str]:
        def request(file_system: Any) -> dict[str, dict[str, Any]]:
            file_system.invalidate_cache()
            return dict(file_system.glob(pattern, detail=True))

        first_wildcard = min(pattern.index(char) for char in "*?[" if char in pattern)
        return self._urls(
            pattern[:first_wildcard].rpartition("/")[0], list(self.call(pattern, request).values())
        )

    def _urls(self, folder: str, entries: list[dict[str, Any]]) -> list[str]:
        """Listings drop the scheme and the host, so put back the folder as the user spelled it."""
        listed_as = _connect(self._url, self._options)._strip_protocol(folder).rstrip("/")
        return [
            folder + entry["name"].removeprefix(listed_as) for entry in entries if entry["type"] == "file"
        ]


class RemoteFile(File):
    def __init__(self, store: RemoteStore, url: str) -> None:
        info = store.info(url)
        if info["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
        if info["size"] is None:
            raise OSError(errno.ESPIPE, "The server does not give this file's size; download it first", url)
        self._store, self.path, self.size = store, url, int(info["size"])
        version = next((info[key] for key in _VERSION_KEYS if key in info), None)
        self.stamp = 1 << 32 | _native.crc32c(f"{self.size} {version}".encode())

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)

        def request(file_system: Any) -> bytes:
            data: bytes = file_system.cat_file(self.path, start=offset, end=offset + size)
            if len(data) != size:
                # The file's size is known, so this is the network's doing, or the file was replaced.
                raise OSError(f"asked for {size} bytes at offset {offset} and got {len(data)}")
            return data

        return self._store.call(self.path, request) if size > 0 else b""

    def close(self) -> None:
        """Connections belong to the process, not to a file."""


class RemoteOutput(Output):
    """Collects the bytes locally, so that the upload can be retried and a failure uploads nothing."""

    def __init__(self, store: RemoteStore, url: str, overwrite: bool) -> None:
        self._store, self._url, self._overwrite = store, url, overwrite
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, data: Buffer) -> None:
        try:
            self._spool.write(data)
        except OSError:
            self.discard()
            raise

    def commit(self) -> None:
        with self._spool:
            if not self._overwrite and self._store.exists(self._url):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self._url)
            self._store.call(self._url, self._upload)

    def _upload(self, file_system: Any) -> None:
        self._spool.seek(0)
        if "file" in file_system.protocol:  # the one file system whose folders must be made
            file_system.makedirs(self._url.rpartition("/")[0], exist_ok=True)
        target = file_system.open(self._url, "wb", autocommit=False)
        try:
            shutil.copyfileobj(self._spool, target, 1 << 20)
            target.close()
        except BaseException:
            target.discard()
            raise
        target.commit()

    def discard(self) -> None:
        self._spool.close()
