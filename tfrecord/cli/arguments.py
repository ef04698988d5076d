"""The command line's grammar."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NoReturn

from tfrecord import __version__
from tfrecord.base.messages import printable
from tfrecord.base.urls import as_path, redacted

STATUS = "exit status: 0 clean, 1 damage found, 2 wrong use or an I/O failure"


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(redacted(message)))  # the message may quote a file name


def _number(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"{text!r} is not a whole number of at least {minimum}")
        return int(text)

    return parse


def _parse_size(text: str) -> int:
    """As with `split` and `dd`, M and MiB are powers of 1024, and MB is one of 1000."""
    if found := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])(I?B|I)?|B)?", text.strip().upper()):
        unit: int = (1000 if found[3] == "B" else 1024) ** " KMGT".index(found[2] or " ")
        if size := round(float(found[1]) * unit):
            return size
    raise ArgumentTypeError(f"{text!r} is not a size, such as 256MiB, 256M, 1.5GB or 1000000")


def _make_epilog(*examples: str) -> str:
    return "".join(["examples:\n", *(f"  tfrecord {example}\n" for example in examples), "\n", STATUS])


def _option(group: Any, usage: str, summary: str, parse: Callable[[str], object] = str, **more: Any) -> None:
    """`usage` is as the help shows it: a flag, and the name of its value or its choices, if it takes one."""
    flag, _, value = usage.partition(" ")
    form: dict[str, Any] = {"metavar": value, "type": parse} if value else {"action": "store_true"}
    if value.startswith("{"):
        form = {"choices": tuple(value.strip("{}").split(","))}
    group.add_argument(flag, help=summary, **form, **more)


def parser() -> ArgumentParser:
    root = Parser(
        prog="tfrecord",
        description="Index, validate, repair, copy and look inside TFRecord files: plain, gzip or zlib.",
        epilog=_make_epilog("validate data/", "inspect 'data/train-*'"),
        formatter_class=RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=f"tfrecord-gpu {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *examples: str) -> ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=_make_epilog(*examples),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,  # a flag added later must not break a script
        )

    def with_paths(name: str, summary: str, *examples: str) -> ArgumentParser:
        sub = command(name, summary, *examples)
        sub.add_argument(
            "paths", nargs="*", type=as_path, metavar="PATHS", help="files, URLs, globs, folders or name@N"
        )
        sub.set_defaults(files_from=None, threads=None, json=False, scheduler=None)
        return sub

    def over_files(name: str, summary: str, *examples: str, cluster: bool = False) -> ArgumentParser:
        sub = with_paths(name, summary, *examples)
        _option(sub, "--files-from FILE", "more paths, one a line (- is standard input)")
        _option(sub, "-j N", "threads (default: the cores)", _number(1), dest="threads")
        _option(sub, "--json", "print a line of JSON for each file")
        if cluster:
            _option(sub, "--scheduler ADDRESS", "spread the files over this Dask cluster")
        return sub

    index = over_files(
        "index",
        "write an offset index for each file, or one for the set",
        "index data/",
        "index 'data/train-*' -o data/train.tfidx",
        "index train.tfrecord --format dali --skip-damaged",
        cluster=True,
    )
    where = index.add_mutually_exclusive_group()
    _option(where, "-o FILE", "one index for all the files", as_path, dest="output")
    _option(where, "--index-dir DIR", "write the indexes here, not beside the data", as_path)
    _option(index, "--format {binary,dali}", "DATA.tfidx (default), or DATA.idx text", default="binary")
    _option(index, "--verify", "check the data CRCs too")
    _option(index, "--skip-damaged", "index around damage; implies --verify")
    _option(index, "--force", "rebuild an index that is current")
    _option(index, "--lengths", "also store the lengths that pack and windows need, beside the index")

    validate = over_files(
        "validate",
        "check both CRCs of every record, and report all damage",
        "validate data/ --expect-records 1281167",
        "validate train.tfrecord --index train.idx",
        "validate data/ --images image/encoded",
        "validate - < train.tfrecord.gz",
        cluster=True,
    )
    _option(validate, "--index FILE", "check this index, or folder of them, as well", as_path)
    _option(validate, "--examples", "check that the payloads are Examples")
    _option(validate, "--images KEY", "decode this key's images; may be given again", action="append")
    _option(validate, "--expect-records N", "the total there should be", _number(0))

    repair = command(
        "repair", "copy the intact records to a new plain file", "repair bad.tfrecord good.tfrecord"
    )
    repair.add_argument("source", type=as_path, metavar="SRC", help="never changed")
    repair.add_argument("target", type=as_path, metavar="DST", help="must not exist")

    copy = with_paths(
        "copy",
        "copy the records to new files: reshard, shuffle, compress or leave some out",
        "copy data/ -o clean/train --shards 64 --shuffle",
        "copy data/ -o clean/train --shard-bytes 256MiB --shuffle --scheduler tcp://head:8786",
        "copy train.tfrecord -o clean.tfrecord --exclude bad.txt",
    )
    _option(copy, "-o DST", "must not exist", as_path, dest="output", required=True)
    cut = copy.add_mutually_exclusive_group()
    _option(cut, "--shards N", "write DST-00000-of-0000N and so on", _number(1))
    _option(cut, "--shard-bytes SIZE", "shards of at most this, uncompressed, such as 256MiB", _parse_size)
    _option(copy, "--shuffle", "in a uniformly random order")
    _option(copy, "--seed N", "of the shuffle (default: 0)", _number(0))
    _option(copy, "--compression {gzip,zlib}", "of the copy (default: gzip for a .gz name)")
    _option(copy, "--exclude FILE", "ids to leave out, one a line (- is standard input)")
    _option(copy, "--skip-damaged", "copy the intact records of damaged files")
    _option(copy, "--scheduler ADDRESS", "do the work on this Dask cluster")

    over_files("count", "count the records, checking length CRCs only", "count train@1024")
    inspect = over_files(
        "inspect",
        "describe the features and their values, and print a dict that reads them",
        "inspect data/",
        "inspect data/ --html data.html",
    )
    _option(inspect, "--html FILE", "also write a page with histograms and sample images", as_path)

    show = command(
        "show",
        "print one record as JSON",
        "show train.tfrecord --record 7",
        "show data/ --record -1",
        "show train.tfrecord --offset 90210",
    )
    show.add_argument("path", type=as_path, metavar="PATH", help="a file, a URL, a glob, a folder or name@N")
    which = show.add_mutually_exclusive_group()
    _option(which, "--record N", "its number, from 0 (the default); -1 is the last", int)
    _option(which, "--offset N", "any byte of it, as in an error message", _number(0))
    _option(show, "--full", "do not shorten long values")

    cat = with_paths(
        "cat",
        "print a line of JSON for each record",
        "cat data/ -n 5 --keys label",
        "cat - < train.tfrecord.gz",
    )
    _option(cat, "-n N", "stop after so many records", _number(0), dest="limit")
    _option(cat, "--keys A,B", "only these keys", lambda text: text.split(","), action="extend")
    return root
