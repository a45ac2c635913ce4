"""The log store in a SQLite file."""
