"""Adds a `Dataset`'s outputs to the tree of `features.json`, which is the reverse of reading it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tfrecord.base.arrays import Shape
from tfrecord.schema.nested import List, Sequence, Stack
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.spec import Spec
from tfrecord.schema.strings import Lookup
from tfrecord.schema.table import DTYPES
from tfrecord.schema.tensor import Raw, Tensor
from tfrecord.schema.tfds_specs import Nested, OptionalRaw, ShapedList
from tfrecord.tfds.connectors import BINARY, PACKAGE, unwrap

Node = dict[str, Any]

# Each connector's module, and the field of TFDS's message that has its content.
_CONNECTORS = {
    "ClassLabel": ("class_label_feature", "classLabel"),
    "Dataset": ("dataset_feature", "sequence"),
    "FeaturesDict": ("features_dict", "featuresDict"),
    "Sequence": ("sequence_feature", "sequence"),
    "Tensor": ("tensor_feature", "tensor"),
    "Text": ("text_feature", "text"),
}


def make_tree() -> Node:
    return _make("FeaturesDict", features={})


def declare(tree: Node, name: str, spec: Spec, rank: int | None) -> None:
    """A name's slashes nest it. Below a sequence, as in `steps/value`, its first axis is that sequence's.

    `rank` is for a spec that does not give the number of its axes.
    """
    node, keys, around = tree, name.split("/") if all(name.split("/")) else [name], list[str]()
    while True:
        connector, content, is_proto = unwrap(node)
        kind = connector.rpartition(".")[2] if PACKAGE in connector else connector
        if "type" in node:
            node["content"] = content  # which may have been a string
        if kind in ("Sequence", "Dataset"):
            node, around = content["feature"], [*around, kind]
            continue
        if kind != "FeaturesDict":
            raise ValueError(f"it would lie in a {kind}, which takes no other members; give it another name")
        members = content.setdefault("features", {}) if is_proto else content
        if len(keys) > 1 and keys[0] in members and not _has_members(members[keys[0]]):
            keys = ["/".join(keys)]  # such as `image/format`, beside `image`
        if len(keys) == 1:
            break
        node, keys = members.setdefault(keys[0], make_tree()), keys[1:]
    if keys[0] in members:
        raise ValueError("a group of features has that name too; give it another")
    members[keys[0]] = _describe(spec, rank, around)


def find_class_names(spec: Spec) -> list[str] | None:
    """Those of a `Lookup`, if a labels file can hold them and they cover its ids."""
    if not isinstance(lookup := _find_innermost(spec), Lookup):
        return None
    names = list(map(str, lookup.names))  # type: ignore[arg-type]
    are_lines = all(name.splitlines() == [name.strip()] for name in names)
    return names if are_lines and -1 <= (lookup.unknown or 0) < len(names) else None


def _describe(spec: Spec, rank: int | None, around: list[str]) -> Node:
    output = spec.output_type if rank is None else replace(spec.output_type, shape=(-1,) * rank)
    if output.shape is None:
        raise ValueError("TFDS needs the number of its axes; give its spec a shape, with -1 for any length")
    axes = (*(length or -1 for length in output.lists), *(output.shape if output.item == "numbers" else ()))
    if len(axes) < len(around):
        raise ValueError(f"it would lie in a {around[-1]}, so it needs an axis with a value for each step")
    depth = max(len(around), len(output.lists), isinstance(spec, List | Sequence | Nested))
    encoding, connector = _choose_encoding(spec, axes[depth:]), "Sequence"
    if depth and encoding == "none" and axes[depth:][:1] == (-1,):
        depth += 1  # which makes a ragged tensor
    elif depth and -1 in axes[depth:]:
        # TFDS stacks the items of a Sequence, so only those of a Dataset may differ in shape.
        if depth > 1 or "Sequence" in around:
            raise ValueError("TFDS cannot read tensors of varying shapes in such lists; give them one shape")
        encoding, connector = "bytes" if encoding == "none" else encoding, "Dataset"

    if output.item == "text":
        node = _make("Text")
    elif output.item == "bytes":
        node = _make("Tensor", dtype="string", shape={}, encoding="none") | {"description": BINARY}
    elif names := find_class_names(spec):
        node = _make("ClassLabel", numClasses=str(len(names)))
    else:
        shape = {"dimensions": list(map(str, axes[depth:]))}
        node = _make("Tensor", dtype=output.dtype.name, shape=shape, encoding=encoding)
    for length in reversed(axes[len(around) : depth]):
        # TFDS cannot read nested sequences that have a declared length.
        node = _make(connector, feature=node, length=str(length if depth == 1 else -1))
    return node


def _choose_encoding(spec: Spec, shape: Shape) -> str:
    """The spec's own where TFDS has it. A float_list would round a float64, and has one open axis at most."""
    inner, dtype = _find_innermost(spec), spec.output_type.dtype
    if isinstance(inner, Raw | Tensor):
        return getattr(inner, "compression", None) or "bytes"
    is_listed = isinstance(inner, Fixed | VarLen | Stack) or (dtype in DTYPES and dtype != np.float64)
    return "none" if is_listed and shape.count(-1) <= 1 else "bytes"


def _find_innermost(spec: Spec) -> Spec:
    match spec:
        case List(inner) | Sequence(inner) | Nested(inner) | ShapedList(inner) | OptionalRaw(inner):
            return _find_innermost(inner)
        case Stack(dtype=Spec() as part):
            return part
    return spec


def _has_members(node: Node) -> bool:
    connector, content, _ = unwrap(node)
    if connector.endswith((".Sequence", ".Dataset")):
        return _has_members(content["feature"])
    return connector.endswith(".FeaturesDict")


def _make(connector: str, **content: Any) -> Node:
    module, field = _CONNECTORS[connector]
    return {"pythonClassName": f"{PACKAGE}{module}.{connector}", field: content}
