"""Paths and URLs to bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfrecord.base.urls import Url, as_path, send_to_workers, server_of, signed_form
from tfrecord.storage import forks
from tfrecord.storage.files import File, Store
from tfrecord.storage.local import LocalStore

if TYPE_CHECKING:
    from tfrecord.storage.output import Output
    from tfrecord.storage.remote import RemoteStore

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
StorageOptions = Mapping[str, Any]

_SCHEME = re.compile(r"(\w+::)*[A-Za-z][\w+.-]*://")


def is_url(path: str) -> bool:
    return "://" in path and _SCHEME.match(path) is not None


class Options(dict[str, Any]):
    """Storage options. As with a `Url`, their secrets reach only deep copies and worker processes."""

    LEFT_OUT = "tfrecord:left out"  # the key under which a pickle names what it dropped

    def __init__(self, options: StorageOptions | None = None) -> None:
        super().__init__(options or {})
        self._has_signed_urls = False
        if self:
            send_to_workers(Options, _reduce_options)

    def note_signed_url(self) -> None:
        self._has_signed_urls = True
        send_to_workers(Options, _reduce_options)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (self._drop_secrets(),)

    def __repr__(self) -> str:
        return repr(self._drop_secrets())

    def __copy__(self) -> Options:
        return self

    def __deepcopy__(self, memo: object) -> Options:
        return self

    def _drop_secrets(self) -> dict[str, Any]:
        if not (self or self._has_signed_urls):
            return {}
        from tfrecord.storage.secrets import drop_secrets

        kept, dropped = drop_secrets({key: self[key] for key in self if key != self.LEFT_OUT})
        dropped += [*self.get(self.LEFT_OUT, ()), *["the URLs' signatures"] * self._has_signed_urls]
        return {**kept, self.LEFT_OUT: sorted(set(dropped))} if dropped else kept


def _reduce_options(options: Options) -> tuple[type, tuple[dict[str, Any]]]:
    return Options, (dict(options),)


class Storage:
    """Sends each path to the local file system, and each URL to fsspec."""

    def __init__(self, options: StorageOptions | None = None, folder: str | None = None) -> None:
        """Relative paths start from `folder`, which is the current one by default."""
        self._options = Options(options)
        self._local = LocalStore(folder)
        self._remotes: dict[str, RemoteStore] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_local": self._local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _options=Options(state["_options"]), _remotes={})

    def settings(self) -> dict[str, Any]:
        """The arguments that make this again. They pickle as plain values, without any secret."""
        return {"options": self._options, "folder": self._folder()}

    def here(self) -> Storage:
        """The same options, with relative paths taken from the current folder."""
        return Storage(self._options)

    def at(self, path: str) -> Store:
        return self._remote(path) if is_url(path) else self._local

    def open(self, path: str) -> File:
        return self.at(path).open(path)

    def create(self, *paths: str, durable: bool = False, overwrite: bool = True) -> Output:
        """Begins one file, or the shards of one set."""
        return self.at(paths[0]).create([as_path(path) for path in paths], durable, overwrite)

    def absolute(self, path: str) -> str:
        """What indexes and the cache know a file by. A URL loses its secrets, so it may not open."""
        return str(as_path(path)) if is_url(path) else os.path.abspath(self._local.resolve(path))

    def same_file(self, first: str, second: str) -> bool:
        if is_url(first) or is_url(second):
            return as_path(first) == as_path(second)
        try:
            return os.path.samefile(self._local.resolve(first), self._local.resolve(second))
        except OSError:
            return False

    def _folder(self) -> str:
        return self._local.resolve(".").removesuffix(".")

    def _remote(self, url: str) -> RemoteStore:
        url = as_path(url)
        if isinstance(url, Url):
            self._options.note_signed_url()
        server = server_of(signed_form(url))
        if server not in self._remotes:
            with forks.postpone():
                from tfrecord.storage.remote import RemoteStore

                self._remotes.setdefault(server, RemoteStore(signed_form(url), dict(self._options)))
        return self._remotes[server]
