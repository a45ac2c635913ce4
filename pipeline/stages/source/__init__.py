"""The source relays a queue's messages to Redis, and acks each once its entry is settled."""
