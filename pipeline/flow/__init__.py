"""The rules of flow control. They do no I/O: each takes the time, and returns a decision."""

NEVER = float("inf")
