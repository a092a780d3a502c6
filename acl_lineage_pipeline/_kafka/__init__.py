"""What the Kafka receiver and the Kafka exporter share."""
