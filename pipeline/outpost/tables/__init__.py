"""Outpost's tables `events` and `attempts`, as a store."""
