"""When an index and its data file disagree, a fresh scan of the data says which of them is at fault."""

from __future__ import annotations

import shlex
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace

from tfrecord.errors import Damage
from tfrecord.index.entry import FileIndex, index_file
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.side_files import INDEX_SUFFIXES
from tfrecord.storage.files import File

Rescan = Callable[[File], FileIndex]  # scans a data file afresh, with both CRCs checked

BAD_SEEK_POINTS = "has seek points that are damaged, or are those of another file"
INDEX_AT_FAULT = "the index is at fault"
IF_CUT = "Fetch the file again or, if that was meant, index it anew"


def mismatch(data: str, index: str, problem: str, offset: int = 0, end: int = 0, record: int = 0) -> Damage:
    """The index is at fault. `problem` goes on from its name."""
    words = ["tfrecord index --force", "DATA" if data == index else shlex.quote(data)]
    words += ["--format dali"] if index.endswith(INDEX_SUFFIXES["dali"]) else []
    beside = index in (data + suffix for suffix in INDEX_SUFFIXES.values())
    cure = (
        f"`{' '.join(words)}`"
        if beside
        else f"`{' '.join(words)} -o {shlex.quote(index)}` (for a set, name all its files)"
    )
    message = f"{INDEX_AT_FAULT}: {index} {problem}. Rebuild it with {cure}"
    return Damage(data, "index_mismatch", offset, end, record, message)


def compare(indexed: FileIndex, index_path: str, actual: FileIndex) -> Damage | None:
    """Checks every entry of a binary index against a scan."""
    same_size = indexed.stored_size == actual.stored_size
    if same_size and _same_records(indexed, actual):
        return None
    record = _first_difference(indexed.boundaries, actual.boundaries)
    record = min(max(record - 1, 0), actual.records)
    where = (actual.boundaries[record], actual.data_size, record)
    sizes = f"{indexed.records} records in {indexed.stored_size} bytes"
    now = f"{actual.records} in {actual.stored_size}"
    same_start = indexed.signature >> 32 == actual.signature >> 32
    new_damage = _new_damage(indexed, actual)

    if new_damage and (same_start or new_damage[0].offset == 0):
        first = new_damage[0]
        message = f"the data file is at fault: it has changed since {index_path} was built"
        return replace(first, kind="index_mismatch", message=f"{message} ({first.kind}): {first.message}")
    if actual.data_size < indexed.data_size and record == actual.records and (same_start or not record):
        message = f"the data file is at fault: {index_path} describes {sizes}, and it is cut to {now}"
        return Damage(actual.path, "index_mismatch", *where, f"{message}. {IF_CUT}")
    if record == indexed.records < actual.records and same_start:
        problem = f"is stale: it describes {sizes}, and records were appended since ({now})"
    elif same_size and indexed.damage and not actual.damage:
        problem = "marks damage that is no longer there"
    elif same_size:
        problem = "describes another file, or another version of this one, of the same size"
    else:
        problem = f"describes another file, or another version of this one: {sizes}, not {now}"
    return mismatch(actual.path, index_path, problem, *where)


def unmoved_part(indexed: FileIndex, actual: FileIndex) -> int:
    """Up to which offset a compressed file that has changed is surely as it was: its first members' ends."""
    if actual.first_failed_member is None or indexed.signature >> 32 != actual.signature >> 32:
        return 0
    same = _first_difference(indexed.boundaries, actual.boundaries)
    return min(actual.first_failed_member, actual.boundaries[max(same - 1, 0)])


def _new_damage(indexed: FileIndex, actual: FileIndex) -> list[Damage]:
    marked = {(damage.offset, damage.end) for damage in indexed.damage}
    return [damage for damage in actual.damage if (damage.offset, damage.end) not in marked]


def _same_records(indexed: FileIndex, actual: FileIndex) -> bool:
    if (indexed.codec, indexed.data_size) != (actual.codec, actual.data_size):
        return False
    new_damage = _new_damage(indexed, actual)
    if any(each.kind == "compression" and each.offset < actual.data_size for each in new_damage):
        return False  # whole records may have gone with it
    if new_damage and all(each.offset == each.end for each in new_damage):
        return False  # the content has changed though every record is sound, so one may be another's copy
    if not actual.damage:
        same = indexed.fingerprint == actual.fingerprint and indexed.signature == actual.signature
        same_payloads = indexed.crcs is None or indexed.crcs == actual.crcs
        return same and same_payloads and not indexed.damage and indexed.boundaries == actual.boundaries
    # Damage changes the fingerprint, so go by the records that are left.
    for run in filter(None, actual.intact_runs()):
        boundaries = actual.boundaries[run.start : run.stop + 1]
        at = bisect_left(indexed.boundaries, boundaries[0])
        if indexed.boundaries[at : at + len(boundaries)] != boundaries:
            return False
    first, last, differences = actual.damage[0], actual.damage[-1], indexed.signature ^ actual.signature
    first_differs = differences >> 32 and first.offset > 0
    last_differs = differences & 0xFFFFFFFF and last.end < actual.data_size
    return not first_differs and not last_differs


def _first_difference(first: memoryview, second: memoryview) -> int:
    shared, step = min(len(first), len(second)), 4096
    begin = next(
        (at for at in range(0, shared, step) if first[at : at + step] != second[at : at + step]), shared
    )
    return next((at for at in range(begin, shared) if first[at] != second[at]), shared)


def diagnose_entry(index_path: str, record: int, offset: int, size: int, actual: FileIndex) -> Damage | None:
    """Why an entry does not lead to a record of its size, or None if it does."""
    at = bisect_left(actual.boundaries, offset)
    region = _damage_at(actual, offset)
    if (
        region is None
        and at < actual.records
        and tuple(actual.boundaries[at : at + 2]) == (offset, offset + size)
    ):
        return None
    if region:
        return region
    if offset == actual.data_size:
        message = (
            f"the data file is at fault: it ends just where {index_path} has entry {record}, so it is cut"
        )
        return Damage(actual.path, "index_mismatch", offset, offset, record, f"{message}. {IF_CUT}")

    if offset + size > actual.data_size:
        found = f"the data ends at {actual.data_size} (if it was cut, fetch it again)"
    elif at < actual.records and actual.boundaries[at] == offset:
        found = f"the record there has {actual.boundaries[at + 1] - offset}"
    else:
        found = "no record starts there"
    problem = f"gives entry {record} {size} bytes at offset {offset}, but {found}"
    return mismatch(actual.path, index_path, problem, offset, actual.data_size, record)


def _damage_at(actual: FileIndex, offset: int) -> Damage | None:
    at = bisect_right(actual.damage, offset, key=lambda damage: damage.offset) - 1
    return actual.damage[at] if at >= 0 and offset < actual.damage[at].end else None


class Rescans:
    """Scans data files afresh, and remembers the last few, since one fault often fails many records."""

    KEPT = 8

    def __init__(self) -> None:
        self._scans: dict[tuple[str, int], FileIndex] = {}

    def __call__(self, file: File) -> FileIndex:
        key = file.path, file.stamp
        if (actual := self._scans.get(key)) is None:
            actual = index_file(file, ScanOptions(verify=True))
            self._scans = dict([*self._scans.items(), (key, actual)][-self.KEPT :])
        return actual
