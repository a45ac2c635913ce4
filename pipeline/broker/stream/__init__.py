"""The stream: an entry's way from being published to its ack or dead letter."""
