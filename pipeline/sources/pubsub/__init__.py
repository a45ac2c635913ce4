"""The Pub/Sub source."""
