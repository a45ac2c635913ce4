"""Sinks: a file or folder for each type, and the disk buffer that may stand before any."""
