"""The jobs of each side. A module here runs in its own process, and a peer's in its own environment."""
