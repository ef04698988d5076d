"""The way to a server: each process's own client, bounded retries, and plain OSErrors that name the URL."""

from __future__ import annotations

import asyncio
import errno
import inspect
import os
import selectors
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from tfrecord.base.messages import install_command, require
from tfrecord.base.process import PerProcess
from tfrecord.base.urls import Url, as_path, server_of, signed_form
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage import forks
from tfrecord.storage.remote import failures
from tfrecord.storage.remote.client import Client, FileClient, MemoryClient, on_a_thread
from tfrecord.storage.remote.services import AzureClient, HubClient
from tfrecord.storage.remote.watch import TICK, WATCH, Restart, Watch, acquire

Result = TypeVar("Result")

PAUSES = (0.05, 0.2, 0.8, 2.0)  # seconds before each retry
RETRY_TIMEOUT = 5.0  # seconds of failing after which we give up, since clients make slow retries of their own


class Connection:
    """The way to a URL's server. It holds nothing open itself, so it can be pickled and can cross a fork."""

    def __init__(self, url: str, options: dict[str, Any], left_out: Sequence[str] = ()) -> None:
        """`left_out` names the secrets that a pickle has dropped."""
        self._url, self._options, self._left_out = signed_form(url), dict(options), left_out
        self._is_new = True

    @property
    def client(self) -> Client:
        client = _pools.get(_Pool).client_for(self._url, self._options)
        if self._is_new:  # whoever opens a data set must see it as it is now
            self._is_new = False
            client.forget_listings()
        return client

    def call(self, path: str, request: Callable[[Client], Result]) -> Result:
        """Gives the client to `request`, again after each passing failure. Errors name `path`."""
        client, name = self.client, as_path(path)
        watch = Watch(name, client.server)
        acquire(client.slots)
        token = WATCH.set(watch)
        try:
            return _with_retries(lambda: request(client), watch, name, hide_cause=isinstance(name, Url))
        except PermissionError as error:
            if self._left_out:
                error.strerror = f"{error.strerror}. {failures.describe_left_out(self._left_out)}"
            raise
        finally:
            WATCH.reset(token)
            client.slots.release()


def _with_retries(request: Callable[[], Result], watch: Watch, name: str, hide_cause: bool) -> Result:
    tries, first_failure = 0, 0.0
    while True:
        stop_if_cancelled()
        rested = watch.rested
        try:
            return request()
        except Restart:
            continue
        except Exception as error:  # each client library has its own
            failure = error
        final = failures.make_final_error(failure, name)
        if not final and watch.rested > rested:  # the watch has waited as told, and limits such waits itself
            first_failure = 0.0
            continue
        tries, first_failure = tries + 1, first_failure or time.monotonic()
        if not final and (tries > len(PAUSES) or time.monotonic() - first_failure > RETRY_TIMEOUT):
            reason = failures.find_cause(failure)
            final = OSError(
                errno.EIO, f"{type(reason).__name__}: {failures.quote(reason)} ({tries} tries)", name
            )
        # An absent file is an everyday answer, so no cycle may keep the callers' locals alive.
        if isinstance(final, FileNotFoundError):
            failure.__traceback__ = None
        try:
            if final:
                raise final from None if hide_cause else failure  # a library's error quotes the whole URL
        finally:
            del final
        _pause(PAUSES[tries - 1])


def _pause(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        stop_if_cancelled()
        time.sleep(min(left, TICK))


class _Pool:
    """One process's clients. A connection does not survive a fork."""

    def __init__(self) -> None:
        self._clients: dict[tuple[str, str], Client] = {}
        self._lock = threading.Lock()
        self._loop: _EventLoop | None = None
        os.register_at_fork(after_in_child=self._disown)

    def client_for(self, url: str, options: dict[str, Any]) -> Client:
        key = server_of(url), repr(options)
        if key not in self._clients:
            acquire(self._lock)
            try:
                with forks.postpone():
                    self._clients[key] = self._clients.get(key) or self._connect(url, options)
            finally:
                self._lock.release()
        return self._clients[key]

    def _connect(self, url: str, options: dict[str, Any]) -> Client:
        name = as_path(url)
        if "::" in name.partition("://")[2] and name.count("://") > 1:
            raise ValueError(
                f"{name}: a URL inside another, such as an archive's member, cannot be read; unpack it"
            )
        fsspec = require("fsspec", "remote", f"reading {name}")
        try:
            kind = fsspec.get_filesystem_class(url.partition(":")[0])
            client = _choose_client(kind)
            if kind.async_impl and _takes_a_loop(kind):
                self._loop = self._loop or _EventLoop()
                options = {"loop": self._loop, **options}
            # Only the server is given, since fsspec would take a `::` in an object's name for a chain.
            return client(fsspec.core.url_to_fs(server_of(url), **{**options, **client.OPTIONS})[0])
        except ImportError as error:
            cure = f"for S3, GCS and HTTP, {install_command('remote')}"
            raise ImportError(f"{name}: {error}; {cure}") from error
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name}: {failures.quote(error)}; check the URL and the storage options") from None

    def _disown(self) -> None:
        """At its exit, a forked child must not close connections that its parent is using."""
        for client in self._clients.values():
            for reference in weakref.getweakrefs(client.file_system):
                if isinstance(finalizer := getattr(reference, "__callback__", None), weakref.finalize):
                    finalizer.detach()


_pools: PerProcess[_Pool] = PerProcess()


def _choose_client(kind: type) -> type[Client]:
    if kind.__module__ == "fsspec.implementations.local":
        return FileClient
    if kind.__module__ == "fsspec.implementations.memory":
        return MemoryClient
    modules = {base.__module__ for base in kind.__mro__}
    if "huggingface_hub.hf_file_system" in modules:
        return HubClient
    if "adlfs.spec" in modules:
        return AzureClient
    if modules.isdisjoint(("s3fs.core", "gcsfs.core", "fsspec.implementations.http")):
        return Client
    from tfrecord.storage.remote import web  # late, since it needs aiohttp

    if "s3fs.core" in modules:
        return web.S3Client
    return web.GcsClient if "gcsfs.core" in modules else web.HttpClient


def _takes_a_loop(kind: type) -> bool:
    """A file system that does not name the argument may pass it on to its server's library."""
    own = (base for base in kind.__mro__ if base.__module__ != "fsspec.asyn")
    return any(
        "loop" in inspect.signature(vars(base)["__init__"]).parameters
        for base in own
        if "__init__" in vars(base)
    )


class _EventLoop(asyncio.SelectorEventLoop):
    """Unlike fsspec's own, it stands still during a fork, and shares no state with the child.

    It uses `poll`. A child that closed its copy of a connection would take that out of a shared `epoll`.
    """

    def __init__(self) -> None:
        super().__init__(selectors.PollSelector())
        threading.Thread(target=self.run_forever, name="tfrecord-remote", daemon=True).start()
        forks.pause_for_each(self._pause)

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """Resolves names and loads certificates. An executor would refuse that while the program exits."""
        return asyncio.wrap_future(on_a_thread(partial(forks.postpone()(func), *args)), loop=self)

    def _pause(self, until_forked: ExitStack) -> None:
        paused, forked = threading.Event(), threading.Event()

        def stand_still() -> None:
            paused.set()
            forked.wait()

        until_forked.callback(forked.set)
        self.call_soon_threadsafe(stand_still)
        paused.wait(forks.MAX_WAIT)
