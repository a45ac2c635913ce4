"""Operator events: their bytes, and which sinks get them."""
