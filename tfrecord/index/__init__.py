"""Where each record lies. Nothing here loads numpy, so the command line starts quickly."""

SUFFIXES = {"binary": ".tfidx", "dali": ".idx"}
LENGTHS_SUFFIX = ".tflen"  # after the name of an index, for what `pack` and `windows` need
