"""Records by id."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex, cast

import numpy as np

from tfrecord.base.arguments import OnDamage, at_least, skips
from tfrecord.base.arrays import Integers, as_chosen, as_ids, distinct
from tfrecord.base.messages import require
from tfrecord.base.process import PerProcess
from tfrecord.base.urls import as_path
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch
from tfrecord.errors import Damage, TFRecordError
from tfrecord.feed.ranks import count_workers, find_torch_group
from tfrecord.order.blend import as_shares
from tfrecord.order.picks import ListedPicks, Picks, RangePicks
from tfrecord.read import splits
from tfrecord.read.bulk import read_batch, read_column, read_in_parts
from tfrecord.read.file_sets import FileSet, from_first_release
from tfrecord.read.omissions import Omissions, Region
from tfrecord.read.reader import Reader, is_omission
from tfrecord.read.table import RecordTable
from tfrecord.read.views import Mix, Selection, View, Whole, limit_depth, restore
from tfrecord.schema.spec import Features, Spec, output_types
from tfrecord.shards.manifest import Manifest
from tfrecord.shards.paths import as_list
from tfrecord.storage import Paths, Storage, StorageOptions

if TYPE_CHECKING:
    import pyarrow


ITERATION_RECORDS, ITERATION_BYTES = 1024, 1 << 20  # what iter() reads at a time
ITERATION_OUTPUT_BYTES = 32 << 20  # what it decodes at a time, where outputs are larger than their records
PICKLE_VERSION = 2

_OWN_ATTRIBUTES = ("_view", "_output_types", "_readers", "_served")


class Location(NamedTuple):
    """Where a record is stored: its file, its number in that file, and its offset in uncompressed bytes."""

    path: str
    record: int
    offset: int


class Dataset:
    """The records of one or more files, in order, each checked against both its CRCs on every read.

    Args:
        paths: a path or URL, a list, a glob, a folder, or `name@N`.
        features: output names and their specs. Without it, a record is its payload's bytes.
        index: an index file, a list of them, or a folder. Without it, one is found or built and cached.
        on_damage: "raise", or "skip" up to `max_damaged` records.
        exclude: ids to leave out, or a mask of them. The other records keep their ids.
        optional: stored keys that no record need have. Any other key that none has is an error, unless its
            spec has a default and no unread key resembles it.
        storage_options: passed to fsspec for URLs.

    It is safe to use from several threads, after a fork, and pickled.
    """

    def __init__(
        self,
        paths: Paths | Manifest,
        features: Features | None = None,
        *,
        index: Paths | None = None,
        on_damage: OnDamage = "raise",
        max_damaged: int = 100,
        exclude: Iterable[SupportsIndex] = (),
        optional: Iterable[str] = (),
        storage_options: StorageOptions | None = None,
    ) -> None:
        skip, max_damaged = skips(on_damage), at_least(0, "max_damaged", max_damaged)
        if features is not None:
            output_types(features)  # a bad spec is refused before any file is read
            features = dict(features)
        keys = (
            [optional] if isinstance(optional, str) or not isinstance(optional, Iterable) else list(optional)
        )
        if not all(isinstance(key, str) for key in keys):
            raise TypeError(f"optional must be a list of stored keys, not {optional!r}")
        optional = tuple(sorted(keys))
        is_one_path = isinstance(index, str | bytes | os.PathLike)
        named = None if index is None else as_path(index) if is_one_path else as_list(index)  # type: ignore[arg-type]

        storage = Storage(storage_options)
        manifest = Manifest.find(paths, storage)
        manifest.require_one_set()
        if not skip:
            manifest.require_all_shards()
        table = RecordTable.open(manifest.files, named, storage)
        omissions = Omissions(skip, max_damaged, distinct(as_chosen("exclude", exclude, len(table))))
        omissions.record_damage([*table.marked_regions(manifest.declared), *_find_losses(manifest, table)])
        opened = FileSet(table.paths, named, storage, features, optional, omissions, table, manifest)
        self._adopt(Whole(opened))

    @staticmethod
    def __of_view__(view: View) -> Dataset:
        ds = Dataset.__new__(Dataset)
        Dataset._adopt(ds, limit_depth(view))
        return ds

    def __tfrecord__(self) -> View:
        return self._view

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, record_id: SupportsIndex | slice) -> Any:
        """One record, or a `Dataset` for a slice. An excluded or skipped record is an error here."""
        if isinstance(record_id, slice):
            return self.select(range(len(self._view))[record_id])
        return self._as_rows(self._reader.fetch_one(self._check_id(record_id)), 1)[0]

    def __getitems__(self, ids: Iterable[SupportsIndex]) -> list[Any]:
        """What `[]` gives for each id, without the excluded and skipped ones. A `DataLoader` calls this."""
        if self._view.has_weights:
            raise ValueError(
                "a DataLoader would ignore this mix's weights. Use tfrecord.torch.Loader, or mix without "
                "weights and give the DataLoader a WeightedRandomSampler"
            )
        if has_own_getitem(self):
            rows = list(self._get_each(asked := list(ids)))
        else:
            checked = as_ids(ids, len(self._view))
            records, batch = self._reader.fetch(checked, None)
            rows, asked = self._as_rows(batch, len(records)), checked.tolist()
        self._count_served(len(asked))
        if asked and not rows:
            raise TFRecordError(
                f"every record of this batch, from id {asked[0]} on, is excluded or damaged, and a "
                "DataLoader cannot give an empty batch. Give it only the others, as in ds.select(ids)"
            )
        return rows

    def __iter__(self) -> Iterator[Any]:
        """What `[]` gives for each id, without the excluded and skipped ones."""
        if has_own_getitem(self):
            yield from self._get_each(range(len(self)))
            return
        row_size = sum(each.row_size or 0 for each in (self._output_types or {}).values())
        count = min(ITERATION_RECORDS, ITERATION_OUTPUT_BYTES // max(1, row_size) or 1)
        decoder = CpuDecoder(self._view.specs(), max_claimed=ITERATION_OUTPUT_BYTES)
        with closing(self._view.reader(decoder)) as reader:
            for batch, ids in read_in_parts(self._view, reader, ITERATION_BYTES, count):
                yield from self._as_rows(batch, len(ids))

    def __repr__(self) -> str:
        files = sum(len(each.paths) for each in self._view.files.sets)
        what = "rows" if self._view.has_rows else "records"
        return f"<tfrecord.Dataset of {len(self._view)} {what} in {files} files>"

    def __getstate__(self) -> dict[str, Any]:
        """A subclass's own attributes come along."""
        others = {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}
        return {"version": PICKLE_VERSION, "reader": self._view.state({}), "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_omissions" in state:
            state = from_first_release(state)
        if state["version"] > PICKLE_VERSION:
            raise ValueError(
                f"the pickled Dataset has version {state['version']}; upgrade tfrecord-gpu to read it"
            )
        vars(self).update(state["attributes"])
        self._adopt(restore(state["reader"], {}))

    def read(self, ids: Iterable[SupportsIndex]) -> Batch:
        """One batch of these ids, in this order.

        An excluded or skipped record is left out. With a `Mask` among the specs, it gets a stand-in instead.
        """
        return read_batch(self._view, self._reader, as_ids(ids, len(self._view)))

    def column(self, name: str) -> Any:
        """One output with a row for each id, without decoding the others.

        The row of an excluded or skipped record is masked in an array, and empty in a `Ragged` or a list.
        """
        if name not in (self._output_types or ()):
            raise ValueError(f"there is no output {name!r}; the outputs are {list(self._output_types or ())}")
        return read_column(self._view, name)

    def to_arrow(self, columns: Iterable[str] | None = None) -> pyarrow.RecordBatchReader:
        """A stream of the records in order, with a column for each output, or else for each stored key.

        `columns` names the only ones to decode. An absent feature that has no default is null. Every
        selection has its `Dataset`'s schema, which carries the specs, and a `Writer` follows them.
        """
        view = find_view(self, "to_arrow")
        require("pyarrow", "arrow", "Dataset.to_arrow")
        from tfrecord.arrow.stream import record_batches

        return record_batches(view, columns)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def select(self, ids: Iterable[SupportsIndex]) -> Dataset:
        """These records under ids of their own, from 0.

        `ids` may repeat, or be a mask with a bool for each record, in which a masked value counts as False.
        """
        view = find_view(self)
        picks: Picks
        if isinstance(ids, range) and (
            not ids or 0 <= min(ids[0], ids[-1]) <= max(ids[0], ids[-1]) < len(view)
        ):
            picks = RangePicks(ids)
        else:
            picks = ListedPicks(as_chosen("the selection", ids, len(view)))
        return Dataset.__of_view__(Selection(view, picks))

    def split(self, shares: Iterable[float], seed: int = 0, *, by: str = "content") -> list[Dataset]:
        """Disjoint random parts that cover the set, each in the set's order.

        Args:
            shares: the parts' sizes, which sum to 1.
            by: what a record's part depends on, besides the seed and the shares. With "content", its
                payload, so that it stays in its part when files are added, removed or resharded. With an
                output's name, that value, so that all records of one user stay together. With "position",
                its id and the set's length, which gives exact sizes.
        """
        if not isinstance(seed, SupportsIndex):
            raise TypeError(f"seed must be an integer, the same on every rank, not {seed!r}")
        view, exact, seed = find_view(self), as_shares("shares", shares), operator.index(seed)
        if view.has_weights:
            raise ValueError(
                "a weighted mix cannot be split, since an evaluation would repeat some records and miss "
                "others. Split its sources, and give weights to the training parts only"
            )
        if view.has_rows:
            from tfrecord.read.rows.view import split_rows

            def split_records(records: View) -> list[View]:
                parts = Dataset.__of_view__(records).split(cast("list[float]", exact), seed, by=by)
                return [part.__tfrecord__() for part in parts]

            return list(map(Dataset.__of_view__, split_rows(view, split_records)))
        if by == "position":
            parts, cure = splits.split_by_position(view, exact, seed), "Give it a larger share"
        elif by == "content":
            parts = splits.split_by_content(view, exact, seed)
            cure = 'Give it a larger share or use another seed, or by="position" for exact sizes'
        elif isinstance(by, str) and by in (self._output_types or ()):
            parts = splits.split_by_output(view, exact, seed, by)
            cure = (
                f"Records with the same {by!r} stay together, so give it a larger share or use another seed"
            )
        else:
            outputs = list(self._output_types or ())
            raise ValueError(f'by must be "content", "position" or one of the outputs {outputs}, not {by!r}')
        for number, (part, share) in enumerate(zip(parts, exact, strict=True)):
            if share and not len(part):
                raise ValueError(f"part {number}, {float(share):g} of {len(view)} records, is empty. {cure}")
        return list(map(Dataset.__of_view__, parts))

    def pack(self, length: int, *, whole: bool = False, fill: Any = 0) -> Dataset:
        """Rows of `length` values of each output, made of neighbouring records, such as documents of tokens.

        Each output must be a list of numbers, and all must have one length in each record. A row also has
        `segment_ids` (1, 2, ... for its records, and 0 for padding) and `positions` (from 0 in each segment).
        The lengths come from one pass over the data, which is cached.

        Args:
            whole: cut no record, and fit neighbouring ones together. Otherwise the records are joined in
                order and cut into rows, of which only the last is padded.
            fill: the value of padding, or a dict with one for each output.
        """
        from tfrecord.read.rows.outputs import check_packing
        from tfrecord.read.rows.view import make_rows

        check = partial(check_packing, length=length, whole=whole, fill=fill)
        return Dataset.__of_view__(make_rows(find_view(self, "pack"), "pack", check))

    def windows(
        self, size: int | Mapping[str, int], *, stride: int = 1, pad: Literal["zeros", "edge"] | None = None
    ) -> Dataset:
        """A row for each window of steps in each record, such as an episode or a video.

        A row has `size` steps of each output whose first axis is open, and `step`, the number of the first.
        The other outputs repeat in each window. The lengths come from one pass over the data, which is
        cached. A window then reads about the bytes that it uses, and checks them all.

        Args:
            size: the steps of a window, or a dict with so many for each output that is to be cut.
            stride: the steps from one window's start to the next.
            pad: without it, only windows that fit in their record. With it, one starts at every `stride`th
                step, and the output `valid` is False beyond the record's end.
        """
        from tfrecord.read.rows.outputs import check_windows
        from tfrecord.read.rows.view import make_rows

        check = partial(check_windows, size=size, stride=stride, pad=pad)
        return Dataset.__of_view__(make_rows(find_view(self, "windows"), "windows", check))

    @property
    def features(self) -> dict[str, Spec] | None:
        """The specs, by the names of their outputs. Those of a mix are its first source's."""
        return None if self._view.features is None else dict(self._view.features)

    @property
    def ids(self) -> Integers:
        """Each record's id in the `Dataset` that was opened, which is the one that `exclude` takes."""
        return self._view.opened_ids(np.arange(len(self._view)))

    def locate(self, record_id: SupportsIndex) -> Location:
        """The file, record number and offset of an id."""
        position, record, offset, _ = self._reader.place_of(self._check_id(record_id))
        return Location(self._reader.table.paths[position], record, offset)

    @property
    def damage(self) -> list[Damage]:
        """What this process has skipped so far."""
        return self._view.damage

    def _adopt(self, view: View) -> None:
        self._view, self._readers, self._served = view, PerProcess[Reader](), 0
        self._output_types = None if view.features is None else output_types(view.features)

    @property
    def _reader(self) -> Reader:
        return self._readers.get(self._view.reader)

    def _check_id(self, record_id: SupportsIndex) -> int:
        try:
            record_id = operator.index(record_id)
        except TypeError:
            cure = "ds.read(ids) gives a batch, ds.select(ids) a Dataset, and ds.column(name) one output"
            raise TypeError(f"an id is an integer, not {type(record_id).__name__}; {cure}") from None
        if not -(count := len(self._view)) <= record_id < count:
            raise IndexError(f"id {record_id} is out of range for {count} records")
        return record_id % count

    def _as_rows(self, batch: Batch, count: int) -> list[Any]:
        if self._output_types is None:
            return list(batch)
        columns = [output.rows(batch[name]) for name, output in self._output_types.items()]
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [dict(zip(self._output_types, row, strict=True)) for row in rows]

    def _count_served(self, count: int) -> None:
        """A DataLoader's worker sees only its share of an epoch, or of a `Subset`, and is then replaced."""
        self._served += count
        shares = count_workers() * (group.get_world_size() if (group := find_torch_group()) else 1)
        if 2 * self._served * shares >= len(self._view):
            self._served = 0
            self._reader.end_epoch()

    def _get_each(self, ids: Iterable[SupportsIndex]) -> Iterator[Any]:
        """Through a subclass's own `__getitem__`."""
        for record_id in ids:
            try:
                yield self[record_id]
            except TFRecordError as error:
                if not is_omission(error):
                    raise


def mix(
    sources: Iterable[Dataset], weights: Iterable[float] | None = None, length: int | None = None
) -> Dataset:
    """The sources' records, one source after the other. They must have the same outputs.

    Args:
        weights: the rates at which a `Loader` draws from the sources. They are relative, so [3, 1] will do.
        length: with `weights`, the records in an epoch; by default the total.
    """
    listed = [sources] if isinstance(sources, Dataset) else list(sources)
    if isinstance(sources, Dataset) or not listed or not all(isinstance(each, Dataset) for each in listed):
        raise TypeError("mix takes a list of one or more Datasets")
    views = list(map(find_view, listed))
    for number, view in enumerate(views):
        _check_same_outputs(views[0].features, view.features, number)
    if weights is None:
        if length is not None:
            raise ValueError("length is that of an epoch drawn by weights, so give those too")
        return Dataset.__of_view__(Mix(views))
    shares = as_shares("weights", weights, relative=True)
    if len(shares) != len(views):
        raise ValueError(f"{len(views)} sources need as many weights, not {len(shares)}")
    for number, (view, share) in enumerate(zip(views, shares, strict=True)):
        if share and (len(view) == 0 or (view.has_weights and not view.blend())):
            raise ValueError(
                f"source {number} has the share {float(share):g} but no records to draw; give it 0"
            )
    return Dataset.__of_view__(Mix(views, shares, None if length is None else at_least(1, "length", length)))


def _find_losses(manifest: Manifest, table: RecordTable) -> list[Region]:
    """The shards and records that the set should have, and lacks."""
    if len(table.parts) == 1 and table.parts[0].stamps is None:
        manifest.expect_indexed(table.parts[0].source.names)
    lengths: list[int | None] = table.entries["records"].tolist()
    for part in table.parts:
        for position in part.positions if part.source.subset else part.marked_as_damaged():
            lengths[position] = None
    return [Region(damage, np.zeros(0, np.int64), records) for damage, records in manifest.check(lengths)]


def has_own_getitem(ds: Dataset) -> bool:
    return type(ds).__getitem__ is not Dataset.__getitem__


def find_view(ds: Dataset, user: str = "a selection, a split or a mix") -> View:
    """For whatever reads the stored records, and so would pass over a subclass's own methods."""
    view = ds.__tfrecord__()
    if own := "__getitem__" if has_own_getitem(ds) else len(ds) != len(view) and "__len__":
        raise TypeError(
            f"{user} takes the stored records, and would lose {type(ds).__name__}.{own}. Use a plain Dataset "
            "of the same files, and do that work with select or a Loader's transform. Or use a DataLoader, "
            "with torch.utils.data.Subset(ds, part.ids) or ConcatDataset"
        )
    return view


def _check_same_outputs(first: Features | None, other: Features | None, number: int) -> None:
    if (first is None) != (other is None):
        raise ValueError(
            f"the sources of a mix must give the same outputs, but of 0 and {number} only one has features"
        )
    for name in {**(first or {}), **(other or {})}:
        ours, theirs = (first or {}).get(name), (other or {}).get(name)
        if ours is None or theirs is None or ours.output_type != theirs.output_type:
            raise ValueError(
                f"the sources of a mix must give the same outputs, but {name!r} is {ours or 'absent'} "
                f"in source 0 and {theirs or 'absent'} in source {number}"
            )
