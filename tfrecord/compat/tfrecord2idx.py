"""`tfrecord.tools.tfrecord2idx`: writes text indexes."""

from __future__ import annotations

import argparse
import glob
import os

from tfrecord.base.messages import describe_error
from tfrecord.base.urls import as_path
from tfrecord.cli.console import DAMAGED, FAILED
from tfrecord.errors import DamageError, TFRecordError
from tfrecord.index import entry, files, text
from tfrecord.scan.scanner import ScanOptions
from tfrecord.storage import Path, Storage

__all__ = ["create_index", "create_indices", "main"]


def create_index(tfrecord_file: Path, index_file: Path) -> None:
    """Writes each record's offset and size, in uncompressed bytes. A damaged file gets no index."""
    data, index, storage = as_path(tfrecord_file), as_path(index_file), Storage()
    files.refuse_to_overwrite_data(index, [data], storage)
    with storage.open(data) as file:
        built = entry.index_file(file, ScanOptions(max_damage=1))
    if built.damage:
        raise DamageError(built.damage[0])
    files.write(index, text.encode(built.intact_entries()), storage)


def create_indices(tfrecord_dir: Path) -> None:
    """Writes NAME.tfindex beside each NAME.tfrecord of a folder, or of the folders that a glob matches."""
    folder = os.fsdecode(tfrecord_dir)
    pattern = os.path.join(glob.escape(folder) if os.path.isdir(folder) else folder, "*.tfrecord")
    for data in sorted(glob.glob(pattern)):
        create_index(data, data.removesuffix(".tfrecord") + ".tfindex")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tfrecord.tools.tfrecord2idx", description="Writes text indexes."
    )
    parser.add_argument("data", help="a file, or a folder in which each NAME.tfrecord gets a NAME.tfindex")
    parser.add_argument("index", nargs="?", help="where a file's index goes")
    options = parser.parse_args()
    try:
        if os.path.isdir(options.data):
            create_indices(options.data)
        elif options.index is None:
            parser.error(f"{options.data} is no folder, so name its index too")
        else:
            create_index(options.data, options.index)
    except (OSError, ValueError, TFRecordError) as error:
        parser.exit(DAMAGED if isinstance(error, DamageError) else FAILED, f"{describe_error(error)}\n")
