"""Paths and URLs as text that holds no secret, so that any message, index or pickle may have it.

A user's path goes through `as_path` once, where it comes in. String operations on the result drop its
secrets, so a name that is to be opened is made with `join`, `add_suffix`, `folder_of` or `with_address`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

# Other parameters stay, since they may be what tells one object from another, as in `?id=7`.
_SECRET = re.compile(
    r"(x-(amz|goog|oss)-[^=]*|sig|sign|auth|auth_key|authorization|hdnts|hmac|jwt|rlkey"
    r"|[^=]*(signature|token|secret|password|credential|(api|access)[-_]?key|access(key)?id)_*)="
    r"|key=AIza",
    re.IGNORECASE,
)
# These come with a signature, and change with it. The short ones are those of an Azure SAS.
_TERMS = re.compile(
    r"(exp|expires|md5|policy|key-pair-id|keyname|urlprefix|x-id|(q|response)-[^=]*"
    r"|s[eiprstv]|sdd|ses|sip|spr|srt|sk[estv]|s(ao|c|k[ot]|uo)id|rsc[cdelt])=",
    re.IGNORECASE,
)
_WEB = re.compile(r"(\w+::)*https?://", re.IGNORECASE)
_LOGIN = re.compile(r"(\w+://)([^/?#\s:]*)(:[^/?#\s]*)?@")
# In a sentence, a query ends at a space or a quote, and the punctuation before that is the sentence's.
_QUERY_IN_TEXT = re.compile(r"""(https?://[^?\n]*)\?((?:[^\s'"`]|'(?=\w))*[^\s'"`.,:;)])""", re.IGNORECASE)


class Url(str):
    """A URL whose text lacks its password and signature. Only storage/ asks for `signed`.

    The secrets follow it through `copy.deepcopy` and multiprocessing's pickler. Other pickles drop them.
    """

    __slots__ = ("signed",)
    signed: str

    def __new__(cls, signed: str) -> Url:
        url = super().__new__(cls, _drop_secrets(signed))
        url.signed = signed
        send_to_workers(Url, _reduce_url)
        return url

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def __copy__(self) -> Url:
        return self

    def __deepcopy__(self, memo: object) -> Url:
        return self


def _reduce_url(url: Url) -> tuple[type, tuple[str]]:
    return Url, (url.signed,)


def send_to_workers(kind: type, reduce: Callable[[Any], Any]) -> None:
    """Tells multiprocessing's pickler, and no other, to use `reduce` for objects of this kind."""
    from multiprocessing.reduction import ForkingPickler  # late, for the sake of start-up time

    ForkingPickler.register(kind, reduce)


def pickle_with_secrets(value: object) -> bytes:
    """For a job that we send to a cluster. Bytes stay whole when a scheduler pickles the task again."""
    from multiprocessing.reduction import ForkingPickler

    return bytes(ForkingPickler.dumps(value))


def as_path(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str:
    """Gives a `Url` if the path has a secret, and otherwise the plain text."""
    text = os.fsdecode(path)
    return text if "://" not in text or _drop_secrets(text) == text else Url(text)


def signed_form(path: str) -> str:
    """What is sent to the server. It must never be shown or stored."""
    return path.signed if isinstance(path, Url) else path


def address_of(path: str) -> str:
    """The text before the query, which is the part that names folders, shards and extensions."""
    return _split_query(path)[0]


def with_address(path: str, address: str) -> str:
    """Gives `address`, which was made from `address_of(path)`, the query and the login of `path`."""
    if "://" not in path:
        return address
    signed, query = _split_query(signed_form(path))
    server = server_of(address_of(path))
    if server_of(address) != server:  # a secret goes to no other server
        return address
    return as_path(server_of(signed) + address.removeprefix(server) + query)


def join(folder: str, name: str) -> str:
    return with_address(folder, os.path.join(address_of(folder), name))


def add_suffix(path: str, suffix: str) -> str:
    return with_address(path, address_of(path) + suffix)


def folder_of(path: str) -> str:
    return with_address(path, os.path.dirname(address_of(path)))


def is_web(path: str) -> bool:
    return _WEB.match(path) is not None


def server_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def _split_query(path: str) -> tuple[str, str]:
    """The query starts with its `?`. Only HTTP has one: elsewhere, a name may hold that character."""
    at = path.find("?")
    return (path[:at], path[at:]) if at >= 0 and is_web(path) else (path, "")


def _drop_secrets(url: str) -> str:
    """The result is the same for every signature of an object."""
    address, query = _split_query(url)
    return _LOGIN.sub(_drop_password, address) + (query and _drop_signature(query[1:]))


def redacted(text: str) -> str:
    """For another library's message, which may quote a URL as it was given."""
    if "://" not in text:
        return text
    return _QUERY_IN_TEXT.sub(lambda url: url[1] + _drop_signature(url[2]), _LOGIN.sub(_drop_password, text))


def _drop_password(login: re.Match[str]) -> str:
    """Over HTTP, the user's name is often a token too."""
    return login[1] if is_web(login[1]) else f"{login[1]}{login[2]}@"


def _drop_signature(query: str) -> str:
    parameters = query.split("&")
    is_nginx_link = {"md5", "expires"} <= {each.partition("=")[0] for each in parameters}
    if not (is_nginx_link or any(map(_SECRET.match, parameters))):
        return f"?{query}"
    kept = [each for each in parameters if not (_SECRET.match(each) or _TERMS.match(each))]
    return f"?{'&'.join(kept)}" if kept else ""
