"""Pacing: finds out how much a sink can take. docs/flow-control.md says it in words."""
