from ._receiver import OpenLineageReceiver

__all__ = ["OpenLineageReceiver"]
