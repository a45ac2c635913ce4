"""The disk buffer: a local queue that takes the place of the broker for one sink."""
