"""Outpost's tables in ClickHouse."""
