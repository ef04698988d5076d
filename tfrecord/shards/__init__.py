"""Which files are a data set, and a job on each of them."""
