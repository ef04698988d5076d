"""The files that `copy` writes, and what is wrong with their name."""

from __future__ import annotations

import errno
import os
import re
from argparse import Namespace
from fnmatch import fnmatchcase

from tfrecord.cli.survey import Survey
from tfrecord.shards.paths import look_up_each
from tfrecord.write.mistakes import about_older_set
from tfrecord.write.output import shard_paths


def target_paths(options: Namespace, survey: Survey) -> list[str]:
    target, storage = options.output, survey.storage
    if target in ("", "-"):
        raise ValueError("-o takes the name of a file; copy does not write to standard output")
    if target.endswith("/") or storage.at(target).is_folder(target):
        raise ValueError(
            f"{target} is a folder; name the files in it, as in -o {os.path.join(target, 'train')}"
        )
    if sharded := re.fullmatch(r"(.+)@(\d{1,7})(?!\d)([^/]*)", target):
        raise ValueError(f"for shards, write -o {sharded[1]}{sharded[3]} --shards {sharded[2]}")
    paths = [target] if options.shards is None else shard_paths(target, options.shards)
    for path, exists in zip(paths, look_up_each(storage.at(target).exists, paths), strict=True):
        if exists:
            raise FileExistsError(
                errno.EEXIST, "It exists, and copy never overwrites; choose another name", path
            )

    if target.endswith(".gz") and options.compression == "none":
        survey.console.alert(
            "warning", f"{target} will not be compressed; add --compression gzip, or rename it"
        )
    if options.shards and (message := about_older_set(target, options.shards, storage)):
        survey.console.alert("warning", message)
    written = storage.absolute(paths[0])
    for source in options.paths:
        pattern = storage.absolute(source).rstrip("/")
        is_alike = "**" in pattern or pattern.count("/") == written.count("/")
        if os.path.dirname(written) == pattern or (
            is_alike and fnmatchcase(written, pattern.replace("**/", "*"))
        ):
            message = f"{source} will then take the copy too, and so give each record twice; keep them apart"
            survey.console.alert("warning", message)
    return paths
