"""What local and remote storage have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from types import TracebackType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self


class File(ABC):
    """A file to read at any offset, from any thread. There is no file position for a fork to share."""

    path: str
    size: int
    stamp: int  # differs once the file has changed
    fd: int | None = None

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Gives fewer bytes only where the file ends."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Output(ABC):
    """A file that appears whole when it is committed, or not at all."""

    @abstractmethod
    def write(self, data: Buffer) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.commit()
        else:
            self.discard()


class Store(Protocol):
    def open(self, path: str) -> File: ...

    def create(self, path: str, durable: bool, overwrite: bool) -> Output: ...

    def exists(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def make_folder(self, path: str) -> None: ...

    def files_in(self, folder: str) -> list[str]: ...

    def glob(self, pattern: str) -> list[str]:
        """The files that match, without folders."""
