from ._processor import FilterProcessor

__all__ = ["FilterProcessor"]
