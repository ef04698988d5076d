"""Warnings, logged events, and the wording that many errors share."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from tfrecord.base.progress import clear_bars
from tfrecord.base.public import public

TURNED = (
    "an EXIF orientation, by which DALI's decoder turns an image and TensorFlow's does not. Boxes and masks "
    "then fit only with adjust_orientation=False"
)


def place(path: str, record: int, offset: int) -> str:
    return f"{path}: record {record} at offset {offset}"


def some_of(names: Sequence[str], limit: int) -> str:
    others = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + others


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def printable(text: str) -> str:
    """Escapes what a terminal would act on instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@public
class TFRecordWarning(UserWarning):
    """The class of every warning. Wrong or lost data is an error, and never only a warning."""


def warn(message: str) -> None:
    """Points at the nearest line outside this package, so that a filter by module works."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tfrecord":
        frame, level = frame.f_back, level + 1
    with clear_bars():
        warnings.warn(printable(message), TFRecordWarning, stacklevel=level)


def log_event(message: str) -> None:
    """For what happens during a run, such as a skip or a retry. Each is logged, however often it happens."""
    import logging  # late, for the sake of start-up time

    with clear_bars():
        logging.getLogger("tfrecord").warning("%s", printable(message))


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports a module that an extra provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: {install_command(extra)}") from error


def install_command(extra: str) -> str:
    return f"pip install 'tfrecord-gpu[{extra}]' (in a checkout: pip install '.[{extra}]')"
