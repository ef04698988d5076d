"""Turns each client library's errors into plain ones, and says which another try may cure."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence

from tfrecord.base.messages import printable
from tfrecord.base.urls import as_path, redacted

REPLACED = "The file was replaced after it was opened; open it again"
DOWNLOAD_IT = "download it first, or put simplecache:: before its URL"

_LASTING = (errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.ESPIPE, errno.ESTALE)


class Final(OSError):
    """A failure that neither we nor a client library may try again."""


def make_replaced_error() -> Final:
    return Final(errno.ESTALE, REPLACED)


def make_no_ranges_error() -> Final:
    return Final(errno.ESPIPE, f"The server does not serve byte ranges of this file; {DOWNLOAD_IT}")


def make_outside_error(name: str) -> Final:
    cure = "remove that entry, or name the files that you mean"
    return Final(errno.EINVAL, f"Its listing has {as_path(name)!r}, which lies outside the folder; {cure}")


def describe_left_out(secrets: Sequence[str]) -> str:
    return (
        f"This was loaded from a pickle, which holds no secrets and so lacks {', '.join(secrets)}; "
        "open the data again with them, or set the credentials in the environment"
    )


def quote(said: object) -> str:
    """What a library or a server said, on one line, without secrets or control characters."""
    return printable(redacted(" ".join(str(said).split())))


def find_cause(error: Exception) -> BaseException:
    """fsspec's HTTP client says "not found" for any failure, with the real one as the cause."""
    cause = error.__cause__
    is_disguised = isinstance(cause, OSError) or type(cause).__module__.startswith(("aiohttp.", "asyncio."))
    return cause if cause and is_disguised and isinstance(error, FileNotFoundError) else error


def make_final_error(error: Exception, name: str) -> Exception | None:
    """What to raise if another try cannot help."""
    reason = find_cause(error)
    status, said = _status(reason), quote(reason)
    if status == 416:  # no read goes past the size that the file had
        reason = make_replaced_error()
    if isinstance(reason, Final):
        return OSError(reason.errno, reason.strerror, name)
    if isinstance(reason, FileNotFoundError) or status in (404, 410):
        of_bucket = "bucket does not exist" in said
        return FileNotFoundError(
            errno.ENOENT, "No such bucket" if of_bucket else os.strerror(errno.ENOENT), name
        )
    if isinstance(reason, FileExistsError):
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
    if isinstance(reason, PermissionError) or status in (401, 403):
        return PermissionError(errno.EACCES, f"{said}; check the credentials", name)
    if type(reason).__name__ == "NoCredentialsError":
        cure = "for a public bucket, use storage_options={'anon': True} or set FSSPEC_S3='{\"anon\": true}'"
        return PermissionError(errno.EACCES, f"{said}; {cure}", name)
    if status and status < 500 and status not in (408, 429):
        return OSError(errno.EINVAL, said, name)
    if isinstance(reason, OSError):
        return OSError(reason.errno, quote(reason.strerror), name) if reason.errno in _LASTING else None
    if isinstance(reason, TypeError | ValueError):
        kind = TypeError if isinstance(reason, TypeError) else ValueError
        return kind(f"{printable(name)}: {said}; check the URL and the storage options")
    if isinstance(reason, NotImplementedError):
        return OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP), name)
    return None


def _status(error: BaseException) -> int | None:
    """That of the HTTP reply behind an error, wherever aiohttp, gcsfs, Azure or Hugging Face keeps it."""
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):
        return 403
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status", "status_code", "code"):
            if isinstance(status := getattr(holder, attribute, None), int):
                return status if 400 <= status < 600 else None
    return None
