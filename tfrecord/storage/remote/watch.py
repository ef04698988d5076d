"""Waits for a request while its server shows signs of life, and no longer.

Each client library has timeouts and retries of its own, which multiply to a quarter of an hour. So the limit
is kept here, outside them. It is on silence, not on the whole time, so that a slow link is not cut off.
"""

from __future__ import annotations

import asyncio
import errno
import math
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from tfrecord.base.messages import log_event
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage.remote.failures import Final

Result = TypeVar("Result")

TIMEOUT = 100.0  # seconds of silence after which a request fails
RESTART_SHARE = 0.25  # of the timeout, after which a short request is sent again, once
WARNING_SHARE = 0.1
TICK = 0.05

_LONGER = "to wait longer, set a timeout in the storage options (see docs/remote.md)"


class Restart(Exception):
    """The connection may be dead, though the server is not."""


@dataclass
class Server:
    """What all the requests to one server share."""

    asked_timeout: float = 0  # the longest one in the storage options
    warned_at: float = -math.inf
    gave_up_at: float = -math.inf

    @property
    def timeout(self) -> float:
        return max(TIMEOUT, self.asked_timeout)


class Watch:
    """Follows one request through all its tries. A client's hooks find it in `WATCH`, on the event loop."""

    def __init__(self, name: str, server: Server) -> None:
        self._name, self._server = name, server
        self._meters: dict[weakref.ref[Any], tuple[Callable[[Any], int], int]] = {}
        self._is_alive = self._is_long = self._has_restarted = False
        self._silence = 0.0  # the sum of the long stretches so far
        self._resting_until = 0.0
        self.rested = 0.0  # seconds that the server has asked for

    def note_life(self) -> None:
        self._is_alive = True

    def note_success(self) -> None:
        """A long request is made of many, and one that succeeds makes up for those before it."""
        if self._is_long:
            self._silence = self.rested = 0.0

    def measure(self, stream: object, position: Callable[[Any], int]) -> None:
        """Takes a change of `position(stream)` for a sign of life, without keeping the stream in memory."""
        self._meters[weakref.ref(stream)] = position, 0

    async def rest(self, seconds: float) -> None:
        """For a busy server that has said when to come back."""
        now = time.monotonic()
        self.rested += max(0, now + seconds - max(now, self._resting_until))
        self._resting_until = max(self._resting_until, now + seconds)
        if self.rested > self._server.timeout:
            raise Final(
                errno.EBUSY, f"The server is busy, and asks for {self.rested:.0f} s in all; {_LONGER}"
            )
        if self.rested >= TIMEOUT * WARNING_SHARE:
            self._warn(f"the server is busy, so we wait {seconds:.0f} s")
        await asyncio.sleep(seconds)

    def wait(self, future: Future[Result], is_long: bool, grace: float) -> Result:
        """A long request is costly to send again. `grace` allows for progress that cannot be seen."""
        self._is_long, done = is_long, threading.Event()
        future.add_done_callback(lambda _: done.set())
        stretch, then = 0.0, time.monotonic()
        try:
            while not done.wait(TICK):
                stop_if_cancelled()
                now = time.monotonic()
                if self._has_moved() or now < self._resting_until:
                    self._end_stretch(stretch)
                    stretch = 0.0
                else:
                    stretch += min(now - then, 1)  # it is not the server's fault if this process was stopped
                    self._check(stretch, grace)
                then = now
        finally:
            future.cancel()
            self._end_stretch(stretch)
        return future.result()

    def _end_stretch(self, stretch: float) -> None:
        if stretch >= TIMEOUT * WARNING_SHARE:
            self._silence += stretch

    def _has_moved(self) -> bool:
        moved, self._is_alive = self._is_alive, False
        for reference, (position, before) in self._meters.copy().items():
            if (stream := reference()) is None:
                del self._meters[reference]
            elif (now := position(stream)) != before:
                self._meters[reference], moved = (position, now), True
        return moved

    def _check(self, stretch: float, grace: float) -> None:
        server, now, silence = self._server, time.monotonic(), self._silence + stretch
        if stretch >= TIMEOUT * WARNING_SHARE:
            self._warn(f"still waiting for the server after {silence:.0f} s")
        # Once one request has waited in full, the many that follow it must not each do the same.
        is_down = now - server.gave_up_at < server.timeout
        if silence - grace >= server.timeout * (WARNING_SHARE if is_down else 1):
            server.gave_up_at = server.gave_up_at if is_down else now
            raise Final(errno.ETIMEDOUT, f"The server was silent for {silence:.0f} s; {_LONGER}")
        is_due = stretch - grace >= max(TIMEOUT * RESTART_SHARE, server.asked_timeout)
        if is_due and not (self._is_long or self._has_restarted):
            self._has_restarted = True
            raise Restart

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._server.warned_at >= TIMEOUT / 2:
            self._server.warned_at = time.monotonic()
            log_event(f"{self._name}: {message}")


WATCH: ContextVar[Watch] = ContextVar("watch")


def acquire(lock: threading.Lock | threading.Semaphore) -> None:
    while not lock.acquire(timeout=TICK):
        stop_if_cancelled()
