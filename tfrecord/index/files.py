"""Index files in storage."""

from __future__ import annotations

import errno
import mmap
import os
import posixpath
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfrecord import _native
from tfrecord.errors import Damage, DamageError
from tfrecord.index import SUFFIXES, binary, text
from tfrecord.index.binary import BinaryIndex, MalformedIndex
from tfrecord.index.entry import FileIndex
from tfrecord.index.text import TextIndex
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File
from tfrecord.storage.inflate import detect_codec, header_is_sound

if TYPE_CHECKING:
    from typing_extensions import Buffer

LARGEST_READ_WHOLE = 16 << 20  # a larger binary index is mapped, and its offsets are not checksummed


def mismatch(data: str, index: str, problem: str, offset: int = 0, end: int = 0, record: int = 0) -> Damage:
    """The index is at fault. `problem` goes on from its name."""
    words = ["tfrecord index --force", "DATA" if data == index else shlex.quote(data)]
    words += ["--format dali"] if index.endswith(SUFFIXES["dali"]) else []
    beside = index in (data + suffix for suffix in SUFFIXES.values())
    cure = (
        f"`{' '.join(words)}`"
        if beside
        else f"`{' '.join(words)} -o {shlex.quote(index)}` (for a set, name all its files)"
    )
    message = f"the index is at fault: {index} {problem}. Rebuild it with {cure}"
    return Damage(data, "index_mismatch", offset, end, record, message)


@dataclass(frozen=True)
class Mapping:
    """A mapped index. Touching a page that has been cut off would end the process, so look before leaping."""

    file: File
    modified: int

    def check(self, data: str) -> None:
        assert self.file.fd is not None
        status = os.fstat(self.file.fd)
        if (status.st_size, status.st_mtime_ns) != (self.file.size, self.modified):
            raise DamageError(mismatch(data, self.file.path, "was overwritten while it was in use"))


@dataclass(frozen=True)
class IndexFile:
    path: str
    content: BinaryIndex | TextIndex
    mapping: Mapping | None = None


def load(path: str, storage: Storage, data: str | None = None, may_map: bool = False) -> IndexFile:
    """Reads either format. `data` is the file that errors name beside the index."""
    file = storage.open(path)
    try:
        large = may_map and file.fd is not None and file.size > LARGEST_READ_WHOLE
        if large and file.fd is not None and file.read(0, 8) == binary.MAGIC:
            mapping = Mapping(file, os.fstat(file.fd).st_mtime_ns)
            return IndexFile(path, BinaryIndex(mmap.mmap(file.fd, file.size, prot=mmap.PROT_READ)), mapping)
        with file:
            if holds_records(file):
                raise MalformedIndex("is a TFRecord file, not an index: are the arguments swapped?")
            return IndexFile(path, parse(file.read(0, file.size)))
    except MalformedIndex as problem:
        raise DamageError(mismatch(data or path, path, str(problem))) from None


def parse(content: bytes) -> BinaryIndex | TextIndex:
    if not content or not binary.MAGIC.startswith(content[:8]):
        return text.parse(content)
    index = BinaryIndex(content)
    index.check_offsets()
    return index


def holds_records(file: File) -> bool:
    head = file.read(0, 16)
    return header_is_sound(head) or (
        head[:1] in (b"\x1f", b"\x78")
        and detect_codec(lambda offset, size: head[offset : offset + size]) != "none"
    )


def _has_a_header(file: File) -> bool:
    """For data whose beginning is damaged."""
    if file.fd is None or file.read(0, 8) == binary.MAGIC:
        return False
    return _native.scan((file.fd, min(file.size, 16 << 20)), False, False, False, 0, 1, 1, None).saw_header


def encode_binary(files: Sequence[FileIndex], data: list[str], path: str) -> Iterable[Buffer]:
    """`data` and `path` are the absolute paths of the data files and of the index."""
    folder = os.path.commonprefix(data).rpartition("/")[0]  # noqa: RUF071 (commonpath would mangle URLs)
    home = path.rpartition("/")[0]
    if folder == home:
        root = "."
    else:
        root = folder if is_url(folder) or is_url(home) else os.path.relpath(folder or "/", home or "/")
    return binary.encode(files, root, [name.removeprefix(folder + "/") for name in data])


def data_paths(index: BinaryIndex, path: str) -> list[str]:
    """Where the data files were when the index was written, as seen from where it is now."""
    folder = index.root if is_url(index.root) else posixpath.join(posixpath.dirname(path), index.root)
    folder = folder.removesuffix("/.") if is_url(folder) else posixpath.normpath(folder)
    return [name if folder == "." or is_url(name) else posixpath.join(folder, name) for name in index.names]


def encode_text(file: FileIndex) -> Iterable[bytes]:
    refuse_text_for(file.path, file.codec)
    return text.encode(text.intact_entries(file))


def refuse_text_for(data: str, codec: str) -> None:
    if codec != "none":
        raise ValueError(
            f"{data} is {codec}-compressed, and DALI's own reader, which a text index is for, cannot read "
            f"that. Use the binary format, or make a plain copy: `tfrecord repair {shlex.quote(data)} COPY`"
        )


def refuse_to_overwrite_data(path: str, data: Iterable[str], storage: Storage) -> None:
    try:
        with storage.open(path) as file:
            is_data = holds_records(file) or _has_a_header(file)
    except OSError:
        return
    if is_data or any(storage.same_file(path, each) for each in data):
        raise ValueError(f"{path} is a data file, and an index would overwrite it; choose another name")


def write(path: str, pieces: Iterable[Buffer], storage: Storage) -> None:
    with storage.create(path) as output:
        for piece in pieces:
            output.write(piece)


def index_in(folder: str, data: str, storage: Storage) -> str:
    stem = os.path.join(folder, os.path.basename(data))
    for suffix in SUFFIXES.values():
        if storage.at(folder).exists(stem + suffix):
            return stem + suffix
    complaint = f"No index for {data}; write one with `tfrecord index --index-dir {folder}`"
    raise FileNotFoundError(errno.ENOENT, complaint, stem + SUFFIXES["binary"])
