"""Writes TFRecord files."""

from __future__ import annotations

import atexit
import sys
import threading
import weakref
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from tfrecord import compat
from tfrecord.base.arguments import BytesLike
from tfrecord.base.messages import warn
from tfrecord.base.urls import as_path
from tfrecord.schema.spec import Features
from tfrecord.schema.stand_ins import count_written, describe_copies, find_real_rows, watched
from tfrecord.storage import Path, Storage, StorageOptions
from tfrecord.write.encoder import Encoder
from tfrecord.write.output import ShardedOutput, choose_codec
from tfrecord.write.program import Program
from tfrecord.write.sets import plan_paths

if TYPE_CHECKING:
    from typing_extensions import Self


class Writer:
    """Writes records to a file, or to shards, which appear whole when the writer is closed.

    Until then, and if the `with` block raises, older files of those names stay as they were. Of two writers
    with one name, the first to close wins, and the other raises `FileExistsError`. Threads may share a
    writer, but forked processes may not.

    Args:
        path: a path or a URL. Its folder is made if need be.
        compression: "gzip" or "zlib". By default there is none, unless the name ends in `.gz`.
        features: output names and their specs. Each value is then stored so that its spec reads it back.
        shards: deals the records out in turn to so many files, which `path@shards` reads.
        shard_bytes: begins a new shard before one would pass so many uncompressed bytes. The names end
            in `-of-N`, as with `shards`.
        storage_options: passed to fsspec for URLs.
    """

    def __init__(
        self,
        path: Path,
        compression: Literal["gzip", "zlib", "GZIP", "ZLIB"] | None = None,
        *,
        features: Features | None = None,
        shards: int | None = None,
        shard_bytes: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        path = as_path(path)
        codec = choose_codec(path, compression)
        paths = plan_paths(path, shards, shard_bytes)
        self._encoder = Encoder(features)
        self._output = ShardedOutput(paths, Storage(storage_options), codec, shard_bytes=shard_bytes)
        weakref.finalize(self, _close_forgotten, self._output, Program())
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            # Such a child may skip `atexit`, and does not say whether it has failed.
            from multiprocessing.util import Finalize

            keep = partial(_keep_draft_at_end, weakref.ref(self._output))
            Finalize(None, atexit.register(keep), exitpriority=0)

    def write(self, record: BytesLike | Mapping[str, Any]) -> None:
        """Writes bytes as they are, or a dict of values as an Example. None leaves its key out."""
        framed = self._encoder.record(record)
        if watched:
            count_written(self._output, framed)
        self._output.write_framed(framed)

    def write_batch(self, columns: Any) -> None:
        """Writes a batch as a `Loader` gives it, a dict of arrays and lists, or an Arrow batch or table.

        If a value is bad, none of the batch is written.
        """
        framed = self._encoder.batch(columns)
        if watched and find_real_rows(columns) is None:
            count_written(self._output, framed)
        self._output.write_framed(framed)

    def close(self) -> None:
        """Gives the files their names. A second call does nothing."""
        if problem := describe_copies(self._output):
            raise ValueError(f"{problem}. The records are kept in {self._output.keep_draft()}")
        self._output.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._output.discard()


def _keep_draft_at_end(reference: weakref.ref[ShardedOutput]) -> None:
    if (output := reference()) and output.is_open and not output.is_stuck():
        kept = f"its process has ended; its records are kept in {output.keep_draft()}"
        warn(f"{output.name} was not written, because its Writer was never closed and {kept}")


def _close_forgotten(output: ShardedOutput, program: Program) -> None:
    """Closes a writer that was dropped, or is open at exit. What may be only a part replaces nothing."""
    if not output.is_open:
        return
    if threading.current_thread().name.startswith("tfrecord"):  # the collector may run on the event loop
        threading.Thread(target=_close_forgotten, args=(output, program), daemon=False).start()
        return
    try:
        if output.is_stuck():
            output.discard()
            outcome = "another thread is still writing to it"
        elif not output.is_open:  # another thread was closing it
            return
        elif reason := _find_doubt(output, program):
            outcome = f"{reason}; its records are kept in {output.keep_draft()}"
        else:
            output.commit()
            return
    except (OSError, ValueError) as error:
        outcome = f"closing it failed: {error}"
    warn(f"{output.name} was not written, because its Writer was never closed and {outcome}")


def _find_doubt(output: ShardedOutput, program: Program) -> str | None:
    if program.has_failed():
        return "an exception or sys.exit came first"
    return "the name has other data" if output.would_displace else describe_copies(output)


def __getattr__(name: str) -> object:
    """The other `tfrecord` package has its `TFRecordWriter` here."""
    return compat.attribute(__name__, name)
