"""The Example messages, built from a descriptor: generated code breaks with each protobuf major."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from tfrecord.format.encoding import encode
from tfrecord.format.framing import unframe


@cache
def message_type(name: str) -> Any:
    """The class of "Example" or "SequenceExample"."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tensorflow", syntax="proto3")

    def add(parent: Any, name: str, fields: dict[str, Any], label: Any = field.LABEL_OPTIONAL) -> Any:
        message = parent.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            typed = (
                {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            )
            message.field.add(name=field_name, number=number, label=label, **typed)
        return message

    messages = file.message_type
    for name, kind in {
        "Bytes": field.TYPE_BYTES,
        "Float": field.TYPE_FLOAT,
        "Int64": field.TYPE_INT64,
    }.items():
        add(messages, f"{name}List", {"value": kind}, field.LABEL_REPEATED)
    feature = add(
        messages, "Feature", {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"}
    )
    feature.oneof_decl.add(name="kind")
    for member in feature.field:
        member.oneof_index = 0
    add(messages, "FeatureList", {"feature": "Feature"}, field.LABEL_REPEATED)
    for value, map_name in (("Feature", "feature"), ("FeatureList", "feature_list")):
        owner = add(messages, f"{value}s", {map_name: f"{value}Entry"}, field.LABEL_REPEATED)
        add(
            owner.nested_type, f"{value}Entry", {"key": field.TYPE_STRING, "value": value}
        ).options.map_entry = True
    add(messages, "Example", {"features": "Features"})
    add(messages, "SequenceExample", {"context": "Features", "feature_lists": "FeatureLists"})

    pool = descriptor_pool.DescriptorPool()  # of our own, so that TensorFlow's types can live beside these
    pool.Add(file)
    return pool


def serialize(features: Mapping[str, Any]) -> bytes:
    """The payload of an Example with these values."""
    return unframe(bytes(encode(1, [dict(features)]).framed))
