"""The Hugging Face Hub and Azure, whose file systems need more than fsspec's common ways."""

from __future__ import annotations

import asyncio
import errno
import re
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from tfrecord.storage.remote.client import Client, Info, Stat
from tfrecord.storage.remote.failures import Final, make_replaced_error
from tfrecord.storage.remote.watch import WATCH

COPY_POLL = 0.5  # seconds between two looks at a copy that Azure is making

_COMMIT = re.compile(r"@[0-9a-f]{40}(/|$)")


class HubClient(Client):
    """Reads a repository at one commit, whose files and listings never change."""

    HAS_REVISIONS = True

    def __init__(self, file_system: Any) -> None:
        super().__init__(file_system)
        # The library may fill its listings page by page, and another thread would miss the later files.
        self._lock, self._is_stale = threading.RLock(), False
        for name in ("info", "ls", "find", "resolve_path"):
            setattr(file_system, name, partial(self._call_alone, getattr(file_system, name)))

    def pin(self, url: str, pins: dict[str, str]) -> str:
        def find_root() -> str | None:
            return next((root for root in pins.copy() if f"{url}/".startswith(root)), None)

        def add_pin() -> None:
            if not find_root():
                pins.setdefault(*self._find_commit(url))

        if not find_root():
            self._call(partial(self._call_alone, add_pin))
        root = find_root()
        return pins[root] + url[len(root) :] if root else url

    def forget_listings(self) -> None:
        self._is_stale = True  # the next call acts on it, since a listing may be under way

    def _find_commit(self, url: str) -> tuple[str, str]:
        """The start of the URL, which names a repository and perhaps a branch, and that of its commit."""
        hub, found = import_module("huggingface_hub"), self.file_system.resolve_path(url)
        if not hasattr(found, "revision"):  # a bucket
            return (f"hf://{found.root}/",) * 2
        root = url.rstrip("/").removesuffix(found.path_in_repo).rstrip("/") + "/"
        api = hub.HfApi(self.file_system.endpoint, self.file_system.token)
        info = api.repo_info(
            found.repo_id, revision=found.revision, repo_type=found.repo_type, expand=["sha"]
        )
        kind = import_module("huggingface_hub.constants").REPO_TYPES_URL_PREFIXES.get(found.repo_type, "")
        return root, f"hf://{kind}{found.repo_id}@{info.sha}/" if info.sha else root

    def _call_alone(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self._lock:
            if self._is_stale:
                self._is_stale, listings = False, self.file_system.dircache
                lasting = {folder: listings[folder] for folder in list(listings) if _COMMIT.search(folder)}
                self.file_system.invalidate_cache()
                listings.update(lasting)
            return method(*args, **options)

    def _get(
        self, stat: Stat, span: range | None, method: str, *args: Any, **options: Any
    ) -> tuple[Any, bool]:
        if span:  # by default, the library reads 5 MiB beyond the range
            options["cache_type"] = "none"
        result, is_confirmed = super()._get(stat, span, method, *args, **options)
        return result, is_confirmed or _COMMIT.search(args[0]) is not None


class AzureClient(Client):
    """Asks Azure's own library for what adlfs has no way to say."""

    def _get(
        self, stat: Stat, span: range | None, method: str, *args: Any, **options: Any
    ) -> tuple[Any, bool]:
        grace = (len(span) if span else stat.size or 0) / self.MIN_RATE
        return self._await(self._download(stat, span, *args), not span, grace), True

    async def _download(self, stat: Stat, span: range | None, url: str, target: str = "") -> bytes | None:
        """Takes the bytes as they are stored, whatever their `Content-Encoding`, and only of that version."""
        blob, version = self._find_blob(url)
        part = {"offset": span.start, "length": len(span)} if span else {}
        async with blob:
            stream = await blob.download_blob(version_id=version, decompress=False, **part)
            if stream.properties.etag.strip('"') != str(stat.version).strip('"'):
                raise make_replaced_error()
            if span:
                return bytes(await stream.readall())
            with open(target, "wb") as file:
                await stream.readinto(file)
        return None

    def _fetch_listing(self, method: str, url: str) -> list[Info]:
        """adlfs takes a folder for a file if an empty blob has its name, as many tools leave one."""
        container, _, name = self.name_of(url).rstrip("/").partition("/")
        if method == "ls":
            kinds = self._await(self._list_blobs(container, f"{name}/".lstrip("/"), False), True, 0)
        else:
            start = re.split(r"[*?[]", name)[0]
            is_deep = "/" in name[len(start) :] or "**" in name
            kinds = self._await(self._list_blobs(container, start, is_deep), True, 0)
            pattern = re.compile(import_module("fsspec.utils").glob_translate(name))
            kinds = {each: kind for each, kind in kinds.items() if pattern.match(each)}
        return [{"name": f"{container}/{each}", "type": kind} for each, kind in kinds.items()]

    async def _list_blobs(self, container: str, start: str, is_deep: bool) -> dict[str, str]:
        """Whether each name that begins with `start` is a file or a directory."""
        sizes, folders = {}, set()
        async with self.file_system.service_client.get_container_client(container) as client:
            async for blob in (client.list_blobs if is_deep else client.walk_blobs)(start, ["metadata"]):
                WATCH.get().note_life()
                name, marks = (
                    blob.name,
                    {key.lower(): mark for key, mark in (blob.get("metadata") or {}).items()},
                )
                if "true" in (marks.get("hdi_isfolder"), marks.get("is_directory")):
                    name += "/"
                if not name.endswith("/"):
                    sizes[name] = blob.size
                while len(name := name.rpartition("/")[0]) >= max(len(start), 1):
                    folders.add(name)
        files = (name for name, size in sizes.items() if size or name not in folders)
        return dict.fromkeys(folders, "directory") | dict.fromkeys(files, "file")

    def _ask_for_new_name(self) -> dict[str, Any]:
        return {"overwrite": False}

    def _ask_for_version(self, stat: Stat) -> dict[str, Any]:
        unchanged = import_module("azure.core").MatchConditions.IfNotModified
        return {"etag": stat.version, "match_condition": unchanged}

    def _copy(self, url: str, target: str, grace: float) -> None:
        """adlfs only starts a copy, which is lost if its source is deleted before it ends."""
        super()._copy(url, target, grace)
        self._await(self._wait_for_copy(target), True, grace)

    async def _wait_for_copy(self, url: str) -> None:
        async with self._find_blob(url)[0] as blob:
            while (copy := (await blob.get_blob_properties()).copy).status == "pending":
                WATCH.get().note_life()
                await asyncio.sleep(COPY_POLL)
        if copy.status not in ("success", None):
            raise Final(errno.EIO, f"Azure's copy ended as {copy.status!r}: {copy.status_description}")

    def _find_blob(self, url: str) -> tuple[Any, str | None]:
        container, name, version = self.file_system.split_path(self.name_of(url))
        return self.file_system.service_client.get_blob_client(container, name), version
