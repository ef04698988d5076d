"""Index files in storage."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Literal

from tfrecord.base.arguments import BytesLike
from tfrecord.errors import DamageError
from tfrecord.format.framing import header_is_sound
from tfrecord.index import binary, text
from tfrecord.index.diagnosis import mismatch
from tfrecord.index.entry import FileIndex
from tfrecord.index.table import IndexTable, MalformedIndex
from tfrecord.scan.codec import detect_codec
from tfrecord.scan.members import has_a_header
from tfrecord.scan.second_read import confirmed
from tfrecord.storage import Storage, is_url
from tfrecord.storage.files import File

MAX_JOINED = 64 << 10
MAX_READ_WHOLE = 16 << 20  # a larger binary index is mapped, and its offsets are not checksummed
MAX_READ_WHOLE_AMONG_MANY = 128 << 10  # of a larger one, the CRCs and windows are read only when needed

# An index is loaded to check all of it, to read a data set that has no other, or as one of many.
Use = Literal["check", "alone", "among many"]


def load(path: str, storage: Storage, data: str | None = None, use: Use = "check") -> IndexTable:
    """Reads either format. `data` is the file that errors name beside the index."""

    def table_or_problem() -> IndexTable | str:
        try:
            return _load(path, storage, use, may_page=use == "alone" and is_url(data or path))
        except MalformedIndex as problem:
            return str(problem)

    loaded = confirmed(table_or_problem, lambda each: isinstance(each, IndexTable), path)
    if isinstance(loaded, str):
        raise DamageError(mismatch(data or path, path, loaded))
    return loaded


def _load(path: str, storage: Storage, use: Use, may_page: bool) -> IndexTable:
    """Beside local data, a request for a page would take far longer than the read that needs it."""

    def read_anew(offset: int, size: int) -> bytes:
        with storage.open(path) as reopened:
            return reopened.read(offset, size)

    file = storage.open(path)
    max_read_whole = MAX_READ_WHOLE if use == "alone" else MAX_READ_WHOLE_AMONG_MANY
    if (
        use != "check"
        and file.size > max_read_whole
        and (head := file.read(0, 1024)).startswith(binary.MAGIC)
    ):
        if use == "alone" and (mapped := file.map()):
            table = binary.parse(path, mapped.content, (file.read, file.size), mapped=True)
            table.mapped = mapped
            return table
        image = file.read(0, binary.size_needed_at_once(head, file.size, may_page))
        return binary.parse(path, image, (file.read if use == "alone" else read_anew, file.size))
    with file:
        if holds_records(file):
            raise MalformedIndex("is a TFRecord file, not an index: are the arguments swapped?")
        return parse(path, file.read(0, file.size))


def parse(path: str, content: bytes) -> IndexTable:
    is_binary = content and binary.MAGIC.startswith(content[:8])
    return binary.parse(path, content) if is_binary else text.parse(path, content)


def encode(files: Sequence[FileIndex], format: str, data: list[str], path: str) -> Iterable[BytesLike]:
    """An index file in pieces. `data` and `path` are the absolute paths of the data and of the index."""
    if format == "binary":
        return _encode_binary(files, data, path)
    if len(files) > 1:
        raise ValueError("a DALI text index describes one file; build an index for each")
    refuse_text_for(files[0].path, files[0].codec)
    return text.encode(files[0].intact_entries())


def holds_records(file: File) -> bool:
    head = file.read(0, 16)
    return header_is_sound(head) or (
        head[:1] in (b"\x1f", b"\x78")
        and detect_codec(lambda offset, size: head[offset : offset + size]) != "none"
    )


def _has_a_header(file: File) -> bool:
    """For data whose beginning is damaged."""
    return file.read(0, 8) != binary.MAGIC and has_a_header(file.read(0, 16 << 20))


def _encode_binary(files: Sequence[FileIndex], data: list[str], path: str) -> Iterable[BytesLike]:
    folder = os.path.commonprefix(data).rpartition("/")[0]  # noqa: RUF071 (commonpath would mangle URLs)
    home = path.rpartition("/")[0]
    if folder == home:
        root = "."
    else:
        root = folder if is_url(folder) or is_url(home) else os.path.relpath(folder or "/", home or "/")
    return binary.encode(files, root, [name.removeprefix(folder + "/") for name in data])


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


def write(path: str, pieces: Iterable[BytesLike], storage: Storage) -> None:
    """Small pieces are joined, since a set of many files would spend its time writing them."""
    with storage.create(path) as output:
        joined = bytearray()
        for piece in pieces:
            if len(joined) + memoryview(piece).nbytes <= MAX_JOINED:
                joined += memoryview(piece)
            else:
                output.write(bytes(joined))
                output.write(piece)
                joined.clear()
        output.write(joined)
