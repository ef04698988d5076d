"""Which storage options may be saved.

Each file system has names of its own for its secrets, so text is kept only under a name that is known to hold
none. Switches and numbers are kept under any name that does not speak of a secret.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tfrecord.base.urls import as_path

_HARMLESS = re.compile(
    r"endpoint(_url)?|(account_)?host|protocol|(region|account|profile|container)(_name)?|(default_)?location"
    r"|user(name)?|project|requester_pays|(tenant|client)_id|access|consistency|revision|repo(_type)?|org|sha"
    r"|signature_version|addressing_style|mode|verify|encoding|(default_)?cache_(type|storage)|target_protocol"
    r"|key_filename|ACL|StorageClass|ServerSideEncryption|RequestPayer"
)
_SECRET = re.compile(r"secret|pass|token|key|credential|\bpin\b", re.IGNORECASE)
_WAYS_TO_SIGN_IN = ("anon", "google_default", "cache", "cloud", "browser")  # gcsfs takes these as `token`


def drop_secrets(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Gives the options that may be saved, and the names of the others."""
    kept: dict[str, Any] = {}
    dropped = []
    for name, value in options.items():
        if isinstance(value, Mapping) and not _SECRET.search(str(name)):
            kept[name], inner = drop_secrets(value)
            dropped += [f"{name}.{each}" for each in inner]
        elif _is_harmless(str(name), value):
            kept[name] = value
        else:
            dropped.append(str(name))
    return kept, dropped


def _is_harmless(name: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_harmless(name, each) for each in value)
    if isinstance(value, str | os.PathLike):
        if name == "token":
            return value in _WAYS_TO_SIGN_IN
        return _HARMLESS.fullmatch(name) is not None and as_path(value) == os.fspath(value)
    return isinstance(value, bool | None) or (isinstance(value, int | float) and not _SECRET.search(name))
