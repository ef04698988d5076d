"""`infer_features`."""

from __future__ import annotations

from tfrecord.base.messages import printable, some_of, warn
from tfrecord.base.progress import Progress
from tfrecord.errors import Damage, DamageError
from tfrecord.index.entry import FileIndex
from tfrecord.inspection.sample import Sample, sample_file, sample_other_keys
from tfrecord.inspection.seen import Detail
from tfrecord.inspection.suggestions import Style, suggest
from tfrecord.scan.scanner import ScanOptions
from tfrecord.schema.spec import Spec
from tfrecord.shards.jobs import for_each_file
from tfrecord.shards.manifest import Manifest
from tfrecord.storage import Paths, Storage, StorageOptions
from tfrecord.tfds.folder import tfds_folder_of

MAX_QUICK_BYTES = 2 << 30  # beyond this, a warning says why it takes long


def infer_features(
    paths: Paths, *, decode: bool = False, storage_options: StorageOptions | None = None
) -> dict[str, Spec]:
    """A spec for each stored key. It may raise on an unusual record, but cuts no value short.

    A sample decides the specs, and all records are read once for rarer keys. A key that has several kinds in
    the sample is a `ValueError`, since no spec reads it.

    Args:
        decode: suggest the most useful specs, as `tfrecord inspect` does: text as `Text`, tensors as arrays,
            and a TFDS folder's own specs.
    """
    storage = Storage(storage_options)
    manifest = Manifest.find(paths, storage)
    manifest.require_all_shards()
    files = manifest.files
    detail = Detail.CONTENTS if decode else Detail.KINDS

    def work(path: str, threads: int) -> tuple[FileIndex, Sample]:
        return sample_file(path, len(files), storage, ScanOptions(threads=threads), detail)

    whole, damage, size = Sample(detail), list[Damage](), 0
    for index, sample in for_each_file(work, files):
        whole.merge(sample)
        damage += [*index.damage[:1], *sample.damage[:1]]
        size += index.data_size
    if damage and not whole.payloads:
        raise DamageError(damage[0])
    if 0 < whole.examples < whole.population:
        if size > MAX_QUICK_BYTES:
            warn(f"reading {size >> 30:,} GiB for every key; tfrecord.inspect(paths).features takes a sample")
        keys = {section: frozenset(half.keys) for section, half in whole.halves.items()}
        others = for_each_file(lambda path, _: sample_other_keys(path, storage, detail, keys), files)
        with Progress(files) as progress:
            for path, sample in zip(files, others, strict=True):
                whole.merge(sample)
                progress.advance(path)
    folder = tfds_folder_of(files, storage) if decode else None
    suggestions = suggest(
        whole, Style.DECODED if decode else Style.PLAIN, folder.specs(whole) if folder else None
    )
    return suggestions.complete_specs(printable(some_of(files, 1)))
