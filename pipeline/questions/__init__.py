"""Queries about saved attempts and alerts, shared by the commands and the read API."""
