"""The binary index format, which docs/index-format.md describes byte by byte."""

from __future__ import annotations

import os
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.base.urls import as_path, is_web
from tfrecord.errors import DamageKind
from tfrecord.index.entry import FileIndex
from tfrecord.index.pages import PAGE_SIZE, Pages, checksum_pages
from tfrecord.index.table import CODECS, ENTRY, IndexTable, MalformedIndex, MarkedDamage, pack_entry
from tfrecord.inflate.deflate import WINDOW_SIZE
from tfrecord.inflate.seek import POINT, SeekPoints
from tfrecord.scan.second_read import confirmed
from tfrecord.storage.files import Read

MAGIC = b"\x89TFIDX\r\n"
VERSION = 1

KINDS: tuple[DamageKind, ...] = ("length_crc", "data_crc", "truncated", "compression", "not_tfrecord")

HEADER = struct.Struct("<8sIIQII")  # magic, version, flags, size, section count, CRC
SECTION = struct.Struct("<4sIQQ")  # tag, CRC, offset, size
DAMAGE = struct.Struct("<QQQQII")  # file, record, offset, end, kind, message size; then the message
FIRSTS = struct.Struct("<QQ")  # a file's first seek point and first window
READ_ON_DEMAND = (b"CRCS", b"WNDW")  # these come last, since opening a data set needs neither
PAGED = (b"OFFS", b"PNTS")  # the PAGE section lets these be read on demand too
MIN_PAGED = 8 << 20  # of their bytes, for that section to be written


def encode(files: Sequence[FileIndex], root: str, names: Sequence[str]) -> Iterator[BytesLike]:
    """The index in pieces. `root` leads from the index's folder to the one that `names` are relative to."""
    entries, damage, slot = [], [], 0
    for number, file in enumerate(files):
        entries.append(pack_entry(file, slot))
        slot += len(file.boundaries)
        for each in file.damage:
            message = each.message.encode(errors="replace")
            fields = (number, each.record, each.offset, each.end, KINDS.index(each.kind), len(message))
            damage.append(DAMAGE.pack(*fields) + message)
    points = [file.seek_points for file in files]
    offsets, table = (
        [file.boundaries.cast("B") for file in files],
        _encode_points(points) if any(points) else b"",
    )
    # Each section's pieces are gone through twice, and those of the windows do not fit in memory.
    sections: dict[bytes, Callable[[], Iterable[bytes | memoryview]]] = {
        b"ROOT": lambda: [os.fsencode(root)],
        b"NAME": lambda: [os.fsencode("\0".join(names))],
        b"FILE": lambda: [b"".join(entries)],
        b"DAMG": lambda: [b"".join(damage)],
    }
    if 8 * slot + len(table) >= MIN_PAGED:
        page_table = array("I", chain([PAGE_SIZE], checksum_pages([*offsets, table], PAGE_SIZE))).tobytes()
        sections[b"PAGE"] = lambda: [page_table]
    sections[b"OFFS"] = lambda: offsets
    if table:
        sections[b"PNTS"] = lambda: [table]
    if all(file.crcs is not None for file in files):
        sections[b"CRCS"] = lambda: [file.crcs.cast("B") for file in files if file.crcs]
    if table:
        sections[b"WNDW"] = lambda: (each.windows[n] for each in points for n in range(len(each.windows)))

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


def _encode_points(files: Sequence[SeekPoints]) -> bytes:
    points = accumulate((len(each) for each in files), initial=0)
    windows = accumulate((len(each.windows) for each in files), initial=0)
    return b"".join([*map(FIRSTS.pack, points, windows), *(each.packed for each in files)])


def size_needed_at_once(head: bytes, size: int, may_page: bool) -> int:
    """How much of an index of `size` bytes that begins with `head` must be read before it can be parsed."""
    count = HEADER.unpack_from(head)[4] if len(head) >= HEADER.size else 0
    directory = head[HEADER.size :][: count * SECTION.size]
    if len(directory) != count * SECTION.size:
        return size
    ends = {tag: SectionPlace(*place).padded_end for tag, *place in SECTION.iter_unpack(directory)}
    later = READ_ON_DEMAND + PAGED if may_page and b"PAGE" in ends else READ_ON_DEMAND
    return min(size, max((end for tag, end in ends.items() if tag not in later), default=size))


def parse(
    path: str, image: BytesLike, whole: tuple[Read, int] | None = None, mapped: bool = False
) -> IndexTable:
    """With `whole`, a way to read the index and its size, `image` may lack what is read on demand.

    Of a `mapped` image, the large sections are not checksummed now. Each read checks its own offsets.
    """
    sections = Sections(path, memoryview(image), whole)
    root = os.fsdecode(bytes(sections.get(b"ROOT")))
    names = os.fsdecode(bytes(sections.get(b"NAME"))).split("\0")
    if is_web(root or names[0]):  # the first release stored each URL with its signature
        folder, root = root and f"{root}/", str(as_path(root))
        names = [str(as_path(folder + name)).removeprefix(root and f"{root}/") for name in names]
    pages = _open_pages(path, sections)
    entries = bytes(sections.get(b"FILE"))
    offsets = memoryview(b"") if pages else sections.get(b"OFFS", check=not mapped)
    slot_count, odd_bytes = divmod(sections.places[b"OFFS"].size, 8)
    if len(entries) != len(names) * ENTRY.size or odd_bytes:
        raise MalformedIndex("has tables that disagree")
    _check_entries(entries, slot_count)

    slots, damage = offsets.cast("Q"), _parse_damage(sections.get(b"DAMG"), entries)
    table = IndexTable(
        path, entries, slots, slots[1:], slots, root, names, damage, checksum=sections.checksum, pages=pages
    )
    if b"PNTS" in sections.places:
        table.seek_points = _parse_seek_points(sections, len(names), pages)
    if b"CRCS" in sections.places:
        if sections.places[b"CRCS"].size != 4 * (slot_count - len(names)):
            raise MalformedIndex("has tables that disagree")
        table.read_crcs = cache(sections.read_crcs) if sections.holds(b"CRCS") else sections.read_crcs
    for tag in (b"PAGE", *READ_ON_DEMAND):
        if not mapped and sections.holds(tag):
            sections.get(tag)
    return table


class SectionPlace(NamedTuple):
    crc: int
    offset: int
    size: int

    @property
    def padded_end(self) -> int:
        return self.offset + self.size + -self.size % 8


class Sections:
    """The header and the directory of an encoded index, checked."""

    def __init__(self, path: str, image: memoryview, whole: tuple[Read, int] | None) -> None:
        self._path, self._image = path, image
        self.read, self.size = whole or (
            lambda offset, size: bytes(image[offset : offset + size]),
            len(image),
        )
        if len(image) < HEADER.size:
            raise MalformedIndex(f"is cut short at {len(image)} bytes")
        _, version, flags, size, count, self.checksum = HEADER.unpack_from(image)
        directory = image[HEADER.size : HEADER.size + count * SECTION.size]
        is_whole = len(directory) == count * SECTION.size
        sound = (
            is_whole and _native.crc32c(directory, _native.crc32c(image[: HEADER.size - 4])) == self.checksum
        )
        if version > VERSION or (sound and flags):
            raise MalformedIndex(
                f"is from a newer format (version {version}, flags {flags:#x}; this release reads version "
                f"{VERSION}){'' if sound else ', or is corrupt'}: upgrade tfrecord-gpu"
            )
        if not sound:
            raise MalformedIndex("is corrupt: its header fails its checksum" if is_whole else "is cut short")
        if size != self.size:
            problem = "cut short" if self.size < size else "too long"
            raise MalformedIndex(f"is {problem}: {self.size} bytes of {size}")
        self.places = {tag: SectionPlace(*place) for tag, *place in SECTION.iter_unpack(directory)}

    def holds(self, tag: bytes) -> bool:
        """Whether the section is there without another read."""
        is_whole = len(self._image) == self.size
        return tag in self.places and (is_whole or self.places[tag].padded_end <= len(self._image))

    def get(self, tag: bytes, check: bool = True) -> memoryview:
        if tag not in self.places:
            raise MalformedIndex(f"has no {tag.decode()} section")
        place = self.places[tag]
        padded = self._image[place.offset : place.padded_end]
        is_inside = place.offset % 8 == 0 and place.padded_end <= len(self._image)
        if not is_inside or (check and _native.crc32c(padded) != place.crc):
            raise MalformedIndex(f"is corrupt: its {tag.decode()} section fails its checksum")
        return padded[: place.size]

    def read_crcs(self) -> memoryview | None:
        """None if they fail their checksum, since a pass over the data can give them again."""
        place = self.places[b"CRCS"]

        def read() -> memoryview:
            if self.holds(b"CRCS"):
                return self._image[place.offset : place.padded_end]
            return memoryview(self.read(place.offset, place.padded_end - place.offset))

        def is_sound(padded: memoryview) -> bool:
            return len(padded) >= place.size and _native.crc32c(padded) == place.crc

        padded = confirmed(read, is_sound, self._path, summary=_native.crc32c)
        return padded[: place.size].cast("I") if is_sound(padded) else None


def _open_pages(path: str, sections: Sections) -> Pages | None:
    """None unless the offsets are yet to be read."""
    places = [sections.places[tag] for tag in PAGED if tag in sections.places]
    if not {b"PAGE", b"OFFS"} <= sections.places.keys() or sections.holds(b"OFFS"):
        return None
    section, span = sections.get(b"PAGE"), range(places[0].offset, places[-1].padded_end)
    page_size = int.from_bytes(section[:4], "little")
    if not (
        page_size % 8 == 0 < page_size
        and span.stop <= sections.size
        and len(span) == sum(place.size for place in places)
        and len(section) == 4 + 4 * len(span[::page_size])
    ):
        raise MalformedIndex("has an impossible table of pages")
    return Pages(path, sections.read, span, page_size, section[4:].cast("I"))


def _check_entries(entries: bytes, slot_count: int) -> None:
    expected_slot = 0
    for slot, records, stored_size, data_size, _, _, _, _, codec, _ in ENTRY.iter_unpack(entries):
        if slot != expected_slot or codec >= len(CODECS) or (stored_size | data_size) >> 62:
            raise MalformedIndex("has an impossible file table")
        expected_slot += records + 1
    if expected_slot != slot_count:
        raise MalformedIndex("has tables that disagree")


def _parse_damage(section: memoryview, entries: bytes) -> dict[int, list[MarkedDamage]]:
    damage: dict[int, list[MarkedDamage]] = {}
    next_record: dict[int, int] = {}
    at = 0
    while at < len(section):
        try:
            file, record, offset, end, kind, size = DAMAGE.unpack_from(section, at)
            _, records, _, data_size, *_ = ENTRY.unpack_from(entries, file * ENTRY.size)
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


@dataclass(frozen=True)
class StoredWindows:
    """Each is read when a span needs it, and is checked with that span."""

    read: Read
    offset: int
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> bytes:
        return self.read(self.offset + number * WINDOW_SIZE, WINDOW_SIZE).ljust(WINDOW_SIZE, b"\0")


def _parse_seek_points(sections: Sections, files: int, pages: Pages | None) -> Callable[[int], SeekPoints]:
    section = memoryview(b"") if pages else sections.get(b"PNTS")

    def read(offset: int, size: int) -> bytes:
        start = sections.places[b"OFFS"].size
        return bytes(pages.read(start + offset, size) if pages else section[offset : offset + size])

    windows, table_size = sections.places.get(b"WNDW", SectionPlace(0, 0, 0)), (files + 1) * FIRSTS.size
    points, odd_bytes = divmod(sections.places[b"PNTS"].size - table_size, POINT.size)
    if not (
        points >= 0
        and odd_bytes == windows.size % WINDOW_SIZE == 0
        and windows.offset + windows.size <= sections.size
        and (firsts := list(FIRSTS.iter_unpack(table := read(0, table_size))))[0] == (0, 0)
        and firsts[-1] == (points, windows.size // WINDOW_SIZE)
        and all(a[0] <= b[0] and a[1] <= b[1] for a, b in pairwise(firsts))
    ):
        raise MalformedIndex("has an impossible table of seek points")

    def of_file(number: int) -> SeekPoints:
        point, window, next_point, next_window = struct.unpack_from("<4Q", table, number * FIRSTS.size)
        stored = StoredWindows(sections.read, windows.offset + window * WINDOW_SIZE, next_window - window)
        return SeekPoints(read(table_size + point * POINT.size, (next_point - point) * POINT.size), stored)

    return of_file
