"""Transfers: how one stream's script changes another stream, which may be on another server.

The script adds a row to a queue in its own slot. A process then takes a page of those rows, applies
it at the other stream, and deletes it. Any number of processes may do that at once, and any may die
midway: each row is still applied once, and in order.
"""
