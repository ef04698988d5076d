"""What we ask of a file system, in a way that suits any that fsspec has."""

from __future__ import annotations

import asyncio
import errno
import inspect
import math
import os
import re
import threading
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

from tfrecord import _native
from tfrecord.base.urls import is_web
from tfrecord.storage.files import Entries
from tfrecord.storage.local import LocalStore
from tfrecord.storage.remote.failures import (
    Final,
    make_no_ranges_error,
    make_outside_error,
    make_replaced_error,
)
from tfrecord.storage.remote.watch import WATCH, Server, acquire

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


ABSENT = Stat(False, 0, "absent")  # for an upload that must replace nothing


class Client:
    """One process's file system for one server. Its methods are called through `Connection.call`."""

    OPTIONS: ClassVar[dict[str, Any]] = {"skip_instance_cache": True}  # since we change the instance
    # We cannot see this client's bytes move, so a transfer is given the time that it takes at this rate.
    MIN_RATE = 16 << 10
    LISTING_GRACE = math.inf
    HAS_REVISIONS = False

    def __init__(self, file_system: Any) -> None:
        self.file_system = file_system
        self.server = Server(self._asked_timeout())
        # No more requests than connections, since one that waits for a connection looks like a silent one.
        self.slots = threading.Semaphore(self._max_connections())
        self._listed: dict[str, threading.Lock | None] = {}
        self._listed_at = time.monotonic()
        _report_failed_walks(file_system)

    @property
    def is_object_store(self) -> bool:
        """There, an upload appears whole or not at all, and folders are only parts of names."""
        return bool(self.file_system.async_impl)

    @property
    def has_folder_markers(self) -> bool:
        """Whether an empty object may have the name of a folder."""
        return self.is_object_store

    def pin(self, url: str, pins: dict[str, str]) -> str:
        """Where a server has revisions, `pins` keeps the one that each repository is read in."""
        return url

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

    def read_into(self, url: str, stat: Stat, offset: int, target: memoryview) -> None:
        span = range(offset, offset + len(target))
        try:
            data, is_confirmed = self._get(stat, span, "cat_file", url, start=span.start, end=span.stop)
        except OSError as error:
            if error.errno == errno.EINVAL:  # as for a range that starts past the end
                self._check_unchanged(url, stat, afresh=True)
            raise
        if len(data) > len(span):
            raise make_no_ranges_error()
        if len(data) < len(span):  # the file's size is known, so this says nothing about its records
            self._check_unchanged(url, stat, afresh=True)
            raise ConnectionError(f"asked for {len(span)} bytes at offset {span.start} and got {len(data)}")
        if not is_confirmed:
            self._check_unchanged(url, stat, afresh=False)
        target[:] = data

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

    def upload(self, source: str, url: str, over: Stat | None) -> None:
        """Raises FileExistsError unless the name is as `over` says, where the server can see to that."""
        put = partial(
            self._run, "put_file", source, url, is_long=True, grace=os.path.getsize(source) / self.MIN_RATE
        )
        try:
            if not self.is_object_store:
                self._run("makedirs", url.rpartition("/")[0], exist_ok=True)
            if over and over is not ABSENT and (condition := self._ask_for_version(over)):
                try:
                    put(**condition)
                    return
                except Exception as error:  # each library has its own, so the object is looked at
                    over = self._explain_refusal(url, over, error)
            if over is ABSENT and (condition := self._ask_for_new_name()):
                try:
                    put(**condition)
                    return
                except OSError as error:
                    if error.errno != errno.ENOSYS:  # as from an S3 server without conditional writes
                        raise
            put()
        finally:
            self.forget_listings()

    def move(self, url: str, target: str) -> None:
        """fsspec's own `mv` takes its source for a glob, so only a file system's own renaming is used."""
        try:
            grace = (self.stat(url).size or 0) / self.MIN_RATE  # a server copies in silence
            if self.is_object_store or self.file_system.mv.__module__ == "fsspec.spec":
                self._copy(url, target, grace)
                self._run("rm_file", url)
            else:
                self._run("mv", url, target, grace=grace)
        finally:
            self.forget_listings()

    def remove(self, url: str) -> None:
        try:
            self._run("rm_file", url)
        finally:
            self.forget_listings()

    def remove_empty_folder(self, url: str) -> None:
        if not self.is_object_store:
            self._run("rmdir", url)

    def _ask_for_new_name(self) -> dict[str, Any]:
        """The options with which an upload fails if its name exists, where the file system has any."""
        return {"mode": "create"} if self._can_put("mode") else {}

    def _can_put(self, option: str) -> bool:
        """Whether this version of the library has that option. A subclass may only pass its arguments on."""
        name = "_put_file" if self.file_system.async_impl else "put_file"
        methods = (vars(base)[name] for base in type(self.file_system).__mro__ if name in vars(base))
        return any(option in inspect.signature(method).parameters for method in methods)

    def _ask_for_version(self, stat: Stat) -> dict[str, Any]:
        """The options with which an upload replaces only this version, where the file system has any."""
        return {}

    def _explain_refusal(self, url: str, over: Stat, error: Exception) -> Stat | None:
        """What to ask for next: a new name if the object has gone, or nothing if the server cannot tell."""
        if isinstance(error, Final):
            raise error
        self.forget_listings()
        try:
            now = self.stat(url)
        except FileNotFoundError:
            return ABSENT
        if now.stamp != over.stamp:
            raise FileExistsError
        if getattr(error, "errno", None) not in (errno.ENOSYS, errno.EINVAL):
            raise error
        return None

    def _copy(self, url: str, target: str, grace: float) -> None:
        self._run("cp_file", url, target, is_long=True, grace=grace)

    def _run(self, method: str, *args: Any, is_long: bool = False, grace: float = 0, **options: Any) -> Any:
        """Calls the file system off this thread, so that the wait can be limited and cancelled."""
        if self.file_system.async_impl:
            return self._await(getattr(self.file_system, f"_{method}")(*args, **options), is_long, grace)
        return self._call(partial(getattr(self.file_system, method), *args, **options), grace)

    def _await(self, request: Coroutine[Any, Any, Any], is_long: bool, grace: float) -> Any:
        future = asyncio.run_coroutine_threadsafe(request, self.file_system.loop)
        return WATCH.get().wait(future, is_long, grace)

    def _call(self, work: partial[Any], grace: float = 0) -> Any:
        # A thread cannot be cancelled, so the request counts as long and is never sent again.
        return WATCH.get().wait(on_a_thread(work), True, grace)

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
            raise make_replaced_error()

    def _stat_of(self, info: Info) -> Stat:
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
        size = info.get("size")
        return Stat(info["type"] == "directory", None if size is None else int(size), version)

    def _list(self, folder: str, method: str, url: str) -> Entries:
        try:
            listed = self._fetch_listing(method, url)
        finally:
            self.forget_listings()  # or `info` would answer from it, where it could ask about the file
        # Listings drop the scheme and the host, so put back the folder as the user spelled it.
        listed_as, found = self.name_of(folder).rstrip("/"), Entries([], [])
        for entry in listed:
            path, kind = folder + entry["name"].removeprefix(listed_as), entry["type"]
            if not _lies_within(entry["name"], listed_as):
                if kind == "directory":  # such as an index page's link to its parent
                    continue
                raise make_outside_error(entry["name"])
            if kind not in ("file", "directory"):  # a link, which stays in even if it dangles
                with suppress(FileNotFoundError):
                    kind = "directory" if self.stat(path).is_folder else kind
            if path.rstrip("/") != folder:
                is_folder = kind == "directory" or path.endswith("/")
                (found.folders if is_folder else found.files).append(path.rstrip("/"))
        return found

    def _fetch_listing(self, method: str, url: str) -> list[Info]:
        listed = self._run(method, url, detail=True, is_long=True, grace=self.LISTING_GRACE)
        return list(listed.values() if isinstance(listed, dict) else listed)

    def name_of(self, url: str) -> str:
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
        store = LocalStore(self.name_of(f"{folder}/"))
        found = store.entries("") if method == "ls" else store.matches(url[len(folder) + 1 :])
        return Entries(*([f"{folder}/{path}" for path in paths] for paths in found))


def _lies_within(name: str, folder: str) -> bool:
    """A listing is data. A client or a proxy may resolve `..` in a name, and a web server `%2e%2e` too."""
    below = name.removeprefix(folder)
    steps = re.split(r"[/\\]", unquote(below)) if is_web(folder) else below.split("/")
    return (not folder or (name.startswith(folder) and below[:1] in ("", "/"))) and ".." not in steps


def on_a_thread(work: partial[Any]) -> Future[Any]:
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
    # s3fs passes unknown arguments on to the walk that takes `on_error`.
    if "on_error" in inspect.signature(walk).parameters or walk.__module__ == "s3fs.core":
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
