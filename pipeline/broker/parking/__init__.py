"""Parking: an entry that a sink has yet to accept waits in that sink's queue in Redis.

It stays pending on the stream, under the consumer `parked`, so it costs no node any memory. A
failed send and a deferred one are parked alike, and any node may take the entry for its retry.
"""
