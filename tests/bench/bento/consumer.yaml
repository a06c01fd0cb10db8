input:
  kafka_franz:
    seed_brokers: ["${KAFKA}"]
    topics: ["${INPUT_TOPIC}"]
    consumer_group: ${GROUP}
    checkpoint_limit: 10000
    # The clock stops on the last commit, so commits are as frequent as the client allows.
    commit_period: 100ms
    # A partition that was left out of a fetch waits this long for the next one.
    fetch_max_wait: 100ms
    batching:
      count: ${INPUT_BATCH}
      period: 5ms
