# The first tier: facts from OTLP, stripped, into a topic. kafka-out.yaml reads them.
#   acl-lineage run --config examples/kafka-in.yaml
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318

# A topic keeps what it is given, so what must not leave is stripped here.
processors:
  identity: {level: client}

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKER:-localhost:9092}"]
    logs: {topic: lineage_facts, encoding: otlp_proto}
    partition_key: ${env:CLUSTER:-prod}  # one for each cluster
    producer: {compression: zstd}
    # tls: {ca_file: /etc/kafka/ca.pem}
    # auth:
    #   sasl: {mechanism: SCRAM-SHA-512, username: lineage, password_env: KAFKA_PASSWORD}
