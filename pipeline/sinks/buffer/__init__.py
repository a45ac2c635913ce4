"""The disk buffer: a local queue where one sink's events wait, instead of in the broker."""
