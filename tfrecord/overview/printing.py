"""What `inspect` has found, as text for a terminal and as JSON."""

from __future__ import annotations

import unicodedata
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tfrecord.base.messages import printable
from tfrecord.inspection.sample import Half, Sample
from tfrecord.inspection.seen import Seen
from tfrecord.overview.findings import Findings, Key, plain_number, shorten, span_text

COMMONEST_IN_TEXT, COMMONEST_IN_JSON = 3, 10
MAX_CHARACTERS = 24  # of one value in the table


def as_json(sample: Sample, amounts: Counter[str], split: str | None) -> dict[str, Any]:
    def layout(seen: Seen) -> dict[str, Any]:
        return {
            "kinds": sorted(seen.kinds),
            "lengths": seen.lengths.bounds or None,
            "steps": seen.steps.bounds or None,
            "images": [name for name in ("JPEG", "PNG") if seen.strings.contents[name]],
            "share": seen.records / sample.examples,
        }

    def keys_of(half: Half) -> list[tuple[str, Seen]]:
        return [] if sample.payload == "other" else sorted(half.keys.items())

    halves = {"features": keys_of(sample.context), "feature_lists": keys_of(sample.feature_lists)}
    return {
        "bytes": amounts["stored"],
        "uncompressed_bytes": amounts["data"],
        "sampled": sample.payloads.total(),
        "payload": sample.payload,
        **{name: {key: layout(seen) for key, seen in keys} for name, keys in halves.items()},
        "events": sample.has_events,
        "split": split,
        "statistics": {
            name: {key: _list_statistics(seen) for key, seen in keys} for name, keys in halves.items()
        },
    }


def _list_statistics(seen: Seen) -> dict[str, Any]:
    numbers, strings = seen.numbers.summary(), seen.strings
    commonest: list[tuple[Any, int]] = [
        (plain_number(value), count) for value, count in numbers.commonest(COMMONEST_IN_JSON)
    ]
    for word, count in seen.words.commonest(COMMONEST_IN_JSON) if strings.are_words else ():
        commonest.append((word.decode() if strings.are_text else {"base64": b64encode(word).decode()}, count))
    return {
        "range": list(map(plain_number, numbers.bounds)) or None,
        "nans": numbers.nans,
        "commonest": commonest,
        "contents": dict(sorted(strings.contents.items())),
        "non_images": strings.non_images,
    }


def as_text(findings: Findings) -> Iterator[str]:
    yield from findings.summary()
    if findings.sample.payload is None:
        return
    keys = findings.keys()
    yield from _lay_out(
        ("key", "kind", "values", "in records", ""),
        [(key.name, key.kind, str(key.seen.lengths), key.share, ", ".join(key.remarks)) for key in keys],
    )
    rows = list(map(_list_values, keys))
    yield from _lay_out(("key", "range", "NaN", "commonest"), [row for row in rows if any(row[1:])])
    if cautions := [f"{key.name!r}: {caution}" for key in keys for caution in key.cautions]:
        yield from ["", *cautions]
    yield from ["", *findings.source()]


def _list_values(key: Key) -> tuple[str, ...]:
    numbers, commonest = key.seen.numbers.summary(), key.commonest(COMMONEST_IN_TEXT)
    listed = ", ".join(f"{shorten(value, MAX_CHARACTERS)} ({times})" for value, times, _ in commonest)
    return key.name, span_text(numbers.bounds), f"{numbers.nans:,}" if numbers.nans else "", listed


def _lay_out(head: tuple[str, ...], rows: list[Any]) -> Iterator[str]:
    if rows:
        columns = [
            list(map(printable, column)) for column in zip(head, *rows, strict=True) if any(column[1:])
        ]
        widths = [max(map(_width, column)) for column in columns]
        yield ""
        for row in zip(*columns, strict=True):
            cells = (text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True))
            yield "  ".join(cells).rstrip()


def _width(text: str) -> int:
    """In a terminal, a Chinese character takes two cells, and a combining accent none."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(char) in ("W", "F")) for char in spacing)
