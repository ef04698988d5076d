"""The types of the arguments that users pass, and their checks."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Literal, SupportsIndex

if TYPE_CHECKING:
    from typing_extensions import Buffer

    BytesLike = Buffer
else:
    BytesLike = object  # Python names the buffer protocol only from 3.12 on


def at_least(minimum: int, name: str, value: SupportsIndex) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return operator.index(value)


OnDamage = Literal["raise", "skip"]


def skips(on_damage: str) -> bool:
    if on_damage not in ("raise", "skip"):
        raise ValueError(f"on_damage must be 'raise' or 'skip', not {on_damage!r}")
    return on_damage == "skip"
