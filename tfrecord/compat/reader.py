"""`tfrecord.reader`: generators over one file, or over a weighted mix of files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from tfrecord.compat import example_pb2, iterator_utils
from tfrecord.compat.messages import Description, extract_feature_dict, process_feature
from tfrecord.compat.rows import read_rows
from tfrecord.compat.stream import Block, Shard, read_blocks
from tfrecord.storage import Path

__all__ = [
    "example_loader",
    "example_pb2",
    "extract_feature_dict",
    "iterator_utils",
    "multi_tfrecord_loader",
    "process_feature",
    "sequence_loader",
    "tfrecord_iterator",
    "tfrecord_loader",
]


def tfrecord_iterator(
    data_path: Path,
    index_path: Path | None = None,
    shard: Shard | None = None,
    compression_type: str | None = None,
) -> Iterator[memoryview]:
    """Each record's payload, checked against both CRCs.

    Args:
        index_path: a text index. With one and no `shard`, a pass starts at a random record and wraps around.
        shard: (number, count), which takes that run of the records.
        compression_type: "gzip" or None. The file's content decides how it is read.
    """
    for block in _blocks(data_path, index_path, shard, compression_type, for_values=False):
        yield from block.payloads()


def example_loader(
    data_path: Path,
    index_path: Path | None,
    description: Description = None,
    shard: Shard | None = None,
    compression_type: str | None = None,
) -> Iterator[dict[str, Any]]:
    """A dict for each Example. `description` lists keys, or maps them to "byte", "float" or "int"."""
    return read_rows(_blocks(data_path, index_path, shard, compression_type), description)


def sequence_loader(
    data_path: Path,
    index_path: Path | None,
    context_description: Description = None,
    features_description: Description = None,
    shard: Shard | None = None,
    compression_type: str | None = None,
) -> Iterator[tuple[dict[str, Any], dict[str, list[Any]]]]:
    """For each SequenceExample, a dict of its context and a dict of its feature lists."""
    blocks = _blocks(data_path, index_path, shard, compression_type)
    return read_rows(blocks, context_description, features_description)


def tfrecord_loader(
    data_path: Path,
    index_path: Path | None,
    description: Description = None,
    shard: Shard | None = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
) -> Iterator[Any]:
    """`example_loader`, or with a `sequence_description`, even an empty one, `sequence_loader`."""
    if sequence_description is None:
        return example_loader(data_path, index_path, description, shard, compression_type)
    return sequence_loader(data_path, index_path, description, sequence_description, shard, compression_type)


def multi_tfrecord_loader(
    data_pattern: str,
    index_pattern: str | None,
    splits: Mapping[Any, float],
    description: Description = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
    infinite: bool = True,
    shard: Shard | None = None,
) -> Iterator[Any]:
    """Draws records from several files. Each key of `splits` fills the patterns' `{}`, and has a weight."""

    def one_pass(split: object) -> Iterator[Any]:
        path = data_pattern.format(split)
        index = None if index_pattern is None else index_pattern.format(split)
        # A file with fewer records than there are shards must keep its weight in each of them.
        for part in (shard, None) if infinite and shard else (shard,):
            records = tfrecord_loader(path, index, description, part, sequence_description, compression_type)
            if (first := next(records, None)) is not None:
                yield first
                yield from records
                return
        if infinite:
            raise ValueError(f"{path} has no records to draw; leave {split!r} out of the splits")

    passes = [partial(one_pass, split) for split in splits]
    return iterator_utils.sample_iterators(passes, list(splits.values()), infinite)


def _blocks(
    data_path: Path,
    index_path: Path | None,
    shard: Shard | None,
    compression_type: str | None,
    *,
    for_values: bool = True,
) -> Iterator[Block]:
    if compression_type not in (None, "gzip"):
        raise ValueError(f"compression_type must be None or 'gzip', not {compression_type!r}")
    yield from read_blocks(data_path, index_path, shard, for_values)
