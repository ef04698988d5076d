"""The former name of the reader, until its callers have moved."""

from tfrecord.read.reader import Reader as Fetcher

__all__ = ["Fetcher"]
