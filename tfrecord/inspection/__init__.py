"""What a data set holds, as seen in a sample of its records."""
