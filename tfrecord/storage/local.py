"""The local file system."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from io import RawIOBase
from typing import TYPE_CHECKING

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.storage.files import Entries, File, FileMap, Read

if TYPE_CHECKING:
    from tfrecord.storage.output import Output


def with_path(path: str, error: OSError) -> OSError:
    """The same error, naming the path as the user gave it."""
    return error if error.errno is None else OSError(error.errno, error.strerror, path)


class LocalFile(File):
    """Closes when the last reference goes, so a cache can drop it while another thread still reads."""

    fd: int = -1

    def __init__(self, path: str, resolved: str) -> None:
        self.path = path
        try:
            self.fd = os.open(resolved, os.O_RDONLY | os.O_NONBLOCK)  # or a FIFO would wait for its writer
        except OSError as error:
            raise with_path(path, error) from None
        self.stamp = _native.stamp(self.fd)
        status = os.fstat(self.fd)
        self.size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            self.close()
            if stat.S_ISDIR(status.st_mode):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            raise OSError(errno.ESPIPE, "Not a regular file; only `validate` reads pipes", path)

    @property
    def portable_stamp(self) -> object:
        status = os.fstat(self.fd)
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        data = b""
        try:
            while len(data) < size and (more := os.pread(self.fd, size - len(data), offset + len(data))):
                data += more
        except OSError as error:
            raise with_path(self.path, error) from None
        return data

    def read_into(self, offset: int, target: memoryview) -> int:
        target, done = target[: max(0, self.size - offset)], 0
        try:
            while done < len(target) and (more := os.preadv(self.fd, [target[done:]], offset + done)):
                done += more
        except OSError as error:
            raise with_path(self.path, error) from None
        return done

    def for_scan(self) -> tuple[tuple[int, int], Read]:
        return (self.fd, self.size), self.read

    def has_changed(self) -> bool:
        return _native.stamp(self.fd) != self.stamp

    def map(self) -> FileMap:
        import mmap

        mapped = self.portable_stamp
        return FileMap(
            mmap.mmap(self.fd, self.size, prot=mmap.PROT_READ), lambda: self.portable_stamp == mapped
        )

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


def write_all(file: RawIOBase, data: BytesLike) -> None:
    """Without a buffer, which a forked child could write a second time."""
    rest = memoryview(data)
    rest = rest.cast("B") if rest.nbytes else memoryview(b"")
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


class LocalStore:
    """Relative paths keep the meaning that they had when this was made, whatever `chdir` follows."""

    def __init__(self, folder: str | None = None) -> None:
        try:
            self._folder = os.path.join(os.getcwd() if folder is None else folder, "")
        except FileNotFoundError:
            self._folder = ""

    def resolve(self, path: str) -> str:
        return path if path[:1] in ("/", "") else self._folder + path

    def open(self, path: str) -> LocalFile:
        return LocalFile(path, self.resolve(path))

    def create(self, paths: Sequence[str], durable: bool, overwrite: bool) -> Output:
        from tfrecord.storage.output import LocalOutput  # late, since most programs only read

        return LocalOutput(paths, [self.resolve(path) for path in paths], durable, overwrite)

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.resolve(path))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.resolve(path))

    def entries(self, folder: str) -> Entries:
        """A dangling link counts as a file, so that it is reported and not silently dropped."""
        found = Entries([], [])
        with os.scandir(os.path.join(self._folder, folder)) as entries:
            for entry in entries:
                (found.folders if entry.is_dir() else found.files).append(os.path.join(folder, entry.name))
        return found

    def matches(self, pattern: str) -> Entries:
        import glob

        found = Entries([], [])
        for path in glob.glob(pattern, root_dir=self._folder or None, recursive=True):
            (found.folders if os.path.isdir(os.path.join(self._folder, path)) else found.files).append(path)
        return found

    def make_folder(self, path: str) -> None:
        first = path.partition("/")[0]
        if (first == "~" or first.endswith(":")) and not self.exists(first):
            cure = "expand the ~ with os.path.expanduser" if first == "~" else "give a URL as a str, with ://"
            raise FileNotFoundError(errno.ENOENT, f"A folder named {first!r} is hardly meant; {cure}", path)
        os.makedirs(self.resolve(path), exist_ok=True)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.resolve(path))

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            for name in os.listdir(self.resolve(path)):
                self.remove(os.path.join(path, name))
            os.rmdir(self.resolve(path))
