"""`tfrecord repair`."""

from __future__ import annotations

import errno
from argparse import Namespace
from collections.abc import Iterator

from tfrecord.base.machine import usable_cores
from tfrecord.cli.console import Console
from tfrecord.cli.jobs import Outcome, print_outcome
from tfrecord.inflate.content import content_of
from tfrecord.scan.scanner import Scan, ScanOptions, scan_file
from tfrecord.storage import Storage
from tfrecord.storage.files import File
from tfrecord.storage.streams import MIB
from tfrecord.validation import report_of_scan


def run(options: Namespace, console: Console) -> int:
    storage, source, target = Storage(), options.source, options.target
    if storage.at(target).exists(target):
        raise FileExistsError(
            errno.EEXIST, "It exists, and repair never overwrites; choose another name", target
        )
    console.begin_progress([source])
    with storage.open(source) as file:
        # The bar's first half is the scan, and its second the copy.
        scan = scan_file(
            file,
            ScanOptions(
                verify=True,
                keep_offsets=False,
                threads=usable_cores(),
                on_progress=lambda done: console.advance(source, done // 2),
            ),
        )
        is_foreign = any(damage.kind == "not_tfrecord" for damage in scan.damage)
        if not is_foreign:
            with storage.create(target, durable=True, overwrite=False) as output:
                for offset, piece in _intact_bytes(file, scan):
                    output.write(piece)
                    console.advance(source, file.size * (scan.data_size + offset) // (2 * scan.data_size))
    console.end_progress()
    report = report_of_scan(source, scan)
    outcome = Outcome(report, remark="nothing written" if is_foreign else f"copied to {target}")
    print_outcome(outcome, console)
    return outcome.status


def _intact_bytes(file: File, scan: Scan) -> Iterator[tuple[int, bytes]]:
    content = content_of(file, scan.codec, scan.limits)
    begins = [0, *(damage.end for damage in scan.damage)]
    ends = [*(damage.offset for damage in scan.damage), scan.data_size]
    for begin, end in zip(begins, ends, strict=True):
        for offset in range(begin, end, MIB):
            yield offset, content.read(offset, min(MIB, end - offset))
    if file.has_changed():
        raise OSError(
            errno.EIO, "It changed while it was copied; run again once nothing writes to it", file.path
        )
