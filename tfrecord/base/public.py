"""Keeps public classes compatible from one release to the next."""

from __future__ import annotations

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickles then name the class as `tfrecord.Name`, which stays true when its code moves."""
    cls.__module__ = "tfrecord"
    return cls
