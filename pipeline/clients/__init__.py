"""The client code for RabbitMQ, SQS and Pub/Sub that the sources and the sinks share."""
