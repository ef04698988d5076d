"""A key that is read both from the context and as a feature list may be in either half of a record."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecord.schema.output import OutputType
from tfrecord.schema.spec import Features, Spec
from tfrecord.schema.table import Assemble, Content, Table


def allowing_either_half(features: Features) -> Features:
    """Specs that go on allowing that when only some of them are decoded."""
    table = Table()
    for name, spec in features.items():
        spec.compile(table, name)
    columns = [column for column in table.columns if column.content != Content.COUNT]
    keys = frozenset.intersection(
        *(frozenset(c.key for c in columns if c.sequence == half) for half in (False, True))
    )
    return {name: EitherHalf(spec, keys) for name, spec in features.items()} if keys else features


@dataclass(frozen=True, repr=False)
class EitherHalf(Spec):
    spec: Spec
    keys: frozenset[str]

    @property
    def output_type(self) -> OutputType:
        return self.spec.output_type

    @property
    def runs_on_device(self) -> bool:
        return self.spec.runs_on_device

    def source(self, prefix: str = "") -> str:
        return self.spec.source(prefix)

    def optional_keys(self, name: str) -> tuple[str, ...]:
        return self.spec.optional_keys(name)

    def compile(self, table: Table, name: str) -> Assemble:
        table.either_half = self.keys
        return self.spec.compile(table, name)
