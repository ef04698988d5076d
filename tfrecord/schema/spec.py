"""What a feature spec is. A new spec is one subclass; no other code needs to know of it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from tfrecord.schema.output import OutputType
from tfrecord.schema.storing import Storer
from tfrecord.schema.table import Assemble, Table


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
    table = Table()
    for name, spec in features.items():
        spec.compile(table, name)
    return {column.key for column in table.columns}


def _source(value: object, prefix: str) -> str:
    if isinstance(value, Spec):
        return value.source(prefix)
    if isinstance(value, list):
        return f"[{', '.join(_source(item, prefix) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value.name if isinstance(value, np.dtype) else value)
