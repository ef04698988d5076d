"""A function for each command. Each imports what it needs when it runs, so that start-up stays short."""

from __future__ import annotations

import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from tfrecord.base.messages import plural, some_of
from tfrecord.base.text import decode_text
from tfrecord.base.urls import as_path
from tfrecord.cli.console import DAMAGED, FAILED, Console
from tfrecord.errors import Damage, DamageError
from tfrecord.survey import Outcome, Survey

MAX_NAMED = 20


def validate(options: Namespace, console: Console) -> None:
    from tfrecord.validation import validate_each

    for outcome in validate_each(
        _make_survey(options),
        examples=options.examples,
        images=options.images or (),
        index=options.index,
        expect_records=options.expect_records,
    ):
        console.report(outcome)
    console.say_total()


def index(options: Namespace, console: Console) -> None:
    from tfrecord.index_writing import Settings, index_each, index_set

    survey, output = _make_survey(options), options.output
    settings = Settings(
        options.format,
        options.verify or options.skip_damaged,
        options.skip_damaged,
        options.force,
        lengths=options.lengths,
    )
    if (
        output is not None
        and options.files_from is not None
        and survey.manifest.storage.same_file(output, options.files_from)
    ):
        raise ValueError(f"the index would overwrite {output}, which is an input")
    if output is None or len(survey.manifest.entries) == 1:
        index_each(survey, settings, output, options.index_dir, console.report)
        console.say_total()
        return
    try:
        done = index_set(survey, settings, output, console.report)
    finally:
        console.say_total()
    if not console.as_json:
        console.say(done)


def count(options: Namespace, console: Console) -> None:
    from tfrecord.index_writing import count_each

    survey = _make_survey(options)
    if left_out := survey.manifest.left_out:
        console.alert("note", f"left out as not data: {some_of(left_out, MAX_NAMED)}")
    for outcome in count_each(survey):
        console.report(outcome)
    console.say_total()


def copy(options: Namespace, console: Console) -> None:
    from tfrecord.copying import Copy, Target

    if options.seed is not None and not options.shuffle:
        raise ValueError("--seed is the seed of a shuffle, so add --shuffle")
    excluded = () if options.exclude is None else _read_ids(options.exclude)
    survey = _make_survey(options)
    form = options.shards, options.shard_bytes, options.compression
    plan = Copy(survey, Target(options.output, survey.manifest.storage, *form, options.scheduler), excluded)
    for outcome in plan.scan():
        console.report(outcome)
    if console.status == FAILED:
        raise OSError("nothing was written")
    if console.status == DAMAGED and not options.skip_damaged:
        raise DamageError("nothing was written; --skip-damaged copies the intact records")
    with _unwinding_when_ended():
        name = plan.write((options.seed or 0) if options.shuffle else None)
    facts = [
        f"wrote {plural(plan.records, 'record')}",
        "" if options.exclude is None else f"{plan.excluded:,} excluded",
        plural(console.faulty, "damaged source") if console.faulty else "",
    ]
    console.say(f"{name}: {', '.join(filter(None, facts))}", "ok")


def repair(options: Namespace, console: Console) -> None:
    from tfrecord.copying import Copy, Target

    survey = Survey(options.source)
    if survey.manifest.files != [options.source]:
        raise ValueError("repair takes one file; `tfrecord copy --skip-damaged` takes a set")
    plan = Copy(survey, Target(options.target, survey.manifest.storage))
    (outcome,) = plan.scan(only_faults=False)
    if outcome.error or any(damage.kind == "not_tfrecord" for damage in outcome.report.damage):
        console.report(replace(outcome, remark="nothing written"))
        return
    with _unwinding_when_ended():
        plan.write()
    console.report(replace(outcome, remark=f"copied to {options.target}"))


def inspect(options: Namespace, console: Console) -> None:
    from tfrecord.overview import Inspection, check_page_name, describe

    survey = _make_survey(options)
    if options.html is not None:
        check_page_name(options.html, survey.manifest.storage)
    inspection = Inspection(survey, pictures=options.html is not None)
    for outcome in inspection.__tfrecord__():
        if console.as_json or not outcome.ok:
            console.report(outcome, outcome.product() if console.as_json else None)
    if not (lines := describe(inspection)):
        return
    for line in () if console.as_json else lines:
        console.say(line)
    if options.html is not None:
        inspection.save_html(options.html)


def show(options: Namespace, console: Console) -> None:
    from tfrecord.browsing import describe_record

    record = describe_record(Survey(options.path), options.record or 0, options.offset, options.full)
    for line in _lay_out(record).split("\n"):
        console.say(line)


def cat(options: Namespace, console: Console) -> None:
    import json

    from tfrecord.browsing import describe_records

    for found in describe_records(_make_survey(options), options.keys and set(options.keys), options.limit):
        if isinstance(found, Damage):
            console.alert("damaged", str(found))
        elif isinstance(found, Outcome):
            console.report(found)
        else:
            sys.stdout.write(json.dumps(found, allow_nan=False) + "\n")
    sys.stdout.flush()


def _make_survey(options: Namespace) -> Survey:
    paths = list(options.paths)
    if options.files_from is not None:
        # Spaces around a name are dropped, unless a local file has them in its name.
        lines = filter(str.strip, _read_lines(options.files_from))
        paths += [
            as_path(line if line == line.strip() or os.path.lexists(line) else line.strip()) for line in lines
        ]
    if not paths:
        raise ValueError(f"name some files, as in `tfrecord {options.command} data/`")
    if "-" in paths and (options.command not in ("validate", "cat") or paths.count("-") > 1):
        raise ValueError("only `validate` and `cat` read standard input, and only once")
    return Survey(paths, None, options.threads, options.scheduler, keep_errors=True)


def _read_lines(path: str) -> list[str]:
    """The lines of a list that a user wrote, or of standard input for "-"."""
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        return decode_text(file.read(), path).split("\n")


def _read_ids(path: str) -> Iterator[int]:
    for number, line in enumerate(_read_lines(path), 1):
        if re.fullmatch(r"[0-9]{1,18}", line.strip()):
            yield int(line)
        elif line.strip():
            raise ValueError(
                f"line {number} of {path} is {line[:40]!r}, and not an id; "
                "a line holds a whole number from 0, such as an `id` of `tfrecord validate --json`"
            )


def _lay_out(value: Any, indent: str = "") -> str:
    """JSON with a line for each feature, not for each number. Only what cannot be shown is escaped."""
    import json

    if isinstance(value, dict) and value:
        lines = [f"{indent}  {_lay_out(key)}: {_lay_out(item, indent + '  ')}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    text = json.dumps(value, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf"))
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


@contextmanager
def _unwinding_when_ended() -> Iterator[None]:
    """A scheduler's time limit or a closed terminal then leaves no hidden files either."""
    taken = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    try:
        with suppress(ValueError):  # this is not the main thread
            for each in taken:
                signal.signal(each, lambda number, _: sys.exit(128 + number))
        yield
    finally:
        with suppress(ValueError):
            for each in taken:
                signal.signal(each, signal.SIG_DFL)
