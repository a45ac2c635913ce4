"""Runs whole fleets of the stages in one process, on a virtual clock. See docs/testing.md."""
