# A reader of the topic. Start one for each cluster, and one more to stand by.
#   acl-lineage run --config examples/kafka-out.yaml
receivers:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-localhost:9092}"]
    group_id: lineage-to-marquez
    logs: {topics: [lineage_facts]}

exporters:
  marquez:
    endpoint: ${env:MARQUEZ_URL:-http://localhost:5000}
    # The topic is the durable queue: little needs to be held here.
    sending_queue: {queue_size: 1000}
