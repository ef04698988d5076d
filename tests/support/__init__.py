"""Helpers that the tests share. They use none of the code under test."""
