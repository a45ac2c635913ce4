"""Utilities that several parts of the pipeline share. This package imports none of those parts."""
