"""The former home of `Selection`, until its callers have moved."""

from tfrecord.read.views import Selection

__all__ = ["Selection"]
