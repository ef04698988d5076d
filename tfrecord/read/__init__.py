"""Ids to checked batches. A `View` gives addresses, a `RecordTable` places, and a `Reader` the records."""
