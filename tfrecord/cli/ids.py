"""Counts records through the files of a command, as a `Dataset` of the same paths does."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecord.cli.console import Console
from tfrecord.errors import Damage
from tfrecord.index import SUFFIXES
from tfrecord.scan.scanner import ScanOptions
from tfrecord.shards.paths import is_absent
from tfrecord.storage import Storage
from tfrecord.validation import Report


def is_record(damage: Damage) -> bool:
    """A damaged region has an id, while a missing shard or a wrong index has none."""
    return damage.end > damage.offset and damage.kind != "index_mismatch"


@dataclass
class Ids:
    storage: Storage
    console: Console
    next: int | None = 0  # None once it cannot be known

    def take(self, path: str, report: Report) -> int | None:
        """The id of the file's first record."""
        first, length = self.next, report.records + sum(map(is_record, report.damage))
        if first is None:
            return None
        is_all_listed = len(report.damage) == report.damage_count
        if is_all_listed and (report.ok or is_absent(path + SUFFIXES["binary"], self.storage)):
            self.next = first + length
        elif (indexed := self._indexed_length(path)) is None:
            self.next = None
        elif is_all_listed and indexed != length:
            self.console.alert(
                "warning",
                f"the index of {path} is older than its damage, and has {indexed:,} records where the "
                f"file now has {length:,}, so no ids are given from here on; "
                "run `tfrecord index --skip-damaged` on the file",
            )
            first = self.next = None
        else:
            self.next = first + indexed
        return first

    def _indexed_length(self, path: str) -> int | None:
        from tfrecord.index.discovery import discover_for_one_use

        try:
            return discover_for_one_use(path, self.storage, ScanOptions()).source.file(0, path).records
        except OSError:  # as for a pipe
            return None
