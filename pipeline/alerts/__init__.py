"""Alerts: the rules that raise them, and the verdict that lists them."""
