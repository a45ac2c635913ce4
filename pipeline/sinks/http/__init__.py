"""The HTTP sink, with its three clients: direct, curl and requests."""
