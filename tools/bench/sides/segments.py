"""What two packers must agree on, however they arrange their rows."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np


def segment_checksums(tokens: Any, segment_ids: Any) -> list[int]:
    return [
        zlib.crc32(segment)
        for row, ids in zip(tokens, segment_ids, strict=True)
        for segment in np.split(row[ids > 0], np.flatnonzero(np.diff(ids[ids > 0])) + 1)
    ]
