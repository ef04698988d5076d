"""The outputs of a row, and how they are made from its bundle of pieces."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tfrecord import _native
from tfrecord.base.arguments import at_least
from tfrecord.base.arrays import Integers, bytes_of, first_true
from tfrecord.base.buffers import BufferPool
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.format.records import Records
from tfrecord.read.rows.cuts import Pieces, Recipe
from tfrecord.read.rows.measures import count_steps
from tfrecord.schema.arguments import as_filler
from tfrecord.schema.batches import group_items, shape_rows
from tfrecord.schema.feature import Site, stored_key
from tfrecord.schema.nested import BytesList, List, Sequence
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.output import OutputType
from tfrecord.schema.rows import Mask, RecordId
from tfrecord.schema.spec import Features, Spec
from tfrecord.schema.table import DTYPES, Assemble, Decoded, Misfit, Pad, Table
from tfrecord.schema.tensor import Raw

MAX_STRIDE = 1 << 31  # no record has so many steps
IDLE_BUFFERS = 8  # for each output


class Cutting(NamedTuple):
    recipe: Recipe
    specs: Features  # that decode a piece
    ruled: frozenset[str]  # the outputs that may have been cut before decoding


def check_packing(features: Features, length: SupportsIndex, whole: bool, fill: Any) -> Recipe:
    length, packed = at_least(1, "length", length), select_stored(features)
    for name, spec in packed.items():
        if not (_is_open(spec.output_type) and spec.output_type.unrepeated().is_dense):
            raise TypeError(
                f"pack needs outputs that are lists of numbers, such as VarLen('int32'), but {name!r} is "
                f"{spec!r}; leave it out of the features"
            )
    if not packed:
        raise TypeError("pack needs an output that is a list of numbers, such as VarLen('int32')")
    fills = dict(fill) if isinstance(fill, Mapping) else dict.fromkeys(packed, fill)
    for name, value in fills.items():
        if name not in packed:
            raise ValueError(f"fill names {name!r}, but the outputs to pack are {list(packed)}")
        if np.ndim(value):
            raise TypeError(f"fill is a number, or a dict with one for each output, not {fill!r}")
        fills[name] = as_filler(f"fill of {name!r},", value, packed[name].output_type.dtype).item()
    return Recipe("fitted" if whole else "joined", dict.fromkeys(packed, length), fills)


def check_windows(features: Features, size: Any, stride: SupportsIndex, pad: Pad | None) -> Recipe:
    if pad not in (None, "zeros", "edge"):
        raise ValueError(f"pad must be 'zeros', 'edge' or None, not {pad!r}")
    are_open = [name for name, spec in features.items() if _is_open(spec.output_type)]
    if not are_open:
        raise TypeError(
            "windows needs an output whose first axis is open, such as a VarLen or a List(Bytes())"
        )
    sizes = dict(size) if isinstance(size, Mapping) else dict.fromkeys(are_open, size)
    unknown = [name for name in sizes if name not in are_open]
    if unknown or not sizes:
        named = f"names {unknown[0]!r}" if unknown else "is empty"
        raise ValueError(f"size {named}, but the outputs whose first axis is open are {are_open}")
    sizes = {name: at_least(1, "size", each) for name, each in sizes.items()}
    return Recipe("windows", sizes, {}, min(at_least(1, "stride", stride), MAX_STRIDE), pad)


def select_stored(features: Features) -> dict[str, Spec]:
    """A `Mask` and a `RecordId` tell of the row itself, and all other specs of its records."""
    return {name: spec for name, spec in features.items() if not isinstance(spec, Mask | RecordId)}


def describe_rows(features: Features, cutting: Cutting) -> tuple[dict[str, Spec], dict[str, Spec]]:
    """The specs that would read such rows if they were stored, and those that make them from bundles."""
    recipe, added = cutting.recipe, _list_added(cutting.recipe)
    if taken := [name for name in added if name in features]:
        raise ValueError(
            f"these rows get an output {taken[0]!r}, and the features have one already; give that one "
            f"another name, with key={taken[0]!r}"
        )
    public, specs = {**features, **added}, {**features, **added}
    for name, spec in select_stored(public).items():
        output, size = spec.output_type, recipe.sizes.get(name)
        specs[name] = FromPieces(output if size is None else _close_first_axis(output, size), cutting)
        if size is not None:
            public[name] = _find_fixed_spec(spec, size, specs[name])
    return public, specs


def _list_added(recipe: Recipe) -> dict[str, Spec]:
    if recipe.packs:
        return dict.fromkeys(["segment_ids", "positions"], Fixed("int32", (recipe.width,)))
    return {"step": Fixed("int64"), **({"valid": Fixed("bool", (recipe.width,))} if recipe.pad else {})}


def _is_open(output: OutputType) -> bool:
    if output.lists:
        return output.lists[0] is None
    return output.item == "numbers" and (output.shape or ())[:1] == (-1,)


def _close_first_axis(output: OutputType, size: int) -> OutputType:
    if output.lists:
        return replace(output, lists=(size, *output.lists[1:]))
    return replace(output, shape=(size, *(output.shape or ())[1:]))


def _find_fixed_spec(spec: Spec, size: int, made: Spec) -> Spec:
    dtype, shape = made.output_type.dtype, made.output_type.shape or ()
    if isinstance(spec, List | BytesList | Sequence):
        return replace(spec, count=size)
    if isinstance(spec, VarLen):
        return Fixed(dtype, shape, key=spec.key)
    return Raw(dtype, shape) if made.output_type.is_dense else made


class Joiner:
    """Decodes the pieces of a batch with the specs of their records, and joins them to rows."""

    def __init__(self, cutting: Cutting) -> None:
        self._recipe, specs, self._ruled = cutting
        self._get_decoder = cache(lambda limit: CpuDecoder(specs, IDLE_BUFFERS, limit))
        self._buffers = BufferPool(IDLE_BUFFERS * (len(self._recipe.sizes) + 1))
        self._types = {name: specs[name].output_type for name in self._recipe.sizes}
        self._blanks = {  # a step of padding, for each output whose steps have one shape
            name: np.full(step.shape or (), self._recipe.fills.get(name, 0), step.dtype)
            for name, output in self._types.items()
            if (step := output.unrepeated()).is_dense
        }
        self._plain_columns = {  # of lists of numbers that need no conversion but to a narrower integer
            name: spec.column(Site(stored_key(spec.key, name)))
            for name, spec in specs.items()
            if isinstance(spec, VarLen) and (spec.output_type.dtype.kind != "f" or spec.dtype == np.float32)
        }
        self._is_plain = self._recipe.packs and len(self._plain_columns) == len(specs)

    def join(self, decoded: Decoded) -> dict[str, Any]:
        records = decoded.records
        bundles = _native.Bundles(records.buffer, records.starts, records.sizes)
        rows, width = len(records), self._recipe.width
        if not (self._is_plain and (batch := self._decode_plain(bundles, rows))):
            batch, pieces = self._decode(bundles, records, decoded.max_claimed)
        if self._recipe.packs:
            segments, positions = self._allocate(np.dtype(np.int32), 2, rows, width)
            bundles.number(segments, positions, width)
            return {**batch, "segment_ids": segments, "positions": positions}
        valid = {"valid": np.arange(width) < pieces.counts[:, None]} if self._recipe.pad else {}
        return {**batch, "step": pieces.starts, **valid}

    def _decode_plain(self, bundles: _native.Bundles, rows: int) -> dict[str, Any] | None:
        """The short way to packed rows. It leaves odd encodings and errors to `_decode`."""
        batch, width = {}, self._recipe.width
        for name, column in self._plain_columns.items():
            blank = self._blanks[name]
            batch[name] = out = self._allocate(blank.dtype, rows, width, *blank.shape)
            key, dtype = column.key.encode(), DTYPES.index(column.dtype)
            if not bundles.decode(key, dtype, bytes_of(out), width, bytes_of(blank)):
                return None
        return batch

    def _decode(
        self, bundles: _native.Bundles, rows: Records, max_claimed: int | None
    ) -> tuple[dict[str, Any], Pieces]:
        *described, _, starts, sizes = bundles.list_pieces()
        pieces, count = Pieces(*described), len(starts)
        records = Records(
            rows.buffer, starts, sizes, np.zeros(count, np.uint32), pieces.records, np.ones(count, bool)
        )
        batch = self._get_decoder(max_claimed if len(rows) > 1 else None).decode(records)
        if batch is None:  # reading the whole record will tell what is wrong
            raise Misfit(int(pieces.rows[np.flatnonzero(records.status)[0]]), 0, "")
        for name, size in self._recipe.sizes.items():
            batch[name] = self._cut(name, batch[name], size, bundles, pieces, len(rows))
        return batch, pieces

    def _cut(
        self, name: str, output: Any, size: int, bundles: _native.Bundles, pieces: Pieces, rows: int
    ) -> Any:
        """A piece has all of its record's steps, or else begins at its own first step."""
        lengths, counts = count_steps(output), np.minimum(pieces.counts, size)
        skips = pieces.starts
        if np.count_nonzero(is_cut := lengths != pieces.steps):
            fits = (counts <= lengths) & (lengths <= pieces.counts) & (name in self._ruled)
            if (at := first_true(is_cut & ~fits)) is not None:
                problem = f"{name!r} has {lengths[at]} steps, and the outputs that are cut with it have "
                raise Misfit(int(pieces.rows[at]), 0, f"{problem}{pieces.steps[at]}. They need one length")
            skips = np.where(is_cut, 0, skips)
        if (blank := self._blanks.get(name)) is None:
            return self._cut_each(output, skips, counts, size, self._types[name])
        values, bounds, _ = output.__tfrecord__()
        out = self._allocate(blank.dtype, rows, size, *blank.shape)
        laid = bytes_of(out), size, bytes_of(blank), self._recipe.pad == "edge"
        bundles.lay(bytes_of(values), bounds[:-1] + skips, *laid)
        return out

    def _cut_each(self, output: Any, skips: Integers, counts: Integers, size: int, whole: OutputType) -> Any:
        """For windows whose steps differ in size, such as encoded frames."""
        step = whole.unrepeated()
        windows = [steps[skip:][:count] for steps, skip, count in zip(output, skips, counts, strict=True)]
        if whole.lists:
            items = [each for window in windows for each in window]
            return group_items(items, counts, step, size, self._recipe.pad)
        shape = size, *(step.shape or ())
        axes = np.array([(size, *each.shape[1:]) for each in windows], np.int64).reshape(-1, len(shape))
        values = [np.zeros(0, step.dtype)]
        for each in windows:
            last = each[-1] if self._recipe.pad == "edge" else np.zeros_like(each[-1])
            values += [each.reshape(-1), *[last.reshape(-1)] * (size - len(each))]
        return shape_rows(np.concatenate(values), axes, shape)

    def _allocate(self, dtype: np.dtype[Any], *shape: int) -> Any:
        return self._buffers.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


@dataclass(frozen=True, repr=False)
class FromPieces(Spec):
    """One output of rows. It is equal for all sources that are cut alike, so a mix of them decodes as one."""

    type: OutputType
    cutting: Cutting

    @property
    def output_type(self) -> OutputType:
        return self.type

    def source(self, prefix: str = "") -> str:
        return f"<windows of {self.type.dtype} in the shape {(*self.type.lists, *(self.type.shape or ()))}>"

    def compile(self, table: Table, name: str) -> Assemble:
        get_joiner = cache(partial(Joiner, self.cutting))  # its idle buffers go with the decoder
        return table.joint_output(name, id(self.cutting), lambda decoded: get_joiner().join(decoded))
