"""The collector alone acks, parks and dead-letters, and then frees the entries' window."""
