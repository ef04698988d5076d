"""What passes from gathering to decoding: framed records in one buffer, each with a status."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord.base.arrays import Integers
from tfrecord.base.buffers import Buffer
from tfrecord.format.framing import FRAMING_SIZE, HEADER_SIZE


class Code(IntEnum):
    """The low byte of a status; the rest is the number of a column. Mirrors csrc/table.h."""

    OK = 0
    SHORT_READ = 1
    LENGTH_CRC = 2
    LENGTH_MISMATCH = 3
    DATA_CRC = 4
    TOO_LARGE = 5
    BAD_EXAMPLE = 6
    MISSING = 7
    WRONG_KIND = 8
    WRONG_COUNT = 9
    OUT_OF_RANGE = 10
    WRONG_SIZE = 11
    WRONG_HALF = 12


class Bypass(NamedTuple):
    """Large strings that are read straight into the rows of an output; see csrc/gather.h."""

    output: Buffer  # a row for each record
    holes: Integers  # where in the records' buffer each string would be, or -1 if it is there


@dataclass
class Records:
    """Row i is buffer[starts[i]:][:sizes[i]], always inside the buffer and at least FRAMING_SIZE long.

    Rows may come in any order and share bytes. One whose status is not 0 has failed, and may hold anything.
    """

    buffer: Buffer
    starts: Integers
    sizes: Integers
    status: NDArray[np.uint32]
    ids: Integers
    mask: NDArray[np.bool_]
    bypass: Bypass | None = None
    misfit: str = ""  # what is wrong with the failed row, if it was assembling that failed it

    def __len__(self) -> int:
        return len(self.ids)

    def fill_holes(self) -> None:
        """Undoes a bypass, which serves only a batch that decodes as it is."""
        bypass, self.bypass = self.bypass, None
        for string, hole in zip(*bypass, strict=True) if bypass else ():
            if hole >= 0:
                self.buffer[hole : hole + len(string)] = string

    def take(self, rows: NDArray[np.intp] | slice) -> Records:
        self.fill_holes()
        columns = self.starts[rows], self.sizes[rows], self.status[rows], self.ids[rows], self.mask[rows]
        return Records(self.buffer, *columns)

    def framed(self, row: int) -> Buffer:
        self.fill_holes()
        start = self.starts[row]
        return self.buffer[start : start + self.sizes[row]]

    def payload(self, row: int) -> Buffer:
        return self.framed(row)[HEADER_SIZE : HEADER_SIZE - FRAMING_SIZE]
