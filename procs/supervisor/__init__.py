"""The supervisor: starts, watches, reloads and stops a node."""
