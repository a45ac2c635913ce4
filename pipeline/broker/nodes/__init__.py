"""The nodes that share a stream, each under a lease."""
