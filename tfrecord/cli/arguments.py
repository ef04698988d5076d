"""The command line's grammar."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import NoReturn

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
        sub.add_argument("--files-from", metavar="FILE", help="more paths, one a line (- is standard input)")
        sub.add_argument(
            "-j", type=_number(1), dest="threads", metavar="N", help="threads (default: the cores)"
        )
        sub.add_argument("--json", action="store_true", help="print a line of JSON for each file")
        if cluster:
            sub.add_argument("--scheduler", metavar="ADDRESS", help="spread the files over this Dask cluster")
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
    where.add_argument("-o", dest="output", type=as_path, metavar="FILE", help="one index for all the files")
    where.add_argument(
        "--index-dir", type=as_path, metavar="DIR", help="write the indexes here, not beside the data"
    )
    index.add_argument(
        "--format",
        choices=("binary", "dali"),
        default="binary",
        help="DATA.tfidx (default), or DATA.idx text",
    )
    index.add_argument("--verify", action="store_true", help="check the data CRCs too")
    index.add_argument("--skip-damaged", action="store_true", help="index around damage; implies --verify")
    index.add_argument("--force", action="store_true", help="rebuild an index that is current")
    index.add_argument(
        "--lengths",
        action="store_true",
        help="also store the lengths that pack and windows need, beside the index",
    )

    validate = over_files(
        "validate",
        "check both CRCs of every record, and report all damage",
        "validate data/ --expect-records 1281167",
        "validate train.tfrecord --index train.idx",
        "validate data/ --images image/encoded",
        "validate - < train.tfrecord.gz",
        cluster=True,
    )
    validate.add_argument(
        "--index", type=as_path, metavar="FILE", help="check this index, or folder of them, as well"
    )
    validate.add_argument("--examples", action="store_true", help="check that the payloads are Examples")
    validate.add_argument(
        "--images", action="append", metavar="KEY", help="decode this key's images; may be given again"
    )
    validate.add_argument("--expect-records", type=_number(0), metavar="N", help="the total there should be")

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
    copy.add_argument("-o", dest="output", type=as_path, metavar="DST", required=True, help="must not exist")
    cut = copy.add_mutually_exclusive_group()
    cut.add_argument("--shards", type=_number(1), metavar="N", help="write DST-00000-of-0000N and so on")
    cut.add_argument(
        "--shard-bytes",
        type=_parse_size,
        metavar="SIZE",
        help="shards of at most this, uncompressed, such as 256MiB",
    )
    copy.add_argument("--shuffle", action="store_true", help="in a uniformly random order")
    copy.add_argument("--seed", type=_number(0), metavar="N", help="of the shuffle (default: 0)")
    copy.add_argument(
        "--compression",
        choices=("gzip", "zlib"),
        help="of the copy (default: gzip for a .gz name)",
    )
    copy.add_argument("--exclude", metavar="FILE", help="ids to leave out, one a line (- is standard input)")
    copy.add_argument("--skip-damaged", action="store_true", help="copy the intact records of damaged files")
    copy.add_argument("--scheduler", metavar="ADDRESS", help="do the work on this Dask cluster")

    over_files("count", "count the records, checking length CRCs only", "count train@1024")
    inspect = over_files(
        "inspect",
        "describe the features and their values, and print a dict that reads them",
        "inspect data/",
        "inspect data/ --html data.html",
    )
    inspect.add_argument(
        "--html", type=as_path, metavar="FILE", help="also write a page with histograms and sample images"
    )

    show = command(
        "show",
        "print one record as JSON",
        "show train.tfrecord --record 7",
        "show data/ --record -1",
        "show train.tfrecord --offset 90210",
    )
    show.add_argument("path", type=as_path, metavar="PATH", help="a file, a URL, a glob, a folder or name@N")
    which = show.add_mutually_exclusive_group()
    which.add_argument(
        "--record", type=int, metavar="N", help="its number, from 0 (the default); -1 is the last"
    )
    which.add_argument(
        "--offset", type=_number(0), metavar="N", help="any byte of it, as in an error message"
    )
    show.add_argument("--full", action="store_true", help="do not shorten long values")

    cat = with_paths(
        "cat",
        "print a line of JSON for each record",
        "cat data/ -n 5 --keys label",
        "cat - < train.tfrecord.gz",
    )
    cat.add_argument("-n", type=_number(0), dest="limit", metavar="N", help="stop after so many records")
    cat.add_argument(
        "--keys", type=lambda text: text.split(","), action="extend", metavar="A,B", help="only these keys"
    )
    return root
