"""What a feature spec is, and how specs compile together. No other code needs to know of a new one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from tfrecord import _native
from tfrecord.format.records import Code
from tfrecord.schema.output import OutputType
from tfrecord.schema.storing import Storer
from tfrecord.schema.table import Assemble, Content, Decoded, Misfit, Table


class Spec(ABC):
    """A frozen dataclass that says what to read from a record."""

    @property
    @abstractmethod
    def output_type(self) -> OutputType: ...

    @abstractmethod
    def compile(self, table: Table, name: str) -> Assemble:
        """Adds columns to the table, and returns the function that makes a batch's output from them."""

    @property
    def runs_on_device(self) -> bool:
        """Whether that function also works on values that are on a GPU, as it does if it only reshapes them.

        Otherwise the CPU decodes this output, and a GPU loader copies the result to its device.
        """
        return False

    def storer(self, name: str) -> Storer:
        """The functions that store values so that this spec reads them back."""
        raise self._cannot_store()

    def optional_keys(self, name: str) -> tuple[str, ...]:
        """The keys for which it has no default. In Arrow, what it reads from an absent one is null."""
        return ()

    def __repr__(self) -> str:
        """Source code that makes this spec, given the names that `tfrecord` exports."""
        return self.source()

    def source(self, prefix: str = "") -> str:
        """The same, with a prefix such as "tfrecord." before the name of each spec."""
        if is_dataclass(self):
            given = [(each.name, getattr(self, each.name), each.default) for each in fields(self)]
        else:
            given = [(name, value, None) for name, value in vars(self).items()]
        arguments = [
            (f"{name}=" if default is None else "") + _source(value, prefix)
            for name, value, default in given
            if value is not default and (isinstance(value, np.dtype) or value != default)
        ]
        return f"{prefix}{type(self).__name__}({', '.join(arguments)})"

    def _cannot_store(self) -> ValueError:
        return ValueError(f"{self!r} cannot store a value; leave it out of the Writer's features")

    def _set(self, **values: object) -> None:
        vars(self).update(values)  # the dataclasses are frozen


Features = Mapping[str, Spec]


def output_types(features: Features) -> dict[str, OutputType]:
    if not isinstance(features, Mapping):
        raise TypeError(f"features must map names to specs, not be a {type(features).__name__}")
    for name, spec in features.items():
        if not isinstance(name, str) or not isinstance(spec, Spec):
            raise TypeError(
                f"features must map names to specs such as Fixed('int64'), not {name!r}: {spec!r}"
            )
    return {name: spec.output_type for name, spec in features.items()}


def stored_keys(features: Features) -> set[str]:
    """The keys that these specs read."""
    return {column.key for column in Plan(features).table.columns}


class Plan:
    """Features, compiled: the table to decode by, and how its columns become the outputs."""

    def __init__(self, features: Features) -> None:
        self.table = Table()
        self._outputs = {name: spec.compile(self.table, name) for name, spec in features.items()}

    def assemble(self, decoded: Decoded) -> dict[str, Any] | None:
        """None if a row has failed."""
        status = decoded.records.status
        if _native.any_failed(status):
            return None
        try:
            return {name: assemble(decoded) for name, assemble in self._outputs.items()}
        except Misfit as misfit:
            status[misfit.row], decoded.records.misfit = misfit.column << 8 | Code.WRONG_COUNT, str(misfit)
            return None


def allowing_either_half(features: Features) -> Features:
    """A key that is read both from the context and as a feature list may be in either half of a record.

    These specs go on allowing that when only some of them are decoded.
    """
    columns = [column for column in Plan(features).table.columns if column.content != Content.COUNT]
    keys = frozenset({c.key for c in columns if c.sequence} & {c.key for c in columns if not c.sequence})
    return {name: EitherHalf(spec, keys) for name, spec in features.items()} if keys else features


@dataclass(frozen=True, repr=False)
class Wrapper(Spec):
    """Gives the output of another spec, in a way of its own."""

    spec: Spec

    @property
    def output_type(self) -> OutputType:
        return self.spec.output_type


@dataclass(frozen=True, repr=False)
class EitherHalf(Wrapper):
    keys: frozenset[str]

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


def _source(value: object, prefix: str) -> str:
    if isinstance(value, Spec):
        return value.source(prefix)
    if isinstance(value, list):
        return f"[{', '.join(_source(item, prefix) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value.name if isinstance(value, np.dtype) else value)
