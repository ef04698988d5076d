"""The splits and shards that a TensorFlow Datasets folder declares in its `dataset_info.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from tfrecord.base.messages import printable
from tfrecord.base.text import decode_text
from tfrecord.base.urls import join
from tfrecord.storage import Storage

FILE_NAME = "dataset_info.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
MAX_SHARDS = 1_000_000  # of all splits together
MAX_RECORDS = 1 << 40  # of a shard
MAX_NAME_LENGTH = 1024  # of a shard, as in object storage
MAX_JSON_SIZE = 64 << 20

_NUMBER = "\0"  # stands for a shard's number, since no name can hold it

Result = TypeVar("Result")


class DeclaredShard(NamedTuple):
    name: str  # within the folder
    records: int | None  # the earliest versions of TFDS did not store it


class DatasetInfo(NamedTuple):
    name: str
    file_format: str
    splits: dict[str, list[DeclaredShard]]  # both in the stored order

    def lengths(self, folder: str, split: str) -> dict[str, int | None]:
        """By the path of each shard."""
        return {join(folder, shard.name): shard.records for shard in self.splits[split]}


def read(folder: str, storage: Storage) -> DatasetInfo | None:
    """None if the file is another program's, such as Hugging Face's. A `ValueError` if it is malformed."""
    return read_json(path_in(folder, FILE_NAME), storage, _parse)


def path_in(folder: str, name: str) -> str:
    """`name` comes from a file, and must not lead out of the folder."""
    return join(folder, _check_name(name))


def read_json(path: str, storage: Storage, parse: Callable[[Any], Result]) -> Result:
    """`parse` need not check the structure: whatever it trips over is a `ValueError` that names the file."""
    with storage.open(path) as file:
        if file.size > MAX_JSON_SIZE:
            raise ValueError(
                printable(f"{file.path} has {file.size:,} bytes, and at most {MAX_JSON_SIZE:,} are read")
            )
        text = decode_text(file.read(0, file.size), file.path)
        try:
            return parse(json.loads(text))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            problem = f"{file.path} is malformed ({type(error).__name__}: {error}); fetch it again"
            raise ValueError(printable(problem)) from None


def field(message: Mapping[str, Any], name: str) -> Any:
    """Protobuf's JSON may spell `shard_lengths` so, or as `shardLengths`."""
    return message.get(re.sub("_(.)", lambda letter: letter[1].upper(), name), message.get(name))


def _parse(stored: Any) -> DatasetInfo | None:
    if not isinstance(stored, dict) or "name" not in stored or not isinstance(stored.get("splits"), list):
        return None
    name, file_format = stored["name"], field(stored, "file_format") or "tfrecord"
    if "tfrecord" in (field(stored, "alternative_file_formats") or ()):
        file_format = "tfrecord"
    if (count := sum(map(_shard_count, stored["splits"]))) > MAX_SHARDS:
        raise ValueError(f"it declares {count:,} shards, and at most {MAX_SHARDS:,} are read")
    splits = {str(split["name"]): _shards(split, name, file_format) for split in stored["splits"]}
    return DatasetInfo(name, file_format, splits)


def _shard_count(split: Mapping[str, Any]) -> int:
    return len(field(split, "shard_lengths") or ()) or max(0, int(field(split, "num_shards") or 0))


def _shards(split: Mapping[str, Any], dataset: str, file_format: str) -> list[DeclaredShard]:
    lengths: list[int | None] = [int(each) for each in field(split, "shard_lengths") or ()]
    if not all(0 <= length < MAX_RECORDS for length in filter(None, lengths)):
        raise ValueError("a shard has a length that none can have")
    lengths = lengths or [None] * _shard_count(split)
    template = field(split, "filepath_template") or DEFAULT_TEMPLATE
    count = f"{len(lengths):05}"
    values = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": file_format, "NUM_SHARDS": count}
    values |= {"SHARD_INDEX": _NUMBER, "SHARD_X_OF_Y": f"{_NUMBER}-of-{count}"}
    if max(len(template), *map(len, values.values())) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has over {MAX_NAME_LENGTH} characters")
    parts = re.sub(r"\{(.*?)\}", lambda variable: values[variable[1]], template).split(_NUMBER)
    _check_name(count.join(parts))
    if len(parts) == 1 and len(lengths) > 1:
        raise ValueError(f"all shards of a split have the name {parts[0]!r}")
    return [
        DeclaredShard(f"{number:0{len(count)}}".join(parts), records)
        for number, records in enumerate(lengths)
    ]


def _check_name(name: str) -> str:
    if len(name.encode()) > MAX_NAME_LENGTH:
        raise ValueError(f"a name has over {MAX_NAME_LENGTH} bytes")
    # Servers take a backslash or an escaped dot for the real thing, and fsspec chains URLs with "::".
    parts = re.split(r"[/\\]", unquote(name))
    if not parts[0] or ".." in parts or any(mark in name for mark in ("::", "://", "\0")):
        raise ValueError(f"the name {name!r} leads out of its folder")
    return name
