"""The stream: entries from their publishing to their ack or dead letter."""
