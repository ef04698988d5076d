"""`tfrecord show`."""

from __future__ import annotations

import json
from argparse import Namespace
from bisect import bisect_right
from contextlib import closing
from typing import Any

from tfrecord.base.machine import usable_cores
from tfrecord.base.urls import without_secrets
from tfrecord.cli.console import CLEAN, Console, plural
from tfrecord.cli.record_json import as_json
from tfrecord.index.entry import FileIndex
from tfrecord.read.one_file import OneFile
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.paths import listing_of
from tfrecord.storage import Storage


def run(options: Namespace, console: Console) -> int:
    storage, name, wanted = Storage(), options.path, options.record or 0
    listing = listing_of(name, storage)
    for warning in listing.warnings():
        console.alert("warning", warning)
    if options.offset is not None and len(listing.files) > 1:
        raise ValueError(f"{name} has {len(listing.files):,} files; name the one that the offset is in")

    console.begin_progress(listing.files)
    passed = 0  # records, from the end that is counted from
    for path in reversed(listing.files) if wanted < 0 else listing.files:
        scanning = ScanOptions(threads=usable_cores(), on_progress=console.progress_of(path))
        with closing(OneFile(path, storage, scanning)) as file:
            index = file.index
            if options.offset is not None:
                record = _record_at(index, options.offset)
            else:
                record = index.records + passed + wanted if wanted < 0 else wanted - passed
            if 0 <= record < index.records:
                console.end_progress()
                shown = as_json(record, index.boundaries[record], file.payload(record), options.full)
                console.say_lines(
                    _layout(shown if path == name else {"path": without_secrets(path), **shown})
                )
                return CLEAN
        console.advance(path)
        passed += index.records
    raise ValueError(f"{name} has {plural(passed, 'record')}, so none is number {wanted}")


def _record_at(index: FileIndex, offset: int) -> int:
    if offset >= index.data_size:
        raise ValueError(
            f"{index.path} holds {index.data_size} bytes of records, so none is at offset {offset}"
        )
    return bisect_right(index.boundaries, offset) - 1


def _layout(value: Any, indent: str = "") -> str:
    """JSON with a line for each feature, not for each number."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    lines = [f"{indent}  {json.dumps(key)}: {_layout(item, indent + '  ')}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
