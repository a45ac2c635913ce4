"""The client code for RabbitMQ and SQS that the sources and the sinks share."""
