"""Warns, once for each key, about values that can be stored but were probably not meant so."""

from __future__ import annotations

import os
import warnings
from contextlib import suppress

from tfrecord.base.urls import without_secrets
from tfrecord.storage import Storage


class Mistakes:
    def __init__(self, has_specs: bool) -> None:
        self.known: dict[str, int] = {}

    def note(self, traits: object) -> list[str]:
        return []


def check_name(path: str, codec: str, shards: int | None, storage: Storage) -> None:
    name = without_secrets(path)
    if codec == "none" and path.endswith(".gz"):
        warnings.warn(f'{name} will not be compressed; pass compression="gzip", or rename it', stacklevel=3)
    if shards is not None and (message := about_older_set(path, shards, storage)):
        warnings.warn(message, stacklevel=3)


def about_older_set(path: str, shards: int, storage: Storage) -> str | None:
    folder, stem = os.path.split(path)
    with suppress(OSError):
        for other in map(os.path.basename, storage.lister(path).entries(folder or ".").files):
            number, _, count = other.removeprefix(f"{stem}-").partition("-of-")
            if (
                other.startswith(f"{stem}-")
                and number.isdecimal()
                and count.isdecimal()
                and int(count) != shards
            ):
                return (
                    f"{other} is of an older set beside {without_secrets(path)}@{shards}, and a folder or a "
                    "glob would read both; remove it and its like"
                )
    return None
