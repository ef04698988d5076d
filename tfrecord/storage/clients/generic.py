"""What we ask of a file system, in a way that suits any that fsspec has."""

from __future__ import annotations

import asyncio
import errno
import inspect
import math
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NamedTuple

from tfrecord import _native
from tfrecord.storage.clients.failures import no_ranges, replaced
from tfrecord.storage.clients.watch import WATCH, Server, acquire
from tfrecord.storage.listing import Entries, LocalLister

Info = dict[str, Any]

MAX_LISTING_AGE = 60.0  # seconds, where a file's size and version come from a listing of its folder

_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"),
    *("Last-Modified", "blob_id", "xet_hash"),
)


class Stat(NamedTuple):
    is_folder: bool
    size: int | None
    version: str | None
    headers: Mapping[str, str] = {}  # what a reply must have if it is of this version, best first
    encoding: str = "identity"  # the one that it is stored in

    @property
    def stamp(self) -> int:
        return 1 << 32 | _native.crc32c(f"{self.size} {self.version}".encode())


class Client:
    """One process's file system for one server. Its methods are called through `Connection.call`."""

    OPTIONS: ClassVar[dict[str, Any]] = {"skip_instance_cache": True}  # since we change the instance
    # We cannot see this client's bytes move, so a transfer is given the time that it takes at this rate.
    MIN_RATE = 16 << 10
    LISTING_GRACE = math.inf

    def __init__(self, file_system: Any) -> None:
        self.file_system = file_system
        self.server = Server(self._asked_timeout())
        # No more requests than connections, since one that waits for a connection looks like a silent one.
        self.slots = threading.Semaphore(self._max_connections())
        self._listed: dict[str, threading.Lock | None] = {}
        self._listed_at = time.monotonic()
        _report_failed_walks(file_system)

    @property
    def has_folder_markers(self) -> bool:
        """In an object store, an empty object may have the name of a folder."""
        return bool(self.file_system.async_impl)

    def forget_listings(self) -> None:
        self.file_system.invalidate_cache()
        self._listed, self._listed_at = {}, time.monotonic()

    def stat(self, url: str) -> Stat:
        """Some file systems answer by listing the folder and keeping that, so one thread goes first."""
        if time.monotonic() - self._listed_at > MAX_LISTING_AGE:
            self.forget_listings()
        listed, folder = self._listed, url.rpartition("/")[0]
        if first := listed.setdefault(folder, threading.Lock()):
            acquire(first)
            try:
                if listed[folder]:
                    return self._stat_of(self._run("info", url))
            finally:
                listed[folder] = None
                first.release()
        return self._stat_of(self._run("info", url))

    def read(self, url: str, stat: Stat, span: range) -> bytes:
        try:
            data, is_confirmed = self._get(stat, span, "cat_file", url, start=span.start, end=span.stop)
        except OSError as error:
            if error.errno == errno.EINVAL:  # as for a range that starts past the end
                self._check_unchanged(url, stat, afresh=True)
            raise
        if len(data) > len(span):
            raise no_ranges()
        if len(data) < len(span):  # the file's size is known, so this says nothing about its records
            self._check_unchanged(url, stat, afresh=True)
            raise ConnectionError(f"asked for {len(span)} bytes at offset {span.start} and got {len(data)}")
        if not is_confirmed:
            self._check_unchanged(url, stat, afresh=False)
        return bytes(data)

    def download(self, url: str, stat: Stat, target: str) -> None:
        self._get(stat, None, "get_file", url, target)
        self._check_unchanged(url, stat, afresh=True)
        if stat.size not in (None, os.path.getsize(target)):
            raise ConnectionError(f"asked for {stat.size} bytes and got {os.path.getsize(target)}")

    def entries(self, folder: str) -> Entries:
        return self._list(folder.rstrip("/"), "ls", folder)

    def matches(self, pattern: str) -> Entries:
        first_wildcard = min(pattern.index(char) for char in "*?[" if char in pattern)
        return self._list(pattern[:first_wildcard].rpartition("/")[0], "glob", pattern)

    def upload(self, source: str, url: str) -> None:
        put = partial(
            self._run, "put_file", source, is_long=True, grace=os.path.getsize(source) / self.MIN_RATE
        )
        try:
            if self.file_system.async_impl:  # the object stores, where an upload appears whole or not at all
                put(url)
                return
            folder = url.rpartition("/")[0]
            temporary = f"{folder}/.tfrecord-{os.urandom(8).hex()}.tmp"
            self._run("makedirs", folder, exist_ok=True)
            try:
                put(temporary)
                self.move(temporary, url, os.path.getsize(source))
            except BaseException:
                with suppress(OSError):
                    self._run("rm_file", temporary)
                raise
        finally:
            self.forget_listings()

    def move(self, url: str, target: str, size: int) -> None:
        """fsspec's own `mv` takes its source for a glob, so only a file system's own renaming is used."""
        run = partial(self._run, is_long=True, grace=size / self.MIN_RATE)
        try:
            if self.file_system.async_impl or self.file_system.mv.__module__ == "fsspec.spec":
                run("cp_file", url, target)
                run("rm_file", url)
            else:
                run("mv", url, target)
        finally:
            self.forget_listings()

    def remove(self, url: str) -> None:
        try:
            self._run("rm_file", url)
        finally:
            self.forget_listings()

    def _run(self, method: str, *args: Any, is_long: bool = False, grace: float = 0, **options: Any) -> Any:
        """Calls the file system off this thread, so that the wait can be limited and cancelled."""
        if self.file_system.async_impl:
            request = getattr(self.file_system, f"_{method}")(*args, **options)
            future = asyncio.run_coroutine_threadsafe(request, self.file_system.loop)
        else:
            future, is_long = _on_a_thread(partial(getattr(self.file_system, method), *args, **options)), True
        return WATCH.get().wait(future, is_long, grace)

    def _get(
        self, stat: Stat, span: range | None, method: str, *args: Any, **options: Any
    ) -> tuple[Any, bool]:
        """Also says whether what came is known to be of that version."""
        grace = (len(span) if span else stat.size or 0) / self.MIN_RATE
        return self._run(method, *args, is_long=not span, grace=grace, **options), stat.version is None

    def _check_unchanged(self, url: str, stat: Stat, afresh: bool) -> None:
        if afresh:
            self.forget_listings()
        if self.stat(url).stamp != stat.stamp:
            raise replaced()

    def _stat_of(self, info: Info) -> Stat:
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
        size = info.get("size")
        return Stat(info["type"] == "directory", None if size is None else int(size), version)

    def _list(self, folder: str, method: str, url: str) -> Entries:
        try:
            listed = self._run(method, url, detail=True, is_long=True, grace=self.LISTING_GRACE)
        finally:
            self.forget_listings()  # or `info` would answer from it, where it could ask about the file
        # Listings drop the scheme and the host, so put back the folder as the user spelled it.
        listed_as, found = self._name_of(folder).rstrip("/"), Entries([], [])
        for entry in listed.values() if isinstance(listed, dict) else listed:
            path, kind = folder + entry["name"].removeprefix(listed_as), entry["type"]
            if kind not in ("file", "directory"):  # a link, which stays in even if it dangles
                with suppress(FileNotFoundError):
                    kind = "directory" if self.stat(path).is_folder else kind
            if path.rstrip("/") != folder:
                is_folder = kind == "directory" or path.endswith("/")
                (found.folders if is_folder else found.files).append(path.rstrip("/"))
        return found

    def _name_of(self, url: str) -> str:
        return str(self.file_system._strip_protocol(url))  # noqa: SLF001 (fsspec's documented name)

    def _max_connections(self) -> int:
        return 64

    def _asked_timeout(self) -> float:
        return _longest_timeout(self.file_system.storage_options)


class MemoryClient(Client):
    """There is no server to wait for."""

    def _run(self, method: str, *args: Any, is_long: bool = False, grace: float = 0, **options: Any) -> Any:
        return getattr(self.file_system, method)(*args, **options)


class FileClient(MemoryClient):
    """`file://` finds the files that the plain path does. fsspec's own listing treats links differently."""

    def _list(self, folder: str, method: str, url: str) -> Entries:
        lister = LocalLister(self._name_of(f"{folder}/"))
        found = lister.entries("") if method == "ls" else lister.matches(url[len(folder) + 1 :])
        return Entries(*([f"{folder}/{path}" for path in paths] for paths in found))


def _on_a_thread(work: partial[Any]) -> Future[Any]:
    """A daemon, unlike an executor's threads, since one that is stuck must not hold up the exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="tfrecord-remote", daemon=True).start()
    return future


def _report_failed_walks(file_system: Any) -> None:
    """By default, fsspec's glob takes a folder that it failed to list for an empty one."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
            raise error

    name = "_walk" if file_system.async_impl else "walk"
    walk = getattr(file_system, name)
    if (
        "on_error" in inspect.signature(walk).parameters or walk.__module__ == "s3fs.core"
    ):  # it passes them on
        setattr(file_system, name, partial(walk, on_error=on_error))


def _longest_timeout(options: Mapping[str, Any]) -> float:
    found = [0.0]
    for name, value in options.items():
        if isinstance(value, Mapping):
            found.append(_longest_timeout(value))
        elif str(name).endswith("timeout") and name != "cache_timeout":
            limits = (value, getattr(value, "total", None), getattr(value, "sock_read", None))  # aiohttp's
            found += [limit for limit in limits if isinstance(limit, int | float)]
    return max(found)
