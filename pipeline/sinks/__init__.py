"""The ways to a sink: HTTP by curl or requests, a file, and the disk buffer before either."""
