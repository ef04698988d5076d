"""Where each record lies. Nothing here loads numpy, so the command line starts quickly."""

from tfrecord.shards import side_files

SUFFIXES, LENGTHS_SUFFIX = side_files.INDEX_SUFFIXES, side_files.LENGTHS_SUFFIX
