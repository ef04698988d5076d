"""The binary index format, which docs/index-format.md describes byte by byte."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from tfrecord import _native
from tfrecord.base.urls import is_web, without_secrets
from tfrecord.errors import Damage, DamageKind
from tfrecord.index.entry import NO_POINTS, FileIndex
from tfrecord.index.malformed import MalformedIndex
from tfrecord.index.seek_section import SeekSection, StoredWindows, each_window, encode_points
from tfrecord.inflate.deflate import WINDOW_SIZE, Codec
from tfrecord.storage.files import Read

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAGIC = b"\x89TFIDX\r\n"
VERSION = 1

CODECS: tuple[Codec, ...] = ("none", "gzip", "zlib")
KINDS: tuple[DamageKind, ...] = ("length_crc", "data_crc", "truncated", "compression", "not_tfrecord")

HEADER = struct.Struct("<8sIIQII")  # magic, version, flags, size, section count, CRC
SECTION = struct.Struct("<4sIQQ")  # tag, CRC, offset, size
FILE_FIELDS = (
    ("first_slot", "Q"),
    ("records", "Q"),
    ("stored_size", "Q"),
    ("data_size", "Q"),
    ("signature", "Q"),
    ("stamp", "Q"),
    ("fingerprint", "I"),
    ("damage_crc", "I"),
    ("codec", "I"),
    ("flags", "I"),
)
FILE = struct.Struct("<" + "".join(code for _, code in FILE_FIELDS))
DAMAGE = struct.Struct("<QQQQII")  # file, record, offset, end, kind, message size; then the message
VERIFIED = 1


def pack_entry(file: FileIndex, first_slot: int, records: int) -> bytes:
    return FILE.pack(
        first_slot,
        records,
        file.stored_size,
        file.data_size,
        file.signature,
        file.stamp,
        file.fingerprint,
        file.damage_crc,
        CODECS.index(file.codec),
        VERIFIED if file.verified else 0,
    )


def encode(files: Sequence[FileIndex], root: str, names: Sequence[str]) -> Iterator[Buffer]:
    """The index in pieces. `root` leads from the index's folder to the one that `names` are relative to."""
    entries, damage, slot = [], [], 0
    for number, file in enumerate(files):
        entries.append(pack_entry(file, slot, file.records))
        slot += len(file.boundaries)
        for each in file.damage:
            message = each.message.encode(errors="replace")
            fields = (number, each.record, each.offset, each.end, KINDS.index(each.kind), len(message))
            damage.append(DAMAGE.pack(*fields) + message)
    # Each section's pieces are gone through twice, and those of the windows do not fit in memory.
    sections: dict[bytes, Callable[[], Iterable[bytes | memoryview]]] = {
        b"ROOT": lambda: [os.fsencode(root)],
        b"NAME": lambda: [os.fsencode("\0".join(names))],
        b"FILE": lambda: [b"".join(entries)],
        b"DAMG": lambda: [b"".join(damage)],
        b"OFFS": lambda: [file.boundaries.cast("B") for file in files],
    }
    if any(points := [file.seek_points for file in files]):
        sections |= {b"PNTS": lambda: [encode_points(points)], b"WNDW": lambda: each_window(points)}

    directory, offset, paddings = b"", HEADER.size + len(sections) * SECTION.size, []
    for tag, pieces in sections.items():
        size = crc = 0
        for piece in pieces():
            size, crc = size + len(piece), _native.crc32c(piece, crc)
        paddings.append(bytes(-size % 8))
        directory += SECTION.pack(tag, _native.crc32c(paddings[-1], crc), offset, size)
        offset += size + -size % 8
    header = HEADER.pack(MAGIC, VERSION, 0, offset, len(sections), 0)[:-4]
    yield header + _native.crc32c(header + directory).to_bytes(4, "little") + directory
    for pieces, padding in zip(sections.values(), paddings, strict=True):
        yield from pieces()
        yield padding


def size_without_windows(head: bytes, size: int) -> int:
    """Where the windows start, if they are last in an index of `size` bytes that begins with `head`."""
    count = HEADER.unpack_from(head)[4] if len(head) >= HEADER.size else 0
    last = head[HEADER.size + (count - 1) * SECTION.size :][: SECTION.size] if count else b""
    tag, _, offset, length = SECTION.unpack(last) if len(last) == SECTION.size else (b"", 0, 0, 0)
    return int(offset) if tag == b"WNDW" and offset + length == size else size


class BinaryIndex:
    """A view of an encoded index. It checks everything but the offsets and the windows."""

    def __init__(self, image: Buffer, whole: tuple[Read, int] | None = None) -> None:
        """With `whole`, a way to read the index and its size, `image` may stop where the windows start."""
        self._image = view = memoryview(image)
        self._read, self._size = whole or (
            lambda offset, size: bytes(view[offset : offset + size]),
            len(view),
        )
        self._by_name: tuple[dict[str, int], list[int]] | None = None
        self._sections = self._read_directory()
        self.root = os.fsdecode(bytes(self._section(b"ROOT")))
        self.names = os.fsdecode(bytes(self._section(b"NAME"))).split("\0")
        if is_web(self.root or self.names[0]):  # the first release stored each URL with its signature
            folder = self.root and f"{self.root}/"
            self.root = without_secrets(self.root)
            known = self.root and f"{self.root}/"
            self.names = [without_secrets(folder + name).removeprefix(known) for name in self.names]
        self.entries = bytes(self._section(b"FILE"))
        slots = self._section(b"OFFS", check=False)
        if len(self.entries) != len(self.names) * FILE.size or len(slots) % 8:
            raise MalformedIndex("has tables that disagree")
        self.slots = slots.cast("Q")
        self._check_entries()
        self._damage = self._read_damage()
        self._seek = self._read_seek_points()

    def check_offsets(self) -> None:
        """And the windows, if they are in the image. Otherwise each is checked when it is used."""
        self._section(b"OFFS")
        if b"WNDW" in self._sections and len(self._image) == self._size:
            self._section(b"WNDW")

    @property
    def damaged_files(self) -> frozenset[int]:
        return frozenset(self._damage)

    def boundaries(self, number: int) -> memoryview:
        slot, records, *_ = FILE.unpack_from(self.entries, number * FILE.size)
        return self.slots[slot : slot + records + 1]

    def file(self, number: int, path: str) -> FileIndex:
        slot, records, stored_size, data_size, signature, stamp, fingerprint, damage_crc, codec, flags = (
            FILE.unpack_from(self.entries, number * FILE.size)
        )
        return FileIndex(
            path=path,
            stored_size=stored_size,
            data_size=data_size,
            codec=CODECS[codec],
            verified=bool(flags & VERIFIED),
            fingerprint=fingerprint,
            signature=signature,
            damage_crc=damage_crc,
            stamp=stamp,
            boundaries=self.slots[slot : slot + records + 1],
            damage=[Damage(path, *fields) for fields in self._damage.get(number, ())],
            seek_points=self._seek.of(number) if self._seek else NO_POINTS,
        )

    def numbers_of(self, paths: Sequence[str]) -> list[int | None]:
        """Finds each absolute path by its end, so that a data set may move, and a lone file be renamed."""
        if len(paths) == len(self.names) == 1:
            return [0]
        if self._by_name is None:
            by_name = {name: number for number, name in enumerate(self.names)}
            self._by_name = by_name, sorted({name.count("/") + 1 for name in self.names})
        numbers, depths = self._by_name
        found: list[int | None] = [None] * len(paths)
        for depth in depths:
            ends = ("/".join(path.rsplit("/", depth)[-depth:]) for path in paths)
            found = [numbers.get(end, shorter) for end, shorter in zip(ends, found, strict=True)]
        return found

    def _read_directory(self) -> dict[bytes, tuple[int, int, int]]:
        image = self._image
        if len(image) < HEADER.size:
            raise MalformedIndex(f"is cut short at {len(image)} bytes")
        _, version, flags, size, count, crc = HEADER.unpack_from(image)
        directory = image[HEADER.size : HEADER.size + count * SECTION.size]
        whole = len(directory) == count * SECTION.size
        sound = whole and _native.crc32c(directory, _native.crc32c(image[: HEADER.size - 4])) == crc
        if version > VERSION or (sound and flags):
            raise MalformedIndex(
                f"is from a newer format (version {version}, flags {flags:#x}; this release reads version "
                f"{VERSION}){'' if sound else ', or is corrupt'}: upgrade tfrecord-gpu"
            )
        if not sound:
            raise MalformedIndex("is corrupt: its header fails its checksum" if whole else "is cut short")
        if size != self._size:
            raise MalformedIndex(
                f"is {'cut short' if self._size < size else 'too long'}: {self._size} bytes of {size}"
            )
        return {tag: (crc, offset, size) for tag, crc, offset, size in SECTION.iter_unpack(directory)}

    def _section(self, tag: bytes, check: bool = True) -> memoryview:
        if tag not in self._sections:
            raise MalformedIndex(f"has no {tag.decode()} section")
        crc, offset, size = self._sections[tag]
        end = offset + size + -size % 8
        if offset % 8 or end > len(self._image) or (check and _native.crc32c(self._image[offset:end]) != crc):
            raise MalformedIndex(f"is corrupt: its {tag.decode()} section fails its checksum")
        return self._image[offset : offset + size]

    def _check_entries(self) -> None:
        expected_slot = 0
        for slot, records, stored_size, data_size, _, _, _, _, codec, _ in FILE.iter_unpack(self.entries):
            if slot != expected_slot or codec >= len(CODECS) or (stored_size | data_size) >> 62:
                raise MalformedIndex("has an impossible file table")
            expected_slot += records + 1
        if expected_slot != len(self.slots):
            raise MalformedIndex("has tables that disagree")

    def _read_seek_points(self) -> SeekSection | None:
        if b"PNTS" not in self._sections:
            return None
        _, offset, size = self._sections.get(b"WNDW", (0, 0, 0))
        if offset + size > self._size or size % WINDOW_SIZE:
            raise MalformedIndex("has an impossible table of seek points")
        windows = StoredWindows(self._read, offset, size // WINDOW_SIZE)
        return SeekSection(self._section(b"PNTS"), len(self.names), windows)

    def _read_damage(self) -> dict[int, list[tuple[DamageKind, int, int, int, str]]]:
        section, at = self._section(b"DAMG"), 0
        damage: dict[int, list[tuple[DamageKind, int, int, int, str]]] = {}
        next_record: dict[int, int] = {}
        while at < len(section):
            try:
                file, record, offset, end, kind, size = DAMAGE.unpack_from(section, at)
                _, records, _, data_size, *_ = FILE.unpack_from(self.entries, file * FILE.size)
            except (struct.error, OverflowError):
                raise MalformedIndex("has an impossible damage table") from None
            at += DAMAGE.size + size
            inside = offset <= end <= data_size and record + (end > offset) <= records
            if end > offset:
                inside &= record >= next_record.get(file, 0)
                next_record[file] = record + 1
            if not inside or kind >= len(KINDS) or at > len(section):
                raise MalformedIndex("has an impossible damage table")
            message = bytes(section[at - size : at]).decode(errors="replace")
            damage.setdefault(file, []).append((KINDS[kind], offset, end, record, message))
        return damage
