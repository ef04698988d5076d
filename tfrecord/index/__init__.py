"""Where each record lies. Nothing here loads numpy, so the command line starts quickly."""
