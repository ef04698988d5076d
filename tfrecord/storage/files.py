"""What local and remote storage have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tfrecord.base.arguments import BytesLike

if TYPE_CHECKING:
    from tfrecord.storage.output import Output
    from tfrecord.storage.streams import Source


Read = Callable[[int, int], bytes]  # from an offset and a size


class File(AbstractContextManager["File"]):
    """A file to read at any offset, from any thread. There is no file position for a fork to share."""

    path: str
    size: int
    stamp: int  # differs once the file has changed

    @property
    def portable_stamp(self) -> object:
        """One that all machines agree on. Each FUSE mount has inode numbers of its own."""
        return self.stamp

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Gives fewer bytes only where the file ends."""

    def read_each(self, offsets: Sequence[int], size: int) -> list[bytes]:
        return [self.read(offset, size) for offset in offsets]

    def read_into(self, offset: int, target: memoryview) -> int:
        """Gives the number of bytes, which is less than the target's only where the file ends."""
        data = self.read(offset, len(target))
        target[: len(data)] = data
        return len(data)

    def read_batch(self, offset: int, target: memoryview, may_lead: bool) -> int:
        """A `read_into` of records in stored order. With `may_lead`, what follows may be fetched ahead."""
        return self.read_into(offset, target)

    def expect_batches(self) -> None:
        """Says that the file will be sampled, and then gone through with `read_batch`."""

    def read_forward(self) -> Read:
        """A `read` for one caller that mostly goes forward in small steps."""
        return self.read

    @abstractmethod
    def for_scan(self) -> tuple[Source | tuple[int, int], Read]:
        """What the native scan reads (a Source, or a descriptor and a size), and a `read` to go with it."""

    def has_changed(self) -> bool:
        """Whether the file is known to have been written to, renamed or removed since it was opened."""
        return False

    def map(self) -> FileMap | None:
        """The content as mapped memory, where the storage allows that. The file must stay open."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def __exit__(self, *_: object) -> None:
        self.close()


class FileMap(NamedTuple):
    content: BytesLike
    is_intact: Callable[[], bool]  # touching a page that has been cut off would end the process


class Entries(NamedTuple):
    """Paths that begin as the folder or the glob was spelled. A link counts as what it leads to."""

    files: list[str]
    folders: list[str]


class Store(Protocol):
    def open(self, path: str) -> File: ...

    def create(self, paths: Sequence[str], durable: bool, overwrite: bool) -> Output: ...

    def exists(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def entries(self, folder: str) -> Entries: ...

    def matches(self, pattern: str) -> Entries: ...

    def make_folder(self, path: str) -> None: ...

    def remove(self, path: str) -> None:
        """It is no error if the file is not there."""

    def remove_folder(self, path: str) -> None:
        """With its files, if it is there. It must have no subfolders."""
