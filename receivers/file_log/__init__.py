from ._receiver import FileLogReceiver

__all__ = ["FileLogReceiver"]
