"""RabbitMQ and SQS, as far as a source and a sink use them alike."""
