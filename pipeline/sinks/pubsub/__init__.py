"""The Pub/Sub sink."""
