"""The modules of `tools/benchmark`."""
