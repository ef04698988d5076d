"""TFDS's notation for splits, as in `train[:90%]+test`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

_PART = re.compile(r"(?P<name>[\w-]+)(\[(?P<slice>[^][]+)\])?")
_BOUND = re.compile(r"((?P<number>-?[\d_.]+)(?P<unit>%|shard)?)?")
_EXAMPLES = "train, train[:1000], train[-10%:], train[:2shard], train+test or all"


class SplitSlice(NamedTuple):
    """Consecutive records of one split."""

    split: str
    records: range


def pieces_of(
    expression: str, names: Collection[str], lengths_of: Callable[[str], Sequence[int]]
) -> list[SplitSlice]:
    """`lengths_of` gives the records in each shard of a split."""
    pieces = []
    for part in [expression] if expression in names else re.split(r"\s*\+\s*", expression):
        match = _PART.fullmatch(part)
        name, bounds = (part, None) if part in names or not match else (match["name"], match["slice"])
        if name == "all":
            if bounds:
                raise ValueError(f"{part!r} is not allowed: slice each split, as in 'train[:10%]+test[:10%]'")
            pieces += [SplitSlice(each, range(sum(lengths_of(each)))) for each in names]
        elif name in names:
            lengths = lengths_of(name)
            pieces.append(SplitSlice(name, _slice(part, bounds, lengths) if bounds else range(sum(lengths))))
        elif match:
            nearest = difflib.get_close_matches(name, list(names), 1, 0.4)
            hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
            raise ValueError(f"there is no split {name!r}{hint}; the splits are {', '.join(names) or 'none'}")
        else:
            raise _make_error(expression)
    return pieces


def _slice(part: str, bounds: str, lengths: Sequence[int]) -> range:
    total = sum(lengths)
    unit, start, stop = _parse(part, bounds)
    if unit == "shard":
        # TFDS counts an end of 0 from the back, so that `[-1shard]` is the last shard.
        first, last = sum(lengths[: int(start or 0)]), sum(lengths[: int(stop or len(lengths))])
    else:
        limit = 100 if unit == "%" else total
        if max(abs(start or 0), abs(stop or 0)) > limit:
            raise ValueError(f"{part!r} reaches past the split, which has {total} records")
        # The same arithmetic as TFDS's, so that a bound halfway between two records falls the same way.
        first, last = (
            round(bound * total / 100.0) if unit == "%" else int(bound)
            for bound in (start or 0, limit if stop is None else stop)
        )
        first, last = (bound + total if bound < 0 else bound for bound in (first, last))
    if first > last:
        raise ValueError(f"{part!r} starts at record {first}, which is after its end at {last}")
    return range(first, last)


def _parse(part: str, bounds: str) -> tuple[str | None, float | None, float | None]:
    """The unit, which one bound may give for both, and the two bounds."""
    matches = list(filter(None, map(_BOUND.fullmatch, bounds.split(":"))))
    if len(matches) != bounds.count(":") + 1 or bounds == ":":
        raise _make_error(part)
    unit = next(filter(None, (match["unit"] for match in matches)), None)
    try:
        numbers = [(float if unit == "%" else int)(each["number"]) if each[0] else None for each in matches]
        if len(numbers) == 1 and unit == "shard":
            numbers.append((numbers[0] or 0) + 1)
        start, stop = numbers
    except ValueError:
        raise _make_error(part) from None
    return unit, start, stop


def _make_error(text: str) -> ValueError:
    return ValueError(f"{text!r} is not a split; write one as {_EXAMPLES}")
