"""The HTTP sink, with its two clients."""
