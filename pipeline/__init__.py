"""logmq's rules, and its adapters for Redis, the log store and the sinks."""

__version__ = "0.3.0"
