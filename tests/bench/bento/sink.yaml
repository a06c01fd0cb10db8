output:
  broker:
    pattern: fan_out
    outputs:
      - processors:
          - ${EVENT_BATCHES}
        cassandra:
          addresses: ["${SCYLLA}"]
          query: INSERT INTO ${NAMESPACE}.events (part, key, value) VALUES (?, ?, ?)
          args_mapping: root = [@row_minute, @row_key, content()]
          logged_batch: false
          max_in_flight: 8
          timeout: 10s
      - processors:
          - split:
              size: 200
        cassandra:
          addresses: ["${SCYLLA}"]
          query: INSERT INTO ${NAMESPACE}.entities (part, key, value) VALUES (?, ?, 0x)
          args_mapping: root = [@row_entity, @row_key]
          logged_batch: false
          max_in_flight: 8
          timeout: 10s
