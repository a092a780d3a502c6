from ._exporter import KafkaExporter

__all__ = ["KafkaExporter"]
