# Each mapping leaves the rows' keys in metadata, so that the sink never parses an event.
output:
  kafka_franz:
    seed_brokers: ["${KAFKA}"]
    topic: ${NAMESPACE}.events
    compression: lz4
    max_in_flight: 16
    metadata:
      include_prefixes: [row_]
