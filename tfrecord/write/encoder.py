"""Turns what a `Writer` is given into framed records. A value is stored as it is, or refused."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import compress, groupby
from typing import Any

from tfrecord import _native
from tfrecord.base.arguments import BytesLike
from tfrecord.base.messages import require
from tfrecord.decode.explain import nearest_key
from tfrecord.format.encoding import KINDS, Encoded, FeatureColumn, Trait, encode, refusal
from tfrecord.format.framing import unframe
from tfrecord.schema.batches import Sparse
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.rows import Payload
from tfrecord.schema.spec import Features, Spec, output_types
from tfrecord.schema.stand_ins import find_real_rows
from tfrecord.schema.storing import Stored, Storer, as_string, store_as_given
from tfrecord.write.columns import as_columns, feature_column, is_arrow
from tfrecord.write.editing import Editor, apply_changes
from tfrecord.write.overlap import Overlap

Known = dict[str, int]  # the traits of what has been stored under each key

_CHANGES = {
    Trait.UINT8_ARRAY: (
        "a uint8 array may be a byte string or numbers. For a string, such as an image that a Dataset gave, "
        "pass features=ds.features to the Writer, or write bytes(value); for numbers, write value.astype(int)"
    ),
    Trait.ROUNDED: (
        "a float_list holds float32, in which a value of it would change by 1 or more, or become zero. To "
        "keep it, write an integer, or give the Writer features with Fixed('int64') or Raw('float64', ()) "
        "for it; to round it, convert it to float32"
    ),
}


class Encoder:
    """A call gives all its records, or raises and leaves no trace. Threads may share it."""

    def __init__(self, features: Features | None = None) -> None:
        self._rule = _ByType() if features is None else _follow(features)
        self._known: Known = {}
        self._lock = threading.Lock()

    def record(self, record: Any) -> BytesLike:
        if type(record) is not dict:
            if not isinstance(record, Mapping):
                return _native.frame([_payload(record, None)])
            record = dict(record)
        framed, traits = self._rule.encode_record(record, self._known)
        return self._accept(partial(self._rule.encode_record, record), self._rule) if traits else framed

    def batch(self, batch: Any) -> BytesLike:
        rule, real = self._rule, find_real_rows(batch)
        if isinstance(batch, list | tuple | Ragged):
            records = list(batch if real is None else compress(batch, real))
            return self._accept(partial(rule.encode_list, records), rule)
        if not isinstance(batch, Mapping):
            batch, rule = self._open_table(batch)
        columns = as_columns(batch)
        if isinstance(rule, _ByEdit) and columns:  # None removes a key, also as a whole column
            nothing = Sparse([None] * next(iter(columns.values())).length)
            columns = {name: columns.get(name, nothing) for name in batch}
        if real is not None:
            columns = {name: Sparse(list(compress(each.rows(), real))) for name, each in columns.items()}
        return self._accept(partial(rule.encode_columns, columns), rule)

    def _open_table(self, batch: Any) -> tuple[dict[str, Any], _ByType]:
        """Its columns, and the rule to store them by. A Writer without features follows the schema's."""
        if not is_arrow(batch):
            raise TypeError(
                "a batch is a dict of columns, an Arrow batch or table, or a list of records, "
                f"not {type(batch).__name__}"
            )
        require("pyarrow", "arrow", f"writing a {type(batch).__name__}")
        from tfrecord.arrow.importing import as_table
        from tfrecord.arrow.metadata import find_spec_sources

        table, rule = as_table(batch), self._rule
        if not isinstance(rule, _BySpec) and (sources := find_spec_sources(table.schema)):
            if len(sources) < table.num_columns:  # a payload with no keys to add to becomes a key itself
                sources = {name: each for name, each in sources.items() if not _is_opaque(each, table[name])}
            rule = _follow_schema(tuple((name, sources.get(name)) for name in table.column_names))
        return dict(zip(table.column_names, table.columns, strict=True)), rule

    def _accept(self, encode_with: Callable[[Known], Encoded], rule: _ByType) -> BytesLike:
        """Encodes, and refuses records that would not read back beside those that came before."""
        framed, traits = encode_with(self._known)
        if not traits:
            return framed
        with self._lock:
            floats = {key: own & KINDS for key, own, _ in traits if own & Trait.FLOAT_LIST}
            if any(own & Trait.INT64_LIST and key in floats for key, own, _ in traits):
                framed, again = encode_with(floats | self._known)  # which makes floats of the integers
                traits = [each for each in traits if each[1] & Trait.FLOAT_LIST] + again
            new: Known = {}
            for key, own, row in traits:
                before = new.get(key) or self._known.get(key, 0)
                if problem := _find_problem(before, own, key in rule.spec_keys):
                    raise refusal(ValueError(problem), key, row)
                new[key] = before | own
            self._known.update(new)
        return framed


def _find_problem(before: int, traits: int, has_spec: bool) -> str | None:
    for trait, problem in _CHANGES.items():
        if traits & trait and not has_spec:
            return problem
    old, new = Trait(before) & KINDS, Trait(traits) & KINDS
    if old and new and old != new:
        return (
            f"it would be stored as {str(new.name).lower()}, and another record has {str(old.name).lower()}, "
            "so no spec could read both; give its values one type, or give the Writer features"
        )
    return None


class _ByType:
    """Stores each value as its type suggests."""

    spec_keys: Collection[str] = ()  # a spec has checked their values

    def encode_record(self, record: dict[str, Any], known: Known) -> Encoded:
        return encode(1, [record], None, (), known)

    def encode_rows(
        self,
        rows: int,
        records: list[dict[str, Any]],
        columns: list[FeatureColumn],
        first_row: int | None,
        known: Known,
    ) -> Encoded:
        return encode(rows, records, None, columns, known, first_row)

    def encode_list(self, records: list[Any], known: Known) -> Encoded:
        parts = []
        for are_dicts, run in groupby(enumerate(records), lambda each: isinstance(each[1], Mapping)):
            rows, some = zip(*run, strict=True)
            if are_dicts:
                parts.append(self.encode_rows(len(some), list(map(dict, some)), [], rows[0], known))
            else:
                parts.append(Encoded(_native.frame(list(map(_payload, some, rows))), []))
        return _join(parts)

    def encode_columns(self, columns: dict[str, Sparse], known: Known) -> Encoded:
        whole, by_row = [], {}
        for name, column in columns.items():
            ready = None
            with suppress(TypeError, ValueError):  # its rows will say which of them is bad
                ready = self._feature_columns(name, column)
            if ready is None:
                by_row[name] = column.rows()
            else:
                whole += ready
        records = [dict(zip(by_row, row, strict=True)) for row in zip(*by_row.values(), strict=True)]
        rows = next((column.length for column in columns.values()), 0)
        return self.encode_rows(rows, records, whole, 0, known)

    def _feature_columns(self, name: str, column: Sparse) -> list[FeatureColumn] | None:
        ready = feature_column(name, column)
        return ready and [ready]


class _BySpec(_ByType):
    """Stores each value so that its spec reads it back."""

    def __init__(self, features: Features, by_type: Collection[str] = ()) -> None:
        """The outputs named in `by_type` need no spec."""
        self._storers = {name: self._make_storer(name, spec) for name, spec in features.items()}
        self._overlap = Overlap(features, self._storers)
        self.spec_keys = self._overlap.keys
        for name in by_type:
            if name in self.spec_keys:
                problem = (
                    "the spec of another column stores this key too; rename it, or give the Writer features"
                )
                raise refusal(ValueError(problem), name, None)
            self._storers[name] = store_as_given(name)

    def encode_record(self, record: dict[str, Any], known: Known, row: int | None = None) -> Encoded:
        stored = self._store(record, row)
        encoded = encode(1, [stored.context], [stored.feature_lists], (), known, row)
        return encoded._replace(framed=b"") if stored.is_stand_in else encoded

    def encode_rows(
        self,
        rows: int,
        records: list[dict[str, Any]],
        columns: list[FeatureColumn],
        first_row: int | None,
        known: Known,
    ) -> Encoded:
        stored = [
            self._store(record, None if first_row is None else first_row + row)
            for row, record in enumerate(records)
        ]
        halves = [each.context for each in stored], [each.feature_lists for each in stored]
        encoded = encode(rows, *halves, columns, known, first_row)
        if any(each.is_stand_in for each in stored):
            _, framed = _native.deal(encoded.framed, rows)  # one record to each share
            kept = compress(framed, [not each.is_stand_in for each in stored])
            return encoded._replace(framed=b"".join(kept))
        return encoded

    def _make_storer(self, name: str, spec: Spec) -> Storer:
        try:
            return spec.storer(name)
        except ValueError as error:
            raise refusal(error, name, None) from None

    def _feature_columns(self, name: str, column: Sparse) -> list[FeatureColumn] | None:
        if name not in self._storers or name in self._overlap.names:
            return None
        if (by_key := self._storers[name].batch(column.values)) is None:
            return None
        ready = [feature_column(key, column._replace(values=values)) for key, values in by_key.items()]
        return None if None in ready else list(filter(None, ready))

    def _store(self, record: dict[str, Any], row: int | None) -> Stored:
        stored, shared = Stored(), self._overlap.names
        parts: dict[str, Stored] = {}
        for name, value in record.items():
            if value is None:
                continue
            try:
                if name not in self._storers:
                    raise self._unknown(name)
                self._storers[name].record(
                    value, parts.setdefault(name, Stored()) if name in shared else stored
                )
            except (TypeError, ValueError, OverflowError) as error:
                raise refusal(error, name, row) from None
        try:
            if parts:  # in the order of the specs, so that the order of the dict changes nothing
                self._overlap.merge({name: parts[name] for name in self._storers if name in parts}, stored)
        except ValueError as error:
            raise ValueError(f"{error}" if row is None else f"row {row}: {error}") from None
        return stored

    def _unknown(self, name: object) -> ValueError:
        similar = nearest_key(str(name), self._storers)
        cure = f"did you mean {similar!r}?" if similar else "add one, or leave it out of the record"
        return ValueError(f"the Writer's features have no spec for it; {cure}")


class _ByEdit(_BySpec):
    """Has a `Payload` spec. A record that gives one is that payload, edited by its other outputs."""

    def __init__(self, features: Features, by_type: Collection[str] = ()) -> None:
        super().__init__(features, by_type)
        self._payload_names = [name for name, spec in features.items() if isinstance(spec, Payload)]
        self._editor = Editor(self._storers, self._overlap)

    def encode_record(self, record: dict[str, Any], known: Known, row: int | None = None) -> Encoded:
        return self.encode_rows(1, [record], [], row, known)

    def encode_rows(
        self,
        rows: int,
        records: list[dict[str, Any]],
        columns: list[FeatureColumn],
        first_row: int | None,
        known: Known,
    ) -> Encoded:
        numbers = [None if first_row is None else first_row + row for row in range(len(records))]
        payloads = list(map(self._find_payload, records, numbers))
        held = self._editor.read([each or b"" for each in payloads], set().union(*records))
        return _join(list(map(partial(self._edit, known), records, payloads, held, numbers)))

    def _edit(
        self,
        known: Known,
        record: dict[str, Any],
        payload: bytes | None,
        held: dict[str, Any],
        row: int | None,
    ) -> Encoded:
        outputs = {name: value for name, value in record.items() if name not in self._payload_names}
        if payload is None:
            return super().encode_record(outputs, known, row)
        for name in outputs.keys() - self._storers.keys():
            raise refusal(self._unknown(name), name, row)
        stored, removed = self._editor.find_changes(outputs, held, row)
        framed, traits = encode(1, [stored.context], [stored.feature_lists], (), known, row)
        if (patch := unframe(bytes(framed))) or removed:
            try:
                payload = apply_changes(payload, removed, patch)
            except ValueError as error:
                raise refusal(error, self._payload_names[0], row) from None
        return Encoded(b"" if stored.is_stand_in else _native.frame([payload]), traits)

    def _find_payload(self, record: dict[str, Any], row: int | None) -> bytes | None:
        payload = None
        for name in self._payload_names:
            try:
                own = payload if record.get(name) is None else as_string(record[name])
                if payload not in (None, own):
                    raise ValueError("the record has another payload too; give only one of them")
            except (TypeError, ValueError) as error:
                raise refusal(error, name, row) from None
            payload = own
        return payload

    def _make_storer(self, name: str, spec: Spec) -> Storer:
        """A spec that cannot store, such as `Hash`, may still go along while its value stays the same."""
        try:
            return spec.storer(name)
        except ValueError:
            return Storer(lambda value, record: spec.storer(name).record(value, record))

    def _feature_columns(self, name: str, column: Sparse) -> None:
        return None


def _follow(features: Features, by_type: Collection[str] = ()) -> _BySpec:
    output_types(features)  # which says what is wrong with them
    has_payload = any(isinstance(spec, Payload) for spec in features.values())
    return (_ByEdit if has_payload else _BySpec)(features, by_type)


@lru_cache(4)
def _follow_schema(sources: tuple[tuple[str, bytes | None], ...]) -> _BySpec:
    """Takes each column's name, and the source of its spec if it has one."""
    from tfrecord.arrow.metadata import parse_spec

    features: dict[str, Spec] = {}
    for name, source in sources:
        try:
            features |= {} if source is None else {name: parse_spec(source)}
        except ValueError as error:
            raise refusal(error, name, None) from None
    return _follow(features, by_type=[name for name, _ in sources if name not in features])


def _is_opaque(source: bytes, column: Any) -> bool:
    """Whether an Arrow column has payloads that are no Examples."""
    from tfrecord.inspection.payloads import parse

    if source != repr(Payload()).encode():
        return False
    return any(parse(payload) is None for payload in column.drop_null()[:1].to_pylist())


def _join(parts: list[Encoded]) -> Encoded:
    if len(parts) == 1:
        return parts[0]
    return Encoded(b"".join(part.framed for part in parts), [each for part in parts for each in part.traits])


def _payload(record: Any, row: int | None) -> BytesLike:
    try:
        payload = memoryview(record)
    except TypeError:
        given = type(record).__name__
    else:
        if payload.format != "O":
            return payload if payload.c_contiguous else payload.tobytes()
        given = "an array of objects"
    where = "" if row is None else f", as row {row} must be"
    raise TypeError(f"a record is bytes or a dict of features{where}, not {given}")
