"""Where each record lies. Only `catalog` loads numpy, so the command line starts quickly."""

SUFFIXES = {"binary": ".tfidx", "dali": ".idx"}
