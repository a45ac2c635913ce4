"""Queues on other brokers, which logmq drains beside its stream."""
