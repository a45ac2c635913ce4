"""Flow control as plain rules: they take the time as an argument and return decisions."""

NEVER = float("inf")
