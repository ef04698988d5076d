"""Features, compiled: the table to decode by, and how its columns become the outputs."""

from __future__ import annotations

from typing import Any

from tfrecord import _native
from tfrecord.format.records import Code
from tfrecord.schema.spec import Features
from tfrecord.schema.table import Decoded, Misfit, Table


class Plan:
    def __init__(self, features: Features) -> None:
        self.table = Table()
        self._outputs = {name: spec.compile(self.table, name) for name, spec in features.items()}

    def assemble(self, decoded: Decoded) -> dict[str, Any] | None:
        """None if a row has failed."""
        status = decoded.records.status
        if _native.any_failed(status):
            return None
        if decoded.shared is None:
            decoded = decoded._replace(shared={})
        try:
            return {name: assemble(decoded) for name, assemble in self._outputs.items()}
        except Misfit as misfit:
            status[misfit.row], decoded.records.misfit = misfit.column << 8 | Code.WRONG_COUNT, str(misfit)
            return None
