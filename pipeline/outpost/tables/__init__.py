"""Outpost's `events` and `attempts`, as a type of store."""
