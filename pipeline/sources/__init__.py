"""Queues on other brokers, which logmq drains into its stream. Each type has a folder."""
