"""The SQS sink."""
