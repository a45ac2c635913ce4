"""The SQS source."""
