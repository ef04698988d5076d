"""Reads `features.json`, a tree of what TFDS calls feature connectors, and the class names beside it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfrecord.base.arrays import Shape
from tfrecord.base.messages import printable
from tfrecord.base.text import decode_text
from tfrecord.shards.dataset_info import field, path_in, read_json
from tfrecord.storage import Storage, is_url

FILE_NAME = "features.json"
ENCODED = "encoded"  # in the place of a dtype: an image or a sound file
BINARY = "Bytes that need not be UTF-8."  # describes a string, since TFDS has no such dtype
MAX_NUMBERED_CLASSES = 1 << 20  # in all the features of a folder
PACKAGE = "tensorflow_datasets.core.features."

_CONTENTS = "features_dict sequence tensor class_label image video audio bounding_box text translation"


Pixels = tuple[str, int]  # an image's dtype, and its number of channels or -1


@dataclass(frozen=True)
class Leaf:
    """A feature that holds no others. A length of -1 may be any."""

    path: tuple[str, ...] = ()
    sequences: Shape = ()  # the lengths of those around it, from the outermost in
    steps: tuple[str, ...] | None = None  # the path of the outermost of those, which others may share
    connector: str = ""
    dtype: str = ""  # empty for a connector that we do not know
    shape: Shape = ()
    encoding: str = "none"
    optional: bool = False
    classes: int | None = None  # how many, if it holds class labels
    pixels: Pixels | None = None  # if it holds images

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def labels_file(self) -> str:
        return "-".join(key.replace("/", ".") for key in self.path) + ".labels.txt"


def read_leaves(folder: str, storage: Storage) -> list[Leaf]:
    return read_json(path_in(folder, FILE_NAME), storage, list_leaves)


def list_leaves(tree: Mapping[str, Any]) -> list[Leaf]:
    return sorted(_leaves(tree, Leaf()), key=lambda leaf: leaf.name)


def read_class_names(
    leaves: list[Leaf], folder: str, storage: Storage, numbered: bool = False
) -> dict[str, list[str]]:
    """With `numbered`, classes without stored names are called by their numbers, as in TFDS."""
    found, room = {}, MAX_NUMBERED_CLASSES if numbered else 0
    for leaf in (leaf for leaf in leaves if leaf.classes is not None):
        path = path_in(folder, leaf.labels_file)
        try:
            with storage.open(path) as file:
                lines = decode_text(file.read(0, file.size), path).split("\n")
        except FileNotFoundError:
            if leaf.classes and 0 < leaf.classes <= room:
                found[leaf.name], room = list(map(str, range(leaf.classes))), room - leaf.classes
            continue
        except PermissionError:
            if is_url(path):  # some buckets say so of an absent object too, so it may have names or none
                continue
            raise
        found[leaf.name] = names = list(filter(None, map(str.strip, lines)))
        if leaf.classes not in (0, len(names)):
            problem = f"has {len(names)} names, and {FILE_NAME} says {leaf.classes}"
            raise ValueError(
                printable(f"{path} {problem}, so labels would get wrong names; fetch both again")
            )
    return found


def _leaves(node: Mapping[str, Any], place: Leaf) -> Iterator[Leaf]:
    connector, content, is_proto = unwrap(node)
    leaf = replace(place, connector=connector)
    # A class from elsewhere may store anything, whichever of TFDS's own it derives from.
    match connector.rpartition(".")[2] if PACKAGE in connector else None:
        case "FeaturesDict":
            for key, member in (content.get("features", {}) if is_proto else content).items():
                key.encode()  # which raises for what no record can have as a key
                yield from _leaves(member, replace(place, path=(*place.path, key)))
        case "Sequence" | "Dataset":
            yield from _leaves(content["feature"], _in_sequence(place, _length(content.get("length"))))
        case "Translation":
            for language in map(str, content["languages"]):
                yield replace(leaf, path=(*leaf.path, language), dtype="string")
        case "TranslationVariableLanguages":
            for key in ("language", "translation"):
                yield replace(_in_sequence(leaf, -1), path=(*leaf.path, key), dtype="string")
        case "Text" if content.get("use_encoder"):
            yield replace(leaf, dtype="int64", shape=(-1,))
        case "Text":
            yield replace(leaf, dtype="string", optional=True)  # the file does not say whether it is
        case "ClassLabel":
            yield replace(leaf, dtype="int64", classes=int(field(content, "num_classes") or 0))
        case "BBoxFeature":
            yield replace(leaf, dtype="float32", shape=(4,))
        case "Image":
            yield replace(leaf, dtype=ENCODED, pixels=_pixels(content))
        case "LabeledImage":
            classes = field(content.get("label", {}), "num_classes") or content.get("labels")
            yield replace(leaf, dtype=ENCODED, classes=int(classes or 0), pixels=(_pixels(content)[0], 1))
        case "Video":
            yield replace(
                _in_sequence(leaf, (*_shape(content), -1)[0]), dtype=ENCODED, pixels=_pixels(content)
            )
        case "Audio" if field(content, "lazy_decode"):
            yield replace(leaf, dtype=ENCODED)
        case "Tensor" if node.get("description") == BINARY:
            yield replace(leaf, dtype=ENCODED, shape=_shape(content))
        case "Tensor" | "Scalar" | "Audio":
            yield replace(
                leaf,
                dtype=str(content["dtype"]),
                shape=_shape(content),
                encoding=(content.get("encoding") or "none").lower(),
                optional=bool(content.get("optional")),
            )
        case _:
            yield leaf


def unwrap(node: Mapping[str, Any]) -> tuple[str, Any, bool]:
    """A connector's class, its content, and whether that has the layout of TFDS's protobuf messages.

    The file is such a message today. Older ones have a `type` and a `content`, in either layout.
    """
    if "type" in node:
        content = node["content"]
        return (
            node["type"],
            json.loads(content) if isinstance(content, str) else content,
            bool(node.get("proto_cls")),
        )
    connector = field(node, "python_class_name")
    if not connector:
        raise ValueError("a feature names no class")
    if plain := field(node, "json_feature"):
        return connector, json.loads(plain["json"]), False
    return connector, next(filter(None, (field(node, name) for name in _CONTENTS.split())), {}), True


def _in_sequence(leaf: Leaf, length: int) -> Leaf:
    return replace(
        leaf, sequences=(*leaf.sequences, length), steps=leaf.steps if leaf.sequences else leaf.path
    )


def _shape(content: Mapping[str, Any]) -> Shape:
    shape = content.get("shape") or ()
    return tuple(map(_length, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _pixels(content: Mapping[str, Any]) -> Pixels:
    return str(content.get("dtype") or "uint8"), (-1, *_shape(content))[-1] or -1


def _length(stored: Any) -> int:
    return -1 if stored is None else int(stored)
