"""The intake: puts entries on the stream for senders that have no Redis client."""
