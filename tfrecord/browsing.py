"""Records as JSON values, for people and for tools: one by its number, or all in turn."""

from __future__ import annotations

import base64
import math
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import place, plural, warn
from tfrecord.base.progress import Progress
from tfrecord.errors import Damage
from tfrecord.format.framing import FRAMING_SIZE
from tfrecord.inspection.payloads import image_format, parse
from tfrecord.read.one_file import OneFile
from tfrecord.scan.forward import Chunk, read_forward, read_pipe
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.manifest import describe_missing
from tfrecord.storage import Storage
from tfrecord.survey import Outcome, Survey, is_record
from tfrecord.validation import open_pipe

MAX_VALUES = 16
MAX_CHARACTERS = 200


def describe_record(survey: Survey, number: int, offset: int | None, full: bool) -> dict[str, Any]:
    """The record that holds the byte at `offset`, or else that of this number, where -1 is the last."""
    manifest, name = survey.manifest, survey.paths[0]
    manifest.require_all_shards()
    if offset is not None and len(manifest.files) > 1:
        raise ValueError(f"{name} has {len(manifest.files):,} files; name the one that the offset is in")
    passed = 0  # records, from the end that is counted from
    with Progress(manifest.files) as progress:
        for path in reversed(manifest.files) if number < 0 else manifest.files:
            scanning = ScanOptions(threads=usable_cores(), on_progress=progress.within(path))
            with closing(OneFile(path, manifest.storage, scanning)) as file:
                index = file.index
                if offset is None:
                    record = index.records + passed + number if number < 0 else number - passed
                elif offset < index.data_size:
                    record = bisect_right(index.boundaries, offset) - 1
                else:
                    raise ValueError(
                        f"{path} holds {index.data_size} bytes of records, so none is at offset {offset}"
                    )
                if 0 <= record < index.records:
                    shown = _as_json(record, index.boundaries[record], file.payload(record), full)
                    return shown if path == name else {"path": path, **shown}
            progress.advance(path)
            passed += index.records
    raise ValueError(f"{name} has {plural(passed, 'record')}, so none is number {number}")


def describe_records(
    survey: Survey, keys: Collection[str] | None, limit: int | None
) -> Iterator[dict[str, Any] | Damage | Outcome]:
    """The intact records in full, with the damage and the failed files between them."""
    unseen, described, has_warned = set(keys or ()), 0, False
    for found in _read_set(survey) if limit != 0 else ():
        if isinstance(found, Damage | Outcome):
            yield found
            continue
        path, first_id, chunk = found
        for number, offset, payload in islice(chunk.records(), None if limit is None else limit - described):
            shown = _as_json(number, offset, bytes(payload), True, keys)
            if shown["features"] is None and not has_warned:
                has_warned = True
                warn(
                    f"{place(path, number, offset)} is no Example, or has a key that is not UTF-8; "
                    "such records have a `payload` and no `features`"
                )
            unseen.difference_update(shown["features"] or (), shown.get("feature_lists", ()))
            record_id = None if first_id is None else first_id + number
            yield shown if survey.paths == [path] else {"id": record_id, "path": path, **shown}
            described += 1
        if described == limit:
            break
    if unseen and described:
        missed = ", ".join(map(repr, sorted(unseen)))
        warn(f"no record that was printed has {missed}; `tfrecord inspect` lists the keys")


def _read_set(survey: Survey) -> Iterator[tuple[str, int | None, Chunk] | Damage | Outcome]:
    """Each chunk comes with its file, and the id of that file's first record."""
    manifest, first_id = survey.manifest, survey.next_id
    for path, is_missing, error in manifest.entries:
        if is_missing:
            yield describe_missing(path)
            continue
        length, is_sound = 0, True
        try:
            if error:
                raise error
            for found in _read_file(path, manifest.storage):
                if isinstance(found, Damage):
                    length, is_sound = length + is_record(found), False
                    yield found
                else:
                    length += found.count
                    yield path, first_id, found
        except (OSError, ValueError) as failure:
            first_id = None
            outcome = survey.report_failure(path, failure)
            yield outcome if outcome.error else outcome.report.damage[0]
            continue
        if is_sound and (shortfall := manifest.check_length(path, length)):
            yield shortfall
        first_id = None if first_id is None else first_id + length


def _read_file(path: str, storage: Storage) -> Iterator[Chunk | Damage]:
    if pipe := open_pipe(path):
        with pipe:
            yield from read_pipe(path, pipe.fileno())
    else:
        with storage.open(path) as file:
            yield from read_forward(file)


def _as_json(
    record: int, offset: int, payload: bytes, full: bool, keys: Collection[str] | None = None
) -> dict[str, Any]:
    def wanted(stored: Any) -> Iterator[tuple[str, Any]]:
        return ((key, stored[key]) for key in sorted(stored) if keys is None or key in keys)

    shown: dict[str, Any] = {"record": record, "offset": offset, "size": len(payload) + FRAMING_SIZE}
    example = parse(payload)
    if example is None:
        return shown | {"features": None, "payload": _show_string(payload, full)}
    shown["features"] = {key: _show_feature(value, full) for key, value in wanted(example.context.feature)}
    for key, steps in wanted(example.feature_lists.feature_list):
        listed = _shorten(steps.feature, full, lambda step: _show_feature(step, full))
        shown.setdefault("feature_lists", {})[key] = listed
    return shown


def _show_feature(feature: Any, full: bool) -> list[Any] | None:
    kind = feature.WhichOneof("kind")
    show = {
        "int64_list": int,
        "float_list": _show_float,
        "bytes_list": lambda value: _show_string(value, full),
    }
    return _shorten(getattr(feature, kind).value, full, show[kind]) if kind else None


def _shorten(values: Any, full: bool, show: Any) -> list[Any]:
    shown = [show(value) for value in (values if full else values[:MAX_VALUES])]
    return shown if len(shown) == len(values) else [*shown, f"... {len(values) - len(shown)} more"]


def _show_float(value: float) -> float | str:
    """The shortest digits that give this float32. JSON has no numbers for infinity and NaN."""
    return float(str(np.float32(value))) if math.isfinite(value) else str(value)


def _show_string(value: bytes, full: bool) -> str | dict[str, str]:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        if full:
            return {"base64": base64.b64encode(value).decode()}
        return f"<{image_format(value) or 'binary'}, {plural(len(value), 'byte')}>"
    if full or len(text) <= MAX_CHARACTERS:
        return text
    return f"{text[:MAX_CHARACTERS]}... ({plural(len(value), 'byte')})"
