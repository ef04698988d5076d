"""What a schema says besides its types: each column's spec, and how pandas is to hold its integers.

A spec is in its own field's metadata, as the source code that makes it. So it stays with a column that is
selected, renamed or saved as Parquet, and goes when the column is replaced.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tfrecord.schema.lookup import Lookup
from tfrecord.schema.nested import BytesList, List, Sequence
from tfrecord.schema.numbers import Fixed, VarLen
from tfrecord.schema.raw import Raw
from tfrecord.schema.rows import Payload
from tfrecord.schema.spec import Features, Spec
from tfrecord.schema.stack import Stack
from tfrecord.schema.strings import Bytes, Text
from tfrecord.schema.tensor import Tensor
from tfrecord.schema.tfds_specs import Nested, OptionalRaw, ShapedList, Unsigned

SPEC_KEY = b"tfrecord.spec"

# Those that store their values. A Hash, a Length or a RecordId gives an ordinary column of integers.
_PUBLIC = Bytes, BytesList, Fixed, List, Lookup, Payload, Raw, Sequence, Stack, Tensor, Text, VarLen
_CLASSES: dict[str, Any] = {
    each.__name__: each for each in (*_PUBLIC, Nested, OptionalRaw, ShapedList, Unsigned)
}


def annotate(schema: pa.Schema, features: Features, with_gaps: Collection[str]) -> pa.Schema:
    """pandas would make floats of the integer columns that are `with_gaps`, and so round large ids."""
    fields = [_with_spec(field, features[field.name]) for field in schema]
    if not with_gaps:
        return pa.schema(fields)
    columns = []
    for name in with_gaps:
        dtype = str(schema.field(name).type)
        nullable = dtype.replace("u", "U").replace("i", "I")
        columns.append(
            {"name": name, "field_name": name, "pandas_type": dtype, "numpy_type": nullable, "metadata": None}
        )
    return pa.schema(fields, {"pandas": json.dumps({"index_columns": [], "columns": columns})})


def find_spec_sources(schema: pa.Schema) -> dict[str, bytes]:
    return {field.name: field.metadata[SPEC_KEY] for field in schema if SPEC_KEY in (field.metadata or ())}


def parse_spec(source: bytes) -> Spec:
    """The source may come from any file, so it is never run. Only specs and literals are understood."""

    def build(node: ast.expr) -> Any:
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        kind = _CLASSES[ast.unparse(node.func)]
        arguments = dict(zip(kind.__match_args__, node.args, strict=False))
        arguments |= {str(each.arg): each.value for each in node.keywords}
        if kind is not OptionalRaw:  # storing needs no default, and one could claim gigabytes
            arguments.pop("default", None)
        values = {name: build(value) for name, value in arguments.items()}
        if kind is Lookup and not isinstance(values["names"], tuple):
            raise ValueError("a file may not name another file")
        return kind(**values)

    with suppress(
        SyntaxError, ValueError, TypeError, LookupError, AttributeError, RecursionError, MemoryError
    ):
        if isinstance(spec := build(ast.parse(source, mode="eval").body), Spec):
            return spec
    raise ValueError(
        f"its Arrow field has the spec {source[:200]!r}, which is not understood; "
        "upgrade tfrecord-gpu, or give the Writer features"
    )


def _with_spec(field: pa.Field, spec: Spec) -> pa.Field:
    source = spec.source().encode()
    try:
        parse_spec(source).storer(field.name)
    except ValueError:
        return field
    return field.with_metadata({SPEC_KEY: source})
