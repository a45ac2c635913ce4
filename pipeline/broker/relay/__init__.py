"""A source puts copies of its messages on the stream, and collects a receipt for each."""
