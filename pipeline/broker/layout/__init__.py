"""The number of partitions that Redis holds, and changing it."""
