"""The log store in ClickHouse."""
