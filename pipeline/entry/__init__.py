"""Parses and checks entries, and reads them from files and connections."""
