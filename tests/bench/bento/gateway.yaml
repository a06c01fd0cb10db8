input:
  http_server:
    address: ${LISTEN}
    path: ${WEBHOOK_PATH}
    timeout: 30s
# The reply follows this output's ack. Writes are idempotent by default, which waits for all in-sync replicas.
output:
  kafka_franz:
    seed_brokers: ["${KAFKA}"]
    topic: ${NAMESPACE}.deliveries
    compression: lz4
    max_in_flight: 16
    metadata:
      include_prefixes: [accessKey, X-Github-]
    batching: ${GATEWAY_BATCHING}
