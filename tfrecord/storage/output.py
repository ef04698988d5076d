"""The one atomic write: files that take their names together and whole, or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import FileIO

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.base.messages import log_event
from tfrecord.base.process import Owner
from tfrecord.base.workers import stop_if_cancelled
from tfrecord.storage.local import with_path, write_all

DRAFT, OLD = ".tmp", ".old"

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


class Output(AbstractContextManager["Output"]):
    """One file, or the shards of one set. The steps are `write`, `seal` and `publish`, or `undo` at any time.

    A durable output is data. It is on the disk before it takes its names, and never replaces what another
    writer has stored since it was begun. Any other, such as an index, can be made again, so the last wins.
    """

    def __init__(self, paths: Sequence[str], durable: bool, overwrite: bool) -> None:
        self.paths, self._durable, self._overwrite = paths, durable, overwrite
        self.is_published = False
        self._numbers = range(len(paths))
        self._stem = f".tfrecord-{os.urandom(8).hex()}"

    @property
    @abstractmethod
    def replaces_data(self) -> bool:
        """Whether one of the names had any bytes when this was begun, or may have had."""

    @abstractmethod
    def write(self, data: BytesLike, number: int = 0) -> None:
        """Appends to the file with that number."""

    @abstractmethod
    def adopt(self, name: str, number: int) -> None:
        """Takes a complete file in place of any writes. Its name starts from the folder of the paths."""

    @abstractmethod
    def seal(self) -> None:
        """Does what may take long, or fail for lack of room, and leaves the older files as they are."""

    def publish(self, check: Callable[[], None] = lambda: None) -> None:
        """Gives the files their names, unless `check` raises. Other writers of these names are kept out."""
        try:
            with self._claim() if self._durable else nullcontext():
                if self._durable and (number := self._find_rival()) is not None:
                    raise lost_to_rival(self.paths[number])
                check()
                self._swap()
        finally:
            try:
                self.undo()
            except BaseException:  # Ctrl-C must leave no hidden file either
                self.undo()
                raise

    @abstractmethod
    def undo(self) -> None:
        """Removes the hidden files. The names keep the new files once published, and otherwise the old."""

    @abstractmethod
    def keep_draft(self) -> str:
        """Leaves the sealed files under hidden names, and gives the path that reads them."""

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.seal()
                self.publish()
        finally:
            self.undo()

    def _swap(self) -> None:
        """The first shard goes first and comes back last, so a kill leaves a set that is seen to lack it.

        No old shard is left when the first new one appears, so not even a glob can read some of each. A lone
        file replaces the old one in a single step.
        """
        is_set = len(self.paths) > 1
        try:
            for number in self._numbers if is_set and self._overwrite else ():
                self._set_aside(number)
            self._place_each(self._numbers[:0:-1])
            self._place(0)
            self.is_published = True
        except BaseException:
            if is_set:
                self._swap_back()
            raise

    def _place_each(self, numbers: range) -> None:
        for number in numbers:
            self._place(number)

    def _swap_back(self) -> None:
        self.is_published = False
        try:
            for number in self._numbers:
                self._withdraw(number)
            for number in reversed(self._numbers):
                self._restore(number)
        except OSError as error:
            log_event(
                f"{self.paths[0]} and its other shards could not be put back as they were ({error}); "
                f"older shards that are missing lie beside them as {self._stem}-*{OLD}"
            )

    def _refuse_to_overwrite(self, are_taken: Iterable[bool]) -> None:
        for path, is_taken in () if self._overwrite else zip(self.paths, are_taken, strict=True):
            if is_taken:
                raise FileExistsError(
                    errno.EEXIST, "It exists, and is never overwritten; choose another name", path
                )

    def _name_hidden(self, number: int, suffix: str) -> str:
        count = len(self.paths)
        return self._stem + (f"-{number:05}-of-{count:05}" if count > 1 else "") + suffix

    def _name_drafts(self) -> str:
        return self._stem + (f"@{len(self.paths)}" if len(self.paths) > 1 else "") + DRAFT

    def _name_claim(self, detail: str = "") -> str:
        """Sets of one name share it, whatever their numbers of shards."""
        name = os.path.basename(self.paths[0])
        name = name.rsplit("-", 3)[0] if len(self.paths) > 1 else name
        return f".tfrecord-{_native.crc32c(os.fsencode(name + detail)):08x}.lock"

    @abstractmethod
    def _claim(self) -> AbstractContextManager[None]:
        """Keeps other writers of these names out."""

    @abstractmethod
    def _find_rival(self) -> int | None:
        """The number of a name that somebody else has written to since this was begun."""

    @abstractmethod
    def _set_aside(self, number: int) -> None:
        """Hides the older file, if there is one."""

    @abstractmethod
    def _place(self, number: int) -> None: ...

    @abstractmethod
    def _withdraw(self, number: int) -> None:
        """Undoes `_place`, wherever that was interrupted. It never removes another writer's file."""

    @abstractmethod
    def _restore(self, number: int) -> None:
        """Undoes `_set_aside`, wherever that was interrupted."""


def lost_to_rival(path: str, remark: str = "") -> OSError:
    message = (
        "Another writer has taken this name meanwhile, so these records were not stored; "
        f"give each writer a name of its own, or write from one rank{remark}"
    )
    return FileExistsError(errno.EEXIST, message, path)


class _Draft:
    """One file of a `LocalOutput`."""

    def __init__(self, resolved: str, name: str) -> None:
        self.seen = _look_at(resolved)
        # A device, a pipe or a descriptor that the shell opened must be written to, never replaced.
        self.is_in_place = resolved.startswith(_DESCRIPTORS) or bool(
            self.seen and not stat.S_ISREG(self.seen.st_mode)
        )
        self.target = os.path.realpath(resolved) if os.path.islink(resolved) else resolved
        hidden = os.path.join(os.path.dirname(self.target), name)
        self.path, self.old = resolved if self.is_in_place else hidden + DRAFT, hidden + OLD
        self.file: FileIO | None = None
        self.sealed: os.stat_result | None = None

    def create(self, keep_open: bool) -> None:
        self.file = FileIO(self.path, "a" if self.is_in_place else "x")
        self._copy_mode(self.file, stat.S_IWUSR)
        if not (keep_open or self.is_in_place):
            self.close()

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()

    def open(self) -> AbstractContextManager[FileIO]:
        if self.file:
            return nullcontext(self.file)
        # It is not created again, for then a file that somebody has removed would lose its start.
        return FileIO(self.path, "a", opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT))

    def seal(self, durable: bool) -> None:
        with self.open() as file:
            self._copy_mode(file, 0)
            if durable and not self.is_in_place:
                os.fsync(file.fileno())
            self.sealed = os.fstat(file.fileno())
            file.close()

    def has_rival(self) -> bool:
        """`touch` gives a file a new time, and a FUSE mount may give it a new inode. A rival changes both."""
        seen, now = self.seen, _look_at(self.target)
        if self.is_in_place or not now:
            return False
        return (
            not seen
            or now.st_size != seen.st_size
            or (now.st_ino != seen.st_ino and now.st_mtime_ns != seen.st_mtime_ns)
        )

    def _copy_mode(self, file: FileIO, more: int) -> None:
        """A file keeps the permissions of the one that it replaces."""
        if self.seen and not self.is_in_place:
            with suppress(OSError):
                os.fchmod(file.fileno(), stat.S_IMODE(self.seen.st_mode) | more)


class LocalOutput(Output):
    """Writes under hidden names beside the targets, and renames. A set holds no descriptor between calls."""

    def __init__(self, paths: Sequence[str], resolved: Sequence[str], durable: bool, overwrite: bool) -> None:
        super().__init__(paths, durable, overwrite)
        self._refuse_to_overwrite(map(os.path.lexists, resolved))
        self._drafts = [_Draft(path, self._name_hidden(number, "")) for number, path in enumerate(resolved)]
        self._folder, self._owner = os.path.dirname(resolved[0]), Owner()
        self._when_dropped = weakref.finalize(self, _remove_drafts, self._drafts, self._owner)
        for number, draft in enumerate(self._drafts):
            with self._working_on(number):
                draft.create(keep_open=len(paths) == 1)

    @property
    def replaces_data(self) -> bool:
        return any(draft.seen and draft.seen.st_size and not draft.is_in_place for draft in self._drafts)

    def write(self, data: BytesLike, number: int = 0) -> None:
        with self._working_on(number), self._drafts[number].open() as file:
            write_all(file, data)

    def adopt(self, name: str, number: int) -> None:
        with self._working_on(number):
            self._drafts[number].close()
            os.replace(os.path.join(self._folder, name), self._drafts[number].path)

    def seal(self) -> None:
        for number, draft in enumerate(self._drafts):
            with self._working_on(number):
                draft.seal(self._durable)

    def undo(self) -> None:
        if self.is_published:
            for draft in self._drafts if len(self._drafts) > 1 else ():
                with suppress(OSError):
                    os.unlink(draft.old)
        _remove_drafts(self._drafts, self._owner)
        self._when_dropped.detach()

    def keep_draft(self) -> str:
        self._when_dropped.detach()
        first = self._drafts[0]
        return (
            first.path
            if first.is_in_place
            else os.path.join(os.path.dirname(first.path), self._name_drafts())
        )

    def _claim(self) -> AbstractContextManager[None]:
        first = self._drafts[0]
        if first.is_in_place:
            return nullcontext()
        return hold_lock(os.path.join(os.path.dirname(first.path), self._name_claim()))

    def _find_rival(self) -> int | None:
        return next((number for number, draft in enumerate(self._drafts) if draft.has_rival()), None)

    def _set_aside(self, number: int) -> None:
        if not (draft := self._drafts[number]).is_in_place:
            with _naming(self.paths[number]), suppress(FileNotFoundError):
                os.rename(draft.target, draft.old)

    def _place(self, number: int) -> None:
        may_replace = self._overwrite and len(self.paths) == 1
        if not (draft := self._drafts[number]).is_in_place:
            with _naming(self.paths[number]):
                (os.replace if may_replace else _rename_to_new)(draft.path, draft.target)

    def _withdraw(self, number: int) -> None:
        draft = self._drafts[number]
        now = None if draft.is_in_place else _look_at(draft.target)
        if now and draft.sealed and os.path.samestat(now, draft.sealed):
            os.unlink(draft.target)

    def _restore(self, number: int) -> None:
        with suppress(FileNotFoundError):
            os.rename(self._drafts[number].old, self._drafts[number].target)

    @contextmanager
    def _working_on(self, number: int) -> Iterator[None]:
        try:
            with _naming(self.paths[number]):
                yield
        except BaseException:
            self.undo()  # part of a piece may have been written
            raise


@contextmanager
def hold_lock(path: str) -> Iterator[None]:
    """Waits for any thread or process that holds the lock. A process that is killed lets go of it.

    The file goes with the lock. On a file system that has no locks, nobody waits.
    """
    while True:
        with open(path, "ab") as file:
            try:
                is_locked = _wait_for_lock(file.fileno())
                now = _look_at(path)
                if is_locked and not (now and os.path.samestat(now, os.fstat(file.fileno()))):
                    continue  # the last holder has removed this file, and others lock a new one
                try:
                    yield
                finally:
                    with suppress(OSError):
                        os.unlink(path)
                return
            finally:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)  # a child forked meanwhile shares the descriptor


def _wait_for_lock(descriptor: int) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stop_if_cancelled()
            time.sleep(0.01)
        except OSError:
            return False
        else:
            return True


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise with_path(path, error) from None


def _look_at(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _remove_drafts(drafts: list[_Draft], owner: Owner) -> None:
    for draft in drafts:
        with suppress(OSError):
            draft.close()
        with suppress(OSError):
            if owner.is_this_process and not draft.is_in_place:
                os.unlink(draft.path)


def _rename_to_new(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        if not os.path.lexists(target):
            os.rename(source, target)  # this file system has no hard links
            return
        if not os.path.samefile(source, target):  # NFS may fail although it has made the link
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
    os.unlink(source)
