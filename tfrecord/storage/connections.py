"""Requests to object storage: bounded retries, and plain OSErrors that name the URL."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfrecord.base.urls import Url, as_path, redacted, signed_form
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage.clients import client_for, failures
from tfrecord.storage.clients.generic import Client
from tfrecord.storage.clients.watch import TICK, WATCH, Restart, Watch, acquire

Result = TypeVar("Result")

PAUSES = (0.05, 0.2, 0.8, 2.0)  # seconds before each retry
RETRY_TIMEOUT = 5.0  # seconds of failing after which we give up, since clients make slow retries of their own


class Connection:
    """The way to a URL's server. It holds nothing open itself, so it can be pickled and can cross a fork."""

    def __init__(self, url: str, options: dict[str, Any], left_out: Sequence[str] = ()) -> None:
        """`left_out` names the secrets that a pickle has dropped."""
        self._url, self._options, self._left_out = signed_form(url), dict(options), left_out
        self._is_new = True

    def call(self, url: str, request: Callable[[Client], Result]) -> Result:
        """Gives the client to `request`, again after each passing failure. Errors name `url`."""
        client, name = client_for(self._url, self._options), as_path(url)
        if self._is_new:  # whoever opens a data set must see it as it is now
            self._is_new = False
            client.forget_listings()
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
        final = failures.lasting(failure, name)
        if not final and watch.rested > rested:  # the watch has waited as told, and limits such waits itself
            first_failure = 0.0
            continue
        tries, first_failure = tries + 1, first_failure or time.monotonic()
        if not final and (tries > len(PAUSES) or time.monotonic() - first_failure > RETRY_TIMEOUT):
            reason = failures.underlying(failure)
            final = OSError(errno.EIO, redacted(f"{type(reason).__name__}: {reason} ({tries} tries)"), name)
        if final:
            raise final from None if hide_cause else failure  # a library's error quotes the whole URL
        _pause(PAUSES[tries - 1])


def _pause(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        stop_if_cancelled()
        time.sleep(min(left, TICK))
