"""Results on standard output; warnings and errors on standard error."""

from __future__ import annotations

import io
import os
import sys
import threading
from typing import TYPE_CHECKING, Any, TextIO

from tfrecord.base.messages import TURNED, describe_error, plural, printable, some_of
from tfrecord.base.progress import clear_bars

if TYPE_CHECKING:
    from tfrecord.survey import Outcome

CLEAN, DAMAGED, FAILED = 0, 1, 2

_COLOURS = {"ok": 32, "note": 36, "warning": 33, "damaged": 31, "error": 31}


class Console:
    """Keeps the exit status, which is the worst of all that it has been told."""

    def __init__(self, as_json: bool) -> None:
        for name in ("stdout", "stderr"):
            if getattr(sys, name) is None:  # closed by the shell
                setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self.as_json, self.status = as_json, CLEAN
        self.files = self.faulty = self.records = 0
        self._lock = threading.Lock()

    def say(self, text: str, label: str = "") -> None:
        self._write(sys.stdout, label, text)

    def alert(self, label: str, text: str) -> None:
        self.status = max(self.status, {"damaged": DAMAGED, "error": FAILED}.get(label, CLEAN))
        self._write(sys.stderr, label, text)

    def report(self, outcome: Outcome, more_json: dict[str, Any] | None = None) -> None:
        self.status = max(self.status, FAILED if outcome.error else CLEAN if outcome.ok else DAMAGED)
        self.files += 1
        self.faulty += not outcome.ok
        self.records += outcome.report.records
        if self.as_json:
            import json  # late, for the sake of start-up time

            self.say(json.dumps(_as_json(outcome) | (more_json or {})))
        else:
            self._print(outcome)

    def say_total(self) -> None:
        if self.files > 1 and not self.as_json:
            faulty = f", {self.faulty:,} not clean" if self.faulty else ""
            self.say(f"total: {plural(self.records, 'record')} in {plural(self.files, 'file')}{faulty}")

    def _print(self, outcome: Outcome) -> None:
        report = outcome.report
        for damage in report.damage:
            record_id = outcome.id_of(damage) if damage.kind == "bad_image" else None
            self.say(str(damage) if record_id is None else f"{damage} (id {record_id})")
        if report.damage_count > len(report.damage):
            self.say(f"{report.path}: {report.damage_count - len(report.damage):,} more, not listed")
        if numbers := [str(record) for _, record, _ in report.turned]:
            which = (
                f"record {numbers[0]} has" if len(numbers) == 1 else f"records {some_of(numbers, 20)} have"
            )
            self.say(f"{report.path}: {which} {TURNED}", "note")
        if outcome.error:
            error = describe_error(outcome.error)
            self.alert("error", error if report.path in error else f"{report.path}: {error}")
            return
        facts = [
            plural(report.records, "record" if report.ok else "intact record"),
            "" if report.ok else plural(report.damage_count, "problem"),
            "" if report.compression == "none" else report.compression,
            outcome.remark,
        ]
        self.say(f"{report.path}: {', '.join(filter(None, facts))}", "ok" if report.ok else "damaged")

    def _write(self, stream: TextIO, label: str, text: str) -> None:
        with clear_bars(), self._lock:
            stream.write(f"{_paint(label, stream)} {printable(text)}\n" if label else f"{printable(text)}\n")
            stream.flush()


def _paint(label: str, stream: TextIO) -> str:
    plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return f"{label}:" if plain else f"\x1b[{_COLOURS[label]}m{label}:\x1b[0m"


def _as_json(outcome: Outcome) -> dict[str, Any]:
    report, keys = outcome.report, ("kind", "offset", "end", "record", "message")
    return {
        "path": report.path,
        "ok": outcome.ok,
        "records": report.records,
        "compression": report.compression,
        "error": outcome.error and describe_error(outcome.error),
        "damage_count": report.damage_count,
        "damage": [
            {key: getattr(each, key) for key in keys} | {"id": outcome.id_of(each)} for each in report.damage
        ],
        **({"turned": [record for _, record, _ in report.turned]} if report.turned else {}),
    }
