# The second tier: start this as often as the topic has partitions, on any machines.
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
