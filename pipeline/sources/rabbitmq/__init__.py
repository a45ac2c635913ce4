"""The RabbitMQ source."""
