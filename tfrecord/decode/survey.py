"""Tells which keys a batch of records has, and what they hold, in one native pass."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np

from tfrecord import _native
from tfrecord.base.arrays import Array, Integers
from tfrecord.base.buffers import Buffer
from tfrecord.decode.explain import KINDS

_KIND_SETS = [frozenset(kind for bit, kind in enumerate(KINDS) if mask >> bit & 1) for mask in range(16)]


class StoredKey(NamedTuple):
    """Mirrors csrc/python/bind_keys.cpp."""

    first_row: int  # in which it has a kind
    records: int  # that have it
    without_kind: int  # records, or steps
    kinds: frozenset[str]
    lengths: tuple[int, ...]  # the least and the greatest number of values, if any feature has a kind
    steps: tuple[int, ...]  # the same for a feature list's steps
    # The values, where there are any and their kind was asked for:
    integers: Integers | None
    floats: Array | None
    strings: Integers | None  # a row for each: its start in the buffer, its size and its record's row


def survey(
    buffer: Buffer,
    starts: Integers,
    sizes: Integers,
    section: int,
    keep: Iterable[str] = (),
    only: Set[str] | None = None,
) -> dict[str, StoredKey]:
    """The keys in one section of these framed records, with the values of the kinds in `keep`.

    What is malformed is passed over, and with `only` so is every other key.
    """
    wanted = None if only is None else [key.encode() for key in only]
    found = _native.survey(
        buffer, starts, sizes, section, sum(1 << KINDS.index(kind) for kind in keep), wanted
    )
    return {
        key.decode(errors="replace"): StoredKey(
            first_row,
            records,
            without_kind,
            _KIND_SETS[kinds],
            lengths,
            steps,
            None if integers is None else integers.view(np.int64),
            None if floats is None else floats.view(np.float32),
            None if strings is None else strings.view(np.int64).reshape(-1, 3),
        )
        for key, first_row, records, without_kind, kinds, lengths, steps, integers, floats, strings in found
    }
