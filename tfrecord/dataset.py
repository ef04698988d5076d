"""Records by id."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from tfrecord.base.arguments import OnDamage, at_least, skips
from tfrecord.base.arrays import Integers, as_ids, as_selection
from tfrecord.base.machine import usable_cores
from tfrecord.base.messages import require
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.decoder import Batch
from tfrecord.errors import Damage, TFRecordError
from tfrecord.order.blend import as_shares
from tfrecord.order.picks import ListedPicks, RangePicks
from tfrecord.read.bulk import parts_of, read_any_number
from tfrecord.read.fetch import Fetcher
from tfrecord.read.file_set import FileSet
from tfrecord.read.mix import Mix
from tfrecord.read.old_pickles import from_first_release
from tfrecord.read.reader import Reader
from tfrecord.read.restore import restored
from tfrecord.read.selection import Selection, split
from tfrecord.schema.batches import detached
from tfrecord.schema.spec import Features, Spec, output_types
from tfrecord.shards.paths import as_list, expand
from tfrecord.storage import Storage, StorageOptions

if TYPE_CHECKING:
    import pyarrow

    from tfrecord.shards.paths import Paths

ITERATION_RECORDS, ITERATION_BYTES = 1024, 1 << 20  # what iter() reads at a time
PICKLE_VERSION = 1
MAX_EXCLUDED_SHARE, MIN_WORTH_SELECTING = 0.05, 10  # from both on, `exclude` is taken for a way to split

_OWN_ATTRIBUTES = ("_reader", "_output_types", "_has_weights", "_own_fetcher")


class Location(NamedTuple):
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
        exclude: ids to leave out.
        storage_options: passed to fsspec for URLs.

    It is safe to use from several threads, after a fork, and pickled.
    """

    _has_weights: bool

    def __init__(
        self,
        paths: Paths,
        features: Features | None = None,
        *,
        index: Paths | None = None,
        on_damage: OnDamage = "raise",
        max_damaged: int = 100,
        exclude: Iterable[SupportsIndex] = (),
        storage_options: StorageOptions | None = None,
    ) -> None:
        skip, max_damaged = skips(on_damage), at_least(0, "max_damaged", max_damaged)
        if features is not None:
            output_types(features)  # a bad spec is refused before any file is read
            features = dict(features)
        storage = Storage(storage_options)
        named = (
            None
            if index is None
            else os.fsdecode(index)
            if isinstance(index, str | bytes | os.PathLike)
            else as_list(index)
        )
        reader = FileSet.open(expand(paths, storage), named, storage, features, skip, max_damaged, exclude)
        if (
            reader.excluded_count >= MIN_WORTH_SELECTING
            and reader.excluded_count >= len(reader) * MAX_EXCLUDED_SHARE
        ):
            warnings.warn(
                f"exclude leaves out {reader.excluded_count} of {len(reader)} records, and a batch has a "
                "copy of another record in the place of each; for a subset, use ds.select or ds.split",
                stacklevel=2,
            )
        self._adopt(reader)

    @staticmethod
    def __of_reader__(reader: Reader) -> Dataset:
        ds = Dataset.__new__(Dataset)
        Dataset._adopt(ds, reader)
        return ds

    def __tfrecord__(self) -> Reader:
        return self._reader

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, record_id: SupportsIndex | slice) -> Any:
        if isinstance(record_id, slice):
            return self.select(range(len(self))[record_id])
        return self._rows_of(self._fetcher.fetch_all(np.array([self._checked(record_id)])), 1)[0]

    def __getitems__(self, ids: Iterable[SupportsIndex]) -> list[Any]:
        """What `[]` gives for each id, from one read. PyTorch's DataLoader calls this."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[each] for each in ids]  # a subclass has more to do
        checked = as_ids(ids, len(self))
        if self._has_weights and len(checked):
            self._has_weights = False
            warnings.warn(
                "only a tfrecord.Loader draws by a mix's weights; a DataLoader does not", stacklevel=2
            )
        return self._rows_of(self._fetcher.fetch_all(checked), len(checked))

    def __iter__(self) -> Iterator[Any]:
        for ids in parts_of(self._fetcher, range(len(self)), ITERATION_BYTES, ITERATION_RECORDS):
            yield from self._rows(ids)

    def __repr__(self) -> str:
        return f"<tfrecord.Dataset of {len(self)} records in {self._reader.file_count} files>"

    def __getstate__(self) -> dict[str, Any]:
        """A subclass's own attributes come along."""
        others = {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}
        return {"version": PICKLE_VERSION, "reader": self._reader.state(), "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_omissions" in state:
            state = from_first_release(state)
        if state["version"] > PICKLE_VERSION:
            raise ValueError(
                f"the pickled Dataset has version {state['version']}; upgrade tfrecord-gpu to read it"
            )
        vars(self).update(state["attributes"])
        self._adopt(restored(state["reader"]))

    def read(self, ids: Iterable[SupportsIndex]) -> Batch:
        """One batch of these ids, in this order."""
        return read_any_number(self._fetcher, as_ids(ids, len(self)), self._output_types)

    def column(self, name: str) -> Any:
        """One output for every record, as `read` gives it, without decoding the others."""
        if self._output_types is None or name not in self._output_types:
            raise ValueError(f"there is no output {name!r}; the outputs are {list(self._output_types or ())}")
        with closing(self._reader.fetcher(CpuDecoder(self._reader.specs([name])), usable_cores())) as fetcher:
            column = read_any_number(fetcher, range(len(self)), {name: self._output_types[name]})[name]
        return detached(column, self._output_types[name])

    def to_arrow(self) -> pyarrow.RecordBatchReader:
        """A stream of the records in order, with a column for each output, or else for each stored key.

        An absent feature that has no default is null.
        """
        require("pyarrow", "arrow", "Dataset.to_arrow")
        from tfrecord.arrow.stream import record_batches

        return record_batches(self._reader)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def select(self, ids: Iterable[SupportsIndex]) -> Dataset:
        """These records under ids of their own, from 0. `ids` may repeat, or be a mask."""
        _warn_if_getitem_is_lost(self)
        if isinstance(ids, range) and (
            not ids or 0 <= min(ids[0], ids[-1]) <= max(ids[0], ids[-1]) < len(self)
        ):
            return Dataset.__of_reader__(Selection(self._reader, RangePicks(ids)))
        listed = sorted(ids) if isinstance(ids, set | frozenset) else ids
        picked = as_selection(listed, len(self))
        if len(picked) == len(self) > 2 and picked.max() <= 1:
            message = (
                "these zeros and ones are taken for ids, so only two records are selected; a mask has bools"
            )
            warnings.warn(message, stacklevel=2)
        return Dataset.__of_reader__(Selection(self._reader, ListedPicks(picked)))

    def split(self, shares: Iterable[float], seed: int = 0) -> list[Dataset]:
        """Disjoint random parts that cover the set, each in stored order."""
        if not isinstance(seed, SupportsIndex):
            raise TypeError(f"seed must be an integer, the same on every rank, not {seed!r}")
        _warn_if_getitem_is_lost(self)
        exact = as_shares("shares", shares)
        parts = list(map(Dataset.__of_reader__, split(self._reader, exact, operator.index(seed))))
        for number, (part, share) in enumerate(zip(parts, exact, strict=True)):
            if share and not part:
                message = f"part {number} is empty: {float(share):g} of {len(self)} records rounds to none"
                warnings.warn(message, stacklevel=2)
        return parts

    @property
    def features(self) -> dict[str, Spec] | None:
        """The specs, by the names of their outputs. Those of a mix are its first source's."""
        return None if self._reader.features is None else dict(self._reader.features)

    @property
    def ids(self) -> Integers:
        """Each record's id in the `Dataset` that was opened, which is the one that `exclude` takes."""
        return self._reader.opened_ids(np.arange(len(self)))

    def locate(self, record_id: SupportsIndex) -> Location:
        """The file, record number and offset of an id."""
        position, record, offset, _ = self._fetcher.place_of(self._checked(record_id))
        return Location(self._fetcher.catalog.paths[position], record, offset)

    @property
    def damage(self) -> list[Damage]:
        """What this process has skipped so far."""
        return self._reader.damage

    def _adopt(self, reader: Reader) -> None:
        self._reader = reader
        self._output_types = None if reader.features is None else output_types(reader.features)
        self._has_weights = reader.has_weights  # and no DataLoader has been warned
        self._own_fetcher: Fetcher | None = None

    def _checked(self, record_id: SupportsIndex) -> int:
        try:
            record_id = operator.index(record_id)
        except TypeError:
            cure = "ds.read(ids) gives a batch, ds.select(ids) a Dataset, and ds.column(name) one output"
            raise TypeError(f"an id is an integer, not {type(record_id).__name__}; {cure}") from None
        if not -len(self) <= record_id < len(self):
            raise IndexError(f"id {record_id} is out of range for {len(self)} records")
        return record_id % len(self)

    def _rows_of(self, batch: Batch, count: int) -> list[Any]:
        if self._output_types is None:
            return list(batch)
        columns = [output.rows(batch[name]) for name, output in self._output_types.items()]
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [dict(zip(self._output_types, row, strict=True)) for row in rows]

    def _rows(self, ids: Integers) -> Iterator[Any]:
        try:
            batch, records = self._fetcher.fetch(ids, None)
        except TFRecordError:
            if len(ids) == 1:
                raise
        else:
            yield from self._rows_of(batch, records)
            return
        for half in np.array_split(ids, 2):  # the records before the one that fails come first
            yield from self._rows(half)

    @property
    def _fetcher(self) -> Fetcher:
        if self._own_fetcher is None or self._own_fetcher.process != os.getpid():
            self._own_fetcher = self._reader.fetcher()
        return self._own_fetcher


def mix(
    sources: Iterable[Dataset], weights: Iterable[float] | None = None, length: int | None = None
) -> Dataset:
    """The sources' records, one source after the other. They must have the same outputs.

    Args:
        weights: shares that sum to 1, in which a `Loader` draws from the sources.
        length: with `weights`, the records in an epoch; by default the total.
    """
    listed = [sources] if isinstance(sources, Dataset) else list(sources)
    if isinstance(sources, Dataset) or not listed or not all(isinstance(each, Dataset) for each in listed):
        raise TypeError("mix takes a list of one or more Datasets")
    readers = [each.__tfrecord__() for each in listed]
    for number, reader in enumerate(readers):
        _warn_if_getitem_is_lost(listed[number])
        _check_same_outputs(readers[0].features, reader.features, number)
    if weights is None:
        if length is not None:
            raise ValueError("length is that of an epoch drawn by weights, so give those too")
        return Dataset.__of_reader__(Mix(readers, None, None))
    shares = as_shares("weights", weights)
    if len(shares) != len(readers):
        raise ValueError(f"{len(readers)} sources need as many weights, not {len(shares)}")
    for number, (reader, share) in enumerate(zip(readers, shares, strict=True)):
        if share and (len(reader) == 0 or (reader.has_weights and not reader.blend())):
            raise ValueError(
                f"source {number} has the weight {float(share)} but no records to draw; give it 0"
            )
    return Dataset.__of_reader__(
        Mix(readers, shares, None if length is None else at_least(1, "length", length))
    )


def _warn_if_getitem_is_lost(ds: Dataset) -> None:
    if type(ds).__getitem__ is not Dataset.__getitem__:
        warnings.warn(
            f"a selection, a split or a mix is a plain Dataset, without {type(ds).__name__}.__getitem__; "
            "to keep that, use torch.utils.data.Subset(ds, part.ids) or ConcatDataset",
            stacklevel=3,
        )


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
