"""Writes TFRecord files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from tfrecord import compat
from tfrecord.base.arguments import at_least
from tfrecord.base.urls import without_secrets
from tfrecord.format.encoding import Encoded
from tfrecord.inflate.deflate import Codec
from tfrecord.schema.spec import Features
from tfrecord.storage import Storage, StorageOptions
from tfrecord.write.encoder import RecordEncoder, SpecEncoder
from tfrecord.write.mistakes import Mistakes, check_name
from tfrecord.write.output import ShardedOutput, shard_paths

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

    from tfrecord.storage import Path

_CODECS: dict[str | None, Codec] = {
    None: "none",
    "none": "none",
    "": "none",  # this and the capitals are TensorFlow's names
    "gzip": "gzip",
    "GZIP": "gzip",
    "zlib": "zlib",
    "ZLIB": "zlib",
}


class Writer:
    """Writes records to a file, or to shards, which appear whole when the writer is closed.

    Until then, and if the `with` block raises, older files of those names stay as they were.
    Threads may share a writer, but forked processes may not.

    Args:
        compression: None, "gzip" or "zlib".
        features: output names and their specs. Each value is then stored so that its spec reads it back.
        shards: deals the records out in turn to so many files, which `path@shards` reads.
        storage_options: passed to fsspec for URLs.
    """

    def __init__(
        self,
        path: Path,
        compression: Literal["gzip", "zlib", "GZIP", "ZLIB"] | None = None,
        *,
        features: Features | None = None,
        shards: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if not isinstance(compression, str | None) or compression not in _CODECS:
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        self._path, storage = os.fsdecode(path), Storage(storage_options)
        paths = [self._path] if shards is None else shard_paths(self._path, at_least(1, "shards", shards))
        self._mistakes = Mistakes(has_specs=features is not None)
        known = self._mistakes.known
        self._encoder = RecordEncoder(known) if features is None else SpecEncoder(known, features)
        check_name(self._path, _CODECS[compression], shards, storage)
        self._output = ShardedOutput(paths, storage, _CODECS[compression])

    def write(self, record: Buffer | Mapping[str, Any]) -> None:
        """Writes bytes as they are, or a dict of values as an Example. None leaves its key out."""
        self._write(self._encoder.record(record))

    def write_batch(self, columns: Any) -> None:
        """Writes a batch as a `Loader` gives it, a dict of arrays and lists, or an Arrow batch or table.

        If a value is bad, none of the batch is written.
        """
        self._write(self._encoder.batch(columns))

    def close(self) -> None:
        self._output.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._output.discard()

    def __del__(self) -> None:
        if hasattr(self, "_output") and self._output.is_open:
            self._output.discard()
            name = without_secrets(self._path)
            warnings.warn(f"{name} was not written, because its Writer was never closed", stacklevel=2)

    def _write(self, encoded: Encoded) -> None:
        for message in self._mistakes.note(encoded.traits) if encoded.traits else ():
            warnings.warn(message, stacklevel=3)
        self._output.write_framed(encoded.framed)


def __getattr__(name: str) -> object:
    """The other `tfrecord` package has its `TFRecordWriter` here."""
    return compat.attribute(__name__, name)
