//! Serves the broker's streams to Kafka clients.
