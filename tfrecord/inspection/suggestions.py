"""The one inference of specs from a sample.

A sample does not show every record. So a spec that is suggested may raise on another record, but never reads
only a part of its value.
"""

from __future__ import annotations

from collections.abc import Set
from enum import Enum, auto
from typing import NamedTuple

from tfrecord.inspection.payloads import has_numpy_dtype
from tfrecord.inspection.sample import Half, Sample
from tfrecord.inspection.seen import Seen
from tfrecord.schema.feature import FeatureSpec, StringSpec
from tfrecord.schema.nested import BytesList, List, Sequence
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.rows import Payload
from tfrecord.schema.spec import Features, Spec, stored_keys
from tfrecord.schema.strings import Bytes, Text
from tfrecord.schema.tensor import Raw, Tensor


class Style(Enum):
    LISTS = auto()  # any number of values of the stored kind
    PLAIN = auto()  # a fixed shape where every sampled record has it
    DECODED = auto()  # also text as `Text`, and tensors as arrays
    NULLABLE = auto()  # for Arrow: one value or a list, text as `Text`, and no defaults


class Suggestions(NamedTuple):
    specs: dict[str, Spec]
    remarks: list[str]  # on the keys that no spec reads

    def complete_specs(self, subject: str) -> dict[str, Spec]:
        """The specs, unless they would leave a key out."""
        refuse_unreadable(subject, self.remarks)
        return self.specs


def refuse_unreadable(subject: str, remarks: list[str]) -> None:
    if remarks:
        raise ValueError(
            f"{subject}: {remarks[0]}. To read the other keys, give the Dataset the features that "
            "`tfrecord inspect` prints"
        )


def suggest(sample: Sample, style: Style, declared: Features | None = None) -> Suggestions:
    """The `declared` specs, and one for each other key of the sample."""
    if sample.payload == "other":
        return Suggestions({"payload": Payload()}, [])
    specs, remarks = dict(declared or {}), []
    taken = {*specs, *stored_keys(specs)}
    for key, seen in sorted(sample.context.keys.items()):
        if len(seen.kinds) > 1:
            remarks.append(_describe_unreadable(repr(key), seen))
        elif key not in taken:
            specs[key] = _feature_spec(sample, sample.context, key, style)
    for key, seen in sorted(sample.feature_lists.keys.items()):
        if len(seen.kinds) > 1:
            remarks.append(_describe_unreadable(f"the feature list {key!r}", seen))
            continue
        name = key
        while (
            name in specs
            or name in sample.context.keys
            or (name != key and name in sample.feature_lists.keys)
        ):
            name += "/steps"
        step = _feature_spec(sample, sample.feature_lists, key, style)
        specs[name] = Sequence(step, key=None if name == key else key)
    return Suggestions(specs, remarks)


def suggest_list(kinds: Set[str]) -> VarLen | BytesList:
    """Reads any number of values of a key that is stored as these kinds. Without a kind, any dtype does."""
    if kinds == {"bytes_list"}:
        return BytesList()
    return VarLen("int64" if kinds == {"int64_list"} else "float32")


def _describe_unreadable(subject: str, seen: Seen) -> str:
    kinds = " and as ".join(sorted(seen.kinds))
    return f"no spec reads {subject}, which is stored as {kinds}; Payload() gives whole records"


def _feature_spec(sample: Sample, half: Half, key: str, style: Style) -> FeatureSpec:
    seen, is_step = half.keys[key], half is sample.feature_lists
    needs_default = bool(seen.without_kind) or not (is_step or seen.records == sample.examples)
    length = None if style is Style.LISTS else seen.lengths.only
    if style is Style.NULLABLE:
        needs_default &= is_step  # an absent key is null, but a step without a value cannot be
        length = 1 if length == 1 and not needs_default else None
    if isinstance(listed := suggest_list(seen.kinds), VarLen):
        return Fixed(listed.dtype, () if length == 1 else length) if length and not needs_default else listed
    item = _string_spec(sample, half, key, style)
    if length == 1:
        if item is None:
            return Bytes(b"" if needs_default else None)
        if not needs_default:
            return item
        if item == Text():
            return Text("")
    return listed if item is None else List(item)


def _string_spec(sample: Sample, half: Half, key: str, style: Style) -> StringSpec | None:
    """None for strings that are best left as they are."""
    seen = half.keys[key]
    strings, dtypes = seen.strings, seen.strings.tensors.dtypes
    if strings.are_text and style in (Style.DECODED, Style.NULLABLE):
        return Text()
    if style is not Style.DECODED:
        return None
    if strings.are_tensors and len(dtypes) == 1 and has_numpy_dtype(dtype := min(dtypes)):
        try:
            return Tensor(dtype, strings.tensors.shape)
        except ValueError:  # no record can hold the shape
            return None
    match sample.raw_layout(half, key):
        case (shape, 1):  # an element of several bytes may be a float or an integer
            return Raw("uint8", shape)
        case (tuple(plane), 3) if len(plane) == 2:
            return Raw("uint8", (*plane, 3))
    return Raw("uint8", ()) if seen.string_sizes.only == 1 and seen.lengths.only != 1 else None
