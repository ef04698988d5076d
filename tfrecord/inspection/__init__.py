"""What a data set holds, as seen in a sample of every file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrecord.base.messages import log_event
from tfrecord.errors import Damage, DamageError
from tfrecord.index.entry import FileIndex
from tfrecord.inspection.payloads import image_format, parse
from tfrecord.inspection.sample import Sample, sample_file
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import suggest
from tfrecord.inspection.tfds_folder import tfds_folder_of
from tfrecord.scan.scanner import ScanOptions, for_each_file
from tfrecord.schema.spec import Spec
from tfrecord.shards.paths import listings_of
from tfrecord.storage import Storage, StorageOptions

if TYPE_CHECKING:
    from tfrecord.shards.paths import Paths

__all__ = ["image_format", "infer_features", "parse"]


def infer_features(
    paths: Paths, *, decode: bool = False, storage_options: StorageOptions | None = None
) -> dict[str, Spec]:
    """Specs that read a sample of every file. A key that no spec can read gets a warning.

    Args:
        decode: suggest the most useful specs, as `tfrecord inspect` does: text as `Text`, tensors as arrays,
            the count that every sampled record has, and a TFDS folder's own specs.
    """
    storage, files = Storage(storage_options), []
    for listing in listings_of(paths, storage):
        files += listing.files
        for warning in listing.warnings():
            if warning not in listing.joined_splits:  # all splits have the same features
                log_event(warning)
    detail = Detail.CONTENTS if decode else Detail.KINDS

    def work(path: str, threads: int) -> tuple[FileIndex, Sample]:
        return sample_file(path, len(files), storage, ScanOptions(threads=threads), detail)

    whole, damage = Sample(detail), list[Damage]()
    for index, sample in for_each_file(work, files):
        whole.merge(sample)
        damage += [*index.damage[:1], *sample.damage[:1]]
    if damage and not whole.payloads:
        raise DamageError(damage[0])
    specs, remarks = suggest(whole, decode, tfds_folder_of(files, storage) if decode else None)
    for remark in remarks:
        log_event(f"{files[0]}: {remark}")
    return specs
