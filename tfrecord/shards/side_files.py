"""Tells data from what other programs leave beside it.

No rule may be as broad as Hadoop's "starts with an underscore", since real shards have names such as `_a`.
"""

from __future__ import annotations

import re
import zlib
from contextlib import suppress
from fnmatch import fnmatchcase

from tfrecord.base.urls import address_of
from tfrecord.format.framing import HEADER_SIZE, header_is_sound
from tfrecord.storage import Storage

INDEX_SUFFIXES = {"binary": ".tfidx", "dali": ".idx"}
LENGTHS_SUFFIX = ".tflen"  # after the name of an index, for what `pack` and `windows` need
OWN_SUFFIXES = (*INDEX_SUFFIXES.values(), LENGTHS_SUFFIX)

_HEAD_SIZE = 4 << 10  # room for a gzip header with a long name, and for the first block's tables
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_SIDE_SUFFIXES = (*OWN_SUFFIXES, ".json", ".txt", ".md", ".crc", "_$folder$")
_SIDE_NAME = re.compile(
    r"\..*|_SUCCESS|_FAILURE|_(started|committed)_(vacuum)?\d+|_(common_)?metadata"
    r"|LICEN[CS]E|COPYING|NOTICE|README|CITATION|(MD5|SHA\d+)SUMS",
    re.DOTALL,
)
_SIDE_FOLDER = re.compile(
    r"\..*|_temporary|_logs|_spark_metadata|_delta_log|__magic.*|beam-temp-.*"
    r"|incomplete\.\w+_.*|.*\.incomplete\w*|__MACOSX|__pycache__|lost\+found",
    re.DOTALL,
)
# Nothing stops a TFRecord file from having one of these names, so its first bytes decide.
_DOUBTFUL_NAME = re.compile(
    r"(?-i:(LICEN[CS]E|COPYING|NOTICE|README|CITATION|CHANGELOG|MANIFEST|_SUCCESS)[-_.].*)"
    r"|licen[cs]e|readme|changelog|checksums|_?manifest|thumbs\.db"
    r"|.*\.(csv|tsv|jsonl?|txt|ya?ml|toml|ini|cfg|xml|pbtxt|textproto|proto|html?|rst|pdf|bib|log"
    r"|py|sh|ipynb|png|jpe?g|gif|svg|tiff?|mp4|wav|np[yz]|pkl|pickle|labels|parquet|arrow|feather|avro|orc"
    r"|h5|hdf5|pth?|safetensors|sqlite|xlsx?|tar|tgz|zip|7z|(array_record|riegeli)(-\d+-of-\d+)?"
    r"|md5|sha\d+|dvc|lock|success|done|index|tfindex|vocab|aria2)(\.(gz|bz2|xz|zst))?",
    re.DOTALL | re.IGNORECASE,
)
_ARCHIVE = re.compile(r".*\.(tar(\.\w+)?|tgz|zip|7z)", re.DOTALL | re.IGNORECASE)
_UNFINISHED = re.compile(r"(.+?)(\._COPYING_|_\.gstmp|\.tmp|\.part|\.partial|\.crdownload)", re.DOTALL)


def name_of(path: str) -> str:
    return address_of(path).rstrip("/").rpartition("/")[2]


def looks_like_data(path: str) -> bool:
    return not _is_side_file(path) and not is_doubtful(path)


def is_doubtful(path: str) -> bool:
    return _DOUBTFUL_NAME.fullmatch(name_of(path)) is not None


def is_archive(path: str) -> bool:
    return _ARCHIVE.fullmatch(name_of(path)) is not None


def is_side_folder(path: str) -> bool:
    return _SIDE_FOLDER.fullmatch(name_of(path)) is not None


def in_side_folder(folder: str, pattern: str) -> bool:
    """Whether a glob has strayed into such a folder, or one below it. It may name one on purpose."""
    named = [part for part in pattern.split("/") if not part.startswith(("*", "?", "["))]
    return any(
        is_side_folder(part) and not any(part == each or fnmatchcase(part, each) for each in named)
        for part in folder.split("/")
    )


def candidates(files: list[str]) -> set[str]:
    """The files that their names do not rule out."""
    kept = {path for path in files if not _is_side_file(path)}
    # An unfinished copy stays if the finished file is absent, so that the loss is reported.
    kept -= {path for path in kept if (copy := _UNFINISHED.fullmatch(path)) and copy[1] in kept}
    # TF-Agents describes DATA in DATA.spec, which is a TFRecord file itself.
    specs = {path for path in kept if path.endswith(".spec")}
    return kept - specs if specs and any(map(looks_like_data, kept - specs)) else kept


def starts_like_data(path: str, storage: Storage) -> bool:
    try:
        with storage.open(path) as file:
            head = file.read(0, _HEAD_SIZE)
    except (FileNotFoundError, PermissionError):
        return False
    with suppress(zlib.error):
        return header_is_sound(head) or header_is_sound(
            zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, HEADER_SIZE)
        )
    return False


def _is_side_file(path: str) -> bool:
    name = name_of(path)
    return name.endswith(_SIDE_SUFFIXES) or _SIDE_NAME.fullmatch(name) is not None
