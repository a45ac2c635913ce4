"""The email sink."""
