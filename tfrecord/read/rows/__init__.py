"""Rows that are made of pieces of records: packed tokens, and windows of steps. See csrc/pieces.h."""
