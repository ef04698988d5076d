"""Which part of a split each record is in. Users rebuild their parts from the seed, so this never changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, as_array, group_rows
from tfrecord.order.order import key_for
from tfrecord.order.picks import ListedPicks, MaskPicks, Picks, SubsetPicks
from tfrecord.read.bulk import read_column
from tfrecord.read.views import Selection, View
from tfrecord.schema.ragged import Strings

CHUNK = 1 << 16  # ids that are hashed at a time; a multiple of the 8 in a mask's byte
MAX_LISTED_SHARE = Fraction(1, 64)  # up to which a part's ids take less room than its mask

Words = NDArray[np.uint64]


def split_by_position(whole: View, shares: Sequence[Fraction], seed: int) -> list[View]:
    bounds = [round(len(whole) * share) for share in accumulate(shares, initial=Fraction(0))]

    def halve(view: View, first: int, last: int) -> list[View]:
        if last - first == 1:
            return [view]
        middle = (first + last) // 2
        choice = len(view), bounds[middle] - bounds[first], key_for(seed, "split", first, last)
        left, right = (Selection(view, SubsetPicks(*choice, complement)) for complement in (False, True))
        return halve(left, first, middle) + halve(right, middle, last)

    return halve(whole, 0, len(shares))


def split_by_content(whole: View, shares: Sequence[Fraction], seed: int) -> list[View]:
    table = whole.table()
    crcs = [of_file for each in whole.files.sets for of_file in each.table().load_crcs()]

    def crcs_of(ids: range) -> Words:
        addresses, found = whole.addresses(as_array(ids)), np.empty(len(ids), np.uint64)
        for file, rows in group_rows(table.files_of(addresses)):
            found[rows] = crcs[file][addresses[rows] - table.first_ids[file]]
        return found

    return _split_by_words(whole, shares, seed, crcs_of)


def split_by_output(whole: View, shares: Sequence[Fraction], seed: int, name: str) -> list[View]:
    """A record that is left out has no value, and goes with those whose value is zero or empty."""
    output = (whole.features or {})[name].output_type
    if output.lists or (output.item == "numbers" and not output.is_dense):
        raise TypeError(f"by={name!r} needs a string or a fixed number of numbers in each record, not a list")
    column = read_column(whole, name)
    return _split_by_words(whole, shares, seed, lambda ids: _as_words(column[ids.start : ids.stop]))


def _as_words(values: Any) -> Words:
    """The same for a number in any dtype that holds it, and for a string as text or as bytes."""
    if isinstance(values, list | Strings):
        strings = map(str.encode, values) if isinstance(values, list) else values
        return np.fromiter(map(_native.crc32c, strings), np.uint64, len(values))
    numbers = np.ma.filled(values, 0).reshape(len(values), -1)
    if numbers.dtype.kind in "biu":
        columns = numbers.astype(np.int64).view(np.uint64)
    else:
        exact = numbers.astype(np.float64)
        is_whole = (exact == np.trunc(exact)) & (np.abs(exact) < 2.0**63)
        columns = np.where(is_whole, np.where(is_whole, exact, 0).astype(np.int64), exact.view(np.int64))
        columns = columns.view(np.uint64)
    words = np.zeros(len(values), np.uint64)
    for column in columns.T:
        words = _scramble(words) ^ column
    return words


def _scramble(words: Words) -> Words:
    """The finalizer of SplitMix64. Zero stays zero."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)


def _split_by_words(
    whole: View, shares: Sequence[Fraction], seed: int, words_of: Callable[[range], Words]
) -> list[View]:
    """The shares cut the range of a hash. The key counts the splits above, so that a part splits again."""
    key = np.uint64(key_for(seed, "split by content", whole.content_splits))
    bounds = np.array([int(share * 2**63) for share in accumulate(shares)], np.uint64)
    listed: dict[int, list[Integers]] = {n: [] for n, share in enumerate(shares) if share <= MAX_LISTED_SHARE}
    masks = {n: MaskPicks.allocate(len(whole)) for n in range(len(shares)) if n not in listed}
    for first in range(0, len(whole), CHUNK):
        hashes = _scramble(_scramble(words_of(range(len(whole))[first : first + CHUNK])) ^ key)
        parts = bounds.searchsorted(hashes >> np.uint64(1), "right")
        for number, mask in masks.items():
            bits = np.packbits(parts == number, bitorder="little")
            mask[first // 8 :][: len(bits)] = bits
        for number, rows in group_rows(parts) if listed else ():
            if number in listed:
                listed[number].append(rows + first)

    def picks(number: int) -> Picks:
        if number in masks:
            return MaskPicks(masks.pop(number).tobytes())
        return ListedPicks(np.concatenate([np.zeros(0, np.int64), *listed.pop(number)]))

    return [Selection(whole, picks(number), by_content=True) for number in range(len(shares))]
