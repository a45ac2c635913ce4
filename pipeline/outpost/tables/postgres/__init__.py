"""Outpost's tables in PostgreSQL."""
