"""The two optional sections of a binary index that hold seek points; see docs/index-format.md."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tfrecord.index.malformed import MalformedIndex
from tfrecord.inflate.deflate import WINDOW_SIZE
from tfrecord.inflate.seek import POINT, SeekPoints
from tfrecord.storage.files import Read

FIRSTS = struct.Struct("<QQ")  # a file's first point and first window


def encode_points(files: Sequence[SeekPoints]) -> bytes:
    points = accumulate((len(each) for each in files), initial=0)
    windows = accumulate((len(each.windows) for each in files), initial=0)
    return b"".join([*map(FIRSTS.pack, points, windows), *(each.packed for each in files)])


def each_window(files: Sequence[SeekPoints]) -> Iterator[bytes]:
    return (each.windows[number] for each in files for number in range(len(each.windows)))


@dataclass(frozen=True)
class StoredWindows:
    read: Read
    offset: int
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> bytes:
        return self.read(self.offset + number * WINDOW_SIZE, WINDOW_SIZE).ljust(WINDOW_SIZE, b"\0")


class SeekSection:
    def __init__(self, section: memoryview, files: int, windows: StoredWindows) -> None:
        self._firsts, self._points = (
            section[: (files + 1) * FIRSTS.size],
            section[(files + 1) * FIRSTS.size :],
        )
        self._windows = windows
        whole = len(self._firsts) == (files + 1) * FIRSTS.size and len(self._points) % POINT.size == 0
        firsts = list(FIRSTS.iter_unpack(self._firsts)) if whole else [(-1, -1)]
        rising = all(a[0] <= b[0] and a[1] <= b[1] for a, b in pairwise(firsts))
        if not rising or (firsts[0], firsts[-1]) != ((0, 0), (len(self._points) // POINT.size, len(windows))):
            raise MalformedIndex("has an impossible table of seek points")

    def of(self, number: int) -> SeekPoints:
        point, window, next_point, next_window = struct.unpack_from("<4Q", self._firsts, number * FIRSTS.size)
        offset = self._windows.offset + window * WINDOW_SIZE
        windows = StoredWindows(self._windows.read, offset, next_window - window)
        return SeekPoints(bytes(self._points[point * POINT.size : next_point * POINT.size]), windows)
