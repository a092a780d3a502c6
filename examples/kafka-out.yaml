# The second tier: start this as often as the topic has partitions, on any machines.
#   acl-lineage run --config examples/kafka-out.yaml
receivers:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-localhost:9092}"]
    group_id: lineage-to-marquez
    logs: {topics: [lineage_facts]}

# Facts from kafka-in.yaml are stripped already; this is for any other writer of the topic.
processors:
  sql: {mode: normalize}

exporters:
  marquez:
    endpoint: ${env:MARQUEZ_URL:-http://localhost:5000}
    # The topic is the durable queue: wait out an outage or a bad key, and hold little meanwhile.
    retry_on_failure: {max_retries: 2880, on_refused_key: wait}
    sending_queue: {queue_size: 1000}

service:
  pipelines:
    logs:
      receivers: [kafka]
      processors: [sql]
      exporters: [marquez]
