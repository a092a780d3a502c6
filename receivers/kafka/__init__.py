from ._receiver import KafkaReceiver

__all__ = ["KafkaReceiver"]
