"""Inflates gzip and zlib streams: their members, and the seek points that let a read start in the middle."""
