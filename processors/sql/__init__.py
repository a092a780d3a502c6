from ._processor import SqlProcessor

__all__ = ["SqlProcessor"]
