"""Says in words why a record did not fit a column."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from tfrecord import _native
from tfrecord.base.buffers import Buffer
from tfrecord.base.messages import some_of
from tfrecord.format.records import Code
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS, Column, Content, Rule

KINDS = ("no kind", "bytes_list", "float_list", "int64_list")
_KIND_OF = dict.fromkeys(Content, 1) | {Content.FLOATS: 2, Content.INTEGERS: 3}
_READERS = (
    "",
    "Bytes, Text, Hash, Lookup, Raw or Tensor, or a List of one",
    "a float dtype",
    "an integer dtype",
)
_MAX_KEYS = 50


def explain(code: Code, column: Column, payload: Buffer) -> str:
    stored = _native.describe(payload, column.section)
    subject = column.subject
    if code == Code.WRONG_HALF:
        return _wrong_half(column, payload)
    if code == Code.OUT_OF_RANGE:
        return f"{subject} has a value that does not fit {column.dtype}; read it with a wider dtype"
    for step, (kind, runs) in enumerate(stored.get(column.key.encode(), [])):
        where = f"step {step} of {subject}" if column.sequence else subject
        if code == Code.MISSING and kind == 0:
            return f"{where} has no value; give the spec a default. {_keys(stored)}"
        if code == Code.WRONG_KIND and kind not in (0, _KIND_OF[column.content]):
            wanted = KINDS[_KIND_OF[column.content]]
            return f"{where} is stored as {KINDS[kind]}, not {wanted}; read it with {_READERS[kind]}"
        if code == Code.WRONG_COUNT and kind != 0 and (found := _miscount(column, runs)):
            return f"{where} has {found}, but the spec needs {_needs(column)}; see `tfrecord inspect`"
        if code == Code.WRONG_SIZE and (odd := [run for run in runs if len(run) != column.parameter]):
            return (
                f"{where} has a string of {len(odd[0])} bytes, but the spec needs {column.parameter} in each"
            )

    similar = nearest_key(column.key, _names(stored))
    cure = f"did you mean {similar!r}?" if similar else "fix the key, or give the spec a default"
    return f"{subject} is missing ({cure}). {_keys(stored)}"


def nearest_key(key: str, stored: Iterable[str], min_similarity: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(key, list(stored), 1, min_similarity)), None)


def _wrong_half(column: Column, payload: Buffer) -> str:
    features = _native.describe(payload, CONTEXT if column.sequence else FEATURE_LISTS)[column.key.encode()]
    kind = max((kind for kind, _ in features), default=0)
    spec = ("...", "List(Bytes())", "VarLen('float32')", "VarLen('int64')")[kind]
    if column.sequence:
        return f"{column.key!r} is no feature list; read it without Sequence, as with {spec}"
    return f"{column.key!r} is a feature list, so read it with Sequence, as in Sequence({spec})"


def _names(stored: dict[bytes, list[tuple[int, list[bytes]]]]) -> list[str]:
    return sorted(key.decode(errors="replace") for key in stored)


def _keys(stored: dict[bytes, list[tuple[int, list[bytes]]]]) -> str:
    names = [repr(name[:100]) for name in _names(stored)]
    return f"The record has {some_of(names, _MAX_KEYS) or 'no keys'}"


def _miscount(column: Column, runs: list[bytes]) -> str | None:
    if column.content == Content.RAW and len(runs) != 1:
        return f"{len(runs)} strings"
    if column.content in (Content.STRINGS, Content.HASHES, Content.ITEMS):
        count = len(runs)
    elif column.content == Content.INTEGERS:
        count = sum(len(run.translate(None, bytes(range(128, 256)))) for run in runs)
    else:
        count = sum(map(len, runs)) // (4 if column.content == Content.FLOATS else 1)
    fits = {
        Rule.EXACTLY: count == column.count,
        Rule.MULTIPLE: count % column.count == 0,
        Rule.AT_LEAST: count >= column.count,
        Rule.UP_TO: True,
    }[column.rule]
    unit = "byte" if column.content == Content.RAW else "value"
    return None if fits else f"{count} {unit}{'' if count == 1 else 's'}"


def _needs(column: Column) -> str:
    amount = f"{('exactly', 'a multiple of', 'at least')[column.rule]} {column.count}"
    if column.content == Content.RAW:
        return f"one string of {amount} bytes"
    return amount + (" (or give it a pad)" if column.rule == Rule.AT_LEAST else "")
