"""Entries: checking one, and reading many from a file or a connection."""
