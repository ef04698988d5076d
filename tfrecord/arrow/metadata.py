"""What a schema says besides its types: each column's spec, and how pandas is to hold its integers.

A spec is in its own field's metadata, as the source code that makes it. So it stays with a column that is
selected, renamed or saved as Parquet, and goes when the column is replaced.

pandas drops a field's metadata, and keeps a frame's `attrs`. So the specs of feature lists go there too,
since no type can tell a feature list from a list in the context.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tfrecord.schema.nested import BytesList, List, Sequence, Stack
from tfrecord.schema.numbers import Fixed, Length, VarLen
from tfrecord.schema.rows import Mask, Payload, RecordId
from tfrecord.schema.spec import Features, Spec, stored_keys
from tfrecord.schema.strings import Bytes, Hash, Lookup, Text
from tfrecord.schema.tensor import Raw, Tensor
from tfrecord.schema.tfds_specs import Nested, OptionalRaw, ShapedList, Unsigned

SPEC_KEY = b"tfrecord.spec"
FEATURE_LISTS_KEY = "tfrecord.feature_lists"  # in a frame's `attrs`

MAX_DEFAULT_SIZE = 64 << 10  # a default in a file could claim gigabytes, and only an edit needs it

_STORED = Bytes, BytesList, Fixed, List, Lookup, Payload, Raw, Sequence, Stack, Tensor, Text, VarLen
_DERIVED = Hash, Length, Mask, RecordId  # ordinary columns, unless a Payload beside them has their sources
_CLASSES: dict[str, Any] = {
    each.__name__: each for each in (*_STORED, *_DERIVED, Nested, OptionalRaw, ShapedList, Unsigned, float)
}


def annotate(schema: pa.Schema, features: Features, with_gaps: Collection[str]) -> pa.Schema:
    """pandas would make floats of the integer columns that are `with_gaps`, and so round large ids."""
    has_payload = Payload() in features.values()
    fields = [_with_spec(field, features[field.name], has_payload) for field in schema]
    feature_lists = _find_feature_lists(pa.schema(fields))
    if not (with_gaps or feature_lists):
        return pa.schema(fields)
    columns = []
    for name in with_gaps:
        dtype = str(schema.field(name).type)
        nullable = dtype.replace("u", "U").replace("i", "I")
        columns.append(
            {"name": name, "field_name": name, "pandas_type": dtype, "numpy_type": nullable, "metadata": None}
        )
    attributes = {FEATURE_LISTS_KEY: feature_lists} if feature_lists else {}
    for_pandas = {"index_columns": [], "columns": columns, "attributes": attributes}
    return pa.schema(fields, {"pandas": json.dumps(for_pandas)})


def restore_feature_lists(table: pa.Table, attributes: Mapping[str, Any]) -> pa.Table:
    """For a table that was made from a frame. A feature list that is no list any more loses its spec."""
    sources, fields = attributes.get(FEATURE_LISTS_KEY, {}), []
    for field in table.schema:
        source = sources.get(field.name, "").encode()
        fits = source and (pa.types.is_nested(field.type) or not isinstance(parse_spec(source), Sequence))
        fields.append(field.with_metadata({SPEC_KEY: source}) if fits else field)
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def find_spec_sources(schema: pa.Schema) -> dict[str, bytes]:
    return {field.name: field.metadata[SPEC_KEY] for field in schema if SPEC_KEY in (field.metadata or ())}


def parse_spec(source: bytes) -> Spec:
    """The source may come from any file, so it is never run. Only specs and literals are understood."""

    def build(node: ast.expr) -> Any:
        if isinstance(node, ast.List):
            return list(map(build, node.elts))
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        kind = _CLASSES[ast.unparse(node.func)]
        if kind is float:  # this is how a NaN or an infinity is written
            return float(ast.literal_eval(node.args[0]))
        arguments = dict(zip(kind.__match_args__, node.args, strict=False))
        arguments |= {str(each.arg): each.value for each in node.keywords}
        values = {name: build(value) for name, value in arguments.items()}
        if kind is Lookup and not isinstance(values["names"], tuple):
            raise ValueError("a file may not name another file")
        if "default" in values and kind is not OptionalRaw:
            without = kind(**values | {"default": None})
            if (without.output_type.row_size or 0) > MAX_DEFAULT_SIZE:
                return without
        return kind(**values)

    with suppress(
        SyntaxError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        MemoryError,
    ):
        if isinstance(spec := build(ast.parse(source, mode="eval").body), Spec):
            return spec
    raise ValueError(
        f"its Arrow field has the spec {source[:200]!r}, which is not understood; "
        "upgrade tfrecord-gpu, or give the Writer features"
    )


def _find_feature_lists(schema: pa.Schema) -> dict[str, str]:
    """The sources of their specs, and of any spec that reads one of their keys from the context."""
    specs = {name: parse_spec(source) for name, source in find_spec_sources(schema).items()}
    lists = {name: spec for name, spec in specs.items() if isinstance(spec, Sequence)}
    keys = stored_keys(lists)
    return {name: spec.source() for name, spec in specs.items() if name in lists or name in keys}


def _with_spec(field: pa.Field, spec: Spec, has_payload: bool) -> pa.Field:
    source = spec.source().encode()
    try:
        parsed = parse_spec(source)
        if not has_payload:
            parsed.storer(field.name)  # this raises for a Hash, also in a List
    except ValueError:
        return field
    return field.with_metadata({SPEC_KEY: source}) if has_payload or type(parsed) not in _DERIVED else field
