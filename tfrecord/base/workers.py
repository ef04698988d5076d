"""Background threads that stop when they are told to.

`concurrent.futures` would run everything that is queued before it let the interpreter exit, and has no way to
interrupt work that has begun. Ctrl-C can strike between any two lines on the main thread, and can leave
the lock inside a `threading.Event` held, so only plain locks are waited on here.
"""

from __future__ import annotations

import _thread
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from tfrecord.base.process import Owner

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


class Cancelled(BaseException):
    """Unwinds work whose result nobody wants any more."""


def stop_if_cancelled() -> None:
    """Long loops call this, so that closing their pool takes no longer than one turn."""
    for closed in getattr(_this_thread, "closings", ()):
        if closed.is_set:
            raise Cancelled


class Flag:
    is_set = False


_exiting = Flag()


def _cancellation() -> BaseException:
    """What a caller gets. At exit, a loop of the user's must not take that for the end of its epoch."""
    if not _exiting.is_set or hasattr(_this_thread, "closings"):
        return Cancelled()
    if threading.current_thread() is threading.main_thread():
        return RuntimeError("This loop's threads have been stopped, because the interpreter is exiting")
    return SystemExit()  # which ends a daemon thread without a word


class Task(Generic[Result]):
    _result: Result

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        work, self._work = self._work, None
        try:
            assert work is not None
            stop_if_cancelled()
            self._result = work()
        except Cancelled:
            self._error = Cancelled()  # without the frames, which hold open files
        except BaseException as error:
            self._error = error
        finally:
            running = self._running
            del work, self  # the error's traceback holds this frame, and a cycle would keep the batch alive
            running.release()

    def result(self) -> Result:
        with self._running:
            pass
        if isinstance(self._error, Cancelled):
            raise _cancellation()  # a new one, or its traceback would form a cycle that keeps files open
        if self._error is not None:
            raise self._error
        return self._result


class Workers:
    """Runs tasks in the order given. Closing, dropping it or interpreter exit cancels what is left."""

    def __init__(self, count: int, name: str = "tfrecord") -> None:
        self._count, self._name = count, name
        self._queue: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = Flag()
        # A pool that was made by a worker is cancelled with that worker's own.
        self._closings = (*getattr(_this_thread, "closings", ()), self._closed)
        self._stop = partial(_stop, Owner(), self._closed, self._queue, self._threads)
        self._finalizer = weakref.finalize(self, self._stop)

    def submit(self, work: Callable[[], Result]) -> Task[Result]:
        if self._closed.is_set:
            raise _cancellation()
        task = Task(work)
        self._queue.put(task)
        if len(self._threads) < self._count:
            thread = threading.Thread(None, _serve, self._name, (self._queue, self._closings), daemon=True)
            self._threads.append(thread)
            _start(thread)
        if self._closed.is_set:  # by another thread, just now, which may have missed this task and thread
            self._stop()
            raise _cancellation()
        return task

    def cancel(self) -> None:
        self._closed.is_set = True

    def close(self, timeout: float = 10) -> None:
        """Waits up to `timeout` seconds, in case a thread is stuck on storage that does not answer."""
        if self._finalizer.alive:
            self._stop(timeout)
            self._finalizer.detach()


def _start(thread: threading.Thread) -> None:
    """`Thread.start` waits on an Event, so the main thread leaves it to one that Ctrl-C does not reach."""
    if threading.get_ident() != threading.main_thread().ident:
        thread.start()
        return
    starting = Task(thread.start)
    _thread.start_new_thread(starting.run, ())
    starting.result()


def _serve(queue: SimpleQueue[Task[Any] | None], closings: tuple[Flag, ...]) -> None:
    _this_thread.closings = closings
    while (task := queue.get()) is not None:
        task.run()
        del task  # or its batch would live until the next one
    queue.put(None)  # for the next thread


def _stop(
    owner: Owner,
    closed: Flag,
    queue: SimpleQueue[Task[Any] | None],
    threads: list[threading.Thread],
    timeout: float = 10,
) -> None:
    if not owner.is_this_process:  # a forked child has none of the threads
        return
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():
        _exiting.is_set = True
    closed.is_set = True
    queue.put(None)
    deadline = time.monotonic() + timeout
    for thread in threads:
        if thread.is_alive() and thread is not threading.current_thread():  # the collector runs anywhere
            thread.join(max(0, deadline - time.monotonic()))


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map`, on threads, with a bounded number of results waiting."""
    if threads <= 1:
        yield from map(work, items)
        return
    workers = Workers(threads)
    pending: deque[Task[Result]] = deque()
    try:
        for item in items:
            pending.append(workers.submit(partial(work, item)))
            if len(pending) >= 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        workers.close(timeout=0.5)
        raise
    finally:
        workers.close()
