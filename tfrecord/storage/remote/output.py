"""Files on their way to object storage."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from typing import TYPE_CHECKING

from tfrecord.base.arguments import BytesLike
from tfrecord.base.urls import folder_of, join
from tfrecord.base.workers import in_order
from tfrecord.storage.local import write_all
from tfrecord.storage.output import DRAFT, OLD, Output, lost_to_rival
from tfrecord.storage.remote.client import ABSENT, Stat
from tfrecord.storage.streams import MIB

if TYPE_CHECKING:
    from tfrecord.storage.remote import RemoteStore

MAX_REQUESTS_AT_ONCE = 32

# A bucket that may not be listed answers so for an absent object, and one that may not be read for any.
_UNKNOWN = Stat(is_folder=False, size=None, version=None)


class RemoteOutput(Output):
    """Collects the bytes in one nameless file, so that an upload can be tried again.

    The server refuses an upload to a new name that exists, or over a lone file that has changed, so of two
    writers the first wins. A set that replaces another is uploaded under hidden names, and moved under a
    claim, as adopted files are.
    """

    def __init__(self, store: RemoteStore, paths: Sequence[str], durable: bool, overwrite: bool) -> None:
        super().__init__(paths, durable, overwrite)
        self._store = store
        self._seen = self._look() if durable or not overwrite else [_UNKNOWN] * len(paths)
        self._refuse_to_overwrite(map(self._is_taken, self._numbers))
        self._spool = _open_temporary()
        weakref.finalize(self, self._spool.close).atexit = False  # another thread may still be at work
        self._pieces: list[list[range]] = [[] for _ in paths]
        # What may have been done to each file. A request can take effect although it fails.
        self._staged: set[int] = set()
        self._aside: set[int] = set()
        self._placed: set[int] = set()
        self._in_doubt: int | None = None
        self._adopted: dict[int, str] = {}  # until they are moved, they are their maker's to remove

    @property
    def replaces_data(self) -> bool:
        return any(stat and stat.size != 0 for stat in self._seen)

    def write(self, data: BytesLike, number: int = 0) -> None:
        start, pieces = self._spool.tell(), self._pieces[number]
        with self._explaining_lack_of_room(number):
            write_all(self._spool, data)
        if pieces and pieces[-1].stop == start:
            start = pieces.pop().start
        pieces.append(range(start, self._spool.tell()))

    def adopt(self, name: str, number: int) -> None:
        self._adopted[number] = join(folder_of(self.paths[number]), name)

    def seal(self) -> None:
        if not self._adopted and (self._replaces_set() or not self._store.has_whole_uploads):
            self._stage()

    def undo(self) -> None:
        self._spool.close()
        for numbers, suffix in ((self._staged, DRAFT), (self._aside if self.is_published else set(), OLD)):
            for number in sorted(numbers):
                try:
                    self._store.remove(self._hidden(number, suffix))
                except OSError:
                    numbers.clear()  # each of the others would take as long to fail
                    break
                numbers.discard(number)

    def keep_draft(self) -> str:
        self._stage()
        return join(folder_of(self.paths[0]), self._name_drafts())

    @contextmanager
    def _claim(self) -> Iterator[None]:
        """The claim is named after the versions to be replaced, so one that a kill leaves behind lapses."""
        if not (self._replaces_set() or self._adopted):
            yield
            return
        versions = repr([stat and stat.stamp for stat in self._seen])
        claim = join(folder_of(self.paths[0]), self._name_claim(versions))
        with _open_temporary() as token:
            token.write(self._stem.encode())
            try:
                self._upload(token, claim, ABSENT, knows_own=True)
            except FileExistsError:
                raise lost_to_rival(self.paths[0], f" (if no other is running, remove {claim})") from None
            except BaseException:
                self._remove_if_it_holds(claim, token)
                raise
        try:
            yield
        finally:
            with suppress(OSError):
                self._store.remove(claim)

    def _find_rival(self) -> int | None:
        now = self._look()
        if not any(now):  # the older files have been removed
            self._seen = now
        return next((number for number in self._numbers if now[number] != self._seen[number]), None)

    def _set_aside(self, number: int) -> None:
        if self._is_taken(number):
            self._aside.add(number)
            self._store.move(self.paths[number], self._hidden(number, OLD))

    def _place_each(self, numbers: range) -> None:
        """A move is a copy within the server, which is slow. None is under way when a failure is undone."""
        if not self._adopted:
            super()._place_each(numbers)
            return
        failures: list[OSError] = []

        def place(number: int) -> None:
            try:
                if not failures:
                    self._place(number)
            except OSError as error:
                failures.append(error)

        list(in_order(place, numbers, min(len(numbers), MAX_REQUESTS_AT_ONCE)))
        if failures:
            raise failures[0]

    def _place(self, number: int) -> None:
        """The file that is placed first decides between two writers of a new name."""
        if number in self._adopted:
            self._placed.add(number)
            self._store.move(self._adopted[number], self.paths[number])
            return
        path, self._in_doubt = self.paths[number], number
        is_first = number == self._numbers[-1] and not self._aside
        is_contested = is_first and (self._durable or not self._overwrite)
        older = self._seen[number] if self._is_taken(number) else ABSENT
        try:
            if number not in self._staged:
                with self._open_content(number) as content:
                    self._upload(
                        content, path, older if is_contested else None, knows_own=len(self.paths) == 1
                    )
            elif is_contested and older is ABSENT and self._is_seen(path):
                raise FileExistsError
            else:
                self._store.move(self._hidden(number, DRAFT), path)
                self._staged.remove(number)
        except FileExistsError:
            self._in_doubt = None
            raise lost_to_rival(path) from None
        self._placed.add(number)

    def _upload(self, content: FileIO, path: str, over: Stat | None, knows_own: bool) -> None:
        """An upload whose reply is lost is tried again, and then finds its own object.

        Equal bytes prove that only where they are all that is written: two sets may well end in equal shards.
        """
        try:
            self._store.upload(content, path, over)
        except FileExistsError:
            if self._overwrite and self._look_at(path) is _UNKNOWN:
                self._store.upload(content, path)  # without the right to read, a rival looks like older data
            elif not (knows_own and self._store.holds(path, content)):
                raise

    def _withdraw(self, number: int) -> None:
        if number in self._placed:
            self._store.remove(self.paths[number])
        elif number == self._in_doubt:
            with self._open_content(number) as content:
                self._remove_if_it_holds(self.paths[number], content)

    def _restore(self, number: int) -> None:
        if number in self._aside and self._is_seen(old := self._hidden(number, OLD)):
            self._store.move(old, self.paths[number])

    def _replaces_set(self) -> bool:
        return len(self.paths) > 1 and any(map(self._is_taken, self._numbers))

    def _is_taken(self, number: int) -> bool:
        return self._seen[number] not in (None, _UNKNOWN)

    def _is_seen(self, path: str) -> bool:
        return self._look_at(path) not in (None, _UNKNOWN)

    def _stage(self) -> None:
        for number in self._numbers:
            if number not in self._staged:
                self._staged.add(number)
                if adopted := self._adopted.pop(number, None):
                    self._store.move(adopted, self._hidden(number, DRAFT))
                    continue
                with self._open_content(number) as content:
                    self._store.upload(content, self._hidden(number, DRAFT), name=self.paths[number])

    def _hidden(self, number: int, suffix: str) -> str:
        return join(folder_of(self.paths[number]), self._name_hidden(number, suffix))

    def _look(self) -> list[Stat | None]:
        self._store.forget_listings()
        return list(in_order(self._look_at, self.paths, min(len(self.paths), MAX_REQUESTS_AT_ONCE)))

    def _look_at(self, path: str) -> Stat | None:
        try:
            stat = self._store.stat(path)
        except FileNotFoundError:
            return None
        except PermissionError:
            return _UNKNOWN
        return None if stat.is_folder else stat

    def _remove_if_it_holds(self, path: str, content: FileIO) -> None:
        with suppress(FileNotFoundError, PermissionError):
            if self._store.holds(path, content):
                self._store.remove(path)

    @contextmanager
    def _open_content(self, number: int) -> Iterator[FileIO]:
        if len(self.paths) == 1:
            yield self._spool
            return
        with _open_temporary() as content:
            with self._explaining_lack_of_room(number):
                for piece in self._pieces[number]:
                    for offset in piece[::MIB]:
                        size = min(MIB, piece.stop - offset)
                        write_all(content, os.pread(self._spool.fileno(), size, offset))
            yield content

    @contextmanager
    def _explaining_lack_of_room(self, number: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = f"in {tempfile.gettempdir()}, where it waits for its upload; TMPDIR moves that"
            raise OSError(error.errno, f"{error.strerror} {where}", self.paths[number]) from error


def _open_temporary() -> FileIO:
    """It has no name to leave behind, and no buffer that a forked child could write a second time."""
    return tempfile.TemporaryFile(buffering=0)
