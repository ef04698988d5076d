"""Local copies of whole objects, for URLs that start with `simplecache::` or `filecache::`.

fsspec's own layers download once for each thread that asks, let others read a copy that is half written, and
go on serving one whose object has been replaced. So only their options are used.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from tfrecord.base.messages import require
from tfrecord.base.process import Owner
from tfrecord.storage.local import LocalFile
from tfrecord.storage.output import hold_lock

LAYERS = ("simplecache", "filecache", "blockcache", "cached")


class Copies:
    def __init__(self, layer: str, scheme: str, options: dict[str, Any]) -> None:
        configured = require("fsspec", "remote", f"{layer}::").config.conf.get(layer, {})
        settings = {**configured, **options.get(layer, {}), **options}
        self.store_options = {**settings.get("target_options", {}), **options.get(scheme, {})}
        folders = settings.get("cache_storage", "TMP")
        self._folder = os.fspath(folders[-1] if isinstance(folders, list | tuple) else folders)
        if self._folder == "TMP":
            self._folder = _temporary_folder()

    def open(self, url: str, name: str, stamp: int, download: Callable[[str], None]) -> CopiedFile:
        """Of all the threads and processes that want an object, one downloads it."""
        key = hashlib.blake2b(os.fsencode(url), digest_size=16).hexdigest()
        folder = os.path.abspath(os.path.join(self._folder, key))
        copy = os.path.join(folder, f"{stamp:x}")
        with suppress(FileNotFoundError):
            return CopiedFile(name, copy, stamp)
        os.makedirs(folder, exist_ok=True)
        with hold_lock(f"{folder}.lock"):
            if not os.path.exists(copy):
                for outdated in os.listdir(folder):
                    os.unlink(os.path.join(folder, outdated))
                download(f"{copy}.part")
                os.rename(f"{copy}.part", copy)
            return CopiedFile(name, copy, stamp)


class CopiedFile(LocalFile):
    """It has the object's stamp, so that a cached index outlives the copy. A copy is never written to."""

    def __init__(self, path: str, copy: str, stamp: int) -> None:
        super().__init__(path, copy)
        self.stamp = stamp

    @property
    def portable_stamp(self) -> object:
        return self.stamp

    def has_changed(self) -> bool:
        return False


@cache
def _temporary_folder() -> str:
    """Forked workers share it, and it goes when the process that made it ends."""
    folder, owner = tempfile.mkdtemp(prefix="tfrecord-"), Owner()

    @atexit.register
    def remove() -> None:
        if owner.is_this_process:
            shutil.rmtree(folder, ignore_errors=True)

    return folder
