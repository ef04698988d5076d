"""Names the stages for a profiler."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cache


@cache
def stage(name: str) -> AbstractContextManager[object]:
    """An NVTX range, where the `nvtx` package is installed. It has no state, so threads share it."""
    try:
        import nvtx
    except ImportError:
        return nullcontext()
    annotation: AbstractContextManager[object] = nvtx.annotate(name, domain="tfrecord")
    return annotation
