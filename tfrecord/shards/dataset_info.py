"""The splits and shards that a TensorFlow Datasets folder declares in its `dataset_info.json`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from tfrecord.base.urls import split_query
from tfrecord.storage import Storage

FILE_NAME = "dataset_info.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
MAX_SHARDS = 1_000_000

Result = TypeVar("Result")


class Shard(NamedTuple):
    name: str  # within the folder
    records: int | None  # the earliest versions of TFDS did not store it


class DatasetInfo(NamedTuple):
    name: str
    file_format: str
    splits: dict[str, list[Shard]]  # both in the stored order


def read(folder: str, storage: Storage) -> DatasetInfo | None:
    """None if the file is another program's, such as Hugging Face's. A `ValueError` if it is malformed."""
    return read_json(path_in(folder, FILE_NAME), storage, _parse)


def path_in(folder: str, name: str) -> str:
    """A folder's URL may end in a signature that holds for all its files."""
    address, query = split_query(folder)
    return os.path.join(address, name) + query


def read_json(path: str, storage: Storage, parse: Callable[[Any], Result]) -> Result:
    """`parse` need not check the structure: whatever it trips over is a `ValueError` that names the file."""
    with storage.open(path) as file:
        try:
            return parse(json.loads(file.read(0, file.size)))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"{file.path} is malformed ({type(error).__name__}: {error})") from None


def field(message: Mapping[str, Any], name: str) -> Any:
    """Protobuf's JSON may spell `shard_lengths` so, or as `shardLengths`."""
    return message.get(re.sub("_(.)", lambda letter: letter[1].upper(), name), message.get(name))


def _parse(stored: Any) -> DatasetInfo | None:
    if not isinstance(stored, dict) or "name" not in stored or not isinstance(stored.get("splits"), list):
        return None
    name, file_format = stored["name"], field(stored, "file_format") or "tfrecord"
    if "tfrecord" in (field(stored, "alternative_file_formats") or ()):
        file_format = "tfrecord"
    splits = {str(split["name"]): _shards(split, name, file_format) for split in stored["splits"]}
    return DatasetInfo(name, file_format, splits)


def _shards(split: Mapping[str, Any], dataset: str, file_format: str) -> list[Shard]:
    lengths: list[int | None] = [int(each) for each in field(split, "shard_lengths") or ()]
    if any(length < 0 for length in filter(None, lengths)):
        raise ValueError("a shard has a negative length")
    if not lengths:
        shards = int(field(split, "num_shards") or 0)
        if shards > MAX_SHARDS:
            raise ValueError(f"a split has {shards} shards")
        lengths = [None] * shards
    template = field(split, "filepath_template") or DEFAULT_TEMPLATE
    count = f"{len(lengths):05}"
    values = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": file_format, "NUM_SHARDS": count}

    def name_of(number: int) -> str:
        index = f"{number:0{len(count)}}"
        known = {**values, "SHARD_INDEX": index, "SHARD_X_OF_Y": f"{index}-of-{count}"}
        return re.sub(r"\{(.*?)\}", lambda variable: known[variable[1]], template)

    return [Shard(name_of(number), records) for number, records in enumerate(lengths)]
