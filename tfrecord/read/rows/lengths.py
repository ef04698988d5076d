"""From the measures of some files to the steps in each record, and to the marks that its pieces need."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.arrays import Integers, first_true
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.read.bulk import parts_of
from tfrecord.read.file_sets import FileSet
from tfrecord.read.reader import Reader
from tfrecord.read.rows.cuts import Recipe
from tfrecord.read.rows.measures import (
    COUNT,
    FORM,
    KEY,
    MARKS,
    RECORD,
    UNMEASURED,
    Form,
    Measures,
    count_steps,
    find_measures,
    name_decoded,
)
from tfrecord.read.views import View
from tfrecord.schema import nested
from tfrecord.schema.numbers import VarLen
from tfrecord.schema.spec import Plan, Spec
from tfrecord.schema.table import CONTEXT, FEATURE_LISTS
from tfrecord.schema.tensor import Raw
from tfrecord.schema.tfds_specs import Nested, ShapedList, Unsigned

UNKNOWN = -1  # a length that only decoding the record can tell


class Ruler(NamedTuple):
    """How an output's steps lie in a stored key."""

    key: bytes  # as the measures name it
    form: Form
    per_step: int = 1  # values, or bytes of one string


WantedKey = tuple[bytes, int, int, int]  # see csrc/pieces.h


class Lengths(NamedTuple):
    steps: Integers  # by id; 0 for a record that is left out
    left_out: Integers
    marks: _native.Marks


def find_rulers(name: str, spec: Spec) -> list[Ruler]:
    """Empty if the steps cannot be told apart without decoding, as in a `Tensor` or a zlib stream."""
    if isinstance(spec, Nested):
        return _find_nested_rulers(spec)
    if isinstance(spec, nested.List | nested.BytesList):
        form, per_step = Form.STRINGS, 1
    elif isinstance(spec, nested.Sequence):
        form, per_step = Form.STEPS, 1
    elif isinstance(spec, VarLen | Unsigned):
        form = Form.FLOATS if spec.output_type.dtype.kind == "f" else Form.INTEGERS
        per_step = math.prod((spec.output_type.shape or ())[1:])
    elif isinstance(spec, Raw) and not (spec.compression or spec.shape_keys):
        form = Form.ONE_STRING
        per_step = math.prod((spec.output_type.shape or ())[1:]) * spec.output_type.dtype.itemsize
    else:
        return []
    column = Plan({name: spec}).table.columns[-1]  # the keys of a shape come first
    return [Ruler(_name_key(column.key, column.section), form, per_step)]


def _find_nested_rulers(spec: Nested) -> list[Ruler]:
    """TFDS's layouts, in which each step has a fixed number of items, and of their shapes or lengths."""
    if -1 in (inner := spec.lengths[1:]):
        return []
    if isinstance(flat := spec.flat, ShapedList):
        shapes = Ruler(_name_key(flat.shape_key), Form.INTEGERS, len(flat.shape))
        items = [Ruler(_name_key(spec.key), Form.STRINGS), shapes]
    else:
        items = find_rulers(spec.key, flat)
    return [each._replace(per_step=each.per_step * math.prod(inner)) for each in items] + [
        Ruler(_name_key(key), Form.INTEGERS, math.prod(inner[:depth]))
        for depth, key in enumerate(spec.length_keys)
    ]


def _name_key(key: str, section: int = CONTEXT) -> bytes:
    return bytes([section]) + key.encode()


def find_ruled(view: View, recipe: Recipe) -> frozenset[str]:
    """The outputs that have a ruler in every source, and so are cut before they are decoded."""
    sources = [each.features or {} for each in view.files.sets]
    return frozenset(name for name in recipe.sizes if all(find_rulers(name, each[name]) for each in sources))


def find_lengths(view: View, recipe: Recipe, left_out: Integers | None) -> Lengths:
    """`left_out` has the ids that an earlier call left out, or else those that are omitted now are."""
    table, files = view.table(), view.files
    addresses, ruled = view.addresses(np.arange(len(view))), find_ruled(view, recipe)
    is_used = np.bincount(table.files_of(addresses), minlength=len(table.paths)) > 0
    steps, marks, first_file = np.zeros(len(table), np.int32), _MarkTable(), 0
    lacks_a_key = np.zeros(len(table.paths), bool)
    for opened in files.sets:
        features = opened.features or {}
        # One ruler is enough for the lengths. An output without one is checked as its rows are read.
        decoded = {} if ruled else {name: (opened.specs or {})[name] for name in recipe.sizes}
        rulers = {name: find_rulers(name, features[name]) for name in ruled}
        counted = [ruler for own in rulers.values() for ruler in own]
        counted += [Ruler(name_decoded(*each), Form.STEPS) for each in decoded.items()]
        numbers = marks.add_keys(_list_wanted_keys(opened, rulers, recipe))
        positions = np.flatnonzero(is_used[first_file:][: len(opened.paths)]).tolist()
        for position, measures in zip(positions, find_measures(opened, positions, decoded), strict=True):
            first, last = table.first_ids[first_file + position :][:2].tolist()
            steps[first:last] = _count_agreed(measures, counted, last - first)
            marks.add_file(measures, numbers, first)
            stored = {name[1:].decode(errors="replace") for name in measures.names}
            lacks_a_key[first_file + position] = opened.key_watch.misses_any(stored)
        first_file += len(opened.paths)

    lengths, is_new = steps[addresses].astype(np.int64), left_out is None
    left_out = np.flatnonzero(files.omitted(addresses)) if left_out is None else left_out
    lengths[left_out] = 0
    if is_new:
        _check_specs(view, lengths, table.files_of(addresses), lacks_a_key)
    unknown = np.flatnonzero(lengths == UNKNOWN)
    with closing(view.reader(CpuDecoder(view.specs(recipe.sizes)))) as reader:
        _decode_lengths(reader, unknown, lengths)
        if recipe.kind == "fitted":
            _refuse_too_long(reader, lengths, recipe.width)
    skipped = unknown[files.omitted(addresses[unknown])]
    return Lengths(lengths, np.concatenate([left_out, skipped]), marks.finish())


def _count_agreed(measures: Measures, rulers: Sequence[Ruler], records: int) -> Integers:
    """The steps in each of a file's records, where all the rulers agree."""
    entries, numbers = measures.entries, {name: number for number, name in enumerate(measures.names)}

    def select(key: bytes) -> NDArray[np.int64]:
        return np.asarray(entries[entries[:, KEY] == numbers.get(key, len(numbers))], np.int64)

    counts = np.zeros((len(rulers), records), np.int64)
    for own, (key, form, per_step) in zip(counts, rulers, strict=True):
        if key[0]:  # a key in the other half of a record may be an error
            own[select(bytes([CONTEXT + FEATURE_LISTS - key[0]]) + key[1:])[:, RECORD]] = UNKNOWN
        found = select(key)
        steps, rest = np.divmod(found[:, COUNT], per_step)
        steps[(rest != 0) | ((found[:, FORM] != form) & (found[:, FORM] != Form.EMPTY))] = UNKNOWN
        if form == Form.STRINGS:
            steps[found[:, FORM] == Form.ONE_STRING] = 1 if per_step == 1 else UNKNOWN
        own[found[:, RECORD]] = steps
    agreed: Integers = np.where((counts == counts[0]).all(axis=0), counts[0], UNKNOWN)
    agreed[entries[entries[:, KEY] == UNMEASURED, RECORD]] = UNKNOWN
    return agreed


def _check_specs(view: View, lengths: Integers, files: Integers, lacks_a_key: NDArray[np.bool_]) -> None:
    """A misspelt key would give no rows, and so no error, and no key is watched in the rows themselves.

    So the reader sees a record of each file that has an empty one, or that lacks a key.
    """
    with closing(view.reader()) as reader:
        suspects = reader.wanted(np.flatnonzero((lengths == 0) | lacks_a_key[files]))
        of_each_file = np.full(len(reader.table.paths), -1)
        of_each_file[files[suspects]] = suspects
        for part in parts_of(reader, np.append(np.flatnonzero(lengths)[:1], of_each_file[of_each_file >= 0])):
            reader.fetch(part, None)
        reader.end_epoch()


def _decode_lengths(reader: Reader, ids: Integers, lengths: Integers) -> None:
    """Reading a record that the pass could not measure raises its error, skips it, or finds it sound."""
    lengths[ids] = 0
    for part in parts_of(reader, ids):
        records, batch = reader.fetch(part, None)
        counts = np.array(list(map(count_steps, batch.values())))
        if (row := first_true((counts != counts[0]).any(axis=0))) is not None:
            listed = ", ".join(f"{name!r} has {each[row]}" for name, each in zip(batch, counts, strict=True))
            raise reader.make_feature_error(
                int(records.ids[row]),
                f"outputs that are cut together need one length in each record, but {listed}. Leave the odd "
                "one out of the features, or give windows a dict of only the others",
            )
        lengths[records.ids] = counts[0]


def _refuse_too_long(reader: Reader, lengths: Integers, width: int) -> None:
    if len(too_long := np.flatnonzero(lengths > width)):
        raise reader.make_feature_error(
            int(too_long[0]),
            f"it has {lengths[too_long[0]]} values, and whole=True cuts no record to a row of {width}. "
            f"{len(too_long)} of {len(lengths)} records are too long, and the longest has {lengths.max()}. "
            "Pack longer rows or with whole=False, or select the shorter records",
        )


def _list_wanted_keys(opened: FileSet, rulers: dict[str, list[Ruler]], recipe: Recipe) -> list[WantedKey]:
    """A key is cut if every output that reads it has the same ruler. Of no key at all, records are whole."""
    tables = {name: Plan({name: spec}).table for name, spec in (opened.features or {}).items()}
    if any(table.views_payload for table in tables.values()):
        return []
    columns = Counter(column.key for table in tables.values() for column in table.columns)
    readers: dict[str, list[tuple[Ruler | None, int]]] = defaultdict(list)
    for name, table in tables.items():
        own = {ruler.key: ruler for ruler in rulers.get(name, [])}
        if len(table.columns) > 1 and any(columns[key[1:].decode()] > 1 for key in own):
            own = {}  # the keys of one output must be cut alike
        for column in table.columns:
            ruler = own.get(_name_key(column.key, column.section))
            readers[column.key].append((ruler, recipe.sizes.get(name, 0)))
    wanted: list[WantedKey] = []
    for key, uses in readers.items():
        (ruler, *others), size = {ruler for ruler, _ in uses}, max(size for _, size in uses)
        for name_in_half in (_name_key(key, half) for half in (CONTEXT, FEATURE_LISTS)):
            is_cut = ruler and not others and ruler.key == name_in_half
            wanted.append((*ruler, size) if ruler and is_cut else (name_in_half, Form.EMPTY, 0, 0))
    return wanted


class _MarkTable:
    """Collects the marks of the wanted keys, from files in the order of their addresses."""

    def __init__(self) -> None:
        self._keys: list[WantedKey] = []
        self._addresses = [np.zeros(0, np.int64)]
        self._entries, self._marks = [np.zeros((0, 5), np.uint32)], [np.zeros((0, 3), np.uint32)]

    def add_keys(self, keys: list[WantedKey]) -> dict[bytes, int]:
        """Returns their numbers."""
        first, self._keys = len(self._keys), self._keys + keys
        return {key[0]: number for number, key in enumerate(keys, first)}

    def add_file(self, measures: Measures, numbers: dict[bytes, int], first_address: int) -> None:
        marked = measures.entries[measures.entries[:, MARKS] > 0]
        keys = np.array([numbers.get(name, -1) for name in measures.names])[marked[:, KEY]]
        self._marks.append(measures.marks[(keys >= 0).repeat(marked[:, MARKS])])
        self._entries.append(entries := marked[keys >= 0])
        self._addresses.append(entries[:, RECORD].astype(np.int64) + first_address)
        entries[:, KEY] = keys[keys >= 0]

    def finish(self) -> _native.Marks:
        tables = (np.concatenate(each) for each in (self._addresses, self._entries, self._marks))
        return _native.Marks(self._keys, *map(np.ascontiguousarray, tables))
