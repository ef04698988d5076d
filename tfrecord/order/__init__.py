"""Which ids come when, as pure functions of a seed, an epoch and a position."""
